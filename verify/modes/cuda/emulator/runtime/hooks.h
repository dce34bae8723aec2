// What g++ calls before each access under -fsanitize=thread and -fsanitize=alignment. Its own libraries are not linked.
#pragma once
#include "collectives.h"
#include "unwritten.h"

namespace kv {

inline bounds::Span written;  // the hull of all writes so far; while it grows, a long block is no endless loop
inline bool in_long_block;
inline thread_local bool launching __attribute__((tls_model("initial-exec")));  // other host threads run hooked code too

// A block that outlasts the whole budget twice over is given up if it gets on. Otherwise it is left to the timeout.
__attribute__((noinline)) inline void review_long_block() {
  if (in_long_block && run.progressed) {
    run.partial = run.stopped = true;
    leave_block();
  }
  in_long_block = true;
  run.progressed = false;
  run.next_review = run.spent + std::max<uint64_t>(run.settings.budget, 1'000'000'000);
}

inline bool is_private(Address address) { return stacks.hold(address) || address - Address(run.frame) < run.frame_bytes; }

inline void sanitize(Address address, size_t bytes, races::Kind kind, bool writes, Address site) {
  if (shared::placing) return;
  if (writes && !races::suspects.empty()) races::settle();
  if (!races::page_of(address).legal.holds(address, bytes)) {
    const bounds::Span legal = bounds::check(address, bytes, writes, site);
    if (!legal.end) return;
    races::page_of(address).legal = legal;
  }
  if (writes && unwritten::journaling && !shared::holds(address)) unwritten::before_write(address, bytes);
  if (!writes && bytes % 8 == 0)  // a table of pointers leads to memory that the arguments do not
    for (size_t at = 0; at < bytes; at += 8) bounds::learn_pointer(*reinterpret_cast<const volatile Address*>(address + at));
  for (size_t part; bytes && races::watching; address += part, bytes -= part) {
    part = std::min<size_t>(bytes, races::page_bytes - address % races::page_bytes);
    races::record(races::page_of(address), address, part, kind, site);
  }
}

// Returns whether it was a thread's access to memory that others can see.
inline __attribute__((always_inline)) bool access(const volatile void* pointer, size_t bytes, races::Kind kind, bool writes, Address site) {
  const Address address = Address(pointer);
  if (!launching || !current || is_private(address)) return false;
  if ((run.spent += cost::access) > run.next_review) review_long_block();
  if (writes && !written.holds(address)) {
    written = {std::min(written.begin, address), std::max(written.end, address + bytes)};
    run.progressed = true;
  }
  if (run.settings.sanitize) sanitize(address, bytes, kind, writes, site);
  return true;
}

inline void synchronising_access(const volatile void* address, size_t bytes, races::Kind kind, bool writes, Address site) {
  if (run.settings.sanitize) ordering::acquire();
  access(address, bytes, kind, writes, site);
  if (run.settings.sanitize && writes) ordering::release();
  ++tick;
}

// Code that shares volatile memory within a warp counts on its lanes moving in step, as they do on the device.
inline void volatile_access(const volatile void* address, size_t bytes, bool writes, Address site) {
  if (!launching || !current || is_private(Address(address))) return;
  if (writes) block.idle_polls = 0;
  else poll(site);
  meet(0, 0, site);
  synchronising_access(address, bytes, races::update, writes, site);
}

inline void require_alignment(Address address, size_t alignment, Address site) {
  if (!launching || !current || address % alignment == 0 || is_private(address)) return;
  fail("memory", "misaligned access", text("%s accesses %s as a type that needs an address divisible by %zu", who().c_str(),
                                           bounds::place(address).c_str(), alignment), site);
}

void before_atomic(const volatile void* address, size_t bytes, Atomic kind) {
  current->site = KV_CALLER;
  run.spent += cost::atomic;
  require_alignment(Address(address), bytes, current->site);
  synchronising_access(address, bytes, kind == Atomic::accumulate ? races::accumulate : races::update, true, current->site);
}

void after_atomic(bool changed) {
  if (changed) block.idle_polls = 0;
  else poll(current->site);
}

inline void* allocated(void* memory) {
  if (launching && current) bounds::learn_pointer(Address(memory));
  return memory;
}

struct TypeMismatch {
  const char* file;
  uint32_t line, column;
  const void* type;
  unsigned char alignment_bits;
};

}  // namespace kv

#define KV_HOOK extern "C" KV_PUBLIC
#define KV_ACCESS_HOOKS(prefix, suffix, bytes, ...)                                                                       \
  KV_HOOK void prefix##read##suffix(void* at, ##__VA_ARGS__) { kv::access(at, bytes, kv::races::read, false, KV_CALLER); } \
  KV_HOOK void prefix##write##suffix(void* at, ##__VA_ARGS__) { kv::access(at, bytes, kv::races::write, true, KV_CALLER); }
#define KV_SIZED_HOOKS(n)                                                                                \
  KV_ACCESS_HOOKS(__tsan_, n, n)                                                                         \
  KV_HOOK void __tsan_volatile_read##n(void* at) { kv::volatile_access(at, n, false, KV_CALLER); }       \
  KV_HOOK void __tsan_volatile_write##n(void* at) { kv::volatile_access(at, n, true, KV_CALLER); }
KV_SIZED_HOOKS(1) KV_SIZED_HOOKS(2) KV_SIZED_HOOKS(4) KV_SIZED_HOOKS(8) KV_SIZED_HOOKS(16)
KV_ACCESS_HOOKS(__tsan_, _range, bytes, size_t bytes)

KV_HOOK void __tsan_init() {}
KV_HOOK void __tsan_vptr_update(void*, void*) {}

// The atomics of host code, such as reference counts.
#define KV_HOST_UPDATE(bits, name, builtin) \
  KV_HOOK uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t* at, uint##bits##_t value, int) { return builtin(at, value, __ATOMIC_SEQ_CST); }
#define KV_HOST_SWAP(bits, strength)                                                                                             \
  KV_HOOK bool __tsan_atomic##bits##_compare_exchange_##strength(uint##bits##_t* at, uint##bits##_t* expected, uint##bits##_t value, int, int) { \
    return __atomic_compare_exchange_n(at, expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);                          \
  }
