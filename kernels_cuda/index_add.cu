// Slice i of `listed` goes with slice index[i] of `table`. The layout holds the strides of listed, of table with that
// of the indexed axis left out, and of index.
#include "spread.cuh"

constexpr int kItems = 4;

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

// A line is axis 0, unless the index runs along that: then each element is a line of its own.
template <bool kScatter, int kCount, class T, class Table>
__global__ void move_kernel(Table* table, T* listed, Index index, Number alpha, Layout<3> layout, Spread<kItems> spread) {
  const auto mine = spread.share();
  if (mine.count <= 0) return;
  const auto at = layout.strides[2][0] == 0 ? layout.locate(mine.line, 1) : layout.locate(mine.line);
  const int64_t slice = index.slice(at.of[2]);
  const Line<T> entry{listed + at.of[0], layout.strides[0][0], 0};
  const Line<Table> chosen{table + slice + at.of[1], layout.strides[1][0], 0};
  const auto place = [&](int k) { return (mine.first + k * mine.step) * kCount; };
  const Acc<T> factor = slice < 0 ? 0 : alpha.as<Acc<T>>();

  Pack<T, kCount> packs[kItems] = {};
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    if constexpr (kScatter) {
      if (k < mine.count) packs[k] = entry.template get<kCount>(place(k));
    } else {
      if (k < mine.count && slice >= 0) packs[k] = chosen.template get<kCount>(place(k));
    }
  }
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    if (k >= mine.count) return;
    const auto scaled = [&](int i) { return factor * packs[k][i]; };
    if constexpr (!kScatter) entry.template put<kCount>(place(k), scaled);
    else if (slice >= 0) atomicAdd(chosen.data + place(k) * chosen.stride, scaled(0));
  }
}

// Only a gather moves packs: a warp's atomics share their transactions when its threads take neighbouring elements.
template <bool kScatter>
void move(void* table, void* listed, Index index, double alpha, DType dtype, const Layout<3>& layout,
          cudaStream_t stream) {
  if (layout.count == 0) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    using Table = std::conditional_t<kScatter, Acc<T>, T>;
    const int64_t length = layout.strides[2][0] == 0 ? layout.sizes[0] : 1;
    const bool in_packs = !kScatter && length > 1 && index.step % kWidth<T> == 0 &&
                          holds_packs<T>(listed, layout, 0) && holds_packs<T>(table, layout, 1);
    const Spread<kItems> spread(layout.count / length, in_packs ? length / kWidth<T> : length);
    const auto kernel = in_packs ? move_kernel<kScatter, kScatter ? 1 : kWidth<T>, T, Table> : move_kernel<kScatter, 1, T, Table>;
    kernel<<<spread.blocks(), kSpreadThreads, 0, stream>>>(static_cast<Table*>(table), static_cast<T*>(listed), index,
                                                           Number(alpha), layout, spread);
  });
}

static void index_add_forward(void* table, void* listed, const void* index, int64_t limit, int64_t step, double alpha,
                              DType dtype, DType index_dtype, Layout<3> layout, cudaStream_t stream) {
  move<true>(table, listed, Index{index, index_dtype, limit, step}, alpha, dtype, layout, stream);
}
KV_EXPORT(index_add_forward)

static void index_add_backward(void* table, void* listed, const void* index, int64_t limit, int64_t step, double alpha,
                               DType dtype, DType index_dtype, Layout<3> layout, cudaStream_t stream) {
  move<false>(table, listed, Index{index, index_dtype, limit, step}, alpha, dtype, layout, stream);
}
KV_EXPORT(index_add_backward)
