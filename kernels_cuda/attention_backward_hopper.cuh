// The gradients of attention in one sweep, for half types and heads of up to 128 on Hopper: five products a step, where
// the two kernels of attention_backward.cu take seven.
//
// A block holds a tile of keys while the queries stream past. It also forms those keys' share of each query's gradient,
// which TMA adds to a slot of float32 sums. The blocks add to a slot in a fixed order, so every call gives the same
// bits. Work goes out by ticket and waits only for lower tickets, so no block waits for one that has not started.
#pragma once

#include "attention.cuh"
#include "flash_hopper.cuh"

namespace hopper {

constexpr int kSlotFours = 2048;  // a slot holds a tile of 64 x 128 or 128 x 64, in the layout of the registers

template <class T, int Depth>
struct SweepCore : FlashProducts<T, Depth, 4 * kSlotFours / Depth> {
  using Base = FlashProducts<T, Depth, 4 * kSlotFours / Depth>;

  // Whatever there are two of, steps use in turn.
  struct Shared {
    typename Base::OwnTile keys, values;
    typename Base::StreamedTile queries[2], upstream[2];
    MappedTile<Base::kOwn, Base::kStreamed> slopes[2];
    float4 shares[2][kSlotFours];
    float notes[2][2][Base::kStreamed];  // the levels, and the pulls
    Barrier own_full, own_empty, full[2], empty[2], shares_full[2], shares_empty[2];
    int item;  // twice the ticket, plus 1 for a unit's second tile. -1 when none is left
  };
};

// A tile of keys, and the order in which it meets the queries.
struct Visit {
  int batch, kv_head, tile, steps;
  int first, direction;  // in tiles of queries
  bool is_second;
};

template <class Core>
struct SweepJob {
  using T = typename Core::Value;
  static constexpr int kRatio = Core::kOwn / Core::kStreamed;

  typename Core::Tensor query, key, value, grad;
  const T* out;
  const float* levels;
  float* notes;
  float4* sums;
  int* turns;  // for each slot, how many have added to it. Then the next ticket
  T* d_query;
  KeyGradients<T> results;
  Scale scale;
  Divisor group;  // the heads of a part, which counts as a KV head here
  int query_tiles, key_tiles, units, slots, together, tickets;
  bool causal, by_token;

  // The KV head among all, and its unit. Each unit lags the one before it. So heads start in sections that fill the
  // card, unit by unit, and a block keeps its lag from one ticket to the next.
  KV_INLINE int2 unit_of(unsigned ticket) const {
    const unsigned first = ticket / (together * units) * together, within = ticket - first * units;
    const unsigned size = min(unsigned(together), unsigned(key.batches * results.rows.heads) - first);
    return {int(first + within % size), int(within / size)};
  }

  // The first tiles of a head's units walk from the last query down, and the second from the diagonal up. So all units
  // are at the same queries at the same time, which are then in L2. Second tiles have slots of their own.
  KV_INLINE Visit visit(int item) const {
    const int matrix = unit_of(item / 2).x, unit = unit_of(item / 2).y;
    const int kv_heads = int(results.rows.heads);
    const int batch = unsigned(matrix) / kv_heads, kv_head = matrix - batch * kv_heads;
    const int tile = item % 2 ? key_tiles - 1 - unit : unit;
    const int earliest = causal ? min(tile * kRatio, query_tiles) : 0, steps = (query_tiles - earliest) * group.size;
    if (item % 2) return {batch, kv_head, tile, steps, earliest, 1, true};
    return {batch, kv_head, tile, steps, query_tiles - 1, -1, false};
  }

  KV_INLINE bool has_second(unsigned ticket) const { return unit_of(ticket).y < key_tiles - units; }

  // The tile of queries of a step, and their head.
  KV_INLINE int2 queries_at(const Visit& visit, unsigned step) const {
    const int member = group.take(step);
    return {visit.first + visit.direction * int(step), visit.kv_head * int(group.size) + member};
  }

