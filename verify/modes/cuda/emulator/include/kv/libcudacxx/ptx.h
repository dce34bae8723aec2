// libcu++'s wrappers of Hopper's instructions. Their orders and scopes count as they do in inline PTX.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <kv/functional.h>

namespace cuda::ptx {

enum class dot_sem { acq_rel, acquire, relaxed, release, sc };
enum class dot_space { global, cluster, shared };
enum class dot_scope { cta, cluster, gpu, sys };
enum class dot_op { add, min, max, and_op, or_op, xor_op, inc, dec };  // as kv::Reduction

template <dot_sem Value> using sem_t = ::std::integral_constant<dot_sem, Value>;
template <dot_space Value> using space_t = ::std::integral_constant<dot_space, Value>;
template <dot_scope Value> using scope_t = ::std::integral_constant<dot_scope, Value>;
template <dot_op Value> using op_t = ::std::integral_constant<dot_op, Value>;
template <int Value> using n32_t = ::std::integral_constant<int, Value>;

#define KV_TAG(kind, name)                                \
  using kind##_##name##_t = kind##_t<dot_##kind::name>;   \
  inline constexpr kind##_##name##_t kind##_##name{};
KV_TAG(sem, acq_rel) KV_TAG(sem, acquire) KV_TAG(sem, relaxed) KV_TAG(sem, release) KV_TAG(sem, sc)
KV_TAG(space, global) KV_TAG(space, cluster) KV_TAG(space, shared)
KV_TAG(scope, cta) KV_TAG(scope, cluster) KV_TAG(scope, gpu) KV_TAG(scope, sys)
KV_TAG(op, add) KV_TAG(op, min) KV_TAG(op, max) KV_TAG(op, and_op) KV_TAG(op, or_op) KV_TAG(op, xor_op) KV_TAG(op, inc) KV_TAG(op, dec)
#undef KV_TAG

}  // namespace cuda::ptx

namespace kv::libcudacxx {

template <class T>
constexpr Element element_of() {
  if constexpr (std::is_same_v<T, __half>) return Element::f16;
  else if constexpr (std::is_same_v<T, __nv_bfloat16>) return Element::bf16;
  else if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Element::f32 : Element::f64;
  else if constexpr (std::is_signed_v<T>) return sizeof(T) == 4 ? Element::s32 : Element::s64;
  else return sizeof(T) == 4 ? Element::u32 : Element::u64;
}

}  // namespace kv::libcudacxx

