// Dtypes, and the conversions between them and their accumulators.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <kernel_verify/launcher.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#define KV_INLINE __device__ __forceinline__
#define KV_SHARED_INLINE __host__ __device__ __forceinline__

enum class DType : int { Float32, Float64, Float16, BFloat16, Int64, Int32, Int16, Int8, UInt8, Bool };

// Calls `body` with a value of the C++ type of a float dtype: [&](auto zero) { using T = decltype(zero); ... }
template <class Body>
void with_float_type(DType dtype, Body body) {
  switch (dtype) {
    case DType::Float64: return body(double{});
    case DType::Float16: return body(__half{});
    case DType::BFloat16: return body(__nv_bfloat16{});
    default: return body(float{});
  }
}

template <int N>
using Width = std::integral_constant<int, N>;

// The type in which values of T are computed.
template <class T>
using Acc = std::conditional_t<std::is_same_v<T, double>, double, float>;

KV_INLINE float widen(float value) { return value; }
KV_INLINE double widen(double value) { return value; }
KV_INLINE float widen(__half value) { return __half2float(value); }
KV_INLINE float widen(__nv_bfloat16 value) { return __bfloat162float(value); }

template <class T>
KV_INLINE T narrow(Acc<T> value) {
  if constexpr (std::is_same_v<T, __half>) return __float2half_rn(value);
  else if constexpr (std::is_same_v<T, __nv_bfloat16>) return __float2bfloat16_rn(value);
  else return value;
}

KV_INLINE float fused(float a, float b, float c) { return fmaf(a, b, c); }
KV_INLINE double fused(double a, double b, double c) { return fma(a, b, c); }

// Flushes subnormal results, which saves three instructions.
KV_INLINE float power_of_two(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// A number from Python, rounded on the host because conversions from double are slow on the device.
struct Number {
  double wide;
  float single;
  Number(double value) : wide(value), single(float(value)) {}

  template <class A>
  KV_INLINE A as() const {
    if constexpr (std::is_same_v<A, double>) return wide;
    else return single;
  }
};

// For a tensor whose dtype is known only at run time: calls `body` with `data` as a pointer to its own type.
template <class Body>
KV_INLINE void with_elements(const void* data, DType dtype, Body body) {
  switch (dtype) {
    case DType::Float32: return body(static_cast<const float*>(data));
    case DType::Float64: return body(static_cast<const double*>(data));
    case DType::Float16: return body(static_cast<const __half*>(data));
    case DType::BFloat16: return body(static_cast<const __nv_bfloat16*>(data));
    case DType::Int64: return body(static_cast<const int64_t*>(data));
    case DType::Int32: return body(static_cast<const int32_t*>(data));
    case DType::Int16: return body(static_cast<const int16_t*>(data));
    case DType::Int8: return body(static_cast<const int8_t*>(data));
    default: return body(static_cast<const uint8_t*>(data));
  }
}

template <class A, class T>
KV_INLINE A convert(T value) {
  if constexpr (std::is_integral_v<T>) return A(value);
  else return A(widen(value));
}

template <class A>
KV_INLINE A load_any(const void* data, DType dtype, int64_t at) {
  A value = 0;
  with_elements(data, dtype, [&](auto* elements) { value = convert<A>(elements[at]); });
  return value;
}

template <class A>
KV_INLINE void store_any(void* data, DType dtype, int64_t at, A value) {
  switch (dtype) {
    case DType::Float64: static_cast<double*>(data)[at] = value; break;
    case DType::Float16: static_cast<__half*>(data)[at] = narrow<__half>(float(value)); break;
    case DType::BFloat16: static_cast<__nv_bfloat16*>(data)[at] = narrow<__nv_bfloat16>(float(value)); break;
    default: static_cast<float*>(data)[at] = float(value);
  }
}