  KV_INLINE int64_t matrix(int batch, int head) const { return batch * query.heads + head; }
  KV_INLINE int64_t slot(int64_t matrix, int tile, bool is_second) const {
    return matrix * slots + (is_second ? slots - query_tiles : 0) + tile;
  }
  KV_INLINE bool has_second_slot(int tile) const { return slots - query_tiles + tile >= query_tiles; }
  KV_INLINE int turn(const Visit& visit, int tile) const {
    return visit.is_second ? min(tile / kRatio, key_tiles - 1) - visit.tile : visit.tile;
  }
  KV_INLINE int* next_ticket() const { return turns + query.batches * query.heads * slots; }
};

// A block for each tile of queries. It notes their levels and pulls, and clears their turns.
template <class Core>
__global__ void __launch_bounds__(256) note_queries(const __grid_constant__ SweepJob<Core> job) {
  if constexpr (kIsBuilt) {
    using T = typename Core::Value;
    constexpr int kPacks = Core::kDepth / kWidth<T>, kRows = 256 / kPacks, kEach = Core::kStreamed / kRows;
    const int matrix = blockIdx.x / job.query_tiles, tile = blockIdx.x % job.query_tiles;
    const int batch = matrix / int(job.query.heads), head = matrix % int(job.query.heads);
    const int line = threadIdx.x / kPacks, column = threadIdx.x % kPacks * kWidth<T>;
    await_earlier_kernels();
    if (threadIdx.x == 0) job.turns[job.slot(matrix, tile, false)] = 0;
    if (threadIdx.x == 1 && job.has_second_slot(tile)) job.turns[job.slot(matrix, tile, true)] = 0;
    if (threadIdx.x == 2 && blockIdx.x == 0) *job.next_ticket() = 0;
    Pack<T> results[kEach], upstream[kEach];
    float levels[kEach];
    const int depth = job.grad.depth, within = column < depth ? column : 0;
#pragma unroll
    for (int k = 0; k < kEach; ++k) {  // past the last query it repeats that one, which the sweep hides
      const int row = min(tile * Core::kStreamed + k * kRows + line, int(job.query.rows) - 1);
      results[k] = load_aligned(job.out + job.query.result_row(batch, head, row, job.by_token) * depth + within);
      upstream[k] = load_aligned(job.grad.at(batch, head, row) + within);
      levels[k] = job.levels[matrix * job.query.rows + row];
    }
    float* const notes = job.notes + int64_t(blockIdx.x) * 2 * Core::kStreamed + line;
#pragma unroll
    for (int k = 0; k < kEach; ++k) {
      float pull = 0;
#pragma unroll
      for (int i = 0; i < kWidth<T>; ++i) pull += results[k][i] * upstream[k][i];
      if (column >= depth) pull = 0;
#pragma unroll
      for (int distance = 1; distance < kPacks; distance *= 2) pull += shuffle_xor(pull, distance);
      if (column == 0) notes[k * kRows] = levels[k], notes[Core::kStreamed + k * kRows] = pull;
    }
  }
}

template <class Core>
KV_INLINE void fetch_visits(const SweepJob<Core>& job, typename Core::Shared& shared) {
  using Source = Window<typename Core::Tensor>;
  Turn turn;
  int item = 1;
#pragma unroll 1
  for (int parity = 1;; parity ^= 1) {
    item = item % 2 == 0 && job.has_second(item / 2) ? item + 1 : 2 * atomicAdd(job.next_ticket(), 1);
    if (item >= 2 * job.tickets) {
      shared.own_empty.wait(parity);
      shared.item = -1;
      return shared.own_full.arrive();
    }
    const Visit visit = job.visit(item);
    const auto fetch_step = [&](int step) {
      const int2 at = job.queries_at(visit, step);
      Barrier& full = shared.full[turn.stage];
      shared.empty[turn.stage].wait(turn.parity ^ 1);
      full.arrive_expecting(2 * sizeof(shared.queries[0]) + sizeof(shared.notes[0]));
      shared.queries[turn.stage].fetch(Source{&job.query, visit.batch, at.y, at.x * Core::kStreamed}, full);
      shared.upstream[turn.stage].fetch(Source{&job.grad, visit.batch, at.y, at.x * Core::kStreamed}, full);
      const int64_t tile = job.matrix(visit.batch, at.y) * job.query_tiles + at.x;
      load_bytes(shared.notes[turn.stage], job.notes + tile * 2 * Core::kStreamed, sizeof(shared.notes[0]), full);
      turn.advance(2);
    };
    // The last visit still holds the room for these.
    const int kv_head = job.results.head_of(visit.kv_head);
    const Source keys{&job.key, visit.batch, kv_head, visit.tile * Core::kOwn};
    const Source values{&job.value, visit.batch, kv_head, visit.tile * Core::kOwn};
    Core::OwnTile::prefetch(keys), Core::OwnTile::prefetch(values);
    if (visit.steps) fetch_step(0);
    shared.own_empty.wait(parity);
    shared.item = item;
    shared.own_full.arrive_expecting(2 * sizeof(shared.keys));
    shared.keys.fetch(keys, shared.own_full), shared.values.fetch(values, shared.own_full);
#pragma unroll 1
    for (int step = 1; step < visit.steps; ++step) fetch_step(step);
  }
}

// `work` must arrive at `own_empty`.
template <class Core, class Work>
KV_INLINE void for_each_visit(const SweepJob<Core>& job, typename Core::Shared& shared, Work work) {
#pragma unroll 1
  for (int parity = 0;; parity ^= 1) {
    shared.own_full.wait(parity);
    const int item = shared.item;
    if (item < 0) return;
    work(job.visit(item));
  }
}

// One thread for each stage, as an addition can take longer than a step.
template <class Core>
KV_INLINE void add_shares(const SweepJob<Core>& job, typename Core::Shared& shared, int stage) {
  int step = stage, parity = 0;
  for_each_visit(job, shared, [&](const Visit& visit) {
    shared.own_empty.arrive();
#pragma unroll 1
    for (; step < visit.steps; step += 2, parity ^= 1) {
      const int2 at = job.queries_at(visit, step);
      const int64_t slot = job.slot(job.matrix(visit.batch, at.y), at.x, visit.is_second);
      const int turn = job.turn(visit, at.x);
      await_turn(job.turns + slot, turn);
      shared.shares_full[stage].wait(parity);
      store_floats(job.sums + slot * kSlotFours, shared.shares[stage], sizeof(shared.shares[0]), turn > 0);
      wait_for_stores<0>();
      shared.shares_empty[stage].arrive();
      end_turn(job.turns + slot, turn);
    }
    step -= visit.steps;
  });
}

// share = slopes^T * keys. Each warpgroup takes 64 queries and 64 features.
template <class Core>
KV_INLINE void start_share(float (&share)[32], const typename Core::Shared& shared, int stage) {
  using T = typename Core::Value;
  const int group = uniform(threadIdx.x / 128);
  const uint64_t left = descriptor(shared.slopes[stage].boxes[Core::kDepth == 64 ? group : 0]);
  const uint64_t right = descriptor(shared.keys.boxes[Core::kDepth == 64 ? 0 : group]);
  forget(share);
  begin_multiplies();
  multiply<T, true, true, false>(share, left, right);
#pragma unroll
  for (int k = 1; k < Core::kOwn / 16; ++k) multiply<T, true, true>(share, left + 128 * k, right + 128 * k);
  commit_multiplies();
}

template <class Core>
KV_INLINE Visible<Core::kStreamed> visible_queries(const SweepJob<Core>& job, int first_key, int first_query) {
  const int keys = int(job.key.rows) - first_key, queries = int(job.query.rows) - first_query;
  const int lead = job.causal ? first_key - first_query : -Core::kOwn, end = (threadIdx.x / 128 + 1) * Core::kTogether;
  Visible<Core::kStreamed> visible{end <= keys && lead + end <= 1 && Core::kStreamed <= queries};
#pragma unroll
  for (int half = 0; half < 2; ++half)
    visible.begin[half] = lead + own_row(half), visible.end[half] = own_row(half) < keys ? queries : 0;
  return visible;
}

template <class Core>
KV_INLINE void multiply_visits(const SweepJob<Core>& job, typename Core::Shared& shared) {
  constexpr int kScores = Core::kStreamed / 2;
  const int lane = threadIdx.x % 32;
  const auto arrive = [&](Barrier& barrier) {
    __syncwarp();
    if (lane == 0) barrier.arrive();
  };
  Turn turn;
  for_each_visit(job, shared, [&](const Visit& visit) {
    float of_keys[Core::kDepth / 2] = {}, of_values[Core::kDepth / 2] = {};
    if (visit.steps == 0) arrive(shared.own_empty);
#pragma unroll 1
    for (int step = 0; step < visit.steps; ++step, turn.advance(2)) {
      const int stage = turn.stage;
      const auto noted = [&](int kind, int i) {
        const float2 pair = reinterpret_cast<const float2*>(shared.notes[stage][kind])[i / 4 * 4 + lane % 4];
        return i % 2 ? pair.y : pair.x;
      };
      float weights[kScores], slopes[kScores], share[32];
      typename Core::Weights rounded_weights, rounded_slopes;
      shared.full[stage].wait(turn.parity);
      Core::score(weights, shared.keys, shared.queries[stage]);
      Core::score(slopes, shared.values, shared.upstream[stage]);
      const int first_query = job.queries_at(visit, step).x * Core::kStreamed;
      const auto visible = visible_queries(job, visit.tile * Core::kOwn, first_query);

      Core::template await<1>(weights);
#pragma unroll
      for (int i = 0; i < kScores; ++i) weights[i] = job.scale.weight(weights[i], noted(0, i));
      visible.hide(weights, 0.f);
      Core::round(rounded_weights, weights);
      Core::weigh(of_values, rounded_weights, shared.upstream[stage]);
      Core::template await<1>(slopes);
#pragma unroll
      for (int i = 0; i < kScores; ++i) slopes[i] = weights[i] * (slopes[i] - noted(1, i));
      visible.hide(slopes, 0.f);
      Core::round(rounded_slopes, slopes);
#pragma unroll
      for (int k = 0; k < Core::kStreamed / 16; ++k) {
        uint4* const line = shared.slopes[stage].boxes[k / 4][threadIdx.x / 32 * 16 + lane % 16];
        store_matrices<false>(line + ((k % 4 * 2 + lane / 16) ^ lane % 8), rounded_slopes[k]);
      }
      fence_copies();
      wait_at(1, 256);
      start_share<Core>(share, shared, stage);
      Core::weigh(of_keys, rounded_slopes, shared.queries[stage]);
      Core::template await<1>(share);
      if (step + 1 == visit.steps) arrive(shared.own_empty);
      shared.shares_empty[stage].wait(turn.parity ^ 1);
#pragma unroll
      for (int i = 0; i < 32; i += 4)
        shared.shares[stage][64 * i + threadIdx.x] = {share[i], share[i + 1], share[i + 2], share[i + 3]};
      fence_copies();
      arrive(shared.shares_full[stage]);
      Core::template await<0>(of_keys);
      settle(of_values);
      arrive(shared.empty[stage]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int key = visit.tile * Core::kOwn + own_row(half);
      if (key >= job.key.rows) return;
      const int64_t row = job.results.rows.result_row(visit.batch, visit.kv_head, key, job.by_token);
      job.results.store(job.results.of_keys, row, job.key.depth, of_keys, half, job.scale.value.single);
      job.results.store(job.results.of_values, row, job.value.depth, of_values, half, 1.f);
    }
  });
}

template <class Core>
__global__ void __launch_bounds__(384, 1) sweep_queries(const __grid_constant__ SweepJob<Core> job) {
  if constexpr (kIsBuilt) {
    extern __shared__ __align__(1024) uint4 swizzled_words[];
    auto& shared = *reinterpret_cast<typename Core::Shared*>(swizzled_words);
    if (threadIdx.x == 0) {
      shared.own_full.init(1), shared.own_empty.init(8 + 2);
      for (int stage = 0; stage < 2; ++stage) {
        shared.full[stage].init(1), shared.empty[stage].init(8);
        shared.shares_full[stage].init(8), shared.shares_empty[stage].init(1);
      }
      fence_copies();
    }
    __syncthreads();
    await_earlier_kernels();
    if (uniform(threadIdx.x / 128) == 2) {
      keep_registers<24>();
      const int warp = uniform(threadIdx.x / 32 % 4);
      if (warp == 3 || !is_elected()) return;
      if (warp == 2) fetch_visits(job, shared);
      else add_shares(job, shared, warp);
    } else {
      take_registers<240>();
      multiply_visits(job, shared);
    }
  }
}

// A block for each tile of queries. Four neighbouring threads of the sweep held a pack of two rows.
template <class Core>
__global__ void __launch_bounds__(256) round_sums(const __grid_constant__ SweepJob<Core> job) {
  if constexpr (kIsBuilt) {
    using T = typename Core::Value;
    const int matrix = blockIdx.x / job.query_tiles, tile = blockIdx.x % job.query_tiles;
    const int batch = matrix / int(job.query.heads), head = matrix % int(job.query.heads);
    const int pack = threadIdx.x % 8, quad = threadIdx.x / 8, slots = job.has_second_slot(tile) ? 2 : 1;
    await_earlier_kernels();
    float sums[2][2][8] = {};  // of each warpgroup, and each row
    for (int second = 0; second < slots; ++second) {
      const float4* const from = job.sums + job.slot(matrix, tile, second) * kSlotFours + 256 * pack + 4 * quad;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float4 four = from[i / 4 * 128 + i % 4];
        float *const upper = sums[i / 4][0] + i % 4 * 2, *const lower = sums[i / 4][1] + i % 4 * 2;
        upper[0] += four.x, upper[1] += four.y, lower[0] += four.z, lower[1] += four.w;
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int group = i / 2, half = i % 2, further = Core::kDepth == 64 ? 0 : 64 * group;
      const int row = tile * Core::kStreamed + 64 * group - further + quad / 8 * 16 + quad % 8 + 8 * half;
      if (row >= job.query.rows) continue;
      T* const to = job.d_query + job.query.result_row(batch, head, row, job.by_token) * job.query.depth;
      const auto rounded = make_pack<T>([&](int j) { return sums[group][half][j] * job.scale.value.single; });
      Line<T>{to, 1, job.query.depth}.store(further + 8 * pack, rounded);
    }
  }
}

// False if TMA cannot read the tensors.
template <class Core>
bool sweep_once(SweepJob<Core> job, cudaStream_t stream) {
  if (!job.grad.in_packs || !is_aligned(job.out)) return false;
  if (!job.query.map_tiles(Core::kStreamed) || !job.grad.map_tiles(Core::kStreamed)) return false;
  if (!job.key.map_tiles(Core::kOwn) || !job.value.map_tiles(Core::kOwn)) return false;
  const int64_t tiles = job.query.batches * job.query.heads * job.query_tiles;
  const int64_t blocks = lesser(job.tickets, multiprocessors());
  launch_early(note_queries<Core>, job, tiles, 256, 0, 1, stream);
  launch_early(sweep_queries<Core>, job, blocks, 384, sizeof(typename Core::Shared), 1, stream);
  launch_early(round_sums<Core>, job, tiles, 256, 0, 1, stream);
  return true;
}

}  // namespace hopper
