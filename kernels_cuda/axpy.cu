#include "pointwise.cuh"

struct Axpy {
  Number alpha;
  bool exact;  // rounding alpha to float32 would be a second rounding, so the float64 result is what gets rounded

  template <class A>
  KV_INLINE A operator()(A x, A y) const {
    return exact ? A(__dadd_rn(__dmul_rn(alpha.as<double>(), x), y)) : fused(alpha.as<A>(), x, y);
  }
};

static void axpy_forward(void* out, const void* x, const void* y, double alpha, Loop<2> loop, DType dtype,
                         DType x_dtype, DType y_dtype, cudaStream_t stream) {
  const bool exact = dtype == DType::Float32 && double(float(alpha)) != alpha;
  pointwise(Axpy{alpha, exact}, out, dtype, Inputs<2>{{x, y}, {x_dtype, y_dtype}}, loop, stream);
}
KV_EXPORT(axpy_forward)
