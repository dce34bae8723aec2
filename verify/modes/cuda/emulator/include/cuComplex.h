// Complex numbers as pairs. CUTLASS's headers name them whether or not a kernel has any.
#pragma once
#include <cuda_runtime.h>

typedef float2 cuFloatComplex, cuComplex;
typedef double2 cuDoubleComplex;

#define KV_COMPLEX(Pair, Real, f)                                                                \
  inline Pair make_##Pair(Real real, Real imaginary) { return {real, imaginary}; }               \
  inline Real cuCreal##f(Pair a) { return a.x; }                                                 \
  inline Real cuCimag##f(Pair a) { return a.y; }                                                 \
  inline Pair cuConj##f(Pair a) { return {a.x, -a.y}; }                                          \
  inline Pair cuCadd##f(Pair a, Pair b) { return {a.x + b.x, a.y + b.y}; }                       \
  inline Pair cuCsub##f(Pair a, Pair b) { return {a.x - b.x, a.y - b.y}; }                       \
  inline Pair cuCmul##f(Pair a, Pair b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }
KV_COMPLEX(cuFloatComplex, float, f)
KV_COMPLEX(cuDoubleComplex, double, )
#undef KV_COMPLEX

inline cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
