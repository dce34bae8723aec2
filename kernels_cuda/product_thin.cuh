// A product with a few rows or columns, which is a pass over its other operand. A warp takes one line of that.
#pragma once
#include "product_direct.cuh"
#include "team.cuh"

constexpr int kThinThreads = 128, kThinAtOnce = 4, kMostThin = 8;

struct ThinPlan {
  bool few_rows;  // or else few columns
  Divisor chunks, lines, batches;
  unsigned warps;
  int64_t share;  // of the depth
};

// With N > 1 both operands are in packs along the depth.
template <int N, int kThin, class T>
__global__ void __launch_bounds__(kThinThreads)
    thin_product(const Operands<T> t, const __grid_constant__ Product p, const ThinPlan plan) {
  unsigned split = blockIdx.x * (kThinThreads / 32) + threadIdx.x / 32;
  if (split >= plan.warps) return;
  const Digit thin = digit_of(p, plan.few_rows ? p.rows : p.columns), depth = digit_of(p, p.depth);
  const int first = kThin * plan.chunks.take(split), count = int(lesser(thin.size - first, kThin));
  const int line = plan.lines.take(split), matrix = plan.batches.take(split), lane = threadIdx.x % 32;
  const Step at = locate(p, plan.few_rows ? p.columns : p.rows, line, locate(p, p.batch, matrix, p.origin));
  const int64_t begin = split * plan.share, end = lesser(begin + plan.share, depth.size);
  const Line<const T> wide{plan.few_rows ? t.b + at.b : t.a + at.a, 1, 0};
  const int64_t apart = plan.few_rows ? thin.step.a : thin.step.b, step = plan.few_rows ? depth.step.a : depth.step.b;
  const T* const others = (plan.few_rows ? t.a + at.a : t.b + at.b) + first * apart;

  // Lines past the last repeat it, so that no branch comes between the loads.
  constexpr int kInFlight = N == 1 ? 4 * kUnroll : kUnroll;
  Acc<T> sums[kThin] = {};
  const auto take = [&](const Pack<T, N>& pack, int64_t from) {
#pragma unroll
    for (int i = 0; i < kThin; ++i) {
      const auto other = Line<const T>{others + min(i, count - 1) * apart, step, 0}.template get<N>(from);
#pragma unroll
      for (int j = 0; j < N; ++j) sums[i] = fused(pack[j], other[j], sums[i]);
    }
  };
  int64_t from = begin + lane * N;
#pragma unroll 1
  for (; from + (kInFlight - 1) * 32 * N < end; from += kInFlight * 32 * N) {
    Pack<T, N> packs[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) packs[k] = wide.template get<N>(from + k * 32 * N);
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) take(packs[k], from + k * 32 * N);
  }
#pragma unroll 1
  for (; from < end; from += 32 * N) take(wide.template get<N>(from), from);
  Acc<T> mine = 0;
#pragma unroll
  for (int i = 0; i < kThin; ++i) {
    const Acc<T> sum = Team{0, 5, 5}.within_warp(sums[i], Plus{});
    if (lane == i) mine = sum;
  }
  if (lane >= count) return;
  const int64_t index = first + lane;
  if (t.parts) {
    const int64_t row = plan.few_rows ? index : line, column = plan.few_rows ? line : index;
    t.parts[((split * p.batch.size + matrix) * p.rows.size + row) * p.columns.size + column] = mine;
  } else {
    const Acc<T> bias = t.bias ? widen(t.bias[at.bias + index * thin.step.bias]) : 0;
    t.out[at.out + index * thin.step.out] = narrow<T>(mine + bias);
  }
}

template <class T>
bool launch_thin(Operands<T> t, Product p, cudaStream_t stream) {
  const bool few_rows = p.rows.size < p.columns.size;
  const Axis &thin = few_rows ? p.rows : p.columns, &lines = few_rows ? p.columns : p.rows;
  const Step depth = digit_of(p, p.depth).step;
  if (thin.size > kMostThin || thin.count > 1 || p.depth.count != 1 || p.depth.size < 128) return false;
  const int64_t chunks = ceil_div(thin.size, kThinAtOnce), warps = chunks * lines.size * p.batch.size;
  if ((few_rows ? depth.b : depth.a) != 1 || warps >= 1 << 30) return false;
  p.splits = lesser(p.splits, ceil_div(16 * multiprocessors(), warps));
  if (p.splits == 1) t.parts = nullptr;
  const int64_t share = ceil_div(p.depth.size, p.splits * kWidth<T>) * kWidth<T>;
  const ThinPlan plan{few_rows, Divisor(chunks), Divisor(lines.size), Divisor(p.batch.size), unsigned(warps * p.splits),
                      share};
  const bool in_packs = is_aligned(t.a) && is_aligned(t.b) && p.a.run % kWidth<T> == 0 && p.b.run % kWidth<T> == 0;
  const auto kernel = thin.size == 1 ? (in_packs ? thin_product<kWidth<T>, 1, T> : thin_product<1, 1, T>)
                      : in_packs     ? thin_product<kWidth<T>, kThinAtOnce, T>
                                     : thin_product<1, kThinAtOnce, T>;
  kernel<<<unsigned(ceil_div(plan.warps, kThinThreads / 32)), kThinThreads, 0, stream>>>(t, p, plan);
  if (t.parts) launch_direct(t, p, stream);
  return true;
}
