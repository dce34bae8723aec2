// What nvcc gives every .cu file, for g++ and the emulator.
#pragma once
#include <kv/core.h>

#include <kv/atomics.h>
#include <kv/driver_api.h>
#include <kv/graph_api.h>
#include <kv/integers.h>
#include <kv/launch_api.h>
#include <kv/math.h>
#include <kv/occupancy.h>
#include <kv/ptx_device.h>
#include <kv/runtime_api.h>
#include <kv/vectors.h>
#include <kv/warp.h>
