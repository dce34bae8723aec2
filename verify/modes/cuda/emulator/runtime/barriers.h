// Barriers that whole warps arrive at: the named ones of a block, and those of a cluster and of a cooperative grid.
#pragma once
#include <map>

#include "collectives.h"

namespace kv::barriers {

struct Barrier : Awaited {
  std::string name;
  unsigned first_warp, warp_count;  // of those that may arrive
  unsigned expected;                // threads; zero for all that have not exited
  std::vector<unsigned> arrived;    // warps
  clocks::Clock gathered, passed;
  std::vector<Thread*> waiters;
  uint32_t rounds;
  int votes, votes_counted;

  std::string words() const override {
    return text("at %s, which %zu of %u threads have reached", name.c_str(), 32 * arrived.size(), expected ? expected : 32 * warp_count);
  }

  bool has_arrived(unsigned warp) const { return std::count(arrived.begin(), arrived.end(), warp); }

  bool is_full() const {
    if (expected || arrived.empty()) return expected && 32 * arrived.size() >= expected;
    for (unsigned warp = first_warp + warp_count; warp-- > first_warp;)
      if (warps[warp].live && !has_arrived(warp)) return false;
    return true;
  }

  bool open_if_full() {
    if (!is_full()) return false;
    for (unsigned warp = first_warp; !expected && warp < first_warp + warp_count; ++warp)
      if (!warps[warp].live) gathered.join(clocks::of_warps[warp]), gathered.raise(warp, ++tick);
    passed = std::exchange(gathered, {});
    wake_all(waiters, passed);
    arrived.clear();
    votes_counted = std::exchange(votes, 0);
    ++rounds;
    return true;
  }
};

constexpr unsigned names = 16, of_the_cluster = names, of_the_grid = names + 1;
inline std::map<std::pair<unsigned, unsigned>, Barrier> all;          // by first block and name
inline std::map<std::pair<const Barrier*, unsigned>, uint32_t> entered;  // the round that each warp last arrived in

inline void begin_block() { all.clear(), entered.clear(); }

inline Barrier& find(unsigned first_block, unsigned blocks, unsigned name) {
  const auto [place, is_new] = all.try_emplace({first_block, name});
  Barrier& barrier = place->second;
  if (!is_new) return barrier;
  barrier.name = name < names ? text("barrier %u", name) : name == of_the_cluster ? "the cluster's barrier" : "the grid's barrier";
  barrier.first_warp = first_block * run.stride / 32, barrier.warp_count = blocks * run.stride / 32;
  return barrier;
}

inline void arrive(Barrier& barrier, unsigned expected, Address site) {
  if (!meet_whole_warp(site)) return;
  if (!barrier.arrived.empty() && expected != barrier.expected)
    fail("races", "barrier misuse", text("%s counts %u threads at %s, and other threads count %u", who().c_str(), expected ? expected : run.threads,
                                         barrier.name.c_str(), barrier.expected ? barrier.expected : run.threads), site);
  note_progress();
  barrier.expected = expected;
  barrier.arrived.push_back(current->number / 32);
  entered[{&barrier, current->number / 32}] = barrier.rounds + 1;
  ordering::release_into(barrier.gathered);
  barrier.open_if_full();
}

// For the round that the warp last arrived in.
inline void await(Barrier& barrier, Address site) {
  const uint32_t round = entered[{&barrier, current->number / 32}];
  if (round && barrier.rounds >= round) return ordering::acquire_from(barrier.passed);
  barrier.waiters.push_back(current);
  park(barrier, site);
}

inline Barrier& own_cluster() { return find(running_rank - cluster_rank(), run.cluster.x * run.cluster.y * run.cluster.z, of_the_cluster); }

}  // namespace kv::barriers

namespace kv {

int named_barrier(unsigned name, unsigned count, bool waits, bool vote) {
  const Address site = KV_CALLER;
  if (count == run.threads || count == run.stride) count = 0;
  if (name >= barriers::names || count % 32)
    fail("races", "barrier misuse", text("%s names barrier %u for %u threads; there are 16, and each is for whole warps", who().c_str(), name, count), site);
  if (name == 0 && count == 0) {  // which is __syncthreads
    if (!waits) fail("unsupported", "", "bar.arrive at the barrier of __syncthreads", site);
    return barrier(vote, 0);
  }
  barriers::Barrier& barrier = barriers::find(running_rank, 1, name);
  barrier.votes += vote;
  barriers::arrive(barrier, count, site);
  if (waits) barriers::await(barrier, site);
  return barrier.votes_counted;
}

void cluster_arrive() { barriers::arrive(barriers::own_cluster(), 0, KV_CALLER); }

void cluster_wait() { barriers::await(barriers::own_cluster(), KV_CALLER); }

void grid_barrier() {
  if (!run.is_cooperative) fail("crash", "trap", who() + " waits for the whole grid, which takes a cooperative launch", KV_CALLER);
  if (run.together != uint64_t(kv_grid_size.x) * kv_grid_size.y * kv_grid_size.z)
    fail("unsupported", "", text("a barrier across a grid that has clusters, or more than %u threads", most_threads), KV_CALLER);
  barriers::Barrier& barrier = barriers::find(0, run.together, barriers::of_the_grid);
  barriers::arrive(barrier, 0, KV_CALLER);
  barriers::await(barrier, KV_CALLER);
}

bool release_barriers_of_the_ended() {
  bool any = false;
  for (auto& [key, barrier] : barriers::all) any |= !barrier.waiters.empty() && barrier.open_if_full();
  return any;
}

}  // namespace kv
