#include "pointwise.cuh"

// Both comparisons are false for NaN, which therefore passes, as in torch.
struct Relu {
  template <class A>
  KV_INLINE A operator()(A x) const { return x <= 0 ? A(0) : x; }
};

struct ReluGradient {
  template <class A>
  KV_INLINE A operator()(A grad, A out) const { return out <= 0 ? A(0) : grad; }
};

static void relu_forward(void* out, const void* x, DType dtype, Loop<1> loop, cudaStream_t stream) {
  pointwise(Relu{}, out, dtype, Inputs<1>{{x}, {dtype}}, loop, stream);
}
KV_EXPORT(relu_forward)

static void relu_backward(void* dx, const void* grad, const void* out, DType dtype, Loop<2> loop, cudaStream_t stream) {
  pointwise(ReluGradient{}, dx, dtype, Inputs<2>{{grad, out}, {dtype, dtype}}, loop, stream);
}
KV_EXPORT(relu_backward)
