// Blocks, tiles within a warp, and the ranks of the grid.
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
  KV_INLINE static void sync() { kv::unsupported("a barrier across the grid"); }
  static uint64_t block_rank() { return (uint64_t(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
  static uint64_t num_blocks() { return uint64_t(gridDim.x) * gridDim.y * gridDim.z; }
  static uint64_t thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
  static uint64_t num_threads() { return num_blocks() * thread_block::size(); }
  static uint64_t size() { return num_threads(); }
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

template <unsigned Size, class Parent>
thread_block_tile<Size> tiled_partition(const Parent& parent) { return {parent.size()}; }

template <class Group>
KV_INLINE void sync(const Group& group, int line = __builtin_LINE()) {
  if constexpr (std::is_same_v<Group, grid_group>) group.sync();
  else group.sync(line);
}

}  // namespace cooperative_groups
