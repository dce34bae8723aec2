// Vector clocks, for the order that mbarriers, named barriers and clusters make. A block that has none never starts them.
//
// Each warp has a clock, and the first components are the warps: ticks before which their accesses are known. The rest
// count the finished work of something asynchronous: an mbarrier's phases, a thread's stores, a warpgroup's products.
#pragma once
#include "state.h"

namespace kv::clocks {

struct Clock {
  std::vector<uint32_t> times;

  uint32_t operator[](size_t component) const { return component < times.size() ? times[component] : 0; }

  void raise(size_t component, uint32_t time) {
    if (times.size() <= component) times.resize(component + 1);
    times[component] = std::max(times[component], time);
  }

  void join(const Clock& other, size_t from = 0) {
    if (times.size() < other.times.size()) times.resize(other.times.size());
    for (size_t at = from; at < other.times.size(); ++at) times[at] = std::max(times[at], other.times[at]);
  }
};

inline bool in_use;
inline unsigned warp_count, components;
inline Clock of_warps[most_threads / 32], of_atomics;
inline uint32_t joined_at[most_threads / 32];  // the tick at which each warp last learned of others

inline void begin_block() {
  if (in_use) {
    for (unsigned warp = 0; warp < warp_count; ++warp) of_warps[warp].times.clear(), joined_at[warp] = 0;
    of_atomics.times.clear();
  }
  in_use = run.together > 1;
  components = warp_count = run.together * run.stride / 32;
}

inline unsigned new_component() { return in_use = true, components++; }

inline Clock& own() { return of_warps[current->number / 32]; }

inline Clock of_block(unsigned rank) {
  Clock all;
  for (unsigned warp = 0; warp < run.stride / 32; ++warp) all.join(of_warps[rank * run.stride / 32 + warp]);
  return all;
}

inline void pass_barrier() {
  const Clock all = of_block(running_rank);
  for (unsigned warp = 0; warp < run.stride / 32; ++warp) of_warps[first_thread / 32 + warp] = all;
}

// A flag or a lock passes on that asynchronous work is done. What else it orders is for ordering.h to say.
inline void pass_through_atomic() {
  of_atomics.join(own(), warp_count);
  own().join(of_atomics, warp_count);
}

}  // namespace kv::clocks
