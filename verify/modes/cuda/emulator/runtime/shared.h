// Shared memory. Each variable lies alone in a wide slot, so that a stray index is traced to it and harms nothing.
#pragma once
#include "fibers.h"

namespace kv::shared {

constexpr size_t slot_bytes = 1 << 20, lead_bytes = 256 << 10, slot_count = 8192, most_static_bytes = 48 << 10;

struct Variable {
  const char* name;
  size_t bytes;
  uint64_t launch, block;  // the last that used it
};

inline char* const arena = reserve(slot_bytes * slot_count);
inline std::vector<Variable> variables;  // the first is the dynamic shared memory
inline std::vector<size_t> at_file_scope;
inline uint64_t launch_serial, block_serial;
inline size_t static_bytes;  // that the running kernel has declared so far
inline unsigned char poison;
inline bool placing;  // a thread is initialising the reference to a variable, which is no access of the kernel's

inline bool holds(Address address) { return address - Address(arena) < slot_bytes * slot_count; }
inline size_t slot_of(Address address) { return std::min((address - Address(arena)) / slot_bytes, variables.size() - 1); }
inline char* start(size_t slot) { return arena + slot * slot_bytes + lead_bytes; }

inline char* add(const char* name, size_t bytes) {
  mprotect(arena + variables.size() * slot_bytes, slot_bytes, PROT_READ | PROT_WRITE);
  variables.push_back({name, std::min(bytes, slot_bytes - lead_bytes), 0, 0});
  return start(variables.size() - 1);
}

inline char* const dynamic = add("the dynamic shared memory", 0);

inline void spoil(size_t slot) { memset(start(slot), poison, variables[slot].bytes); }

inline void begin_launch() {
  ++launch_serial;
  static_bytes = 0;
  variables[0].bytes = run.dynamic_bytes;
}

inline void begin_block(unsigned char with) {
  ++block_serial;
  poison = with;
  spoil(0);
  for (size_t slot : at_file_scope) spoil(slot);
}

inline void count(const Variable& variable) {
  static_bytes += variable.bytes;
  if (static_bytes <= most_static_bytes && static_bytes + run.dynamic_bytes <= run.shared_limit) return;
  const size_t limit = static_bytes > most_static_bytes ? most_static_bytes : run.shared_limit;
  fail("launch", "too much shared memory", text("%s needs %zu bytes of dynamic and at least %zu of static shared memory; the limit is %zu",
                                                run.name, run.dynamic_bytes, static_bytes, limit), run.site);
}

}  // namespace kv::shared

void* kv::place_shared(const char* name, size_t bytes) {
  shared::placing = true;
  return bytes ? shared::add(name, bytes) : shared::dynamic;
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
    spoil(slot);
  }
  return true;
}
