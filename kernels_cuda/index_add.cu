// Slice i of `listed` goes with slice index[i] of `table`. The layout holds the strides of listed, of table with that
// of the indexed axis left out, and of index.
#include "common.cuh"

constexpr int kThreads = 256;
constexpr int kScatterRounds = 4;

struct Index {
  const void* data;
  DType dtype;
  int64_t limit, step;

  // The offset of a slice of the table, or -1 for an index out of range.
  KV_INLINE int64_t slice(int64_t at) const {
    const int64_t index =
        dtype == DType::Int64 ? static_cast<const int64_t*>(data)[at] : static_cast<const int32_t*>(data)[at];
    return uint64_t(index) < uint64_t(limit) ? index * step : -1;
  }
};

// Neighbouring threads take neighbouring elements, so that a warp's atomics share their transactions.
template <class T>
__global__ void scatter_kernel(Acc<T>* table, const T* listed, Index index, Number alpha, Layout<3> layout) {
#pragma unroll
  for (int round = 0; round < kScatterRounds; ++round) {
    const int64_t element = (int64_t(blockIdx.x) * kScatterRounds + round) * kThreads + threadIdx.x;
    if (element >= layout.count) return;
    const auto at = layout.locate(element);
    const Acc<T> term = alpha.as<Acc<T>>() * widen(listed[at.of[0]]);
    const int64_t slice = index.slice(at.of[2]);
    if (slice >= 0) atomicAdd(table + slice + at.of[1], term);
  }
}

static void index_add_forward(void* table, const void* listed, const void* index, int64_t limit, int64_t step,
                              double alpha, DType dtype, DType index_dtype, Layout<3> layout, cudaStream_t stream) {
  if (layout.count == 0) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    scatter_kernel<<<unsigned(ceil_div(layout.count, kThreads * kScatterRounds)), kThreads, 0, stream>>>(
        static_cast<Acc<T>*>(table), static_cast<const T*>(listed), Index{index, index_dtype, limit, step},
        Number(alpha), layout);
  });
}
KV_EXPORT(index_add_forward)

// A thread takes one pack of a line that shares its index: axis 0, or a single element if the index runs along that.
template <class T>
__global__ void gather_kernel(T* listed, const T* table, Index index, Number alpha, Layout<3> layout, int line_axes,
                              int64_t line_packs, int64_t packs) {
  const int64_t pack = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (pack >= packs) return;
  const int64_t line = pack / line_packs, first = (pack - line * line_packs) * kWidth<T>;
  const auto at = layout.locate(line, line_axes);
  const int64_t slice = index.slice(at.of[2]), length = line_axes ? layout.sizes[0] : 1;
  const auto found = Line<const T>{table + slice + at.of[1], layout.strides[1][0], slice < 0 ? 0 : length}.load(first);
  const Acc<T> factor = slice < 0 ? 0 : alpha.as<Acc<T>>();
  Line<T>{listed + at.of[0], layout.strides[0][0], length}.store(
      first, make_pack<T>([&](int i) { return factor * found[i]; }));
}

static void index_add_backward(const void* table, void* listed, const void* index, int64_t limit, int64_t step,
                               double alpha, DType dtype, DType index_dtype, Layout<3> layout, cudaStream_t stream) {
  if (layout.count == 0) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const int line_axes = layout.strides[2][0] == 0;
    const int64_t length = line_axes ? layout.sizes[0] : 1;
    const int64_t line_packs = ceil_div(length, kWidth<T>), packs = layout.count / length * line_packs;
    gather_kernel<<<unsigned(ceil_div(packs, kThreads)), kThreads, 0, stream>>>(
        static_cast<T*>(listed), static_cast<const T*>(table), Index{index, index_dtype, limit, step}, Number(alpha),
        layout, line_axes, line_packs, packs);
  });
}
KV_EXPORT(index_add_backward)
