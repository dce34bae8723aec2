// Which earlier accesses happen before the running thread's. In doubt the answer is yes: a race must be certain.
#pragma once
#include <unordered_map>

#include "state.h"

namespace kv::ordering {

struct Block {
  uint32_t started;
  uint32_t published;    // what any thread did before this tick was released by a fence and an atomic
  uint32_t last_atomic;
};

inline std::vector<Block> blocks;                         // in the order that they ran
inline std::unordered_map<uint64_t, uint32_t> published;  // as Block::published, for one thread of one block
inline uint32_t block_started, last_barrier, last_fence, block_acquired;

inline uint64_t key(size_t block, unsigned thread) { return uint64_t(block) << 10 | thread; }

inline void begin_launch() {
  blocks.clear();
  published.clear();
  tick = 0;
}

inline void begin_block() {
  block_started = last_barrier = ++tick;
  last_fence = block_acquired = 0;
  if (run.settings.sanitize) blocks.push_back({tick, 0, 0});
}

inline void pass_barrier() {
  last_barrier = ++tick;
  if (run.settings.sanitize) block_acquired = blocks.back().last_atomic;
}

inline void sync_lanes(Thread* warp, unsigned lanes) {
  if (!run.settings.sanitize) return;
  ++tick;
  uint32_t acquired = 0;
  for (unsigned rest = lanes; rest; rest &= rest - 1) acquired = std::max(acquired, warp[__builtin_ctz(rest)].acquired);
  for (unsigned rest = lanes; rest; rest &= rest - 1) {
    warp[__builtin_ctz(rest)].synced = tick;
    warp[__builtin_ctz(rest)].acquired = acquired;
  }
}

inline void fence() { last_fence = current->fenced = ++tick; }

inline void acquire() { blocks.back().last_atomic = current->acquired = ++tick; }

inline void release() {
  if (!last_fence) return;
  blocks.back().published = std::min(last_barrier, last_fence);
  if (current->fenced) published[key(blocks.size() - 1, current->number)] = current->fenced;
  if (current->synced <= last_barrier) return;
  for (unsigned first = current->number & ~31u, other = first; other < first + 32; ++other) {
    uint32_t& until = published[key(blocks.size() - 1, other)];
    until = std::max(until, std::min({threads[other].synced, current->synced, last_fence}));
  }
}

KV_COLD inline bool handed_over(uint32_t when, unsigned thread, bool needs_fence) {
  const auto later = std::partition_point(blocks.begin(), blocks.end(), [&](auto& block) { return block.started <= when; });
  if (when < later[-1].published) return true;
  if (!needs_fence && when <= (later == blocks.end() ? threads[thread].acquired : later[-1].last_atomic)) return true;
  const auto own = published.find(key(later - blocks.begin() - 1, thread));
  return own != published.end() && when < own->second;
}

// By barriers and program order alone.
KV_HOT bool synchronised(uint32_t when, unsigned thread) {
  if (when < block_started) return false;
  if (when < last_barrier || thread == current->number) return true;
  return (thread ^ current->number) < 32 && when < current->synced && when < threads[thread].synced;
}

KV_HOT bool happened_before(uint32_t when, unsigned thread, bool needs_fence) {
  return synchronised(when, thread) || (when < std::max(current->acquired, block_acquired) && handed_over(when, thread, needs_fence));
}

}  // namespace kv::ordering
