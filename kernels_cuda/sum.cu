#include "reduce.cuh"

template <class A>
struct Sum {
  using State = A;
  void* out;
  DType dtype;

  static KV_INLINE A identity() { return 0; }
  static KV_INLINE A merge(A a, A b) { return a + b; }
  static KV_INLINE void take(A& total, A value, int64_t) { total += value; }

  template <class T>
  struct Run {
    A total = 0;

    template <int N>
    KV_INLINE void take(const Pack<T, N>& pack, int64_t) {
      A part = pack[0];
#pragma unroll
      for (int i = 1; i < N; ++i) part += pack[i];
      total += part;
    }

    KV_INLINE A state() const { return total; }
  };

  KV_INLINE void write(A total, int64_t row, int64_t plane) const { store_any(out, dtype, plane + row, total); }
};

static void sum_forward(void* out, const void* x, DType out_dtype, DType dtype, Reduction plan, cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    reduce(Sum<Acc<T>>{out, out_dtype}, static_cast<const T*>(x), plan, stream);
  });
}
KV_EXPORT(sum_forward)
