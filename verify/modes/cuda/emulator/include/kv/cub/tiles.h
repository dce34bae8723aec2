// Loading, storing and sorting a block's tile of items.
#pragma once
#include <kv/cub/storage.h>

namespace cub {

enum BlockLoadAlgorithm { BLOCK_LOAD_DIRECT, BLOCK_LOAD_STRIPED, BLOCK_LOAD_VECTORIZE, BLOCK_LOAD_TRANSPOSE, BLOCK_LOAD_WARP_TRANSPOSE,
                          BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED };
enum BlockStoreAlgorithm { BLOCK_STORE_DIRECT, BLOCK_STORE_STRIPED, BLOCK_STORE_VECTORIZE, BLOCK_STORE_TRANSPOSE, BLOCK_STORE_WARP_TRANSPOSE,
                           BLOCK_STORE_WARP_TRANSPOSE_TIMESLICED };

}  // namespace cub

namespace kv::cub {

// The algorithms of loads and stores have the same numbers. Those that transpose pass the items through their storage.
template <class T, int Threads, int Count, int algorithm>
struct Tile {
  static constexpr bool transposes = algorithm >= ::cub::BLOCK_LOAD_TRANSPOSE, by_warps = algorithm >= ::cub::BLOCK_LOAD_WARP_TRANSPOSE;
  static constexpr int at_once = algorithm == ::cub::BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED ? std::min(Threads, 32) : Threads;
  using Exchange = ExchangeStorage<T, at_once, Count>;

  static int blocked(int at) { return thread_number() * Count + at; }

  static int in_memory(int at) {
    if (by_warps) return thread_number() / 32 * 32 * Count + at * 32 + lane();
    return transposes || algorithm == ::cub::BLOCK_LOAD_STRIPED ? at * Threads + thread_number() : blocked(at);
  }

  KV_INLINE static void exchange(void* storage, T* items, int (*from)(int), int (*to)(int)) {
    T* const buffer = static_cast<T*>(storage);
    for (int first = 0; transposes && first < Threads; first += at_once) {
      if (algorithm == ::cub::BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED && (first || from != blocked)) __syncthreads();
      if (thread_number() - first >= at_once) continue;
      for (int at = 0; at < Count; ++at) buffer[padded<Count>(from(at) - first * Count)] = items[at];
      by_warps ? __syncwarp() : __syncthreads();
      for (int at = 0; at < Count; ++at) items[at] = buffer[padded<Count>(to(at) - first * Count)];
    }
  }
};

// For a collective that is given none. One that needs no storage takes no shared memory.
template <class Collective>
KV_INLINE auto& private_storage() {
  using Storage = typename Collective::TempStorage;
  if constexpr (std::is_same_v<Storage, Unused>) {
    static Unused unused;
    return unused;
  } else {
    static Storage& storage = *static_cast<Storage*>(place_shared("storage of CUB's own", sizeof(Storage)));
    return use_shared(&storage), storage;
  }
}

}  // namespace kv::cub

namespace cub {

template <class T, int X, int Count, BlockLoadAlgorithm algorithm = BLOCK_LOAD_DIRECT, int Y = 1, int Z = 1>
struct BlockLoad {
  using Tile = kv::cub::Tile<T, X * Y * Z, Count, algorithm>;
  using TempStorage = std::conditional_t<Tile::transposes, typename Tile::Exchange, kv::cub::Unused>;
  TempStorage& storage;
  KV_INLINE BlockLoad() : storage(kv::cub::private_storage<BlockLoad>()) {}
  explicit BlockLoad(TempStorage& storage) : storage(storage) {}

