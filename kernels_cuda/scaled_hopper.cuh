// linear_fp8 on Hopper. A stage is one block of scales, and its sums move to float32 as they are scaled.
#pragma once
#include "product_mapped_launch.cuh"
#include "scaled.cuh"

namespace hopper {

template <class T>
struct ScaledJob : MappedJob<T> {
  static constexpr int kDepth = kScaledBlock;
  static constexpr bool kIsScaled = true;
  template <class Shape>
  static constexpr bool kTakes = Shape::kColumns == 64 || (Shape::kGroups == 2 && Shape::kColumns != 192);

  Scales scales;
  // 0. If the assembler knew, it would start a part in fresh registers before the last was added, and run out of them.
  int never;
};

// The scales by block of a thread's two rows, in each block of a tile's columns. Each of a row's four lanes reads those
// of one step, four steps ahead.
template <int Blocks>
struct BlockScales {
  const Scales& scales;
  const float *rows[2], *columns[Blocks];
  int left;  // steps, after the one that is pointed at
  float of_rows[2], of_columns[Blocks], factors[Blocks][2];

  KV_INLINE BlockScales(const Scales& scales, const Share& share, int row) : scales(scales) {
    const int own = min(int(threadIdx.x % 4), share.steps - 1), block = share.first / kScaledBlock + own;
    left = share.steps - 1 - own;
#pragma unroll
    for (int i = 0; i < 2; ++i) rows[i] = scales.of_row(row + 8 * i) + block * scales.steps.a_block;
#pragma unroll
    for (int i = 0; i < Blocks; ++i)
      columns[i] = scales.of_column(share.corner.x + i * kScaledBlock) + block * scales.steps.b_block;
    read();
  }

  KV_INLINE void read() {
    const int onward = left >= 4 ? 4 : 0;
    left -= onward;
#pragma unroll
    for (int i = 0; i < 2; ++i) of_rows[i] = *rows[i], rows[i] += onward * scales.steps.a_block;
#pragma unroll
    for (int i = 0; i < Blocks; ++i) of_columns[i] = *columns[i], columns[i] += onward * scales.steps.b_block;
  }

  // Before each four steps.
  KV_INLINE void take() {
#pragma unroll
    for (int i = 0; i < 2 * Blocks; ++i) factors[i / 2][i % 2] = of_rows[i % 2] * of_columns[i / 2];
    read();
  }

