#include "pointwise_gradients.cuh"
#include "sigmoid.cuh"

struct Swiglu {
  template <class A>
  KV_INLINE A operator()(A gate, A up) const { return gate * sigmoid(gate) * up; }
};

static void swiglu_forward(void* out, const void* gate, const void* up, Loop<2> loop, DType dtype, DType gate_dtype,
                           DType up_dtype, cudaStream_t stream) {
  pointwise(Swiglu{}, out, dtype, Inputs<2>{{gate, up}, {gate_dtype, up_dtype}}, loop, stream);
}
KV_EXPORT(swiglu_forward)

struct SwigluGradients {
  template <class A>
  KV_INLINE Pair<A> operator()(A grad, A gate, A up) const {
    const A share = sigmoid(gate);
    return {grad * up * share * (1 + gate * (1 - share)), grad * (gate * share)};
  }
};

static void swiglu_backward(void* d_gate, void* d_up, const void* grad, const void* gate, const void* up, DType dtype,
                            Loop<3> loop, cudaStream_t stream) {
  both_gradients(SwigluGradients{}, d_gate, d_up, grad, gate, up, dtype, loop.layout, stream);
}
KV_EXPORT(swiglu_backward)
