// What both passes of attention share: the problem, and a block's place in it.
#pragma once

#include "flash_cores.cuh"

// verify/ops/common/attention_plans.py
struct Sizes {
  int64_t batches, heads, kv_heads, queries, keys, depth, value_depth;
  int64_t together;  // KV heads whose tiles start side by side
  int64_t by_token;  // in the result and the gradients, the heads of a token lie together

  int64_t deepest() const { return depth > value_depth ? depth : value_depth; }
  bool is_slight() const { return queries <= 16 && keys <= 16 && deepest() <= 64; }
  int64_t group() const { return kv_heads ? heads / kv_heads : 0; }

  template <class T>
  Operand<T> of_queries(const void* data, Strides strides, int64_t columns) const {
    return {data, strides, batches, heads, queries, columns};
  }
  template <class T>
  Operand<T> of_keys(const void* data, Strides strides, int64_t columns) const {
    return {data, strides, batches, kv_heads, keys, columns};
  }
};

// verify/ops/common/attention_plans.py
struct Sweep {
  int64_t query_tiles, key_tiles, units, slots, together;
};

// Where the gradients of the keys and values go. With several `parts` to a group of heads, each part counts as a KV
// head of its own, and its sums are kept wide.
template <class T>
struct KeyGradients {
  Operand<T> rows;  // only its sizes count
  void *of_keys, *of_values;
  Divisor parts;

  KV_INLINE int head_of(unsigned part) const {
    parts.take(part);
    return int(part);
  }

  template <int N>
  KV_INLINE void store(void* to, int64_t row, int depth, const Acc<T> (&sums)[N], int half, Acc<T> factor) const {
    if (sizeof(T) == 2 && parts.size > 1) store_row(static_cast<Acc<T>*>(to) + row * depth, depth, sums, half, factor);
    else store_row(static_cast<T*>(to) + row * depth, depth, sums, half, factor);
  }
};

// The own rows of a block. Under a causal mask the blocks that have most to do come first.
template <class Core>
struct Place {
  using Own = Operand<typename Core::Value>;

  int64_t batch, head, first, rows;
  int64_t start;  // the number of the first row among those of all heads

  KV_INLINE Place(const Own& own, int64_t matrix, int64_t tile)
      : batch(quotient(matrix, own.heads)),
        head(matrix - batch * own.heads),
        first(tile * Core::kOwn),
        rows(own.rows),
        start(matrix * rows + first) {}

  // Heads start in sections whose keys and values fit in the cache together, tile by tile.
  static KV_INLINE Place of_block(const Own& own, int64_t together, bool backwards) {
    const int64_t tiles = ceil_div(own.rows, Core::kOwn), matrices = own.batches * own.heads;
    if (block_number() >= matrices * tiles) return {own, matrices, 0};
    const int64_t first = quotient(block_number(), together * tiles) * together;
    const int64_t size = lesser(together, matrices - first);
    const int64_t within = block_number() - first * tiles, tile = quotient(within, size);
    return {own, first + within - tile * size, backwards ? tiles - 1 - tile : tile};
  }

  static int64_t blocks(const Own& own) {
    return own.batches * own.heads * ceil_div(own.rows, Core::kOwn);
  }

  KV_INLINE bool has(int half) const { return first + own_row(half) < rows; }

  KV_INLINE int64_t result_row(const Own& own, int half, bool by_token) const {
    return own.result_row(batch, head, first + own_row(half), by_token);
  }

  // The first of the rows that take a step together with this thread's.
  KV_INLINE int64_t leader() const { return first + threadIdx.x / (2 * Core::kTogether) * Core::kTogether; }

  // The rest is for own rows that are queries, and for the tile of keys from `key` on.
  KV_INLINE int64_t steps_over(int64_t keys, bool causal) const {
    return ceil_div(causal ? lesser(keys, lesser(first + Core::kOwn, rows)) : keys, Core::kStreamed);
  }

  KV_INLINE bool sees(int64_t key, bool causal) const {
    return leader() < rows && (!causal || key < leader() + Core::kTogether);
  }

  KV_INLINE Visible<Core::kStreamed> visible(int64_t key, int64_t keys, bool causal) const {
    Visible<Core::kStreamed> columns{key + Core::kStreamed <= (causal ? lesser(keys, leader() + 1) : keys)};
#pragma unroll
    for (int half = 0; half < 2; ++half)
      columns.set(half, 0, (causal ? lesser(keys, first + own_row(half) + 1) : keys) - key);
    return columns;
  }
};

// What the forward pass takes and gives.
template <class Core>
struct Attending {
  using T = typename Core::Value;
  typename Core::Tensor query, key, value;
  T* out;
  Acc<T>* levels;
  Scale scale;
  int64_t group, together;
  bool causal, by_token;

  // A query's level is the score that would have weight 1: the logarithm of its softmax's divisor, before scaling.
  KV_INLINE void write_levels(const Place<Core>& place, const RunningAttention<Core>& running) const {
    using A = Acc<T>;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!place.has(half)) return;
      const A total = running.total[half];
      const A level = running.top[half] + logarithm(total) * A(M_LOG2E) / scale.exponent.template as<A>();
      if (threadIdx.x % 4 == 0) levels[place.start + own_row(half)] = total == 0 ? A(INFINITY) : level;
    }
  }

  KV_INLINE void write_rows(const Place<Core>& place, const RunningAttention<Core>& running) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!place.has(half)) return;
      T* const row = out + place.result_row(query, half, by_token) * value.depth;
      store_row(row, value.depth, running.sums, half, reciprocal_or_zero(running.total[half]));
    }
  }
};

template <class Core>
struct Named {
  using Type = Core;
};

// For a block of queries: calls work(own tiles, keys and values, visible) for each tile of keys that its rows see.
template <class Core, class Job, class Work>
KV_INLINE void sweep_keys(const Job& job, const Place<Core>& place, const typename Core::Tensor& second_own,
                          Work work) {
  using Source = Window<typename Core::Tensor>;
  const int64_t kv_head = quotient(place.head, job.group), keys = job.key.rows;
  Core::sweep(
      Pair<Source>{{&job.query, place.batch, place.head, place.first},
                   {&second_own, place.batch, place.head, place.first}},
      place.steps_over(keys, job.causal),
      [&](int64_t step) {
        const int64_t key = step * Core::kStreamed;
        return Pair<Source>{{&job.key, place.batch, kv_head, key}, {&job.value, place.batch, kv_head, key}};
      },
      [&](int64_t step, const auto& own, const auto& streamed) {
        const int64_t key = step * Core::kStreamed;
        if (place.sees(key, job.causal)) work(own, streamed, place.visible(key, keys, job.causal));
      });
}
