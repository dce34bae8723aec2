// What TMA and wgmma do to shared memory. It happens at once, and counts as under way for every warp that has not yet
// waited for it, or heard from one that has.
#pragma once
#include "collectives.h"
#include "copies.h"

namespace kv::in_flight {

struct Operation {
  const char* name;
  Address site;
  unsigned component;  // of the clocks, which reaches `time` when the operation is done
  uint32_t time;
  bool reduces;
};

struct Cell {
  uint32_t write, reads[3];  // numbers of operations
};

constexpr const char *not_landed = "access before a copy has landed", *in_use = "buffer refilled while in use";
constexpr size_t cell_bytes = 16;
inline Cell* const cells = zeroed<Cell>(shared::slot_bytes * shared::slot_count / cell_bytes);
inline std::vector<Operation> operations;  // of the running blocks
inline uint32_t first_number = 1;          // lower ones are of earlier blocks
inline std::vector<uint32_t> proxy_fences[most_threads / 32];  // their ticks, by warp

inline bool is_watching() { return run.settings.sanitize && races::watching; }

inline void begin_block() {
  first_number += operations.size();
  operations.clear();
}

inline uint32_t add(const Operation& operation) {
  operations.push_back(operation);
  return first_number + operations.size() - 1;
}

inline Cell& cell_at(Address home) { return cells[(home - Address(shared::arena)) / cell_bytes]; }

KV_HOT bool is_under_way(uint32_t number) {
  if (number < first_number) return false;
  const Operation& operation = operations[number - first_number];
  return clocks::own()[operation.component] < operation.time;
}

// `how` says what the running thread does, as in "reads".
KV_COLD inline void report(const char* kind, const char* how, Address home, const std::string& reason, Address site, Address other_site) {
  races::found = true;
  if (is_new(kind, site)) note("races", kind, who() + " " + how + " " + bounds::place(home) + reason, site, other_site);
}

KV_COLD inline void report_under_way(const char* kind, const char* how, Address home, uint32_t number, const char* verb, Address site) {
  const Operation& other = operations[number - first_number];
  report(kind, how, home, text(" with no wait for the %s that %s it", other.name, verb), site, other.site);
}

KV_HOT void check(const Cell& cell, Address home, bool writes, const char* how, Address site, const char* against_reads = in_use) {
  if (is_under_way(cell.write)) report_under_way(not_landed, how, home, cell.write, "fills", site);
  for (uint32_t read : cell.reads)
    if (writes && is_under_way(read)) report_under_way(against_reads, how, home, read, "reads", site);
}

// Before an ordinary access. Returns whether a copy has written there.
inline bool check_access(Address home, size_t bytes, bool writes, Address site) {
  for (Address at = home & -cell_bytes; at < home + bytes; at += cell_bytes) check(cell_at(at), std::max(at, home), writes, writes ? "writes" : "reads", site);
  return cell_at(home).write >= first_number;
}

// Calls `visit` with what is remembered of the ordinary accesses to a cell.
template <class Visit>
KV_HOT void each_ordinary(Address home, Visit visit) {
  const races::Page& page = races::page_of(home);
  if (!page.cells) return;
  races::Cell* const first = &page.cells[home % races::page_bytes >> page.cell_bits];
  std::for_each(first, first + (cell_bytes >> page.cell_bits), visit);
}

inline bool is_unordered(races::Access other) {
  return other.when >= ordering::block_started && !ordering::happened_before(other.when, other.thread, other.kind == races::write);
}

// By the writer, the reader or a warp between them. Working kernels pass what cp.async wrote to wgmma with no fence.
inline bool is_fenced(races::Access write) {
  const auto has_fence = [&](unsigned warp) {
    const auto next = std::upper_bound(proxy_fences[warp].begin(), proxy_fences[warp].end(), write.when);
    return next != proxy_fences[warp].end() && (warp == current->number / 32 || ordering::happened_before(*next, warp * 32 + write.thread % 32, false));
  };
  if (has_fence(write.thread / 32) || has_fence(current->number / 32)) return true;
  for (unsigned warp = 0; warp < clocks::warp_count; ++warp)
    if (has_fence(warp)) return true;
  return copies::sites.count(write.place());
}

inline void read(Address home, uint32_t number, const char* how) {
  const Operation& operation = operations[number - first_number];
  Cell& cell = cell_at(home);
  check(cell, home, false, how, operation.site);
  copies::check(home, cell_bytes, false, operation.site);
  each_ordinary(home, [&](const races::Cell& ordinary) {
    const races::Access write = ordinary.write;
    if (write.when < ordering::block_started) return;
    if (is_unordered(write))
      report("race on shared memory", how, home, ", which " + thread_name(threads[write.thread]) + " writes with no barrier between them", operation.site, write.place());
    else if (!is_fenced(write))
      report("missing fence", how, home, ", which " + thread_name(threads[write.thread]) + " wrote with no fence.proxy.async between them", operation.site, write.place());
  });
  // A read takes the place of an earlier one of the same queue, or else of the oldest.
  const auto is_of_the_queue = [&](uint32_t other) { return other >= first_number && operations[other - first_number].component == operation.component; };
  uint32_t* const same = std::find_if(cell.reads, std::end(cell.reads), is_of_the_queue);
  *(same == std::end(cell.reads) ? std::min_element(cell.reads, std::end(cell.reads)) : same) = number;
}

inline void write(Address home, uint32_t number) {
  const Address site = operations[number - first_number].site;
  const char* const how = "starts a copy to";
  Cell& cell = cell_at(home);
  // Whoever was there before anything was written came too early, and not too late.
  bool is_first = cell.write < first_number;
  each_ordinary(home, [&](const races::Cell& ordinary) { is_first &= ordinary.write.when < ordering::block_started; });
  const char* const kind = is_first ? not_landed : in_use;
  if (operations[number - first_number].reduces && cell.write >= first_number && operations[cell.write - first_number].reduces) cell.write = 0;  // in any order
  check(cell, home, true, how, site, kind);
  copies::check(home, cell_bytes, true, site);
  each_ordinary(home, [&](races::Cell& ordinary) {
    for (races::Access other : {ordinary.write, ordinary.reads[0], ordinary.reads[1]})
      if (is_unordered(other))
        report(kind, how, home, ", which " + thread_name(threads[other.thread]) + (other.kind == races::read ? " reads" : " writes") +
               " with no barrier between them", site, other.place());
    ordinary = {};
  });
  cell = {number};
}

}  // namespace kv::in_flight

void kv::proxy_fence() {
  meet(0, 0, KV_CALLER);  // or the next lane's arrival would pass on a fence that comes after it
  if (run.settings.sanitize) in_flight::proxy_fences[current->number / 32].push_back(++tick);
  ++tick;
}
