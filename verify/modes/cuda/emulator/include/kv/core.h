// CUDA's qualifiers and built-in variables. __global__, __shared__ and __launch_bounds__ are left to rewrite.py.
#pragma once
#include <assert.h>
#include <kv/abi.h>
#include <kv/casts.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <type_traits>

#define KV_EMULATED 1
#define CUDART_VERSION 13000
#define CUDA_VERSION 13000

#define __host__
#define __device__
#define __constant__
#define __managed__
#define __grid_constant__
#define __maxnreg__(...)
#define __forceinline__ inline
#define __align__(n) __attribute__((aligned(n)))
#define __CUDA_ALIGN__(n) __align__(n)
#define __builtin_assume(...) ((void)0)

// Inlined even with no optimisation, so that a finding names the caller's line.
#define KV_INLINE inline __attribute__((always_inline))

// Constant as far as any one thread can tell, which also keeps reads of them away from the access hooks.
#pragma GCC visibility push(default)
extern const uint3 threadIdx __asm__("kv_thread_index"), blockIdx __asm__("kv_block_index");
extern const dim3 blockDim __asm__("kv_block_size"), gridDim __asm__("kv_grid_size");
#pragma GCC visibility pop
constexpr int warpSize = 32;

namespace kv {

template <class To, class From>
KV_INLINE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  return __builtin_bit_cast(To, from);
}

// A parameter of this type takes no part in deduction, so that it converts as it would for an overload.
template <class T>
using Same = typename std::enable_if<true, T>::type;

}  // namespace kv

KV_INLINE void __syncthreads(int line = __builtin_LINE()) { kv::barrier(0, line); }
KV_INLINE int __syncthreads_count(int vote, int line = __builtin_LINE()) { return kv::barrier(vote, line); }
KV_INLINE int __syncthreads_or(int vote, int line = __builtin_LINE()) { return kv::barrier(vote, line) != 0; }
KV_INLINE int __syncthreads_and(int vote, int line = __builtin_LINE()) { return kv::barrier(!vote, line) == 0; }
KV_INLINE void __threadfence() { kv::fence(kv::Scope::device); }
KV_INLINE void __threadfence_block() { kv::fence(kv::Scope::block); }
KV_INLINE void __threadfence_system() { kv::fence(kv::Scope::device); }
KV_INLINE long long clock64() { return kv::cycles(); }
KV_INLINE void __nanosleep(unsigned) {}
[[noreturn]] KV_INLINE void __trap() { kv::trap(); }
KV_INLINE void __brkpt() { kv::trap(); }

#define KV_LOAD(name) \
  template <class T>  \
  KV_INLINE T name(const T* address) { return *address; }
#define KV_STORE(name) \
  template <class T>   \
  KV_INLINE void name(T* address, kv::Same<T> value) { *address = value; }
KV_LOAD(__ldg) KV_LOAD(__ldca) KV_LOAD(__ldcg) KV_LOAD(__ldcs) KV_LOAD(__ldlu) KV_LOAD(__ldcv)
KV_STORE(__stwb) KV_STORE(__stcg) KV_STORE(__stcs) KV_STORE(__stwt)
#undef KV_LOAD
#undef KV_STORE
