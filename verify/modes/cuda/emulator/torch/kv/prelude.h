// Put before every source of an extension: the part of torch/extension.h that kernels use.
#pragma once
#include <Python.h>
#include <cuda_bf16.h>

// These headers offer their device side to nvcc alone. The rest of torch must not take g++ for it.
#include <c10/macros/Macros.h>
#include <c10/util/bit_cast.h>
#include <c10/util/floating_point_utils.h>
#include <cmath>
#include <ostream>
#define __CUDACC__
#include <c10/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>
#undef __CUDACC__

#include <torch/types.h>

#include <ATen/AccumulateType.h>
#include <ATen/OpMathType.h>
#include <torch/utils.h>

#include <kv/torch_cuda.h>

#include <cfloat>
#include <iostream>
