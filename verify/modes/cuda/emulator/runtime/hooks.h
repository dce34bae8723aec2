// What g++ calls before each access under -fsanitize=thread and -fsanitize=alignment. Its own libraries are not linked.
#pragma once
#include "access.h"

namespace kv {

struct TypeMismatch {
  const char* file;
  uint32_t line, column;
  const void* type;
  unsigned char alignment_bits;
};

}  // namespace kv

#define KV_HOOK extern "C" KV_PUBLIC
#define KV_ACCESS_HOOKS(prefix, suffix, width, bytes, ...)                                                                \
  KV_HOOK void prefix##read##suffix(void* at, ##__VA_ARGS__) { kv::access<kv::races::read, width>(at, bytes, false, KV_CALLER); } \
  KV_HOOK void prefix##write##suffix(void* at, ##__VA_ARGS__) { kv::access<kv::races::write, width>(at, bytes, true, KV_CALLER); }
#define KV_SIZED_HOOKS(n)                                                                                \
  KV_ACCESS_HOOKS(__tsan_, n, n, n)                                                                      \
  KV_HOOK void __tsan_volatile_read##n(void* at) { kv::volatile_access(at, n, false, KV_CALLER); }       \
  KV_HOOK void __tsan_volatile_write##n(void* at) { kv::volatile_access(at, n, true, KV_CALLER); }
KV_SIZED_HOOKS(1) KV_SIZED_HOOKS(2) KV_SIZED_HOOKS(4) KV_SIZED_HOOKS(8) KV_SIZED_HOOKS(16)
KV_ACCESS_HOOKS(__tsan_, _range, 0, bytes, size_t bytes)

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
  kv::fail("crash", "device assert", kv::who() + " fails assert(" + condition + ")", KV_CALLER);
}
KV_HOOK void* __wrap_malloc(size_t bytes) { return kv::allocated(malloc(bytes)); }
KV_HOOK void* __wrap__Znam(size_t bytes) { return kv::allocated(operator new[](bytes)); }