  template <class Iterator, class... Default>
  KV_INLINE void Load(Iterator from, T (&items)[Count], int valid = INT_MAX, Default... otherwise) {
    for (int at = 0; at < Count; ++at) {
      if (Tile::in_memory(at) < valid) items[at] = from[Tile::in_memory(at)];
      else ((items[at] = otherwise), ...);
    }
    Tile::exchange(&storage, items, Tile::in_memory, Tile::blocked);
  }
};

template <class T, int X, int Count, BlockStoreAlgorithm algorithm = BLOCK_STORE_DIRECT, int Y = 1, int Z = 1>
struct BlockStore {
  using Tile = kv::cub::Tile<T, X * Y * Z, Count, algorithm>;
  using TempStorage = std::conditional_t<Tile::transposes, kv::cub::Storage<1, typename Tile::Exchange, int>, kv::cub::Unused>;
  TempStorage& storage;
  KV_INLINE BlockStore() : storage(kv::cub::private_storage<BlockStore>()) {}
  explicit BlockStore(TempStorage& storage) : storage(storage) {}

  template <class Iterator, class... Valid>
  KV_INLINE void Store(Iterator to, T (&items)[Count], Valid... valid) {
    Tile::exchange(&storage, items, Tile::blocked, Tile::in_memory);
    if (Tile::transposes && sizeof...(valid)) __syncthreads();
    for (int at = 0; at < Count; ++at)
      if (((Tile::in_memory(at) < int(valid)) && ...)) to[Tile::in_memory(at)] = items[at];
  }
};

template <class Key, int Threads, int Count, class Value = NullType, int RadixBits = 4>
struct BlockRadixSort {
  using TempStorage = kv::cub::Either<kv::cub::RankStorage<Threads, RadixBits>, kv::cub::ExchangeStorage<Key, Threads, Count>,
                                      kv::cub::ExchangeStorage<Value, Threads, Count>>;
  TempStorage& storage;
  KV_INLINE BlockRadixSort() : storage(kv::cub::private_storage<BlockRadixSort>()) {}
  explicit BlockRadixSort(TempStorage& storage) : storage(storage) {}

#define KV_SORT(name, descending, striped)                                                              \
  KV_INLINE void name(Key (&keys)[Count], int first_bit = 0, int end_bit = 8 * sizeof(Key)) {           \
    Value values[Count] = {};                                                                           \
    sort(keys, values, first_bit, end_bit, descending, striped);                                        \
  }                                                                                                     \
  KV_INLINE void name(Key (&keys)[Count], Value (&values)[Count], int first_bit = 0, int end_bit = 8 * sizeof(Key)) { \
    sort(keys, values, first_bit, end_bit, descending, striped);                                        \
  }
  KV_SORT(Sort, false, false) KV_SORT(SortDescending, true, false)
  KV_SORT(SortBlockedToStriped, false, true) KV_SORT(SortDescendingBlockedToStriped, true, true)
#undef KV_SORT

 private:
  // One block runs at a time, so one copy serves.
  static inline std::vector<uint64_t> radixes = std::vector<uint64_t>(Threads * Count);
  static inline std::vector<size_t> order;
  static inline std::pair<Key, Value> items[Threads * Count];

  KV_INLINE void sort(Key* keys, Value* values, int first_bit, int end_bit, bool descending, bool striped) {
    const int own = kv::cub::thread_number();
    // As in CUB, it begins by clearing counters in its storage and ends by reading keys from there, with no barrier outside.
    reinterpret_cast<unsigned*>(&storage)[own] = 0;
    for (int at = 0; at < Count; ++at) {
      kv::Unwatched unwatched;
      items[own * Count + at] = {keys[at], values[at]};
      radixes[own * Count + at] = kv::cub::radix_of(keys[at], first_bit, end_bit, descending);
    }
    __syncthreads();
    if (kv::Unwatched unwatched; own == 0) order = kv::cub::stable_order(radixes);
    __syncthreads();
    for (int at = 0; at < Count; ++at) {
      kv::Unwatched unwatched;
      std::tie(keys[at], values[at]) = items[order[striped ? at * Threads + own : own * Count + at]];
    }
    using Tile = kv::cub::Tile<Key, Threads, Count, BLOCK_LOAD_TRANSPOSE>;
    Tile::exchange(&storage, keys, striped ? Tile::in_memory : Tile::blocked, striped ? Tile::in_memory : Tile::blocked);
  }
};

}  // namespace cub
