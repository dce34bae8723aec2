#include "pointwise.cuh"

struct Same {
  template <class A>
  KV_INLINE A operator()(A x) const { return x; }
};

static void repack(void* out, const void* x, DType dtype, Loop<1> loop, cudaStream_t stream) {
  pointwise(Same{}, out, dtype, Inputs<1>{{x}, {dtype}}, loop, stream);
}
KV_EXPORT(repack)
