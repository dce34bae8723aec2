// What nvcc gives the host code of a .cu file, for g++.
#pragma once
#include <cuda_runtime.h>
#include <math.h>
#include <stdlib.h>

#ifdef KV_NAMES_HALF_TYPES
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

// Calling a kernel's stub launches it with the configuration that was pushed last.
extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared = 0, CUstream_st* stream = nullptr);

template <class... Args>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Args...), cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}

// These overloads and no others: min(int, long) is ambiguous under nvcc too.
#define KV_MIN_AND_MAX(Result, A, B)                                           \
  inline Result min(A a, B b) { return (Result)a < (Result)b ? a : b; }        \
  inline Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define KV_SIGNED_OR_NOT(Type)                                 \
  KV_MIN_AND_MAX(Type, Type, Type)                             \
  KV_MIN_AND_MAX(unsigned Type, unsigned Type, unsigned Type)  \
  KV_MIN_AND_MAX(unsigned Type, Type, unsigned Type)           \
  KV_MIN_AND_MAX(unsigned Type, unsigned Type, Type)
#define KV_FLOATS(Result, A, B)                                        \
  inline Result min(A a, B b) { return fmin(Result(a), Result(b)); }   \
  inline Result max(A a, B b) { return fmax(Result(a), Result(b)); }
KV_SIGNED_OR_NOT(int)
KV_SIGNED_OR_NOT(long)
KV_SIGNED_OR_NOT(long long)
KV_FLOATS(float, float, float)
KV_FLOATS(double, double, double)
KV_FLOATS(double, float, double)
KV_FLOATS(double, double, float)
#undef KV_MIN_AND_MAX
#undef KV_SIGNED_OR_NOT
#undef KV_FLOATS
