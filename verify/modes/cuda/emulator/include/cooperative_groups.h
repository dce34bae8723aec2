// The grid, clusters, blocks, and tiles within a warp.
#pragma once
#include <cuda_runtime.h>

namespace cooperative_groups {

struct thread_block {
  KV_INLINE static void sync(int line = __builtin_LINE()) { __syncthreads(line); }
  static unsigned thread_rank() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
  static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned size() { return num_threads(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }
};

struct grid_group {
  KV_INLINE static void sync(int = 0) { kv::grid_barrier(); }
  static uint64_t block_rank() { return (uint64_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
  static uint64_t num_blocks() { return uint64_t(gridDim.x) * gridDim.y * gridDim.z; }
  static uint64_t thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
  static uint64_t num_threads() { return num_blocks() * thread_block::size(); }
  static uint64_t size() { return num_threads(); }
};

struct cluster_group {
  struct arrival_token {};
  KV_INLINE static arrival_token barrier_arrive() { return kv::require_card(90, "a cluster"), kv::cluster_arrive(), arrival_token(); }
  KV_INLINE static void barrier_wait(arrival_token = {}) { kv::cluster_wait(); }
  KV_INLINE static void sync(int = 0) { barrier_wait(barrier_arrive()); }
  static dim3 dim_blocks() { return kv::cluster_size(); }
  static dim3 block_index() { return {blockIdx.x % dim_blocks().x, blockIdx.y % dim_blocks().y, blockIdx.z % dim_blocks().z}; }
  static unsigned block_rank() { return kv::cluster_rank(); }
  static unsigned num_blocks() { return __clusterSizeInBlocks(); }
  static unsigned thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
  static unsigned num_threads() { return num_blocks() * thread_block::size(); }
  static unsigned size() { return num_threads(); }
  static unsigned query_shared_rank(const void* pointer) { return kv::rank_of(pointer); }
  template <class T>
  static T* map_shared_rank(T* pointer, int rank) { return static_cast<T*>(kv::in_block(pointer, rank)); }
};

template <unsigned Size, class Parent = void>
struct thread_block_tile {
  static_assert(Size <= 32, "the emulator has no tiles wider than a warp");
  unsigned parent_size;

  static unsigned first_lane() { return kv::lane() & -Size; }
  static unsigned mask() { return ~0u >> (32 - Size) << first_lane(); }
  static unsigned thread_rank() { return kv::lane() % Size; }
  static constexpr unsigned num_threads() { return Size; }
  static constexpr unsigned size() { return Size; }
  unsigned meta_group_rank() const { return thread_block::thread_rank() % parent_size / Size; }
  unsigned meta_group_size() const { return (parent_size + Size - 1) / Size; }
  KV_INLINE static void sync(int = 0) { __syncwarp(mask()); }
  KV_INLINE static unsigned ballot(int vote) { return __ballot_sync(mask(), vote) >> first_lane(); }
  KV_INLINE static int any(int vote) { return __any_sync(mask(), vote); }
  KV_INLINE static int all(int vote) { return __all_sync(mask(), vote); }

  template <class T>
  KV_INLINE static T shfl(T value, int rank) {
    unsigned words[(sizeof(T) + 3) / 4] = {};
    __builtin_memcpy(words, &value, sizeof value);
    for (unsigned& word : words) word = __shfl_sync(mask(), word, rank, Size);
    __builtin_memcpy(&value, words, sizeof value);
    return value;
  }
  template <class T> KV_INLINE static T shfl_xor(T value, int flip) { return shfl(value, thread_rank() ^ flip); }
  template <class T> KV_INLINE static T shfl_up(T value, unsigned by) { return shfl(value, thread_rank() - (thread_rank() >= by ? by : 0)); }
  template <class T> KV_INLINE static T shfl_down(T value, unsigned by) { return shfl(value, thread_rank() + (thread_rank() + by < Size ? by : 0)); }
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
inline cluster_group this_cluster() { return {}; }

template <unsigned Size, class Parent>
thread_block_tile<Size> tiled_partition(const Parent& parent) { return {parent.size()}; }

template <class Group>
KV_INLINE void sync(const Group& group, int line = __builtin_LINE()) { group.sync(line); }

}  // namespace cooperative_groups
