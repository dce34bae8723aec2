// Which global memory a launch may touch, and the words for an access outside it.
#pragma once
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <set>

#include "shared.h"

namespace kv::bounds {

struct Span {
  Address begin, end;
  bool holds(Address address, size_t bytes = 1) const { return address >= begin && address + bytes <= end; }
  size_t distance(Address address) const { return address < begin ? begin - address : address < end ? 0 : address - end + 1; }
};

struct Axis {
  size_t size, stride;  // in bytes, the widest stride first
};

struct View {
  std::string name;
  Span storage, hull;
  size_t element_bytes;
  size_t run_bytes;  // of each unbroken stretch
  std::vector<Axis> axes;
  bool passed;  // the kernel was given a pointer into its storage

  // The unbroken stretch of the view around `address`; empty if there is none.
  Span run_at(Address address) const {
    if (!hull.holds(address)) return {};
    size_t offset = address - hull.begin;
    for (const Axis& axis : axes) offset -= std::min(offset / axis.stride, axis.size - 1) * axis.stride;
    return offset < run_bytes ? Span{address - offset, address - offset + run_bytes} : Span{};
  }
};

inline std::vector<View> views;
inline std::set<Address> foreign;  // pointers that the kernel was given, to memory of unknown extent

inline const View* owner(Address address) {
  for (const View& view : views)
    if (view.storage.holds(address)) return &view;
  return nullptr;
}

inline bool mapped(Address address) {
  static const Address page = sysconf(_SC_PAGESIZE);
  unsigned char resident;
  return mincore(reinterpret_cast<void*>(address & -page), 1, &resident) == 0;
}

inline bool could_be_pointer(Address word) { return word >= 1 << 22 && word < Address(1) << 48; }

KV_COLD inline void learn_pointer(Address word) {
  if (!could_be_pointer(word) || shared::holds(word)) return;
  bool listed = false;
  for (View& view : views)
    if (word >= view.storage.begin && word <= view.storage.end) listed = view.passed = true;
  if (!listed && foreign.size() < 1 << 16 && !foreign.count(word) && mapped(word)) foreign.insert(word);
}

inline void learn_arguments() {
  foreign.clear();
  for (size_t at = 0; at + sizeof(Address) <= run.frame_bytes; at += sizeof(Address))
    learn_pointer(*reinterpret_cast<Address*>(static_cast<char*>(run.frame) + at));
}

inline Span host_stack() {
  thread_local Span span = [] {
    pthread_attr_t attributes;
    void* begin = nullptr;
    size_t bytes = 0;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
      pthread_attr_getstack(&attributes, &begin, &bytes);
      pthread_attr_destroy(&attributes);
    }
    return Span{Address(begin), Address(begin) + bytes};
  }();
  return {std::max(span.begin, Address(run.frame)), span.end};
}

// The legal stretch around an address that lies in no listed storage; empty if there is none.
inline Span unlisted_run_at(Address address) {
  // Tensors start at multiples of 64, with the allocator's own words before them: those fringes belong to no other.
  Span gap{0, ~Address(0)};
  for (const View& view : views) {
    if (view.storage.begin == view.storage.end) continue;
    if (view.storage.end <= address) gap.begin = std::max(gap.begin, view.storage.end);
    else gap.end = std::min(gap.end, view.storage.begin);
  }
  Dl_info library;
  if (dladdr(reinterpret_cast<void*>(address), &library)) return {address & -1024, (address | 1023) + 1};
  if (current && host_stack().holds(address)) return {};
  const auto above = foreign.upper_bound(address);
  if (above != foreign.begin() && *std::prev(above) >= gap.begin) {
    const Address begin = *std::prev(above);
    return {begin, above != foreign.end() && *above < gap.end ? gap.end : gap.end - std::min<size_t>(8, gap.end - begin)};
  }
  // A pointer may lead to the middle of its memory.
  if (above != foreign.end() && *above < gap.end && *above - address < address - gap.begin && address > gap.begin + 64)
    return {address & -16, gap.end};
  return {};
}

