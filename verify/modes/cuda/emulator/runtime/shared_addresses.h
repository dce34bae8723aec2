// The 32-bit addresses that PTX has for shared memory.
//
// Usually one is the offset in the arena, so that a stray address is still traced to its variable. Matrix descriptors and
// clusters need short ones, as on the card: variables then lie side by side, and the top byte names a block of the cluster.
#pragma once
#include "shared.h"

namespace kv::shared {

constexpr unsigned short_bytes = 1 << 18, swizzle_period = 1024, rank_shift = 24, nowhere = 0xffu << rank_shift;

struct Placed {
  size_t slot;
  unsigned base;
};

inline std::vector<Placed> placed;  // in this launch, by rising base
inline std::vector<Address> libraries_with_descriptors;

inline void choose_addresses() {
  const auto is_here = [](Address address) { return address - run.image < run.image_bytes; };
  run.has_short_addresses = run.together > 1 || std::any_of(libraries_with_descriptors.begin(), libraries_with_descriptors.end(), is_here);
  placed.assign(1, {0, swizzle_period});
}

inline unsigned base_of(size_t slot, Address site) {
  for (const Placed& each : placed)
    if (each.slot == slot) return each.base;
  const unsigned base = (placed.back().base + variables[placed.back().slot].bytes) / swizzle_period * swizzle_period + swizzle_period;
  if (base + variables[slot].bytes > short_bytes) fail("unsupported", "", "addresses of so many shared variables", site);
  return placed.emplace_back(Placed{slot, base}).base;
}

inline Address at_short_address(unsigned address) {
  auto within = placed.rbegin();
  while (within->base > address && within + 1 != placed.rend()) ++within;
  return Address(start(within->slot)) + address - within->base;
}

}  // namespace kv::shared

namespace kv {

bool needs_short_addresses(const void* within_library) { return shared::libraries_with_descriptors.emplace_back(Address(within_library)); }

bool is_shared(const volatile void* pointer) { return shared::holds(Address(pointer)); }

uint3 cluster_size() { return run.cluster; }

unsigned cluster_rank() { return running_rank % (run.cluster.x * run.cluster.y * run.cluster.z); }

unsigned rank_of(const volatile void* pointer) { return shared::owner(Address(pointer)) - (running_rank - cluster_rank()); }

void* in_block(const volatile void* pointer, unsigned rank) {
  if (!is_shared(pointer) || rank >= run.cluster.x * run.cluster.y * run.cluster.z) return nullptr;
  return reinterpret_cast<void*>(shared::live(shared::home(Address(pointer), running_rank - cluster_rank() + rank)));
}

unsigned to_shared(const volatile void* pointer) {
  const Address address = Address(pointer), offset = address - Address(shared::arena);
  if (!run.has_short_addresses) {
    if (is_shared(pointer) && offset >> 32) fail("unsupported", "", "addresses of so many shared variables", KV_CALLER);
    return offset;
  }
  if (!is_shared(pointer)) return shared::nowhere;
  const size_t slot = shared::slot_of(address), original = shared::variables[slot].original;
  const unsigned block = slot == original ? 0 : rank_of(pointer) + 1;
  return (block << shared::rank_shift) + shared::base_of(original, KV_CALLER) + (address - Address(shared::start(slot)));
}

void* from_shared(unsigned address) {
  if (!run.has_short_addresses) return shared::arena + address;
  const unsigned block = address >> shared::rank_shift;
  void* const own = reinterpret_cast<void*>(shared::at_short_address(address % (1 << shared::rank_shift)));
  return block ? in_block(own, block - 1) : own;
}

}  // namespace kv
