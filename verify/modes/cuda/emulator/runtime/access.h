// What happens before each access of a kernel's to memory.
#pragma once
#include <bitset>

#include "accumulators.h"
#include "collectives.h"
#include "dependent.h"
#include "in_flight.h"
#include "peers.h"
#include "traces.h"
#include "unwritten.h"

namespace kv {

inline bounds::Span written;  // the hull of all writes so far; while it grows, a long block is no endless loop
inline std::bitset<1 << 16> pages_read;  // by their numbers' low bits. A block that reads new ones gets on too
inline bool in_long_block, watching_accesses;
inline thread_local bool launching __attribute__((tls_model("initial-exec")));  // other host threads run hooked code too

// A block that outlasts the whole budget twice over is given up if it gets on. Otherwise it is left to the timeout.
KV_COLD inline void review_long_block() {
  if (in_long_block && run.progressed) {
    run.partial = run.stopped = true;
    leave_block();
  }
  in_long_block = true;
  run.progressed = false;
  run.next_review = run.spent + std::max<uint64_t>(run.settings.budget, 1'000'000'000);
}

KV_HOT bool is_private(Address address) { return stacks.hold(address) || address - Address(run.frame) < run.frame_bytes; }

// Within the kernel's library: the static reference that rewrite.py makes of a shared variable, or the flag that says whether it is set.
KV_HOT bool is_bookkeeping(Address address, size_t bytes, bool writes) {
  return writes ? shared::placing : bytes == 1 || (bytes == 8 && shared::holds(*reinterpret_cast<Address*>(address)));
}

KV_COLD inline void record_across_pages(Address address, size_t bytes, races::Kind kind, Address site) {
  for (size_t part; bytes && races::watching; address += part, bytes -= part) {
    part = std::min<size_t>(bytes, races::page_bytes - address % races::page_bytes);
    races::record(races::page_of(address), address, part, kind, site);
  }
}

// For shared memory that other blocks, TMA or wgmma may reach.
KV_COLD inline void sanitize_among_agents(Address address, size_t bytes, races::Kind kind, bool writes, Address site) {
  if (!races::watching) return;
  peers::visit(shared::owner(address), site);
  const Address home = shared::home(address), unwritten_site = races::unwritten_site;
  copies::check(home, bytes, writes, site);
  const bool was_copied = !in_flight::operations.empty() && in_flight::check_access(home, bytes, writes, site);
  record_across_pages(home, bytes, kind, site);
  if (was_copied) races::unwritten_site = unwritten_site;
}

template <races::Kind kind>
KV_HOT void sanitize(Address address, size_t bytes, bool writes, Address site) {
  if (writes && !races::suspects.empty()) races::settle();
  races::Page& page = races::page_of(address);
  if (!page.legal.holds(address, bytes) && !(page.legal = bounds::check(address, bytes, writes, site)).end) return;
  if (__builtin_expect(page.shared && clocks::in_use, 0)) return sanitize_among_agents(address, bytes, kind, writes, site);
  if (page.shared) copies::check(address, bytes, writes, site);
  else if (__builtin_expect(dependent::overlaps, 0) && !dependent::has_waited(current->number / 32)) dependent::check(address, bytes, kind, site);
  if (writes && unwritten::journaling && !page.shared) unwritten::before_write(address, bytes);
  if (!writes && !page.shared && bytes % 8 == 0)  // a table of pointers leads to memory that the arguments do not
    for (size_t at = 0; at < bytes; at += 8)
      if (const Address word = *reinterpret_cast<Address*>(address + at); bounds::could_be_pointer(word)) bounds::learn_pointer(word);
  if (address % races::page_bytes + bytes > races::page_bytes) record_across_pages(address, bytes, kind, site);
  else if (races::watching) races::record(page, address, bytes, kind, site);
}

// Apart from `access`, which so needs no stack frame for the many accesses that are private. `width` is 0 or `any_bytes`.
template <races::Kind kind, size_t width>
KV_COLD void access_in_common(Address address, size_t any_bytes, bool may_write, Address site) {
  const size_t bytes = width ? width : any_bytes;
  const bool writes = kind == races::write || (kind != races::read && may_write);
  if (address - run.image < run.image_bytes) {
    if (is_bookkeeping(address, bytes, writes)) return;
    if (writes) traces::keep(address, bytes);
  }
  if ((run.spent += cost::access) > run.next_review) review_long_block();
  if (writes && !written.holds(address) && !shared::holds(address)) {
    written = {std::min(written.begin, address), std::max(written.end, address + bytes)};
    run.progressed = true;
  }
  if (const size_t page = address / 4096 % pages_read.size(); !writes && !pages_read[page] && !shared::holds(address))
    pages_read[page] = run.progressed = true;
  if (run.settings.sanitize) sanitize<kind>(address, bytes, writes, site);
}

template <races::Kind kind, size_t width = 0>
KV_HOT void access(const volatile void* pointer, size_t bytes, bool writes, Address site) {
  const Address address = Address(pointer);
  if (!launching || !current || !watching_accesses) return;
  if (!is_private(address)) return access_in_common<kind, width>(address, bytes, writes, site);
  if (__builtin_expect(current->has_accumulators, 0)) accumulators::check(address, bytes, writes, site);
}

inline void synchronising_access(const volatile void* address, size_t bytes, races::Kind kind, bool writes, Scope scope, Address site) {
  if (shared::holds(Address(address))) scope = Scope::block;
  else if (run.settings.sanitize && races::watching && !is_private(Address(address))) races::check_scope(Address(address), scope, site);
  if (run.settings.sanitize) ordering::acquire(scope);
  if (kind == races::accumulate) access<races::accumulate>(address, bytes, writes, site);
  else access<races::update>(address, bytes, writes, site);
  if (run.settings.sanitize && writes) ordering::release(scope);
  if (writes && !shared::holds(Address(address)) && !is_private(Address(address))) traces::keep(Address(address), bytes);
  ++tick;
}

// Code that shares volatile memory within a warp counts on its lanes moving in step, as they do on the device.
inline void volatile_access(const volatile void* address, size_t bytes, bool writes, Address site) {
  if (!launching || !current || is_private(Address(address))) return;
  if (writes) note_progress();
  else poll(site);
  meet(0, 0, site);
  synchronising_access(address, bytes, races::update, writes, Scope::device, site);
}

inline void require_alignment(Address address, size_t alignment, Address site) {
  if (!launching || !current || (address & (alignment - 1)) == 0 || is_private(address)) return;
  fail("memory", "misaligned access", text("%s accesses %s as a type that needs an address divisible by %zu", who().c_str(),
                                           bounds::place(address).c_str(), alignment), site);
}

void before_atomic(const volatile void* address, size_t bytes, Atomic kind, Scope scope) {
  current->site = KV_CALLER;
  run.spent += cost::atomic;
  require_alignment(Address(address), bytes, current->site);
  synchronising_access(address, bytes, kind == Atomic::accumulate ? races::accumulate : races::update, true, scope, current->site);
}

void after_atomic(bool changed) {
  if (changed) note_progress();
  else poll(current->site);
}

inline void* allocated(void* memory) {
  if (launching && current) bounds::learn_pointer(Address(memory));
  return memory;
}

}  // namespace kv
