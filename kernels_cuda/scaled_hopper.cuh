// linear_fp8 on Hopper. A stage is one block of scales, and its sums move to float32 as they are scaled.
#pragma once
#include "product_mapped_launch.cuh"
#include "scaled.cuh"

namespace hopper {

template <class T>
struct ScaledJob : MappedJob<T> {
  static constexpr int kDepth = kScaledBlock;
  static constexpr bool kIsScaled = true;

  Scales scales;
  // 0. If the assembler knew, it would start a part in fresh registers before the last was added, and run out of them.
  int never;
};

// Each stage is multiplied into a part of its own, while the part before it is added to the sums. The assembler lets no
// multiply run on from one round of a loop to the next, so a round is several steps.
template <class Shape, bool ByBlock, class T, class Release>
KV_INLINE void add_parts(typename Shape::Sums& sums, const ScaledJob<T>& job, const Share& share, int row,
                         typename Shape::Shared& shared, Turn& turn, Release release) {
  const Scales& scales = job.scales;
  const int group = uniform(threadIdx.x / 128);
  // Each of a row's four lanes reads the scales of one step, four steps ahead.
  const int block = share.first / kScaledBlock + threadIdx.x % 4;
  const float *upper = scales.of_row(row) + block * scales.steps.a_block, *lower = upper;
  const float* of_block = scales.of_column(share.corner.x) + block * scales.steps.b_block;
  lower += row + 8 < scales.rows ? 8 * scales.steps.a_row : 0;
  int left = share.steps - threadIdx.x % 4;
  float3 coming{};
  float factors[2];
  const auto take_scales = [&] {
    if constexpr (ByBlock) {
      factors[0] = coming.x * coming.z, factors[1] = coming.y * coming.z;
      if (left > 0) coming = {*upper, *lower, *of_block};
      upper += 4 * scales.steps.a_block, lower += 4 * scales.steps.a_block, of_block += 4 * scales.steps.b_block;
      left -= 4;
    }
  };
  struct Part {
    typename Shape::Sums sums;
    int stage;
  } even{}, odd{};
  const auto start = [&](Part& part) {
    part.stage = uniform(turn.stage);
    const uint64_t a = descriptor(shared.stage(part.stage).a[group]), b = descriptor(shared.stage(part.stage).b);
    shared.full[part.stage].wait(turn.parity);
    begin_multiplies();
#pragma unroll
    for (int k = 0; k < 4; ++k) multiply_codes(part.sums, a + 2 * k, b + 2 * k, k ? 1 : job.never);
    commit_multiplies();
    turn.advance(job.stages);
  };
  const auto add = [&](Part& part, int lane, auto pending) {
    float own[2] = {1, 1};
    if constexpr (ByBlock)
      own[0] = __shfl_sync(~0u, factors[0], lane, 4), own[1] = __shfl_sync(~0u, factors[1], lane, 4);
    wait_for_multiplies<decltype(pending)::value>();
    settle(part.sums);
    release(shared.empty[part.stage]);
#pragma unroll
    for (int i = 0; i < Shape::kColumns / 2; ++i) sums[i] += part.sums[i] * own[half_of(i)];
    settle(sums);
  };
  constexpr int kRound = 8;
  take_scales();
  int step = 0;
#pragma unroll 1
  for (; step + kRound <= share.steps; step += kRound) {
    start(even);
#pragma unroll
    for (int i = 0; i < kRound; i += 2) {
      start(odd);
      if (i % 4 == 0) take_scales();
      add(even, i % 4, Width<1>{});
      if (i + 2 < kRound) start(even), add(odd, i % 4 + 1, Width<1>{});
      else add(odd, i % 4 + 1, Width<0>{});
    }
  }
#pragma unroll 1
  for (; step < share.steps; ++step) {
    start(even);
    if (step % 4 == 0) take_scales();
    add(even, step % 4, Width<0>{});
  }
}

template <class Shape, class T, class Release>
KV_INLINE void add_stages(typename Shape::Sums& sums, const ScaledJob<T>& job, const Share& share,
                          typename Shape::Shared& shared, Turn& turn, Release release) {
  if (share.steps <= 0) return;
  const int lane = threadIdx.x % 32, row = share.corner.y + threadIdx.x / 32 * 16 + lane / 4;
  if (job.scales.steps.b_shift) return add_parts<Shape, true>(sums, job, share, row, shared, turn, release);
  const float of_rows[2] = {*job.scales.of_row(row), *job.scales.of_row(row + 8)};
  float of_columns[Shape::kColumns / 32];
#pragma unroll
  for (int j = 0; j < Shape::kColumns / 32; ++j) of_columns[j] = *job.scales.of_column(share.corner.x + 32 * j + lane);
  add_parts<Shape, false>(sums, job, share, row, shared, turn, release);
#pragma unroll
  for (int i = 0; i < Shape::kColumns / 2; ++i) {
    if (half_of(i)) continue;
    const float factor = __shfl_sync(~0u, of_columns[i / 16], column_of(i % 16));
    sums[i] = sums[i] * of_rows[0] * factor, sums[i + 2] = sums[i + 2] * of_rows[1] * factor;
  }
}

template <class Out>
bool launch_scaled(Out* out, const Operands<Code>& t, const Product& p, const Scales& scales, cudaStream_t stream) {
  // Results in float32 leave as the only part of the product.
  using T = std::conditional_t<sizeof(Out) == 2, Out, __nv_bfloat16>;
  const Step depth = digit_of(p, p.depth).step;
  if (!is_mappable(p) || depth.a != 1 || depth.b != 1) return false;
  const int processors = multiprocessors();
  const Cut cut = best_cut<ScaledJob<T>>(p, processors);
  ScaledJob<T> job{};
  if (!describe(job, reinterpret_cast<T*>(out), t, p, cut)) return false;
  job.scales = scales;
  if constexpr (sizeof(Out) == 4) job.parts = out;
  launch_cut(job, cut, processors, stream);
  return true;
}

}  // namespace hopper
