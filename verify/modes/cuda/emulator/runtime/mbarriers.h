// Barriers in shared memory, which count arrivals and bytes. Their state is kept here, and their own word stays as it is.
#pragma once
#include "tensor_cores.h"

namespace kv::mbarriers {

constexpr unsigned most_arrivals = (1 << 20) - 1;

struct Barrier : Awaited {
  Address home;
  unsigned expected, pending;
  int64_t bytes;       // that the phase still waits for
  uint32_t phase;      // how many are complete
  unsigned component;  // of the clocks, which counts the same
  bool copies_in;        // this phase
  uint32_t last_copied;  // the last complete phase that waited for a copy, counted from 1
  clocks::Clock gathered, passed;
  std::vector<Thread*> waiters;

  std::string words() const override {
    const std::string lack = bytes < 0 ? text("has had %lld bytes more than it expects", (long long)-bytes)
                                       : text("lacks %u of %u arrivals and %lld bytes", pending, expected, (long long)bytes);
    return text("for the mbarrier at %s, whose phase %u %s", bounds::place(home).c_str(), phase, lack.c_str());
  }

  int blame() const override { return bytes ? 3 : pending < expected ? 2 : 1; }

  void complete_if_due() {
    note_progress();
    if (pending || bytes) return;
    pending = expected;
    gathered.raise(component, ++phase);
    if (std::exchange(copies_in, false)) last_copied = phase;
    passed = gathered;
    wake_all(waiters, passed);
  }

  void add_bytes(int64_t count) {
    if (count < 0) ordering::release_into(gathered), copies_in = true;
    bytes += count;
    if (count) complete_if_due();
  }
};

inline std::unordered_map<Address, Barrier> all;

inline Address checked(void* pointer, Address site) {
  if (!is_shared(pointer)) fail("memory", "illegal address", who() + " names an mbarrier outside shared memory", site);
  require_alignment(Address(pointer), 8, site);
  return shared::home(Address(pointer));
}

inline Barrier& at(void* pointer, Address site) {
  const auto found = all.find(checked(pointer, site));
  access<races::update>(pointer, 8, false, site);
  if (found == all.end() || !found->second.component)
    fail("races", "barrier misuse", who() + " uses the mbarrier at " + bounds::place(Address(pointer)) + ", which may not be initialised", site);
  return found->second;
}

inline uint64_t arrive(Barrier& barrier, unsigned arrivals, Address site) {
  if (arrivals > barrier.pending)
    fail("races", "barrier misuse", who() + " makes more arrivals than are due " + barrier.words(), site);
  if (arrivals && in_flight::is_watching() && clocks::own()[barrier.component] < barrier.last_copied && is_new("barrier misuse", site))
    note("races", "barrier misuse", who() + " arrives at the mbarrier at " + bounds::place(barrier.home) + " with no wait for its last phase, whose copy may not have landed", site);
  const uint64_t state = uint64_t(barrier.pending) << 1 | barrier.phase % 2;
  ordering::release_into(barrier.gathered);
  barrier.pending -= arrivals;
  barrier.complete_if_due();
  return state;
}

}  // namespace kv::mbarriers

namespace kv {

void mbarrier_init(void* pointer, unsigned arrivals) {
  const Address site = KV_CALLER, home = mbarriers::checked(pointer, site);
  if (arrivals < 1 || arrivals > mbarriers::most_arrivals) fail("races", "barrier misuse", text("%s sets up an mbarrier for %u arrivals", who().c_str(), arrivals), site);
  access<races::write>(pointer, 8, true, site);
  mbarriers::Barrier& barrier = mbarriers::all[home];
  barrier.home = home, barrier.expected = barrier.pending = arrivals, barrier.bytes = barrier.phase = barrier.last_copied = barrier.copies_in = 0;
  barrier.component = clocks::new_component();
  barrier.gathered = barrier.passed = {};
}

void mbarrier_invalidate(void* pointer) {
  if (const auto found = mbarriers::all.find(mbarriers::checked(pointer, KV_CALLER)); found != mbarriers::all.end()) found->second.component = 0;
}

uint64_t mbarrier_arrive(void* pointer, unsigned arrivals, unsigned bytes, bool drops) {
  const Address site = KV_CALLER;
  meet(0, 0, site);  // one lane often arrives for its warp, which on the card has come this far with it
  mbarriers::Barrier& barrier = mbarriers::at(pointer, site);
  barrier.bytes += bytes;
  if (drops) barrier.expected -= arrivals;
  return mbarriers::arrive(barrier, arrivals, site);
}

void mbarrier_arrive_after_copies(void* pointer, bool is_counted) {
  const Address site = KV_CALLER;
  land_copies(-1);
  mbarriers::arrive(mbarriers::at(pointer, site), is_counted, site);
}

void mbarrier_expect(void* pointer, int bytes) { mbarriers::at(pointer, KV_CALLER).add_bytes(bytes); }

bool mbarrier_try_wait(void* pointer, unsigned parity) {
  const Address site = KV_CALLER;
  mbarriers::Barrier& barrier = mbarriers::at(pointer, site);
  if (barrier.phase % 2 != parity % 2) return ordering::acquire_from(barrier.passed), true;
  barrier.waiters.push_back(current);
  park(barrier, site, true);
  if (!current->awaited) return true;
  barrier.waiters.erase(std::find(barrier.waiters.begin(), barrier.waiters.end(), current));
  return false;
}

}  // namespace kv
