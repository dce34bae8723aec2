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

  // Keeps the best pack whole and looks inside it only at the end: comparing each element is slower than memory.
  template <class T>
  struct Run {
    State best = identity();
    Pack<T> kept = {};

    template <int N>
    KV_INLINE void take(const Pack<T, N>& pack, int64_t first) {
      const A most = maximum(pack);
      if (!above(most, best.value)) return;
      best = {most, first};
      if constexpr (N == 1) kept = make_pack<T>([&](int) { return pack.raw(0); });
      else kept = pack;
    }

    KV_INLINE State state() const {
      int place = 0;
#pragma unroll
      for (int i = kWidth<T> - 1; i >= 0; --i) place = above(best.value, kept[i]) ? place : i;
      return {best.value, best.position + place};
    }
  };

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
