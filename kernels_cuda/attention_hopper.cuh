// The forward pass of attention for half types on Hopper. Blocks stay resident. One thread has TMA fetch
// tiles, and two warpgroups take 64 queries each. A warpgroup starts the next scores and the last step's weighted
// values, and then takes its exponentials while those are under way.
#pragma once

#include "attention.cuh"
#include "flash_hopper.cuh"

namespace hopper {

// Tiles on their way from TMA to the eight warps that multiply.
template <class Tile, int Stages>
struct Ring {
  Tile tiles[Stages];
  Barrier full[Stages], empty[Stages];

  KV_INLINE void init() {
    for (int stage = 0; stage < Stages; ++stage) full[stage].init(1), empty[stage].init(8);
  }

  template <class Source>
  KV_INLINE void fill(Turn& turn, const Source& source) {
    empty[turn.stage].wait(turn.parity ^ 1);
    full[turn.stage].arrive_expecting(sizeof(Tile));
    tiles[turn.stage].fetch(source, full[turn.stage]);
    turn.advance(Stages);
  }

  KV_INLINE const Tile& front(const Turn& turn) {
    full[turn.stage].wait(turn.parity);
    return tiles[turn.stage];
  }

  KV_INLINE void pop(Turn& turn) {
    if (threadIdx.x % 32 == 0) empty[turn.stage].arrive();
    turn.advance(Stages);
  }
};

template <class T, int Depth>
struct ForwardCore : FlashProducts<T, Depth, Depth == 256 ? 64 : 128> {
  using Base = FlashProducts<T, Depth, Depth == 256 ? 64 : 128>;

  struct Shared {
    Ring<typename Base::OwnTile, Depth == 256 ? 1 : 2> queries;
    Ring<typename Base::StreamedTile, Depth == 64 ? 4 : 2> keys, values;
    alignas(1024) Sheet sheets[8][2];
  };
};

template <class Core>
struct Schedule : Attending<Core> {
  // Of a head. Under a causal mask a unit is two tiles, one from either end, so that all have as much to do.
  int64_t tiles, units, all_units;
  CUtensorMap results;