namespace cuda::ptx {

#define KV_HOPPER kv::require_card(90, __func__)
#define KV_ORDERED template <dot_sem Sem, dot_scope Scope> KV_INLINE
#define KV_ORDERED_IN template <dot_sem Sem, dot_scope Scope, dot_space Space> KV_INLINE

KV_INLINE void mbarrier_init(uint64_t* barrier, uint32_t arrivals) { kv::mbarrier_init(barrier, arrivals); }
KV_INLINE uint64_t mbarrier_arrive(uint64_t* barrier, uint32_t count = 1) { return kv::mbarrier_arrive(barrier, count, 0, false); }
KV_INLINE uint64_t mbarrier_arrive_no_complete(uint64_t* barrier, uint32_t count) { return mbarrier_arrive(barrier, count); }
KV_ORDERED_IN uint64_t mbarrier_arrive(sem_t<Sem>, scope_t<Scope>, space_t<Space>, uint64_t* barrier, uint32_t count = 1) { return KV_HOPPER, mbarrier_arrive(barrier, count); }
KV_ORDERED_IN uint64_t mbarrier_arrive_expect_tx(sem_t<Sem>, scope_t<Scope>, space_t<Space>, uint64_t* barrier, uint32_t bytes) {
  return KV_HOPPER, kv::mbarrier_arrive(barrier, 1, bytes, false);
}
KV_ORDERED_IN void mbarrier_expect_tx(sem_t<Sem>, scope_t<Scope>, space_t<Space>, uint64_t* barrier, uint32_t bytes) { KV_HOPPER, kv::mbarrier_expect(barrier, bytes); }
KV_INLINE void cp_async_mbarrier_arrive(uint64_t* barrier) { kv::mbarrier_arrive_after_copies(barrier, false); }
KV_INLINE void cp_async_mbarrier_arrive_noinc(uint64_t* barrier) { kv::mbarrier_arrive_after_copies(barrier, true); }

// The state that an arrival returns has the parity of its phase.
#define KV_WAIT(name)                                                                                                       \
  KV_INLINE bool name(uint64_t* barrier, uint64_t state, uint32_t = 0) { return kv::mbarrier_try_wait(barrier, state); } \
  KV_ORDERED bool name(sem_t<Sem>, scope_t<Scope>, uint64_t* barrier, uint64_t state, uint32_t = 0) { return KV_HOPPER, name(barrier, state); }
KV_WAIT(mbarrier_test_wait) KV_WAIT(mbarrier_test_wait_parity) KV_WAIT(mbarrier_try_wait) KV_WAIT(mbarrier_try_wait_parity)
#undef KV_WAIT

template <dot_sem Sem = dot_sem::release> KV_INLINE void barrier_cluster_arrive(sem_t<Sem> = {}) { KV_HOPPER, kv::cluster_arrive(); }
KV_INLINE void barrier_cluster_wait(sem_acquire_t = {}) { KV_HOPPER, kv::cluster_wait(); }
KV_INLINE uint32_t getctarank(space_cluster_t, const void* place) { return KV_HOPPER, kv::rank_of(place); }

KV_ORDERED void fence(sem_t<Sem>, scope_t<Scope>) { kv::fence(Scope < dot_scope::gpu ? kv::Scope::block : kv::Scope::device); }
KV_INLINE void fence_mbarrier_init(sem_release_t, scope_cluster_t) { KV_HOPPER; }
template <dot_space Space = dot_space::shared>
KV_INLINE void fence_proxy_async(space_t<Space> = {}) {
  KV_HOPPER;
  if (Space != dot_space::global) kv::proxy_fence();
}
template <dot_scope Scope> KV_INLINE void fence_proxy_tensormap_generic(sem_release_t, scope_t<Scope>) { KV_HOPPER; }
template <dot_scope Scope> KV_INLINE void fence_proxy_tensormap_generic(sem_acquire_t, scope_t<Scope>, const void*, n32_t<128>) { KV_HOPPER; }

template <dot_space To, dot_space From>
KV_INLINE void cp_async_bulk(space_t<To>, space_t<From>, void* to, const void* from, uint32_t bytes, uint64_t* barrier) {
  KV_HOPPER, kv::bulk_load(to, from, bytes, barrier, 0);
}
KV_INLINE void cp_async_bulk(space_cluster_t, space_global_t, void* to, const void* from, uint32_t bytes, uint64_t* barrier, uint16_t blocks) {
  if (KV_HOPPER, blocks) kv::bulk_load(to, from, bytes, barrier, blocks);
}
KV_INLINE void cp_async_bulk(space_global_t, space_shared_t, void* to, const void* from, uint32_t bytes) { KV_HOPPER, kv::bulk_store(to, from, bytes, {}); }

template <dot_space To, unsigned Rank>
KV_INLINE void cp_async_bulk_tensor(space_t<To>, space_global_t, void* to, const void* map, const int32_t (&at)[Rank], uint64_t* barrier) {
  KV_HOPPER, kv::tensor_load(to, map, at, Rank, barrier, 0);
}
template <unsigned Rank>
KV_INLINE void cp_async_bulk_tensor(space_cluster_t, space_global_t, void* to, const void* map, const int32_t (&at)[Rank], uint64_t* barrier, uint16_t blocks) {
  if (KV_HOPPER, blocks) kv::tensor_load(to, map, at, Rank, barrier, blocks);
}
template <unsigned Rank>
KV_INLINE void cp_async_bulk_tensor(space_global_t, space_shared_t, const void* map, const int32_t (&at)[Rank], const void* from) {
  KV_HOPPER, kv::tensor_store(map, at, Rank, from, {});
}

template <dot_op Op, class T>
KV_INLINE void cp_reduce_async_bulk(space_global_t, space_shared_t, op_t<Op>, T* to, const T* from, uint32_t bytes) {
  KV_HOPPER, kv::bulk_store(to, from, bytes, {true, kv::Reduction(Op), kv::libcudacxx::element_of<T>()});
}
template <dot_op Op, class T>
KV_INLINE void cp_reduce_async_bulk(space_cluster_t, space_shared_t, op_t<Op>, T* to, const T* from, uint32_t bytes, uint64_t* barrier) {
  KV_HOPPER, kv::bulk_load(to, from, bytes, barrier, 0, {true, kv::Reduction(Op), kv::libcudacxx::element_of<T>()});
}
template <dot_op Op, unsigned Rank>
KV_INLINE void cp_reduce_async_bulk_tensor(space_global_t, space_shared_t, op_t<Op>, const void* map, const int32_t (&at)[Rank], const void* from) {
  KV_HOPPER, kv::tensor_store(map, at, Rank, from, {true, kv::Reduction(Op)});
}

KV_INLINE void cp_async_bulk_commit_group() { KV_HOPPER, kv::bulk_commit(); }
template <int Groups> KV_INLINE void cp_async_bulk_wait_group(n32_t<Groups>) { KV_HOPPER, kv::bulk_wait(Groups); }
template <int Groups> KV_INLINE void cp_async_bulk_wait_group_read(n32_t<Groups>) { KV_HOPPER, kv::bulk_wait(Groups); }

template <class T>
KV_INLINE void st_async(T* to, const T& value, uint64_t* barrier) { KV_HOPPER, *to = value, kv::mbarrier_expect(barrier, -int(sizeof value)); }
template <class T, int Count>
KV_INLINE void st_async(T* to, const T (&values)[Count], uint64_t* barrier) {
  kv::require_aligned(to, sizeof values);
  for (int at = 0; at < Count; ++at) st_async(to + at, values[at], barrier);
}

#define KV_REPLACE(field)                                                                                   \
  template <dot_space Space, int Axis, class T>                                                             \
  KV_INLINE void tensormap_replace_##field(space_t<Space>, void* map, n32_t<Axis>, T value) {               \
    kv::require_hopper(__func__), kv::replace_in_map(map, kv::MapField::field, Axis, uint64_t(value));      \
  }
KV_REPLACE(box_dim) KV_REPLACE(global_dim) KV_REPLACE(global_stride) KV_REPLACE(element_stride)
#undef KV_REPLACE
template <dot_space Space, class T>
KV_INLINE void tensormap_replace_global_address(space_t<Space>, void* map, T address) {
  kv::require_hopper(__func__), kv::replace_in_map(map, kv::MapField::global_address, 0, uint64_t(address));
}
template <dot_scope Scope>
KV_INLINE void tensormap_cp_fenceproxy(sem_release_t, scope_t<Scope>, void* to, const void* from, n32_t<128>) { KV_HOPPER, kv::copy_map(to, from); }

KV_INLINE uint32_t get_sreg_laneid() { return kv::lane(); }
KV_INLINE uint32_t get_sreg_cluster_ctarank() { return kv::cluster_rank(); }
KV_INLINE uint32_t get_sreg_cluster_nctarank() { return __clusterSizeInBlocks(); }
KV_INLINE bool elect_sync(uint32_t mask) { return KV_HOPPER, __builtin_ctz(__ballot_sync(mask, 1)) == kv::lane(); }

#undef KV_ORDERED_IN
#undef KV_ORDERED
#undef KV_HOPPER

}  // namespace cuda::ptx
