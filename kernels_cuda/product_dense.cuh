// Reads an aligned matrix that is contiguous along one side. It needs no tables, which leaves a core of plain
// multiply-adds more of the issue slots: 2048^3 on an H100 takes 409 us with this and the Z order of FmaCore, and 492
// with neither.
#pragma once
#include "product_stage.cuh"

inline bool is_dense(const Product& p, const Axis& side, int64_t Step::* operand, const float* data) {
  if (side.count != 1 || p.depth.count != 1 || p.depth.size > INT32_MAX || !is_aligned(data + p.origin.*operand))
    return false;
  for (int i = 0; i < p.batch.count; ++i)
    if (digit_of(p, p.batch, i).step.*operand % 4) return false;
  const auto packed = [&](Digit unit, Digit other) {
    return unit.step.*operand == 1 && unit.size % 4 == 0 && other.step.*operand % 4 == 0;
  };
  return packed(digit_of(p, side), digit_of(p, p.depth)) || packed(digit_of(p, p.depth), digit_of(p, side));
}

struct Strides {
  int64_t row, depth;
};

template <int Rows, int Depth, int Threads>
struct DenseStage {
  static constexpr int kPacks = Rows * Depth / Threads / 4;
  // From one of a thread's packs to the next, if they lie along the depth and if they lie across the rows.
  static constexpr int kRowsApart = Threads / (Depth / 4), kDepthsApart = Threads / (Rows / 4);

  const Strides& strides;
  const int row, depth, rows;  // of the thread's first pack; how many rows there are from it on
  const float* next;
  Pack<float> held[kPacks];

  KV_INLINE DenseStage(const float* matrix, const Strides& strides, int64_t first_row, int64_t all_rows,
                       int64_t first_depth)
      : strides(strides),
        row(strides.depth == 1 ? threadIdx.x / (Depth / 4) : threadIdx.x % (Rows / 4) * 4),
        depth(strides.depth == 1 ? threadIdx.x % (Depth / 4) * 4 : threadIdx.x / (Rows / 4)),
        rows(int(lesser(all_rows - first_row, Rows)) - row),
        next(matrix + (first_row + row) * strides.row + (first_depth + depth) * strides.depth) {}

  KV_INLINE void fetch(int depths) {
    const int down = strides.depth == 1 ? kRowsApart : 0, along = strides.depth == 1 ? 0 : kDepthsApart;
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      held[i] = {};
      if (i * down < rows && depth + i * along < depths)
        held[i] = load_aligned(next + i * (down * strides.row + along * strides.depth));
    }
    next += Depth * strides.depth;
  }

  template <class Panel>
  KV_INLINE void put(Panel& panel) const {
    if (strides.depth == 1) {
#pragma unroll
      for (int i = 0; i < kPacks; ++i) panel.put_run(row + i * kRowsApart, depth, held[i]);
    } else {
#pragma unroll
      for (int i = 0; i < kPacks; ++i) panel.put_rows(row, depth + i * kDepthsApart, held[i]);
    }
  }
};
