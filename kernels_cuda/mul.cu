#include "pointwise_gradients.cuh"

struct Mul {
  template <class A>
  KV_INLINE A operator()(A x, A y) const { return x * y; }
};

struct MulGradients {
  template <class A>
  KV_INLINE Pair<A> operator()(A grad, A x, A y) const { return {grad * y, grad * x}; }
};

struct Affine {
  Number factor, shift;
  template <class A>
  KV_INLINE A operator()(A x) const { return fused(factor.as<A>(), x, shift.as<A>()); }
};

static void mul_forward(void* out, const void* x, const void* y, Loop<2> loop, DType dtype,
                        DType x_dtype, DType y_dtype, cudaStream_t stream) {
  pointwise(Mul{}, out, dtype, Inputs<2>{{x, y}, {x_dtype, y_dtype}}, loop, stream);
}
KV_EXPORT(mul_forward)

static void mul_backward(void* dx, void* dy, const void* grad, const void* x, const void* y, DType dtype, Loop<3> loop,
                         cudaStream_t stream) {
  both_gradients(MulGradients{}, dx, dy, grad, x, y, dtype, loop.layout, stream);
}
KV_EXPORT(mul_backward)

static void affine_forward(void* out, const void* x, double factor, double shift, DType dtype, Loop<1> loop,
                           cudaStream_t stream) {
  pointwise(Affine{factor, shift}, out, dtype, Inputs<1>{{x}, {dtype}}, loop, stream);
}
KV_EXPORT(affine_forward)
