#include "pointwise.cuh"

struct Add {
  Number alpha;
  template <class A>
  KV_INLINE A operator()(A x, A y) const { return fused(alpha.as<A>(), y, x); }
};

static void add_forward(void* out, const void* x, const void* y, double alpha, Loop<2> loop, DType dtype,
                        DType x_dtype, DType y_dtype, cudaStream_t stream) {
  pointwise(Add{alpha}, out, dtype, Inputs<2>{{x, y}, {x_dtype, y_dtype}}, loop, stream);
}
KV_EXPORT(add_forward)
