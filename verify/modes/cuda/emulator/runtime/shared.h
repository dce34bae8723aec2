// Shared memory. Each variable lies alone in a wide slot, so that a stray index is traced to it and harms nothing.
#pragma once
#include <utility>

#include "fibers.h"

namespace kv::shared {

constexpr size_t slot_bytes = 1 << 20, lead_bytes = 256 << 10, slot_count = 8192, most_static_bytes = 48 << 10;

struct Variable {
  const char* name;
  size_t bytes;
  uint64_t launch, block;  // the last that used it
  uint64_t accessed;       // the last launch that was seen to
  // Blocks that run together take turns in a variable's slot. Each has a further slot, its home, which holds its
  // contents while another block runs, and by whose addresses it is known to its peers and to the search for races.
  std::vector<size_t> homes;
  size_t original;  // of a home; otherwise the slot itself
  unsigned rank;    // of a home
};

inline char* const arena = reserve(slot_bytes * slot_count);
inline std::vector<Variable> variables;  // the first is the dynamic shared memory
inline std::vector<size_t> at_file_scope, in_use;
inline uint64_t launch_serial, block_serial;
inline size_t static_bytes, accessed_bytes;  // that the running kernel has declared so far, and has been seen to use
inline unsigned char poison;
inline bool placing;  // a thread is initialising the reference to a variable, which is no access of the kernel's

inline bool holds(Address address) { return address - Address(arena) < slot_bytes * slot_count; }
inline size_t slot_of(Address address) { return std::min((address - Address(arena)) / slot_bytes, variables.size() - 1); }
inline char* start(size_t slot) { return arena + slot * slot_bytes + lead_bytes; }
inline Address moved(Address address, size_t slot) { return address + (slot - slot_of(address)) * slot_bytes; }

inline size_t add(const char* name, size_t bytes) {
  const size_t slot = variables.size();
  mprotect(arena + slot * slot_bytes, slot_bytes, PROT_READ | PROT_WRITE);
  variables.push_back({name, std::min(bytes, slot_bytes - lead_bytes), 0, 0, 0, {}, slot, 0});
  return slot;
}

inline char* const dynamic = start(add("the dynamic shared memory", 0));

inline size_t home_slot(size_t slot, unsigned rank) {
  while (variables[slot].homes.size() <= rank) {
    const size_t home = add(variables[slot].name, variables[slot].bytes);
    variables[home].original = slot;
    variables[home].rank = variables[slot].homes.size();
    variables[slot].homes.push_back(home);
  }
  return variables[slot].homes[rank];
}

// Which block an address belongs to.
inline unsigned owner(Address address) {
  const size_t slot = slot_of(address);
  return variables[slot].original == slot ? running_rank : variables[slot].rank;
}

// The same place in the given block, by the name that it has whichever block runs.
inline Address home(Address address, unsigned rank) {
  return run.together == 1 ? address : moved(address, home_slot(variables[slot_of(address)].original, rank));
}

inline Address home(Address address) { return run.together == 1 ? address : home(address, owner(address)); }

// Where the contents of a place are now.
inline Address live(Address address) {
  const bool is_own = run.together > 1 && holds(address) && owner(address) == running_rank;
  return is_own ? moved(address, variables[slot_of(address)].original) : address;
}

inline void change_block(unsigned from, unsigned to) {
  for (size_t slot : in_use) {
    memcpy(start(home_slot(slot, from)), start(slot), variables[slot].bytes);
    memcpy(start(slot), start(home_slot(slot, to)), variables[slot].bytes);
  }
}

inline void take_into_use(size_t slot) {
  in_use.push_back(slot);
  memset(start(slot), poison, variables[slot].bytes);
  for (unsigned rank = 0; run.together > 1 && rank < run.together; ++rank) {
    const size_t home = home_slot(slot, rank);
    memset(start(home), poison, variables[home].bytes = variables[slot].bytes);
  }
}

inline void begin_launch() {
  ++launch_serial;
  static_bytes = accessed_bytes = 0;
  variables[0].bytes = run.dynamic_bytes;
}

inline void begin_block(unsigned char with) {
  ++block_serial;
  poison = with;
  in_use.clear();
  take_into_use(0);
  for (size_t slot : at_file_scope) take_into_use(slot);
}

inline void count(const Variable& variable) {
  static_bytes += variable.bytes;
  if (static_bytes <= most_static_bytes && static_bytes + run.dynamic_bytes <= run.shared_limit) return;
  const size_t limit = static_bytes > most_static_bytes ? most_static_bytes : run.shared_limit;
  fail("launch", "too much shared memory", text("%s needs %zu bytes of dynamic and at least %zu of static shared memory; the limit is %zu",
                                                run.name, run.dynamic_bytes, static_bytes, limit), run.site);
}

// cudaFuncSetAttribute could not yet know of this variable. One that is never accessed may be compiled away.
inline void check_opt_in(Address address) {
  const size_t slot = variables[slot_of(address)].original;
  if (slot == 0 || std::exchange(variables[slot].accessed, launch_serial) == launch_serial) return;
  accessed_bytes += variables[slot].bytes;
  const int asked = run.described.dynamic_bytes;
  if (asked < 0 || asked + accessed_bytes <= size_t(chosen_card.shared_bytes)) return;
  fail("launch", "too much shared memory", text("cudaFuncSetAttribute fails for %s: it asks for %d bytes of dynamic shared memory beside at least "
       "%zu of static, and the limit for both is %d", run.name, asked, accessed_bytes, chosen_card.shared_bytes), run.site);
}

}  // namespace kv::shared

void* kv::place_shared(const char* name, size_t bytes) {
  shared::placing = true;
  return bytes ? shared::start(shared::add(name, bytes)) : shared::dynamic;
}

// Called wherever a declaration is passed, which is how a kernel's static shared memory becomes known.
bool kv::use_shared(const volatile void* address) {
  using namespace shared;
  placing = false;
  const size_t slot = slot_of(Address(address));
  Variable& variable = variables[slot];
  if (slot == 0) return true;
  if (!current) {
    at_file_scope.push_back(slot);
  } else if (variable.block != block_serial) {
    variable.block = block_serial;
    if (variable.launch != launch_serial) count(variable);
    variable.launch = launch_serial;
    if (variables.size() + run.together >= slot_count) fail("unsupported", "", "so many shared variables", KV_CALLER);
    take_into_use(slot);
  }
  return true;
}
