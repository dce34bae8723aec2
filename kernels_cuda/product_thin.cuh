// A product with a few rows or columns, which is a pass over the lines of its other operand.
#pragma once
#include "product_direct.cuh"
#include "team.cuh"

constexpr int kThinThreads = 128, kThinAtOnce = 4, kMostThin = 8;
constexpr int kAcrossWarps = 16;

struct ThinPlan {
  bool few_rows;  // or else few columns
  Divisor chunks, lines, batches;
  unsigned teams;
  int64_t share;  // of the depth
};

// What one team of threads multiplies: up to kThin lines of the thin operand, over one share of the depth.
template <int kThin, class T>
struct ThinShare {
  Digit thin;
  int first, count, line, matrix, split;
  Step at;
  int64_t begin, end;
  Line<const T> wide, few;

  // A team takes `together` lines of the wide operand, and this thread has number `mine` of them.
  KV_INLINE ThinShare(const Operands<T>& t, const Product& p, const ThinPlan& plan, unsigned team, int together,
                      int mine) {
    const Axis& lines = plan.few_rows ? p.columns : p.rows;
    const Digit depth = digit_of(p, p.depth);
    thin = digit_of(p, plan.few_rows ? p.rows : p.columns);
    first = kThin * plan.chunks.take(team), count = int(lesser(thin.size - first, kThin));
    line = plan.lines.take(team) * together + mine, matrix = plan.batches.take(team), split = team;
    at = locate(p, lines, lesser(line, lines.size - 1), locate(p, p.batch, matrix, p.origin));
    begin = split * plan.share, end = lesser(begin + plan.share, depth.size);
    const Line<const T> a{t.a + at.a, depth.step.a, 0}, b{t.b + at.b, depth.step.b, 0};
    wide = plan.few_rows ? b : a, few = plan.few_rows ? a : b;
  }

  // Each thread sums every `apart`th pack from `from` on. Lines past the last repeat it, so that no branch comes
  // between the loads.
  template <int N>
  KV_INLINE void sum(Acc<T> (&sums)[kThin], int64_t from, int apart) const {
    constexpr int kInFlight = N == 1 ? 4 * kUnroll : kUnroll;
    const auto take = [&](const Pack<T, N>& pack, int64_t from) {
#pragma unroll
      for (int i = 0; i < kThin; ++i) {
        const T* const start = few.data + (first + min(i, count - 1)) * (thin.step.a + thin.step.b);
        const auto other = Line<const T>{start, few.stride, 0}.template get<N>(from);
#pragma unroll
        for (int j = 0; j < N; ++j) sums[i] = fused(pack[j], other[j], sums[i]);
      }
    };
#pragma unroll 1
    for (; from + (kInFlight - 1) * apart < end; from += kInFlight * apart) {
      Pack<T, N> packs[kInFlight];
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) packs[k] = wide.template get<N>(from + k * apart);
#pragma unroll
      for (int k = 0; k < kInFlight; ++k) take(packs[k], from + k * apart);
    }
#pragma unroll 4
    for (; from < end; from += apart) take(wide.template get<N>(from), from);
  }

  KV_INLINE void write(const Operands<T>& t, const Product& p, const ThinPlan& plan, int number, Acc<T> sum) const {
    const int64_t index = first + number;
    if (t.parts) {
      const int64_t row = plan.few_rows ? index : line, column = plan.few_rows ? line : index;
      t.parts[((split * p.batch.size + matrix) * p.rows.size + row) * p.columns.size + column] = sum;
    } else {
      const Acc<T> bias = t.bias ? widen(t.bias[at.bias + index * thin.step.bias]) : 0;
      t.out[at.out + index * thin.step.out] = narrow<T>(sum + bias);
    }
  }
};

