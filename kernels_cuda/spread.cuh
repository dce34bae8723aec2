// Deals out lines of equal length to threads, several items each, so that finding a line is paid for once.
#pragma once

#include "common.cuh"

constexpr int kSpreadThreads = 256;

// A group of up to 32 neighbouring threads takes one chunk of a line, and its members take alternate items.
template <int kItems>
struct Spread {
  int64_t length, chunks, groups;
  int lane_bits;

  Spread(int64_t lines, int64_t length) : length(length), lane_bits(log2_ceil(lesser(ceil_div(length, kItems), 32))) {
    chunks = ceil_div(length, kItems << lane_bits);
    groups = lines * chunks;
  }

  unsigned blocks() const { return unsigned(ceil_div(groups << lane_bits, kSpreadThreads)); }

  // Items first, first + step, ... of `line`, `count` of them. A spare thread has none.
  struct Share {
    int64_t line, first;
    int step, count;
  };

  KV_INLINE Share share() const {
    const int64_t group = (int64_t(blockIdx.x) * kSpreadThreads + threadIdx.x) >> lane_bits;
    if (group >= groups) return {0, 0, 0, 0};
    const int step = 1 << lane_bits;
    const int64_t line = quotient(group, chunks);
    const int64_t first = (group - line * chunks) * (kItems * step) + (threadIdx.x & (step - 1));
    return {line, first, step, int(lesser(kItems, (length - first + step - 1) >> lane_bits))};
  }
};

// Whether tensor `n` of a layout is whole aligned packs along `axis`.
template <class T, int N>
bool holds_packs(const void* data, const Layout<N>& layout, int n, int axis = 0) {
  bool holds = is_aligned(data) && layout.strides[n][axis] == 1 && layout.sizes[axis] % kWidth<T> == 0;
  for (int other = 0; other < layout.rank; ++other)
    holds = holds && (other == axis || layout.strides[n][other] % kWidth<T> == 0);
  return holds;
}