  // Calls work(place, steps) for each tile of this block's units.
  template <class Work>
  KV_INLINE void each(Work work) const {
    const int halves = units < tiles ? 2 : 1;
#pragma unroll 1
    for (int64_t item = int64_t(blockIdx.x) * halves; item < all_units * halves;) {
      const int64_t unit = item >> (halves - 1), matrix = quotient(unit, units), near = unit - matrix * units;
      const bool is_second = halves == 2 && item % 2;
      const Place<Core> place(this->query, matrix, is_second ? near : tiles - 1 - near);
      const bool has_second = halves == 2 && !is_second && 2 * near + 1 < tiles;
      item = has_second ? item + 1 : (unit + gridDim.x) * halves;
      work(place, int(place.steps_over(this->key.rows, this->causal)));
    }
  }
};

template <class Core>
KV_INLINE void fetch_tiles(const Schedule<Core>& job, typename Core::Shared& shared) {
  using Source = Window<typename Core::Tensor>;
  Turn queries, keys, values;
  job.each([&](const Place<Core>& place, int steps) {
    const int64_t kv_head = quotient(place.head, job.group);
    shared.queries.fill(queries, Source{&job.query, place.batch, place.head, place.first});
#pragma unroll 1
    for (int step = 0; step <= steps; ++step) {
      if (step < steps) shared.keys.fill(keys, Source{&job.key, place.batch, kv_head, step * Core::kStreamed});
      if (step) shared.values.fill(values, Source{&job.value, place.batch, kv_head, (step - 1) * Core::kStreamed});
    }
  });
}

// Each warp sends off its own 16 rows.
template <class Core>
KV_INLINE void send_off(const Schedule<Core>& job, const Place<Core>& place, RunningAttention<Core>& running,
                        Sheet (&sheets)[2]) {
  const bool sends = threadIdx.x % 32 == 0;
  const int row = int(place.first) + threadIdx.x / 32 * 16;
  running.fade({reciprocal_or_zero(running.total[0]), reciprocal_or_zero(running.total[1])});
#pragma unroll
  for (int box = 0; box < Core::kDepth / 64; ++box) {
    if (sends) wait_for_stores<Core::kDepth == 64 ? 0 : 1>();
    __syncwarp();
    fill_sheet<typename Core::Value>(sheets[box % 2], running.sums, box);
    fence_copies();
    __syncwarp();
    if (sends) store(job.results, {64 * box, row, int(place.head), int(place.batch)}, sheets[box % 2]);
  }
}

template <class Core>
KV_INLINE void attend_to_tiles(const Schedule<Core>& job, typename Core::Shared& shared) {
  Turn queries, keys, values;
  job.each([&](const Place<Core>& place, int steps) {
    RunningAttention<Core> running;
    float scores[Core::kStreamed / 2], decay[2];
    typename Core::Weights weights;
    const auto soften = [&](int step) {
      shared.keys.pop(keys);
      running.soften(scores, decay, job.scale, place.visible(step * Core::kStreamed, job.key.rows, job.causal));
      // Waiting here also stops the assembler from putting off the exponentials until the values are weighed.
      settle(scores);
      if (step + 1 < steps) shared.keys.front(keys);
    };
    const auto& own = shared.queries.front(queries);
    Core::score(scores, own, shared.keys.front(keys));
    Core::template await<0>(scores);
    soften(0);
    Core::round(weights, scores);
#pragma unroll 1
    for (int step = 1; step < steps; ++step) {
      Core::score(scores, own, shared.keys.tiles[keys.stage]);
      running.fade(decay);
      Core::weigh(running.sums, weights, shared.values.front(values));
      Core::template await<1>(scores);
      soften(step);
      Core::template await<0>(running.sums);
      settle(weights);
      shared.values.pop(values);
      Core::round(weights, scores);
    }
    shared.queries.pop(queries);
    running.fade(decay);
    Core::weigh(running.sums, weights, shared.values.front(values));
    running.finish();
    job.write_levels(place, running);
    Core::template await<0>(running.sums);
    shared.values.pop(values);
    if (job.value.depth % 8) job.write_rows(place, running);
    else send_off(job, place, running, shared.sheets[threadIdx.x / 32]);
  });
  wait_for_stores<0>();
}

template <class Core>
__global__ void __launch_bounds__(384, 1) resident_kernel(const __grid_constant__ Schedule<Core> job) {
  if constexpr (kIsBuilt) {
    extern __shared__ __align__(1024) uint4 swizzled_words[];
    auto& shared = *reinterpret_cast<typename Core::Shared*>(swizzled_words);
    if (threadIdx.x == 0) {
      shared.queries.init(), shared.keys.init(), shared.values.init();
      fence_copies();
    }
    __syncthreads();
    await_earlier_kernels();
    if (uniform(threadIdx.x / 128) == 2) {
      keep_registers<40>();
      if (threadIdx.x == 256) fetch_tiles(job, shared);
    } else {
      take_registers<232>();
      attend_to_tiles(job, shared);
    }
  }
}

// False if TMA cannot read the tensors, as when they are empty.
template <class Core>
bool attend(const Attending<Core>& problem, cudaStream_t stream) {
  Schedule<Core> job{problem};
  if (!job.query.map_tiles(Core::kOwn) || !job.key.map_tiles(Core::kStreamed) || !job.value.map_tiles(Core::kStreamed))
    return false;
  const int64_t depth = job.value.depth, rows = job.query.rows, heads = job.query.heads;
  const int64_t steps[4] = {1, job.by_token ? heads * depth : depth, job.by_token ? depth : rows * depth,
                            heads * rows * depth};
  if (depth % 8 == 0 && !map_tensor(job.results, job.out, {depth, rows, heads, job.query.batches}, steps, 16))
    return false;
  const int64_t matrices = job.query.batches * job.query.heads, processors = multiprocessors();
  job.tiles = ceil_div(job.query.rows, Core::kOwn);
  job.units = job.causal && matrices * job.tiles > processors ? ceil_div(job.tiles, 2) : job.tiles;
  job.all_units = matrices * job.units;
  launch_early(resident_kernel<Core>, job, lesser(job.all_units, processors), 384, sizeof(typename Core::Shared), 1,
               stream);
  return true;
}

}  // namespace hopper
