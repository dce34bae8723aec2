// The registers that a wgmma sums in belong to it until its wait. Here they are variables on a thread's stack.
#pragma once
#include "races.h"

namespace kv::accumulators {

struct Stretch {
  Address begin, end;
  uint32_t product;  // the last that sums there, counted from 1
  Address site;
  Address written_at;  // by ordinary code, since that product ended and since the last fence
};

struct OfThread {
  std::vector<Stretch> stretches;
  std::vector<uint32_t> groups;  // for each that is committed and not done, its last product
  uint32_t issued, done;
  uint32_t fenced;  // `done` at the last fence
  bool has_fenced;
};

inline OfThread of_threads[most_threads];

inline OfThread& own() {
  OfThread& state = of_threads[current->number];
  if (!std::exchange(current->has_accumulators, true)) state = {};
  return state;
}

// Before an access to the stack.
KV_COLD inline void check(Address address, size_t bytes, bool writes, Address site) {
  static const char* const name = "accumulator used before its wait";
  OfThread& state = own();
  for (Stretch& stretch : state.stretches) {
    if (address >= stretch.end || address + bytes <= stretch.begin) continue;
    if (stretch.product <= state.done && writes) stretch.written_at = site;
    if (stretch.product <= state.done || !is_new(name, site)) continue;
    races::found = true;
    note("races", name, who() + (writes ? " writes" : " reads") + " an accumulator with no wgmma.wait_group for the wgmma that sums in it", site, stretch.site);
  }
}

inline void take(Address begin, Address end, bool adds, Address site) {
  OfThread& state = own();
  bool is_listed = false;
  for (Stretch& stretch : state.stretches) {
    if (begin >= stretch.end || end <= stretch.begin) continue;
    // Since the fence, the stack of one that is not added to may have served for something else.
    if (stretch.written_at && (adds || stretch.product > state.fenced) && is_new("missing fence", site))
      note("races", "missing fence", who() + " starts a wgmma on an accumulator that it wrote, with no wgmma.fence between them", site, stretch.written_at);
    if (stretch.begin == begin && stretch.end == end) stretch = {begin, end, state.issued, site}, is_listed = true;
  }
  if (!is_listed) state.stretches.push_back({begin, end, state.issued, site});
}

inline void fence() {
  OfThread& state = own();
  state.has_fenced = true;
  state.fenced = state.done;
  for (Stretch& stretch : state.stretches) stretch.written_at = 0;
}

}  // namespace kv::accumulators
