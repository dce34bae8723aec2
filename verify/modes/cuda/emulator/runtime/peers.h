// The shared memory of another block of the cluster exists only while that block runs.
#pragma once
#include <map>

#include "block.h"
#include "races.h"

namespace kv::peers {

constexpr const char* absent = "shared memory of a block that is not running";

inline std::map<std::pair<unsigned, unsigned>, races::Access> visits;  // the last to each block by each warp of another

inline bool is_known_to_run(unsigned rank) {
  for (unsigned warp = 0; warp < run.stride / 32; ++warp)
    if (clocks::own()[rank * run.stride / 32 + warp]) return true;
  return current->acquired[ordering::in_block] | ordering::block_acquired[ordering::in_block];
}

inline void visit(unsigned rank, Address site) {
  if (rank == running_rank || !run.settings.sanitize || !races::watching) return;
  const char* const when = resting[rank].has_ended ? "which may have exited" : is_known_to_run(rank) ? nullptr : "which may not have started";
  if (when && is_new(absent, site))
    note("races", absent, text("%s reaches into the shared memory of %s, %s: a cluster barrier is missing", who().c_str(), block_name(rank).c_str(), when), site);
  visits[{rank, current->number / 32}] = races::Access::now(site, races::read);
}

}  // namespace kv::peers

void kv::block_ends() {
  if (!run.settings.sanitize || !races::watching) return;
  const clocks::Clock known = clocks::of_block(running_rank);
  for (const auto& [between, visit] : peers::visits)
    if (between.first == running_rank && visit.when >= known[between.second] && !ordering::block_acquired[ordering::in_block])
      note("races", peers::absent, text("%s of %s exits with no wait for %s, which reaches into its shared memory: a cluster barrier is missing",
                                        block_name(running_rank).c_str(), run.name, thread_name(threads[visit.thread]).c_str()), visit.place());
}
