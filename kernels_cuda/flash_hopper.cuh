// Attention's tiles and products for half types on Hopper. Two warpgroups multiply 64 own rows each.
#pragma once

#include <algorithm>

#include "flash_cores.cuh"
#include "wgmma.cuh"

namespace hopper {

template <class T>
struct MappedOperand : Operand<T> {
  CUtensorMap map;

  MappedOperand(const Operand<T>& operand) : Operand<T>(operand), map{} {}

  // False if TMA cannot read it.
  bool map_tiles(unsigned tile_rows) {
    const Strides& steps = this->strides;
    return map_tensor(map, this->data, {this->depth, this->rows, this->heads, this->batches},
                      {steps.column, steps.row, steps.head, steps.batch}, tile_rows);
  }
};

// Boxes of 64 columns, swizzled as `descriptor` says.
template <int Rows, int Depth>
struct alignas(1024) MappedTile {
  uint4 boxes[Depth / 64][Rows][8];

  // What lies past the last row or column arrives as zeros.
  template <class Source>
  KV_INLINE void fetch(const Source& source, Barrier& arrived) {
#pragma unroll
    for (int box = 0; box < Depth / 64; ++box)
      load(boxes[box], source.tensor->map, {64 * box, int(source.first), int(source.head), int(source.batch)}, arrived);
  }

  template <class Source>
  static KV_INLINE void prefetch(const Source& source) {
#pragma unroll
    for (int box = 0; box < Depth / 64; ++box)
      hopper::prefetch(source.tensor->map, {64 * box, int(source.first), int(source.head), int(source.batch)});
  }
};

template <class T, int Depth, int Streamed>
struct FlashProducts {
  using Value = T;
  using Tensor = MappedOperand<T>;
  static constexpr bool kIsBuilt = hopper::kIsBuilt;
  static constexpr int kDepth = Depth, kOwn = 128, kTogether = 64, kStreamed = Streamed;
  using OwnTile = MappedTile<kOwn, Depth>;
  using StreamedTile = MappedTile<Streamed, Depth>;
  using Weights = unsigned[Streamed / 16][4];

  template <int Pending, int N>
  static KV_INLINE void await(float (&sums)[N]) {
    wait_for_multiplies<Pending>();
    settle(sums);
  }

  static KV_INLINE void score(float (&sums)[Streamed / 2], const OwnTile& own, const StreamedTile& other, int = 0) {
    const uint64_t left = descriptor(own.boxes[0][kTogether * uniform(threadIdx.x / 128)]);
    const uint64_t right = descriptor(other.boxes);
    forget(sums);
    begin_multiplies();
    multiply<T, false, false, false>(sums, left, right);
#pragma unroll
    for (int k = 1; k < Depth / 16; ++k) {
      // In units of 16 bytes: a box has 8 for each row, and 16 depths are 2.
      multiply<T, false, false>(sums, left + k / 4 * 8 * kOwn + k % 4 * 2, right + k / 4 * 8 * Streamed + k % 4 * 2);
    }
    commit_multiplies();
  }

  static KV_INLINE void round(Weights& rounded, const float (&weights)[Streamed / 2]) {
#pragma unroll
    for (int k = 0; k < Streamed / 16; ++k) as_operand<T>(rounded[k], weights, k);
  }

  static KV_INLINE void weigh(float (&sums)[Depth / 2], Weights& weights, const StreamedTile& other) {
    const uint64_t right = descriptor(other.boxes, Streamed);
    settle(weights);
    settle(sums);
    begin_multiplies();
#pragma unroll
    for (int k = 0; k < Streamed / 16; ++k) multiply_held<T>(sums, weights[k], right + 8 * 16 * k);
    commit_multiplies();
  }

  static KV_INLINE void weigh(float (&sums)[Depth / 2], const float (&weights)[Streamed / 2], const StreamedTile& other,
                              int) {
    Weights rounded;
    round(rounded, weights);
    weigh(sums, rounded, other);
  }
};

// A core for the backward pass. Nothing holds its warpgroups in step, so one can use the tensor cores while the other
// takes its exponentials.
template <class T, int Depth, int Streamed, int Resident>
struct FlashCore : FlashProducts<T, Depth, Streamed> {
  using Base = FlashProducts<T, Depth, Streamed>;
  static constexpr int kThreads = 256, kResident = Resident, kOwnBytes = 2 * sizeof(typename Base::OwnTile);
  static constexpr int kStageBytes = 2 * sizeof(typename Base::StreamedTile);
  static constexpr int kStages = std::min(4, ((228 << 10) / Resident - 2048 - kOwnBytes) / kStageBytes);
  static constexpr int kAhead = std::max(1, kStages - 2);

  struct Shared {
    typename Base::OwnTile own[2];
    typename Base::StreamedTile streamed[kStages][2];
    Barrier full[kStages], empty[kStages];
  };

  // As WarpCore::sweep. The warps take turns to ask for a step ahead, into a stage that all have long been done with.
  template <class Own, class Sources, class Work>
  static KV_INLINE void sweep(const Pair<Own>& own, int64_t steps, Sources streamed, Work work) {
    extern __shared__ __align__(1024) uint4 swizzled_words[];
    Shared& shared = *reinterpret_cast<Shared*>(swizzled_words);
    if (steps == 0) return;
    const auto ask_for = [&](int64_t step, Turn turn) {
      Barrier& full = shared.full[turn.stage];
      shared.empty[turn.stage].wait(turn.parity ^ 1);
      full.arrive_expecting(kStageBytes + (step ? 0 : kOwnBytes));
      if (step == 0) shared.own[0].fetch(own.first, full), shared.own[1].fetch(own.second, full);
      const auto sources = streamed(step);
      shared.streamed[turn.stage][0].fetch(sources.first, full);
      shared.streamed[turn.stage][1].fetch(sources.second, full);
    };
    if (threadIdx.x == 0) {
      for (int stage = 0; stage < kStages; ++stage) shared.full[stage].init(1), shared.empty[stage].init(kThreads / 32);
      fence_copies();
      for (int step = 0; step < kAhead && step < steps; ++step) ask_for(step, Turn{step});
    }
    __syncthreads();
    Turn turn, ahead{kAhead};
#pragma unroll 1
    for (int64_t step = 0; step < steps; ++step, turn.advance(kStages), ahead.advance(kStages)) {
      if (threadIdx.x == step % 8 * 32 && step + kAhead < steps) ask_for(step + kAhead, ahead);
      shared.full[turn.stage].wait(turn.parity);
      __syncwarp();
      work(step, shared.own, shared.streamed[turn.stage]);
      __syncwarp();
      if (threadIdx.x % 32 == 0) shared.empty[turn.stage].arrive();
    }
  }
};

}  // namespace hopper
