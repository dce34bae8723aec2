// Whether an undefined value matters: the block is undone, and run again on other garbage.
#pragma once
#include <map>

#include "collectives.h"
#include "races.h"

namespace kv::unwritten {

constexpr unsigned char usual_poison = 0xff;                   // NaN in every float type
constexpr unsigned char other_poisons[] = {0x00, 0x7b, 0xfb};  // zero, and huge numbers of both signs, which a max or min keeps
constexpr size_t most_writes = 1 << 20;

struct Write {
  Address address;
  size_t bytes;
  unsigned char before[16];
};

inline std::vector<Write> journal;  // of the running block's writes to global memory
inline bool journaling;

inline void begin_block(bool may_retry) {
  journal.clear();
  journaling = may_retry;
  races::unwritten_site = absent_site = 0;
}

inline void before_write(Address address, size_t bytes) {
  if (journal.size() > most_writes && races::watching) journaling = false;
  for (size_t at = 0; at < bytes; at += 16) {
    Write& write = journal.emplace_back();
    write.address = address + at;
    write.bytes = std::min<size_t>(16, bytes - at);
    memcpy(write.before, reinterpret_cast<void*>(write.address), write.bytes);
  }
}

// Undoes the block's writes, and returns the bytes that they had changed.
inline std::map<Address, unsigned char> undo() {
  std::map<Address, unsigned char> changes;
  const auto byte = [](Address address) -> unsigned char& { return *reinterpret_cast<unsigned char*>(address); };
  for (const Write& write : journal)
    for (size_t i = 0; i < write.bytes; ++i) changes[write.address + i] = byte(write.address + i);
  for (; !journal.empty(); journal.pop_back()) memcpy(&byte(journal.back().address), journal.back().before, journal.back().bytes);
  for (auto change = changes.begin(); change != changes.end();) change = byte(change->first) == change->second ? changes.erase(change) : ++change;
  return changes;
}

// A race reads too early as well, and is reported as what it is.
inline bool suspected() { return (races::unwritten_site || absent_site) && journaling && races::watching && !races::found && !run.stopped; }

// Whether the result changes with what is in shared memory, or else with what absent lanes yield.
// Memory is left as the first run left it.
inline bool result_varies(uint64_t number, bool with_shared_memory) {
  const auto first = undo();
  const size_t known = problems.size();
  bool differs = false;
  races::watching = false;
  for (unsigned char poison : other_poisons) {
    shared::begin_block(with_shared_memory ? poison : usual_poison);
    absent_value = with_shared_memory ? 0 : 0x0101010101010101 * (poison ? poison : usual_poison);
    run_block(number);
    if ((differs = undo() != first)) break;
  }
  absent_value = 0;
  for (auto [address, value] : first) before_write(address, 1), *reinterpret_cast<unsigned char*>(address) = value;
  races::watching = true;
  problems.resize(known);
  run.stopped = run.partial = false;
  return differs;
}

// Returns whether anything came of it.
inline bool retry(uint64_t number) {
  if (races::unwritten_site && result_varies(number, true)) {
    note("memory", "read of unwritten shared memory", text("%s reads %s, which no thread has written, and the result depends on it", run.name,
                                                           bounds::place(races::unwritten_address).c_str()), races::unwritten_site);
    return true;
  }
  if (!absent_site || !result_varies(number, false)) return false;
  note("note", "", text("the result of %s depends on a shuffle from a lane that takes no part, which is undefined; 0 was assumed", run.name), absent_site);
  return true;
}

}  // namespace kv::unwritten
