// What the attention kernels share. A block holds tiles of its own rows, and tiles of the other side stream past them.
//
// Each warp has 16 of the own rows, in the layout of tensor cores' sums. A core (flash_cores.cuh, flash_hopper.cuh)
// moves the tiles and has the two products:
//   score(sums, own, streamed, depth)      sums = own * streamed^T
//   weigh(sums, weights, streamed, depth)  sums += weights * streamed
// Hopper's only start them. await<N>(sums) returns once all but the latest N are done, of which `sums` is one.
#pragma once

#include "rows.cuh"
#include "tensor_cores.cuh"

struct Strides {
  int64_t batch, head, row, column;
};

// A tensor of (batch, head, row, column).
template <class T>
struct Operand {
  const T* data;
  Strides strides;
  int64_t batches, heads, rows;
  int depth;
  bool in_packs;  // every row is whole aligned packs

  Operand(const void* data, Strides strides, int64_t batches, int64_t heads, int64_t rows, int64_t depth)
      : data(static_cast<const T*>(data)),
        strides(strides),
        batches(batches),
        heads(heads),
        rows(rows),
        depth(int(depth)) {
    const int64_t starts = (batches > 1) * strides.batch | (heads > 1) * strides.head | (rows > 1) * strides.row;
    in_packs = is_aligned(data) && strides.column == 1 && (starts | depth) % kWidth<T> == 0;
  }

  // Whether a core can read it in tiles of so many rows.
  bool map_tiles(unsigned) { return true; }

  KV_INLINE const T* at(int64_t batch, int64_t head, int64_t row) const {
    return data + batch * strides.batch + head * strides.head + row * strides.row;
  }

  // The number of a row in a dense tensor of this shape, in which the heads of a token may lie together.
  KV_INLINE int64_t result_row(int64_t batch, int64_t head, int64_t row, bool by_token) const {
    return by_token ? (batch * rows + row) * heads + head : (batch * heads + head) * rows + row;
  }
};

// The rows of one head from `first` on.
template <class Tensor>
struct Window {
  const Tensor* tensor;
  int64_t batch, head, first;

  // Null past the last.
  KV_INLINE auto* row(int offset) const {
    return first + offset < tensor->rows ? tensor->at(batch, head, first) + offset * tensor->strides.row : nullptr;
  }
};

// exp(scale * (a - b)) is 2 to the `exponent` * (sign * a - sign * b). Scores are subtracted before they are scaled,
// so that the greatest gives exactly 1 however large it is.
struct Scale {
  Number value, sign, exponent;
  bool is_positive;

  Scale(double scale)
      : value(scale),
        sign((scale > 0) - (scale < 0)),
        exponent(scale ? fabs(scale) * M_LOG2E : 1),
        is_positive(scale > 0) {}

  KV_INLINE float weight(float difference) const { return power_of_two(difference * exponent.single); }
  KV_INLINE double weight(double difference) const { return exp2(difference * exponent.wide); }

  template <class A>
  KV_INLINE A weight(A score, A level) const { return weight(fused(score, sign.as<A>(), -level)); }

  template <class A, int N>
  KV_INLINE void give_sign(A (&scores)[N]) const {
    if (is_positive) return;
#pragma unroll
    for (int i = 0; i < N; ++i) scores[i] *= sign.as<A>();
  }
};

KV_INLINE int own_row(int half) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half; }

// Over the four threads that share a row.
template <class A, class Merge>
KV_INLINE A along_row(A value, Merge merge) {
  value = merge(value, shuffle_xor(value, 1));
  return merge(value, shuffle_xor(value, 2));
}

// The columns of a streamed tile that each of the thread's rows may see.
template <int kColumns>
struct Visible {
  bool is_whole;  // for all rows that take this step together
  int begin[2], end[2];

  KV_INLINE void set(int half, int64_t from, int64_t to) {
    begin[half] = int(from < 0 ? 0 : lesser(from, kColumns));
    end[half] = int(to < 0 ? 0 : lesser(to, kColumns));
  }

  template <class A>
  KV_INLINE void hide(A (&values)[kColumns / 2], A hidden) const {
    if (is_whole) return;
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i)
      if (column_of(i) < begin[half_of(i)] || column_of(i) >= end[half_of(i)]) values[i] = hidden;
  }
};

// The softmax of some queries over the keys so far, times the values. Weights are relative to the greatest score.
template <class Core>
struct RunningAttention {
  using A = Acc<typename Core::Value>;
  static constexpr int kScores = Core::kStreamed / 2;
  A top[2] = {kLowest<A>, kLowest<A>}, total[2] = {}, sums[Core::kDepth / 2] = {};

  // Turns scores into weights. The sums so far are then due to be multiplied by `decay`.
  KV_INLINE void soften(A (&scores)[kScores], A (&decay)[2], const Scale& scale,
                        const Visible<Core::kStreamed>& visible) {
    scale.give_sign(scores);
    visible.hide(scores, A(-INFINITY));
    A most[2] = {top[0], top[1]};
#pragma unroll
    for (int i = 0; i < kScores; ++i) most[half_of(i)] = larger(most[half_of(i)], scores[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      most[half] = along_row(most[half], [](A a, A b) { return larger(a, b); });
      decay[half] = scale.weight(top[half] - most[half]);
      top[half] = most[half];
      total[half] *= decay[half];
    }
#pragma unroll
    for (int i = 0; i < kScores; ++i) total[half_of(i)] += scores[i] = scale.weight(scores[i] - top[half_of(i)]);
  }

  KV_INLINE void fade(const A (&decay)[2]) {
#pragma unroll
    for (int i = 0; i < Core::kDepth / 2; ++i) sums[i] *= decay[half_of(i)];
  }

  template <class Own, class Streamed>
  KV_INLINE void take(const Own& queries, const Streamed& keys, const Streamed& values, int depth, int value_depth,
                      const Scale& scale, const Visible<Core::kStreamed>& visible) {
    A scores[kScores], decay[2];
    Core::score(scores, queries, keys, depth);
    soften(scores, decay, scale, visible);
    fade(decay);
    Core::weigh(sums, scores, values, value_depth);
  }

  // Until now each thread has summed only its own columns.
  KV_INLINE void finish() {
#pragma unroll
    for (A& each : total) each = along_row(each, Plus{});
  }
};

// A row that saw no key gives zeros.
template <class A>
KV_INLINE A reciprocal_or_zero(A total) { return total == 0 ? 0 : 1 / total; }

KV_INLINE int64_t block_number() { return int64_t(blockIdx.y) * gridDim.x + blockIdx.x; }

// The grid may have a few blocks to spare.
template <class Core, class Job>
void launch_blocks(void (*kernel)(Job), const Job& job, int64_t blocks, cudaStream_t stream) {
  if (blocks == 0) return;
  constexpr size_t kBytes = sizeof(typename Core::Shared);
  if (kBytes > 48 << 10) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes);
  const int64_t layers = ceil_div(blocks, kMaxGrid);
  kernel<<<dim3(unsigned(ceil_div(blocks, layers)), unsigned(layers)), Core::kThreads, kBytes, stream>>>(job);
}

// Calls `body` with the columns of a tile that holds heads of `depth`.
template <class Body>
void with_depth(int64_t depth, Body body) {
  if (depth <= 64) body(Width<64>{});
  else if (depth <= 128) body(Width<128>{});
  else body(Width<256>{});
}