  KV_INLINE float2 of(int step, int block) const {
    return {__shfl_sync(~0u, factors[block][0], step % 4, 4), __shfl_sync(~0u, factors[block][1], step % 4, 4)};
  }
};

// Where memory sets the pace, a scale that misses L2 waits behind all the stages under way. So at first each tile asks
// for all scales of its columns, and for a share of its rows'.
template <class T>
KV_INLINE void prefetch_scales(const ScaledJob<T>& job, const Share& share, int row) {
  const Scales& scales = job.scales;
  for (int block = threadIdx.x; block < job.steps; block += 128)
    prefetch_to_l2(scales.of_column(share.corner.x) + block * scales.steps.b_block);
  for (int block = share.corner.x / kBox; block < job.steps; block += (job.columns + kBox - 1) / kBox)
    prefetch_to_l2(scales.of_row(row + threadIdx.x % 2 * 8) + block * scales.steps.a_block);
}

struct NoScales {
  KV_INLINE void take() {}
  KV_INLINE float2 of(int, int) const { return {1, 1}; }
};

// A stage that has arrived.
struct Arrived {
  int stage;
  uint64_t a, b;
};

template <class Shared>
KV_INLINE Arrived await_stage(Shared& shared, const Ring& ring, Turn& turn, int group) {
  const int number = uniform(turn.stage);
  auto& stage = shared.stage(ring, number);
  const Arrived arrived{number, descriptor(stage.a[group]), descriptor(stage.b)};
  shared.full[number].wait(turn.parity);
  turn.advance(ring.stages);
  return arrived;
}

template <int N>
KV_INLINE void start_part(float (&part)[N], const Arrived& arrived, int block, int never) {
  const uint64_t b = arrived.b + block * (2 * sizeof(Box) / 16);
  begin_multiplies();
#pragma unroll
  for (int k = 0; k < 4; ++k) multiply_codes(part, arrived.a + 2 * k, b + 2 * k, k ? 1 : never);
  commit_multiplies();
}

// Calls `done` as soon as the part is formed.
template <int Pending, int N, int M, class Done>
KV_INLINE void add_part(float (&sums)[N], float (&part)[M], int block, float2 factors, Done done) {
  wait_for_multiplies<Pending>();
  settle(part);
  done();
#pragma unroll
  for (int i = 0; i < M; ++i) sums[M * block + i] += part[i] * (half_of(i) ? factors.y : factors.x);
  settle(sums);
}

// Each stage is multiplied into a part of its own, while the part before it is added to the sums. The assembler lets no
// multiply run on from one round of a loop to the next, so a round is several steps.
template <int N, class T, class Factors, class Next, class Release>
KV_INLINE void add_parts(float (&sums)[N], const ScaledJob<T>& job, int steps, Factors factors, Next next,
                         Release release) {
  constexpr int kRound = 8;
  float parts[2][N] = {};
  int stages[2];
  const auto start = [&](int i) {
    const Arrived arrived = next();
    stages[i] = arrived.stage;
    start_part(parts[i], arrived, 0, job.never);
  };
  int step = 0;
#pragma unroll 1
  for (; step + kRound <= steps; step += kRound) {
    start(0);
#pragma unroll
    for (int i = 0; i < kRound; ++i) {
      const auto done = [&] { release(stages[i % 2]); };
      if (i + 1 < kRound) start(1 - i % 2);
      if (i % 4 == 0) factors.take();
      if (i + 1 < kRound) add_part<1>(sums, parts[i % 2], 0, factors.of(i, 0), done);
      else add_part<0>(sums, parts[i % 2], 0, factors.of(i, 0), done);
    }
  }
#pragma unroll 1
  for (; step < steps; ++step) {
    start(0);
    if (step % 4 == 0) factors.take();
    add_part<0>(sums, parts[0], 0, factors.of(step, 0), [&] { release(stages[0]); });
  }
}

// Two blocks of columns leave registers for a single part. The other warpgroup multiplies while that is added, and all
// else is done while it is formed.
template <class T, class Factors, class Next, class Release>
KV_INLINE void add_parts(float (&sums)[kScaledBlock], const ScaledJob<T>& job, int steps, Factors factors, Next next,
                         Release release) {
  float part[kScaledBlock / 2] = {};
  Arrived arrived = next();
#pragma unroll 1
  for (int first = 0; first < steps; first += 4) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first + i >= steps) break;
      const int stage = arrived.stage;
      start_part(part, arrived, 0, job.never);
      if (i == 0) factors.take();
      add_part<0>(sums, part, 0, factors.of(i, 0), [] {});
      start_part(part, arrived, 1, job.never);
      if (first + i + 1 < steps) arrived = next();
      add_part<0>(sums, part, 1, factors.of(i, 1), [&] { release(stage); });
    }
  }
}

template <class Shape, class T, class Release>
KV_INLINE void add_stages(typename Shape::Sums& sums, const ScaledJob<T>& job, const Share& share,
                          typename Shape::Shared& shared, Turn& turn, Release release) {
  if (share.steps <= 0) return;
  const int lane = threadIdx.x % 32, row = share.corner.y + threadIdx.x / 32 * 16 + lane / 4;
  const int group = uniform(threadIdx.x / 128);
  const auto add = [&](auto factors) {
    add_parts(
        sums, job, share.steps, factors, [&] { return await_stage(shared, job.ring, turn, group); },
        [&](int stage) { release(shared.empty[stage]); });
  };
  if (job.scales.steps.b_shift) {
    if constexpr (Shape::kColumns == kBox) prefetch_scales(job, share, row);
    return add(BlockScales<(Shape::kBoxes + 1) / 2>(job.scales, share, row));
  }
  const float of_rows[2] = {*job.scales.of_row(row), *job.scales.of_row(row + 8)};
  float of_columns[Shape::kColumns / 32];
#pragma unroll
  for (int j = 0; j < Shape::kColumns / 32; ++j) of_columns[j] = *job.scales.of_column(share.corner.x + 32 * j + lane);
  add(NoScales{});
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
  // With scales by block, a wide tile saves on its start and loses on each step.
  const int widest = sizeof(Out) == 4 || (scales.steps.b_shift && p.depth.size > 4096) ? 128 : 256;
  const Cut cut = known_cut<ScaledJob<T>>(p, processors, widest, false);
  ScaledJob<T> job{};
  if (!describe(job, reinterpret_cast<T*>(out), t, p, cut)) return false;
  job.scales = scales;
  if constexpr (sizeof(Out) == 4) job.parts = out;
  launch_cut(job, cut, processors, stream);
  return true;
}

}  // namespace hopper
