#include "pointwise.cuh"
#include "sigmoid.cuh"

// gelu(x) = x * share(x). Each curve gives that share, and its derivative.
struct Normal {
  // The tail is 2 to a polynomial in |x|, fitted to an error of 3e-8. It takes half the instructions of erff.
  static KV_INLINE float share(float x) {
    constexpr float kTerms[] = {-1.43607679e-06f, 2.39341189e-05f, -1.19901204e-04f, -2.78239197e-04f,
                                7.2218175e-03f, -5.258682e-02f, -0.459184796f, -1.15110719f, -1.0f};
    float exponent = kTerms[0];
#pragma unroll
    for (int i = 1; i < 9; ++i) exponent = fmaf(exponent, fabsf(x), kTerms[i]);
    const float tail = power_of_two(exponent);
    return x > 0 ? 1 - tail : tail;
  }
  static KV_INLINE double share(double x) { return 0.5 + 0.5 * erf(x * M_SQRT1_2); }
  static KV_INLINE float slope(float x, float) {
    return power_of_two(float(-M_LOG2E / 2) * x * x) * float(M_2_SQRTPI * M_SQRT1_2 / 2);
  }
  static KV_INLINE double slope(double x, double) { return exp(-0.5 * x * x) * (M_2_SQRTPI * M_SQRT1_2 / 2); }
};

// (1 + tanh(u)) / 2 is sigmoid(2u).
struct ByTanh {
  static constexpr double kLinear = M_SQRT2 * M_2_SQRTPI, kCubic = 0.044715 * kLinear;

  template <class A>
  static KV_INLINE A share(A x) { return sigmoid(x * (A(kLinear) + A(kCubic) * x * x)); }

  // The product that is 0 far out comes first, so that x * x cannot overflow.
  template <class A>
  static KV_INLINE A slope(A x, A share) {
    const A bell = share * (1 - share);
    return bell * A(kLinear) + bell * x * x * A(3 * kCubic);
  }
};

template <class Curve>
struct Gelu {
  template <class A>
  KV_INLINE A operator()(A x) const { return x * Curve::share(x); }
};

template <class Curve>
struct GeluGradient {
  template <class A>
  KV_INLINE A operator()(A grad, A x) const {
    const A share = Curve::share(x);
    return grad * (share + x * Curve::slope(x, share));
  }
};

static void gelu_forward(void* out, const void* x, bool by_tanh, DType dtype, Loop<1> loop, cudaStream_t stream) {
  const Inputs<1> inputs{{x}, {dtype}};
  if (by_tanh) pointwise(Gelu<ByTanh>{}, out, dtype, inputs, loop, stream);
  else pointwise(Gelu<Normal>{}, out, dtype, inputs, loop, stream);
}
KV_EXPORT(gelu_forward)

static void gelu_backward(void* dx, const void* grad, const void* x, bool by_tanh, DType dtype, Loop<2> loop,
                          cudaStream_t stream) {
  const Inputs<2> inputs{{grad, x}, {dtype, dtype}};
  if (by_tanh) pointwise(GeluGradient<ByTanh>{}, dx, dtype, inputs, loop, stream);
  else pointwise(GeluGradient<Normal>{}, dx, dtype, inputs, loop, stream);
}
KV_EXPORT(gelu_backward)