// A warp takes a line that is contiguous. With N > 1 both operands are in packs along the depth.
template <int N, int kThin, class T>
__global__ void __launch_bounds__(kThinThreads)
    thin_product(const Operands<T> t, const __grid_constant__ Product p, const ThinPlan plan) {
  const unsigned warp = blockIdx.x * (kThinThreads / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (warp >= plan.teams) return;
  ThinShare<kThin, T> share(t, p, plan, warp, 1, 0);
  share.wide.stride = 1;
  Acc<T> sums[kThin] = {}, mine = 0;
  share.template sum<N>(sums, share.begin + lane * N, 32 * N);
#pragma unroll
  for (int i = 0; i < kThin; ++i) {
    const Acc<T> sum = Team{0, 5, 5}.within_warp(sums[i], Plus{});
    if (lane == i) mine = sum;
  }
  if (lane < share.count) share.write(t, p, plan, lane, mine);
}

// A block takes 32 lines that lie side by side, and its warps take their depths in turn.
template <int kThin, class T>
__global__ void __launch_bounds__(32 * kAcrossWarps)
    thin_product_across(const Operands<T> t, const __grid_constant__ Product p, const ThinPlan plan) {
  __shared__ Acc<T> of_warps[kAcrossWarps][kThin][32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const ThinShare<kThin, T> share(t, p, plan, blockIdx.x, 32, lane);
  Acc<T> sums[kThin] = {}, sum = 0;
  share.template sum<1>(sums, share.begin + warp, kAcrossWarps);
#pragma unroll
  for (int i = 0; i < kThin; ++i) of_warps[warp][i][lane] = sums[i];
  __syncthreads();
  if (warp >= share.count || share.line >= (plan.few_rows ? p.columns : p.rows).size) return;
  for (const auto& of_warp : of_warps) sum += of_warp[warp][lane];
  share.write(t, p, plan, warp, sum);
}

template <class T>
bool launch_thin(Operands<T> t, Product p, cudaStream_t stream) {
  const bool few_rows = p.rows.size < p.columns.size;
  const Axis &thin = few_rows ? p.rows : p.columns, &lines = few_rows ? p.columns : p.rows;
  const auto wide = few_rows ? &Step::b : &Step::a;
  if (thin.size > kMostThin || thin.count > 1 || p.depth.count != 1 || p.depth.size < 128) return false;
  const bool across = digit_of(p, p.depth).step.*wide != 1;
  if (across && (digit_of(p, lines).step.*wide != 1 || thin.size > kThinAtOnce)) return false;
  const int64_t chunks = ceil_div(thin.size, kThinAtOnce), shares = ceil_div(lines.size, across ? 32 : 1);
  const int64_t teams = chunks * shares * p.batch.size;
  if (teams >= 1 << 30 || lines.size >= 1 << 30) return false;
  p.splits = lesser(p.splits, ceil_div((across ? 2 : 16) * multiprocessors(), teams));
  if (p.splits == 1) t.parts = nullptr;
  const int64_t share = ceil_div(p.depth.size, p.splits * kWidth<T>) * kWidth<T>;
  const ThinPlan plan{few_rows, Divisor(chunks), Divisor(shares), Divisor(p.batch.size), unsigned(teams * p.splits),
                      share};
  if (across) {
    const auto kernel = thin.size == 1 ? thin_product_across<1, T> : thin_product_across<kThinAtOnce, T>;
    kernel<<<plan.teams, 32 * kAcrossWarps, 0, stream>>>(t, p, plan);
  } else {
    const bool in_packs = is_aligned(t.a) && is_aligned(t.b) && p.a.run % kWidth<T> == 0 && p.b.run % kWidth<T> == 0;
    const auto kernel = thin.size == 1 ? (in_packs ? thin_product<kWidth<T>, 1, T> : thin_product<1, 1, T>)
                        : in_packs     ? thin_product<kWidth<T>, kThinAtOnce, T>
                                       : thin_product<1, kThinAtOnce, T>;
    kernel<<<unsigned(ceil_div(plan.teams, kThinThreads / 32)), kThinThreads, 0, stream>>>(t, p, plan);
  }
  if (t.parts) launch_direct(t, p, stream);
  return true;
}
