// Asynchronous copies to shared memory. The data is there at once, and whoever touches it before the wait is in a race.
#pragma once
#include <deque>

#include "races.h"

namespace kv::copies {

struct Copy {
  Address to;
  size_t bytes;
  unsigned group;
  Address site;
};

struct Queue {
  std::deque<Copy> copies;
  unsigned committed;  // groups so far
};

constexpr size_t word_bytes = 4;
// How many copies go to each word of shared memory.
inline unsigned char* const under_way = zeroed<unsigned char>(shared::slot_bytes * shared::slot_count / word_bytes);
inline std::set<Address> sites;  // of every such copy so far, as races::Access keeps them
inline std::unordered_map<unsigned, Queue> queues;  // by thread
inline uint64_t block_serial;
inline bool issuing;

inline unsigned char& count_at(Address address) { return under_way[(address - Address(shared::arena)) / word_bytes]; }

inline void mark(const Copy& copy, int change) {
  for (size_t at = 0; at < copy.bytes; at += word_bytes) count_at(copy.to + at) += change;
}

inline void forget_earlier_blocks() {
  if (block_serial == shared::block_serial) return;
  block_serial = shared::block_serial;
  for (const auto& [thread, queue] : queues)
    for (const Copy& copy : queue.copies) mark(copy, -1);
  queues.clear();
}

inline Queue& own_queue() {
  forget_earlier_blocks();
  return queues[current->number];
}

KV_COLD inline void report(Address address, bool writes, Address site) {
  races::found = true;
  if (!is_new("race on shared memory", site)) return;
  for (const auto& [thread, queue] : queues)
    for (const Copy& copy : queue.copies)
      if (address - copy.to < copy.bytes)
        return note("races", "race on shared memory", text("%s %s %s before %s has waited for its asynchronous copy there", who().c_str(),
                    writes ? "writes" : "reads", bounds::place(address).c_str(), thread_name(threads[thread]).c_str()), site, copy.site);
}

// Before an access to shared memory.
KV_HOT void check(Address address, size_t bytes, bool writes, Address site) {
  if (queues.empty() || issuing) return;
  forget_earlier_blocks();
  for (size_t at = 0; at < bytes; at += word_bytes)
    if (count_at(address + at)) return report(address + at, writes, site);
}

}  // namespace kv::copies