#define KV_HOST_ATOMICS(bits)                                                                                                    \
  KV_HOOK uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t* at, int) { return __atomic_load_n(at, __ATOMIC_SEQ_CST); }   \
  KV_HOOK void __tsan_atomic##bits##_store(uint##bits##_t* at, uint##bits##_t value, int) { __atomic_store_n(at, value, __ATOMIC_SEQ_CST); } \
  KV_HOST_UPDATE(bits, exchange, __atomic_exchange_n) KV_HOST_SWAP(bits, strong) KV_HOST_SWAP(bits, weak)                        \
  KV_HOST_UPDATE(bits, fetch_add, __atomic_fetch_add) KV_HOST_UPDATE(bits, fetch_sub, __atomic_fetch_sub)                        \
  KV_HOST_UPDATE(bits, fetch_and, __atomic_fetch_and) KV_HOST_UPDATE(bits, fetch_or, __atomic_fetch_or)
KV_HOST_ATOMICS(8) KV_HOST_ATOMICS(16) KV_HOST_ATOMICS(32) KV_HOST_ATOMICS(64)
KV_HOOK void __tsan_atomic_thread_fence(int) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
KV_HOOK void __tsan_atomic_signal_fence(int) {}

KV_HOOK void __ubsan_handle_type_mismatch_v1(const kv::TypeMismatch* mismatch, uintptr_t address) {
  kv::require_alignment(address, size_t(1) << mismatch->alignment_bits, KV_CALLER);
}

// The linker sends a kernel's calls of these here.
extern "C" [[noreturn]] void __assert_fail(const char*, const char*, unsigned, const char*) noexcept;
KV_HOOK void __wrap___assert_fail(const char* condition, const char* file, unsigned line, const char* function) {
  if (!kv::launching || !kv::current) __assert_fail(condition, file, line, function);
  kv::fail("crash", "failed assert", kv::who() + " fails assert(" + condition + ")", KV_CALLER);
}
KV_HOOK void* __wrap_malloc(size_t bytes) { return kv::allocated(malloc(bytes)); }
KV_HOOK void* __wrap__Znam(size_t bytes) { return kv::allocated(operator new[](bytes)); }
