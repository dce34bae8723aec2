// libcu++'s atomics. Each is an atomic of its scope, with a fence on either side as its order asks.
#pragma once
#include <cuda_runtime.h>
#include <kv/functional.h>

#include <atomic>

namespace cuda {

enum thread_scope { thread_scope_system, thread_scope_device, thread_scope_block, thread_scope_thread = 10 };
using ::std::memory_order, ::std::memory_order_relaxed, ::std::memory_order_consume, ::std::memory_order_acquire;
using ::std::memory_order_release, ::std::memory_order_acq_rel, ::std::memory_order_seq_cst;

}  // namespace cuda

namespace kv::libcudacxx {

constexpr Scope scope_of(::cuda::thread_scope scope) { return scope < ::cuda::thread_scope_block ? Scope::device : Scope::block; }

// `Self::place()` is where the value lies.
template <class Self, class T, ::cuda::thread_scope scope>
class Operations {
  using Order = std::memory_order;
  static constexpr Order strongest = std::memory_order_seq_cst;

  template <class Next>
  KV_INLINE T change(Atomic kind, Order order, T value, T other, Next next) const {
    T* const place = static_cast<const Self*>(this)->place();
    if (order >= std::memory_order_release) fence(scope_of(scope));
    before_atomic(place, sizeof(T), kind, scope_of(scope));
    const T old = update<T>(place, value, other, !std::is_floating_point_v<T>, next);
    order == std::memory_order_relaxed || order == std::memory_order_release ? withhold_acquire() : fence(scope_of(scope));
    return old;
  }

 public:
#define KV_FETCH(name, kind, result) \
  KV_INLINE T name(T value, Order order = strongest) const { return change(Atomic::kind, order, value, value, [](T old, T value, T) { return T(result); }); }
  KV_FETCH(fetch_add, accumulate, old + value) KV_FETCH(fetch_sub, accumulate, old - value) KV_FETCH(fetch_xor, accumulate, old ^ value)
  KV_FETCH(fetch_and, select, old & value) KV_FETCH(fetch_or, select, old | value) KV_FETCH(exchange, swap, value)
  KV_FETCH(fetch_min, select, value < old ? value : old) KV_FETCH(fetch_max, select, old < value ? value : old)
#undef KV_FETCH

  KV_INLINE T load(Order order = strongest) const { return change(Atomic::select, order, T(), T(), [](T old, T, T) { return old; }); }
  KV_INLINE void store(T value, Order order = strongest) const { exchange(value, order); }

  KV_INLINE bool compare_exchange_strong(T& expected, T value, Order order = strongest, Order = strongest) const {
    const T wanted = expected;
    expected = change(Atomic::swap, order, value, wanted, [](T old, T to, T from) { return __builtin_memcmp(&old, &from, sizeof old) ? old : to; });
    return !__builtin_memcmp(&expected, &wanted, sizeof wanted);
  }
  KV_INLINE bool compare_exchange_weak(T& expected, T value, Order order = strongest, Order = strongest) const {
    return compare_exchange_strong(expected, value, order);
  }

  KV_INLINE void wait(T old, Order order = strongest) const {
    while (load(order) == old) {}
  }
  void notify_one() const {}
  void notify_all() const {}

  KV_INLINE operator T() const { return load(); }
  KV_INLINE T operator=(T value) const { return store(value), value; }
  KV_INLINE T operator+=(T value) const { return fetch_add(value) + value; }
  KV_INLINE T operator-=(T value) const { return fetch_sub(value) - value; }
  KV_INLINE T operator++() const { return *this += 1; }
  KV_INLINE T operator--() const { return *this -= 1; }
  KV_INLINE T operator++(int) const { return fetch_add(1); }
  KV_INLINE T operator--(int) const { return fetch_sub(1); }
};

}  // namespace kv::libcudacxx

namespace cuda {

template <class T, thread_scope scope = thread_scope_system>
struct atomic_ref : kv::libcudacxx::Operations<atomic_ref<T, scope>, T, scope> {
  T* referred;
  explicit atomic_ref(T& value) : referred(&value) {}
  using atomic_ref::Operations::operator=;
  T* place() const { return referred; }
};

template <class T, thread_scope scope = thread_scope_system>
struct atomic : kv::libcudacxx::Operations<atomic<T, scope>, T, scope> {
  mutable T held;
  atomic() = default;
  constexpr atomic(T value) : held(value) {}
  using atomic::Operations::operator=;
  T* place() const { return &held; }
};

KV_INLINE void atomic_thread_fence(memory_order order, thread_scope scope = thread_scope_system) {
  if (order != memory_order_relaxed) kv::fence(kv::libcudacxx::scope_of(scope));
}

// The host's own would be taken for these, and would order nothing.
namespace std {
template <class T> using atomic = ::cuda::atomic<T>;
template <class T> using atomic_ref = ::cuda::atomic_ref<T>;
KV_INLINE void atomic_thread_fence(memory_order order) { ::cuda::atomic_thread_fence(order); }
}  // namespace std

}  // namespace cuda
