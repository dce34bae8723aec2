#include "reduce.cuh"

template <class A>
struct ArgMax {
  struct State {
    A value;
    int64_t position;
  };
  int64_t* out;
  A* maxima;                 // wanted when another search follows
  const int64_t* positions;  // where the values came from, when another search went before
  int64_t rows;

  // A row of nothing but -inf keeps position 0, which is its answer.
  static KV_INLINE State identity() { return {-INFINITY, 0}; }

  // NaN is above every number, and equal to NaN.
  static KV_INLINE bool above(A a, A b) { return !(a <= b) && b == b; }

  static KV_INLINE State merge(State a, State b) {
    return above(b.value, a.value) || (!above(a.value, b.value) && b.position < a.position) ? b : a;
  }

  static KV_INLINE void take(State& best, A value, int64_t position) {
    if (above(value, best.value)) best = {value, position};
  }

  template <class T, int N>
  static KV_INLINE void take(State& best, const Pack<T, N>& pack, int64_t first) {
    int place = -1;
#pragma unroll
    for (int i = 0; i < N; ++i)
      if (above(pack[i], best.value)) best.value = pack[i], place = i;
    if (place >= 0) best.position = first + place;
  }

  KV_INLINE void write(State best, int64_t row, int64_t plane) const {
    out[plane + row] = positions ? positions[best.position * rows + row] : best.position;
    if (maxima) maxima[plane + row] = best.value;
  }
};

static void argmax_forward(int64_t* out, void* maxima, const void* x, const int64_t* positions, DType dtype,
                           Reduction plan, cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const ArgMax<Acc<T>> op{out, static_cast<Acc<T>*>(maxima), positions, plan.kept.count};
    reduce(op, static_cast<const T*>(x), plan, stream);
  });
}
KV_EXPORT(argmax_forward)