// The legal stretch around an address; empty if there is none.
inline Span run_at(Address address) {
  if (shared::holds(address)) {
    const size_t slot = shared::slot_of(address);
    const Span span{Address(shared::start(slot)), Address(shared::start(slot)) + shared::variables[slot].bytes};
    return span.holds(address) ? span : Span{};
  }
  for (const View& view : views)
    if (const Span span = view.run_at(address); span.end) return span;
  return owner(address) ? Span{} : unlisted_run_at(address);
}

inline const View* nearest(Address address) {
  const auto rank = [&](const View& view) {
    return std::make_tuple(!view.storage.holds(address), !view.passed, !view.run_at(address).end, view.hull.distance(address));
  };
  const auto best = std::min_element(views.begin(), views.end(), [&](auto& a, auto& b) { return rank(a) < rank(b); });
  return best == views.end() ? nullptr : &*best;
}

inline std::string relative(Address address, Span span, size_t unit, const char* units, const std::string& name) {
  const size_t count = (span.distance(address) + unit - 1) / unit;
  return text("%zu %s%s %s of %s", count, units, count == 1 ? "" : "s", address < span.begin ? "before the start" : "past the end", name.c_str());
}

inline std::string place(Address address) {
  if (shared::holds(address)) {
    const size_t slot = shared::slot_of(address);
    const shared::Variable& variable = shared::variables[slot];
    const Span span{Address(shared::start(slot)), Address(shared::start(slot)) + variable.bytes};
    const std::string name = text("%s%s (%zu bytes)", variable.original ? "shared " : "", variable.name, variable.bytes);
    return span.holds(address) ? text("byte %zu of ", address - span.begin) + name : relative(address, span, 1, "byte", name);
  }
  if (address < 1 << 22) return "through a null pointer";
  if (stacks.hold(address)) return "outside a local array";
  if (host_stack().holds(address)) return "a variable of the host code";
  const View* view = nearest(address);
  if (!view || (!owner(address) && unlisted_run_at(address).end && mapped(address))) return "global memory";
  if (view->run_at(address).end) return text("offset %zu of %s", (address - view->hull.begin) / view->element_bytes, view->name.c_str());
  if (view->hull.holds(address)) return text("in a gap between the elements of %s", view->name.c_str());
  return relative(address, view->hull, view->element_bytes, "element", view->name);
}

// The view whose element a stray address would name, had its offset not wrapped around at 2^32.
inline const View* wrapped_from(Address address) {
  for (const View& view : views)
    for (size_t unit : {view.element_bytes, size_t(1), size_t(16)})
      for (size_t laps = 1; view.passed && (laps * unit << 32) <= 2 * (view.hull.end - view.hull.begin); ++laps)
        if (view.run_at(address + (laps * unit << 32)).end) return &view;
  return nullptr;
}

// Returns the stretch in which the access starts. A stray access is noted, and ends the launch if it could do harm.
KV_COLD inline Span check(Address address, size_t bytes, bool writes, Address site) {
  const Span first = run_at(address);
  if (current && shared::holds(address)) shared::check_opt_in(address);
  Address stray = address;
  for (Span span = first; span.end; span = run_at(stray))
    if ((stray = span.end) >= address + bytes) return first;
  const char* const verb = writes ? " writes " : " reads ";
  if (const View* view = current ? wrapped_from(stray) : nullptr)
    fail("launch", "32-bit offset overflow", who() + verb + "outside " + view->name + ": its offset overflowed 32 bits", site);
  const char* kind = writes ? "write out of bounds" : "read out of bounds";
  const View* view = owner(address);
  const bool harmless = shared::holds(address) || (view && view->storage.holds(address, bytes)) || (!writes && mapped(address));
  if (harmless && !is_new(kind, site)) return {};
  const std::string message = who() + verb + place(stray);
  if (harmless || !current) note("memory", kind, message, site);
  else fail("memory", kind, message, site);
  return {};
}

}  // namespace kv::bounds
