// Where threads meet: barriers, warp operations, and loops that poll memory.
#pragma once
#include "block.h"

namespace kv {

inline Warp& own_warp() { return warps[current->number / 32]; }
inline unsigned own_bit() { return 1u << current->number % 32; }

// Waits for the lanes of `mask`, or with none for those that are at the same place. Returns the lanes that met.
inline unsigned meet(unsigned mask, uint64_t value, Address site) {
  Warp& warp = own_warp();
  warp.posted[current->number % 32] = value;
  warp.waiting |= own_bit();
  current->mask = mask;
  current->site = site;
  wait();
  return current->group;
}

// A lane outside its own mask takes no part.
inline unsigned meet_named(unsigned mask, uint64_t value, Address site) { return mask & own_bit() ? meet(mask, value, site) : 0; }

// All lanes of the warp meet. Returns true for the first of them to go on, which then acts for the warp.
inline bool meet_whole_warp(Address site) {
  const unsigned before = own_warp().meetings;
  meet(~0u, 0, site);
  return own_warp().meetings == before && ++own_warp().meetings;
}

// Until another thread wakes this one.
inline void park(Awaited& awaited, Address site, bool may_time_out = false) {
  own_warp().parked |= own_bit();
  current->awaited = &awaited, current->site = site, current->may_time_out = may_time_out;
  wait();
}

// Each learns what the clock knows.
inline void wake_all(std::vector<Thread*>& parked, const clocks::Clock& clock) {
  unsigned last_warp = ~0u;
  for (Thread* thread : parked) {
    if (std::exchange(last_warp, thread->number / 32) != thread->number / 32) ordering::acquire_from(clock, last_warp);
    thread->awaited = nullptr;
    wake(*thread);
  }
  parked.clear();
}

// The thread looked at memory and changed nothing. It may be waiting for another, which then has to run.
inline void poll(Address site) {
  if (++idle_polls > 1 << 22) {
    if (run.blocks_remain) fail("unsupported", "", "a block that waits for another block", site);
    fail("crash", "endless loop", who() + " waits for a value that no thread is left to write", site);
  }
  if (++current->polls % 64) return;
  block.warp_yields = true;
  block_yields = run.together > 1;
  meet(0, 0, site);
}

unsigned lane() { return current->number % 32; }

unsigned converged_lanes() { return meet(0, 0, KV_CALLER); }

// What a lane that takes no part yields is undefined. It is zero, the value that does least harm, except in a retry.
inline uint64_t absent_value;
inline Address absent_site;  // of the block's first shuffle from such a lane

uint64_t shuffle(unsigned mask, uint64_t value, unsigned source) {
  if (meet_named(mask, value, KV_CALLER) >> source & 1) return own_warp().shown[source];
  if (!absent_site) absent_site = KV_CALLER;
  return absent_value;
}

unsigned match(unsigned mask, uint64_t value, uint64_t wanted) {
  const unsigned group = meet_named(mask, value, KV_CALLER);
  unsigned equal = 0;
  for (unsigned lane = 0; lane < 32; ++lane) equal |= unsigned(own_warp().shown[lane] == wanted) << lane;
  return equal & group;
}

int64_t reduce(unsigned mask, int64_t value, Reduction how) {
  for (unsigned rest = meet_named(mask, value, KV_CALLER) & ~own_bit(); rest; rest &= rest - 1) {
    const int64_t other = own_warp().shown[__builtin_ctz(rest)];
    switch (how) {
      case Reduction::add: value += other; break;
      case Reduction::min: value = std::min(value, other); break;
      case Reduction::max: value = std::max(value, other); break;
      case Reduction::bit_and: value &= other; break;
      case Reduction::bit_or: value |= other; break;
      case Reduction::bit_xor: value ^= other; break;
      default: break;
    }
  }
  return value;
}

// Threads that have returned count as arrived, as they do on the device. Barriers are told apart by their source
// line, since the compiler may copy one to several addresses. One in PTX has none, and may meet any other.
int barrier(int vote, int line) {
  current->site = KV_CALLER;
  if (!block.first_at_barrier) {
    block.first_at_barrier = current;
    block.barrier_line = line;
  } else if (line && block.barrier_line && line != block.barrier_line && run.settings.sanitize && is_new("barrier divergence", current->site)) {
    note("races", "barrier divergence", who() + " waits at this barrier while " + thread_name(*block.first_at_barrier) + " waits at another",
         current->site, block.first_at_barrier->site);
  }
  block.votes += vote != 0;
  own_warp().at_barrier |= own_bit();
  wait();
  return block.votes_counted;
}

void fence(Scope scope) { ordering::fence(scope); }

void withhold_acquire() { ordering::withhold_acquire(); }

void trap() { fail("crash", "trap", who() + " hit a trap", KV_CALLER); }

void require_card(int arch, const char* instruction) {
  if (chosen_card.arch < arch) fail("launch", "compile error", text("%s uses %s, which needs sm_%d, on sm_%d", run.name, instruction, arch, chosen_card.arch), KV_CALLER);
}

void require_hopper(const char* instruction) {
  if (chosen_card.arch != 90) fail("launch", "compile error", text("%s uses %s, which only sm_90 has, on sm_%d", run.name, instruction, chosen_card.arch), KV_CALLER);
}

void unsupported(const char* what) { fail("unsupported", "", what, KV_CALLER); }

}  // namespace kv
