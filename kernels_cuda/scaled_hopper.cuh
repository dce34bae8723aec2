// linear_fp8 on Hopper. A stage is one block of scales, and its sums move to float32 as they are scaled.
#pragma once
#include "product_mapped_launch.cuh"
#include "scaled.cuh"

namespace hopper {

template <class T>
struct ScaledJob : MappedJob<T> {
  // Each sum takes two registers, and a tile lies within one block of the weight.
  static constexpr int kDepth = kScaledBlock, kWidest = kScaledBlock;

  Scales scales;
};

template <class Shape, class T, class Release>
KV_INLINE void add_stages(typename Shape::Sums& sums, const ScaledJob<T>& job, const Share& share,
                          typename Shape::Shared& shared, Turn& turn, Release release) {
  if (share.steps <= 0) return;
  const Scales& scales = job.scales;
  const bool by_block = scales.steps.b_shift != 0;
  const int group = uniform(threadIdx.x / 128), row = share.corner.y + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  const float *upper = scales.of_row(row), *lower = scales.of_row(row + 8), *column = scales.of_column(share.corner.x);
  const auto scales_at = [&](int step) {
    const int block = share.first / kScaledBlock + min(step, share.steps - 1);
    return float3{upper[block * scales.steps.a_block], lower[block * scales.steps.a_block],
                  by_block ? column[block * scales.steps.b_block] : 1.f};
  };
  typename Shape::Sums part = {};
  float3 next = scales_at(0);
#pragma unroll 1
  for (int step = 0; step < share.steps; ++step, turn.advance(job.stages)) {
    const float factors[2] = {next.x * next.z, next.y * next.z};
    next = scales_at(step + 1);  // a step ahead, to arrive while this one is multiplied
    const uint64_t a = descriptor(shared.stage(turn.stage).a[group]), b = descriptor(shared.stage(turn.stage).b);
    shared.full[turn.stage].wait(turn.parity);
    settle(part);
    begin_multiplies();
    multiply_codes<false>(part, a, b);
#pragma unroll
    for (int k = 1; k < 4; ++k) multiply_codes<true>(part, a + 2 * k, b + 2 * k);
    commit_multiplies();
    wait_for_multiplies<0>();
    settle(part);
    release(shared.empty[turn.stage]);
#pragma unroll
    for (int i = 0; i < Shape::kColumns / 2; ++i) sums[i] += part[i] * factors[half_of(i)];
  }
  if (by_block) return;
#pragma unroll
  for (int i = 0; i < Shape::kColumns / 2; ++i) {
    if (half_of(i)) continue;
    const float factor = *scales.of_column(share.corner.x + column_of(i));
    sums[i] *= factor, sums[i + 2] *= factor;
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
