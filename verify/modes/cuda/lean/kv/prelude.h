// What most inline extensions use of torch/extension.h, for the real compiler. A source that needs more fails to
// compile against this, and is built with the real thing.
#pragma once
#include <Python.h>

#include <ATen/DeviceGuard.h>
#include <ATen/Dispatch.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include <cfloat>
#include <iostream>
#include <optional>

namespace torch {
using namespace at;
using std::nullopt;
using std::optional;
using Dtype = ScalarType;
using NoGradGuard = c10::NoGradGuard;
constexpr Dtype kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong;
constexpr Dtype kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble, kF16 = kHalf, kF32 = kFloat, kF64 = kDouble;
}  // namespace torch
