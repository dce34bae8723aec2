// libcu++'s barrier of a block, which is an mbarrier, and the copies that it counts.
#pragma once
#include <kv/libcudacxx/atomic.h>
#include <kv/libcudacxx/ptx.h>

#include <algorithm>

namespace cuda {

template <size_t Alignment>
struct aligned_size_t {
  static constexpr size_t align = Alignment;
  size_t value;
  explicit constexpr aligned_size_t(size_t value) : value(value) {}
  constexpr operator size_t() const { return value; }
};

template <thread_scope scope>
struct barrier {
  static_assert(scope == thread_scope_block, "the emulator has libcu++'s barriers only within a block");
  using arrival_token = uint64_t;
  mutable uint64_t word;

  KV_INLINE friend void init(barrier* self, ptrdiff_t arrivals) {
    if (!kv::is_shared(self)) kv::unsupported("a cuda::barrier outside shared memory");
    kv::mbarrier_init(self, arrivals);
  }
  KV_INLINE arrival_token arrive(ptrdiff_t arrivals = 1) { return kv::mbarrier_arrive(&word, arrivals, 0, false); }
  KV_INLINE void arrive_and_drop() { kv::mbarrier_arrive(&word, 1, 0, true); }
  KV_INLINE void arrive_and_wait() { wait(arrive()); }
  KV_INLINE void wait(arrival_token&& token) const { wait_parity(token % 2); }
  KV_INLINE void wait_parity(bool parity) const {
    while (!kv::mbarrier_try_wait(&word, parity)) {}
  }
};

}  // namespace cuda

namespace kv::libcudacxx {

using Barrier = ::cuda::barrier<::cuda::thread_scope_block>;

struct Alone {
  static unsigned thread_rank() { return 0; }
  static unsigned size() { return 1; }
};

template <class Group>
using IfGroup = decltype(std::declval<const Group&>().thread_rank(), void());

// Only whole words from global to shared memory travel on their own. An aligned size promises its alignment.
template <class Group, class Size>
KV_INLINE void copy(const Group& group, void* to, const void* from, Size size) {
  const size_t bytes = size, step = is_shared(to) && !is_shared(from) && (size_t(to) | size_t(from) | bytes) % 4 == 0 ? 4 : 1;
  if constexpr (std::is_class_v<Size>) require_aligned(to, std::min<size_t>(Size::align, 16)), require_aligned(from, std::min<size_t>(Size::align, 16));
  for (size_t at = step * group.thread_rank(); at < bytes; at += step * group.size()) {
    if (step == 4) async_copy((char*)to + at, (const char*)from + at, 4, 4);
    else ((char*)to)[at] = ((const char*)from)[at];
  }
}

}  // namespace kv::libcudacxx

namespace cuda {

template <class Group, class Size, class = kv::libcudacxx::IfGroup<Group>>
KV_INLINE void memcpy_async(const Group& group, void* to, const void* from, Size size, kv::libcudacxx::Barrier& barrier) {
  kv::libcudacxx::copy(group, to, from, size);
  kv::mbarrier_arrive_after_copies(&barrier, false);
}

template <class Size>
KV_INLINE void memcpy_async(void* to, const void* from, Size size, kv::libcudacxx::Barrier& barrier) {
  memcpy_async(kv::libcudacxx::Alone(), to, from, size, barrier);
}

}  // namespace cuda

namespace cuda::device {

KV_INLINE uint64_t* barrier_native_handle(kv::libcudacxx::Barrier& barrier) { return &barrier.word; }
KV_INLINE void barrier_expect_tx(kv::libcudacxx::Barrier& barrier, ptrdiff_t bytes) { kv::mbarrier_expect(&barrier, bytes); }
KV_INLINE uint64_t barrier_arrive_tx(kv::libcudacxx::Barrier& barrier, ptrdiff_t arrivals, ptrdiff_t bytes) { return kv::mbarrier_arrive(&barrier, arrivals, bytes, false); }
KV_INLINE void memcpy_async_tx(void* to, const void* from, size_t bytes, kv::libcudacxx::Barrier& barrier) { kv::bulk_load(to, from, bytes, &barrier, 0); }

}  // namespace cuda::device

namespace cuda::device::experimental {

KV_INLINE void fence_proxy_async_shared_cta() { kv::proxy_fence(); }
KV_INLINE void cp_async_bulk_commit_group() { kv::bulk_commit(); }
template <int Groups>
KV_INLINE void cp_async_bulk_wait_group_read() { kv::bulk_wait(Groups); }
KV_INLINE void cp_async_bulk_shared_to_global(void* to, const void* from, unsigned bytes) { kv::bulk_store(to, from, bytes, {}); }
KV_INLINE void cp_async_bulk_global_to_shared(void* to, const void* from, unsigned bytes, kv::libcudacxx::Barrier& barrier) { kv::bulk_load(to, from, bytes, &barrier, 0); }

#define KV_LIST(...) __VA_ARGS__
#define KV_TENSOR_COPIES(rank, parameters, ...)                                                                                                 \
  KV_INLINE void cp_async_bulk_tensor_##rank##d_global_to_shared(void* to, const void* map, KV_LIST parameters, kv::libcudacxx::Barrier& barrier) { \
    const int at[] = {__VA_ARGS__};                                                                                                             \
    kv::tensor_load(to, map, at, rank, &barrier, 0);                                                                                            \
  }                                                                                                                                             \
  KV_INLINE void cp_async_bulk_tensor_##rank##d_shared_to_global(const void* map, KV_LIST parameters, const void* from) {                       \
    const int at[] = {__VA_ARGS__};                                                                                                             \
    kv::tensor_store(map, at, rank, from, {});                                                                                                  \
  }
KV_TENSOR_COPIES(1, (int a), a)
KV_TENSOR_COPIES(2, (int a, int b), a, b)
KV_TENSOR_COPIES(3, (int a, int b, int c), a, b, c)
KV_TENSOR_COPIES(4, (int a, int b, int c, int d), a, b, c, d)
KV_TENSOR_COPIES(5, (int a, int b, int c, int d, int e), a, b, c, d, e)
#undef KV_TENSOR_COPIES
#undef KV_LIST

}  // namespace cuda::device::experimental
