// Programmatic dependent launch. Until a thread has waited, the kernel before this one may still be running, if it has
// a trigger. One with none lets its dependent start only when all its blocks have ended.
#pragma once
#include "races.h"

namespace kv::dependent {

inline bool overlaps;  // the running launch, with the one that these are of:
inline std::unordered_map<Address, races::Page> earlier_pages;
inline races::Cell* earlier_cells = zeroed<races::Cell>(races::most_cells);
inline Launch earlier;
inline races::Access waits[most_threads / 32];  // the first of each warp

inline bool follows_a_flag;  // the launch has looked at a flag of the earlier kernel's, and may keep in step by that

// Before the search for races forgets the last launch.
inline void begin_launch(bool may_overlap) {
  if (!(overlaps = may_overlap && earlier.has_triggered)) return;
  follows_a_flag = false;
  earlier_pages.swap(races::pages);
  std::swap(earlier_cells, races::all_cells);
  std::fill(std::begin(waits), std::end(waits), races::Access{});
}

inline bool has_waited(unsigned warp) { return waits[warp].when >= ordering::block_started; }

KV_COLD inline void check(Address address, size_t bytes, races::Kind kind, Address site) {
  static const char* const name = "access before the dependency wait";
  for (unsigned warp = 0; warp < clocks::warp_count; ++warp)
    if (has_waited(warp) && ordering::happened_before(waits[warp].when, waits[warp].thread, false)) return;
  for (Address at = address; at < address + bytes; ++at) {
    const auto page = earlier_pages.find(at >> races::page_bits);
    if (page == earlier_pages.end() || !page->second.cells) {
      at |= races::page_bytes - 1;
      continue;
    }
    const races::Cell& cell = page->second.cells[at % races::page_bytes >> page->second.cell_bits];
    for (races::Access other : {cell.write, cell.atomic, cell.reads[0], cell.reads[1]}) {
      follows_a_flag |= other.when && kind == races::update && other.kind >= races::accumulate;
      const bool commute = kind == races::update || other.kind == races::update || (kind == other.kind && kind != races::write);
      if (!other.when || commute || follows_a_flag) continue;
      races::found = true;
      if (is_new(name, site))
        note("races", name, text("%s %s %s before cudaGridDependencySynchronize, while %s may still run, which %s it", who().c_str(),
             kind == races::read ? "reads" : "writes", bounds::place(at).c_str(), earlier.name, other.kind == races::read ? "reads" : "writes"),
             site, other.place(earlier.kernel));
      return;
    }
    at |= (Address(1) << page->second.cell_bits) - 1;
  }
}

}  // namespace kv::dependent

void kv::let_dependents_start() { run.has_triggered = true; }

void kv::await_predecessor() {
  if (!dependent::overlaps || dependent::has_waited(current->number / 32)) return;
  dependent::waits[current->number / 32] = races::Access::now(KV_CALLER, races::read);
  ++tick;
}
