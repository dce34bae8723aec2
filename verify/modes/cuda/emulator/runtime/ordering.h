// Which earlier accesses happen before the running thread's. In doubt the answer is yes: a race must be certain.
#pragma once
#include <unordered_map>

#include "clocks.h"

namespace kv::ordering {

// All that concerns fences and atomics is kept twice: as the threads of one block see it, and as other blocks do.
// An operation counts for its own scope and for the narrower one.
constexpr int in_block = int(Scope::block), in_device = int(Scope::device);

struct Block {
  uint32_t started;
  uint32_t published[2];  // what any thread did before this tick was released by a fence and an atomic
  uint32_t last_atomic[2];
};

inline std::vector<Block> blocks;                         // in the order that they ran
inline std::unordered_map<uint64_t, uint32_t> published;  // as Block::published, for one thread of one block
inline uint32_t block_started, last_barrier, last_fence[2], block_acquired[2];
inline uint32_t last_narrow_release;  // of the running block: one that other blocks see only if a thread passes it on

inline uint64_t key(size_t block, unsigned thread, int scope) { return (uint64_t(block) * most_threads + thread) << 1 | scope; }

inline void begin_launch() {
  blocks.clear();
  published.clear();
  tick = 0;
}

inline void begin_block() {
  block_started = last_barrier = ++tick;
  last_narrow_release = 0;
  clocks::begin_block();
  for (int scope : {in_block, in_device}) last_fence[scope] = block_acquired[scope] = 0;
  if (run.settings.sanitize) blocks.push_back({tick});
}

inline void pass_barrier() {
  last_barrier = ++tick;
  if (clocks::in_use) clocks::pass_barrier();
  if (run.settings.sanitize) std::copy_n(blocks.back().last_atomic, 2, block_acquired);
}

// Adds all that a warp of the running block has done and knows to a clock.
inline void release_into(clocks::Clock& clock, unsigned warp = current->number / 32) {
  clocks::in_use = true;
  clock.join(clocks::of_warps[warp]);
  for (unsigned other = 0; other < run.stride / 32; ++other) clock.raise(first_thread / 32 + other, last_barrier);
  clock.raise(warp, ++tick);
  ++tick;
}

inline void acquire_from(const clocks::Clock& clock, unsigned warp = current->number / 32) {
  clocks::of_warps[warp].join(clock);
  clocks::joined_at[warp] = ++tick;
  if (run.settings.sanitize) std::copy_n(blocks.back().last_atomic, 2, block_acquired);
}

inline void sync_lanes(Thread* warp, unsigned lanes) {
  if (!run.settings.sanitize) return;
  ++tick;
  for (unsigned rest = lanes; rest; rest &= rest - 1) warp[__builtin_ctz(rest)].synced = tick;
  for (int scope : {in_block, in_device}) {
    if (!blocks.back().last_atomic[scope]) return;
    uint32_t acquired = 0;
    for (unsigned rest = lanes; rest; rest &= rest - 1) acquired = std::max(acquired, warp[__builtin_ctz(rest)].acquired[scope]);
    for (unsigned rest = lanes; rest; rest &= rest - 1) warp[__builtin_ctz(rest)].acquired[scope] = acquired;
  }
}

inline void fence(Scope widest) {
  ++tick;
  for (int scope = 0; scope <= int(widest); ++scope) last_fence[scope] = current->fenced[scope] = tick;
  for (int scope : {in_block, in_device}) current->acquired[scope] = std::max(current->acquired[scope], current->withheld[scope]);
}

inline void withhold_acquire() {
  std::copy_n(current->acquired, 2, current->withheld);
  std::copy_n(current->acquired_before, 2, current->acquired);
}

inline void acquire(Scope widest) {
  std::copy_n(current->acquired, 2, current->acquired_before);
  ++tick;
  for (int scope = 0; scope <= int(widest); ++scope) blocks.back().last_atomic[scope] = current->acquired[scope] = tick;
  if (clocks::in_use) clocks::pass_through_atomic();
  // Another thread of the block may be passing on what it got from other blocks.
  current->acquired[in_device] = blocks.back().last_atomic[in_device];
}

inline void release_to(int scope) {
  const uint32_t fenced = last_fence[scope];
  if (!fenced) return;
  const size_t block = blocks.size() - 1;
  const uint32_t passed_on = scope == in_device ? last_narrow_release : 0;
  const uint32_t known = std::max({last_barrier, passed_on, clocks::joined_at[current->number / 32]});
  blocks.back().published[scope] = std::max(blocks.back().published[scope], std::min(known, fenced));
  if (current->fenced[scope]) published[key(block, current->number, scope)] = current->fenced[scope];
  if (current->synced <= last_barrier) return;
  for (unsigned first = current->number & ~31u, other = first; other < first + 32; ++other) {
    uint32_t& until = published[key(block, other, scope)];
    until = std::max(until, std::min({threads[other].synced, current->synced, fenced}));
  }
}

inline void release(Scope widest) {
  for (int scope = 0; scope <= int(widest); ++scope) release_to(scope);
  if (widest == Scope::block || current->fenced[in_block] > current->fenced[in_device])
    last_narrow_release = std::max(last_narrow_release, current->fenced[in_block]);
}

KV_COLD inline bool handed_over(uint32_t when, unsigned thread, bool needs_fence) {
  const int scope = when >= block_started ? in_block : in_device;
  if (when >= std::max(current->acquired[scope], block_acquired[scope])) return false;
  const auto later = std::partition_point(blocks.begin(), blocks.end(), [&](auto& block) { return block.started <= when; });
  if (when < later[-1].published[scope]) return true;
  if (!needs_fence && when <= (scope == in_block ? threads[thread].acquired[scope] : later[-1].last_atomic[scope])) return true;
  const auto own = published.find(key(later - blocks.begin() - 1, thread, scope));
  return own != published.end() && when < own->second;
}

// By barriers and program order alone.
KV_HOT bool synchronised(uint32_t when, unsigned thread) {
  if (when < block_started) return false;
  if (__builtin_expect(clocks::in_use, 0)) {
    if (when < clocks::own()[thread / 32]) return true;
    if (thread - first_thread >= run.stride) return false;
  }
  if (when < last_barrier || thread == current->number) return true;
  return (thread ^ current->number) < 32 && when < current->synced && when < threads[thread].synced;
}

KV_HOT bool happened_before(uint32_t when, unsigned thread, bool needs_fence) {
  return synchronised(when, thread) || ((current->acquired[in_block] | block_acquired[in_block]) && handed_over(when, thread, needs_fence));
}

}  // namespace kv::ordering
