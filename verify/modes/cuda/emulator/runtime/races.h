// Remembers who last touched each piece of memory, and names two accesses with nothing to order them.
#pragma once
#include "bounds.h"
#include "ordering.h"

namespace kv::races {

// Volatile accesses count as `update`: like atomics they may meet one another.
enum Kind : unsigned { read, write, accumulate, update };

struct Access {
  uint64_t when : 28, site : 21, thread : 13, kind : 2;

  // A site is kept as its distance from the kernel, in steps that are no longer than a call.
  static constexpr Address reach = 4 << 20;
  static KV_HOT Access now(Address site, Kind kind) { return {tick, (site - run.kernel + reach) / 4 % (1 << 21), current->number, kind}; }
  Address place(Address kernel = run.kernel) const { return kernel - reach + Address(site) * 4; }
};

struct Cell {
  Access write, reads[2], atomic;
};

constexpr unsigned page_bits = 10, page_bytes = 1 << page_bits;
constexpr size_t most_cells = 16 << 20;
constexpr uint32_t last_tick = (1 << 28) - 1;

struct Page {
  Address number;
  bounds::Span legal;  // the stretch of the last access
  Cell* cells;
  unsigned cell_bits;  // a cell is as wide as the narrowest access to the page so far
  bool shared;
};

// A write that meets an unordered access is harmless if it changes nothing, which is known only after it.
struct Suspect {
  Address address;
  size_t bytes;
  unsigned char before[16];
  Access other;
  Address site;
};

inline std::unordered_map<Address, Page> pages;
inline Page no_page{~Address(0)}, *recent[1024];
inline Cell* all_cells = zeroed<Cell>(most_cells);
inline size_t cells_used;
inline std::vector<Suspect> suspects;
inline std::unordered_map<Address, Access> narrow_atomics;  // the last one of block scope at each global address
inline bool watching, found;
inline Address unwritten_site, unwritten_address;  // of the block's first read of shared memory that it never wrote

inline void begin_launch() {
  pages.clear();
  std::fill(std::begin(recent), std::end(recent), &no_page);
  suspects.clear();
  narrow_atomics.clear();
  cells_used = 0;
  watching = true;
  found = false;
}

KV_COLD inline Page* find_page(Address number) {
  return &pages.try_emplace(number, Page{number, {}, nullptr, 5, shared::holds(number << page_bits)}).first->second;
}

KV_HOT Page& page_of(Address address) {
  const Address number = address >> page_bits;
  Page*& page = recent[(number ^ number >> 10) % 1024];
  if (page->number != number) page = find_page(number);
  return *page;
}

KV_COLD inline bool refine(Page& page, unsigned cell_bits) {
  const size_t count = page_bytes >> cell_bits;
  if (cells_used + count > most_cells || tick > last_tick) {
    note("gap", "races", text("%s touches too much memory for every access to be remembered", run.name), 0);
    return watching = false;
  }
  Cell* cells = all_cells + cells_used;
  cells_used += count;
  for (size_t i = 0; i < count; ++i) cells[i] = page.cells ? page.cells[i >> (page.cell_bits - cell_bits)] : Cell{};
  page.cells = cells;
  page.cell_bits = cell_bits;
  return true;
}

KV_COLD inline void report(Address address, Kind kind, Access other, Address site) {
  found = true;
  const bool same_block = other.when >= ordering::block_started && (shared::holds(address) || rank_of_thread(other.thread) == running_rank);
  const char* name = !same_block ? "race between blocks" : shared::holds(address) ? "race on shared memory" : "race within a block";
  if (!is_new(name, site)) return;
  static const char* const verbs[] = {"reads", "writes", "atomically updates", "accesses"};
  const std::string rival = same_block ? thread_name(threads[other.thread]) : "another block";
  note("races", name, text("%s %s %s, which %s %s with no %s between them", who().c_str(), verbs[kind], bounds::place(address).c_str(),
                           rival.c_str(), verbs[other.kind], same_block ? "barrier" : "fence and atomic"), site, other.place());
}

inline void settle() {
  for (const Suspect& suspect : suspects)
    if (memcmp(suspect.before, reinterpret_cast<void*>(shared::live(suspect.address)), suspect.bytes)) report(suspect.address, write, suspect.other, suspect.site);
  suspects.clear();
}

KV_COLD inline void suspect(Address address, size_t bytes, Access other, Address site) {
  suspects.push_back({address, bytes, {}, other, site});
  memcpy(suspects.back().before, reinterpret_cast<void*>(shared::live(address)), bytes);
}

KV_HOT void visit(const Page& page, Cell& cell, Address address, Kind kind, Access now, Address site) {
  // What an earlier block left in shared memory is void.
  const uint32_t oldest = page.shared ? ordering::block_started : 1;
  const auto rivals = [&](const Access& other) __attribute__((always_inline)) {
    // A read has its value before a later atomic is issued. And whoever draws the last ticket may reset the counter.
    const bool needs_fence = other.kind == write || (other.kind != read && kind != write && other.when >= ordering::block_started);
    return other.when >= oldest && !ordering::happened_before(other.when, other.thread, needs_fence);
  };
  const auto superseded = [&](const Access& other) { return other.when < oldest || ordering::synchronised(other.when, other.thread); };
  if (kind == write) {
#pragma GCC unroll 4
    for (const Access* other : {&cell.write, &cell.reads[0], &cell.reads[1], &cell.atomic}) {
      if (!rivals(*other)) continue;
      // Storing the zero that is there already still wipes out what another thread adds a moment earlier.
      if (other->kind == accumulate) report(address, kind, *other, site);
      else suspect(address, size_t(1) << page.cell_bits, *other, site);
    }
    cell.write = now;
    return;
  }
  if (rivals(cell.write)) report(address, kind, cell.write, site);
  if (page.shared && cell.write.when < oldest && cell.atomic.when < oldest && !unwritten_site) unwritten_site = site, unwritten_address = address;
  // A plain read beside a maximum or a compare-and-swap is the usual first guess of a loop. Beside a sum it is a fault.
  if (kind == read) {
    if (cell.atomic.kind == accumulate && rivals(cell.atomic)) report(address, kind, cell.atomic, site);
    cell.reads[!superseded(cell.reads[0])] = now;
    return;
  }
  if (kind == accumulate)
    for (Access other : cell.reads)
      if (rivals(other)) report(address, kind, other, site);
  if (superseded(cell.atomic)) cell.atomic = now;
}

// What is remembered of an address; null if it has not been touched.
inline Cell* cell_at(Address address) {
  const Page& page = page_of(address);
  return page.cells ? &page.cells[address % page_bytes >> page.cell_bits] : nullptr;
}

KV_COLD inline void check_narrow_atomics(Address address, Scope scope, Address site) {
  const auto narrow = narrow_atomics.find(address);
  const Cell* cell = scope == Scope::block ? cell_at(address) : nullptr;
  for (Access other : {narrow == narrow_atomics.end() ? Access{} : narrow->second, cell ? cell->atomic : Access{}}) {
    if (!other.when || other.when >= ordering::block_started || ordering::happened_before(other.when, other.thread, true)) continue;
    found = true;
    if (is_new("race between blocks", site))
      note("races", "race between blocks", text("%s and another block both update %s, but an atomic of block scope is atomic only within its block",
                                                who().c_str(), bounds::place(address).c_str()), site, other.place());
  }
  if (scope == Scope::block) narrow_atomics[address] = Access::now(site, update);
}

// Before an atomic on global memory.
KV_HOT void check_scope(Address address, Scope scope, Address site) {
  if (scope == Scope::block || !narrow_atomics.empty()) check_narrow_atomics(address, scope, site);
}

// The access lies within one page.
KV_HOT void record(Page& page, Address address, size_t bytes, Kind kind, Address site) {
  const unsigned cell_bits = __builtin_ctzl(address | bytes | 16);
  if ((cell_bits < page.cell_bits || tick > last_tick) && !refine(page, cell_bits)) return;
  const Access now = Access::now(site, kind);
  for (Address at = address; at < address + bytes; at += Address(1) << page.cell_bits)
    visit(page, page.cells[at % page_bytes >> page.cell_bits], at, kind, now, site);
}

}  // namespace kv::races

void kv::thread_pauses() {
  if (!races::suspects.empty()) races::settle();
}
