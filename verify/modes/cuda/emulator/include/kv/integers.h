// Integer intrinsics, and min and max with the device's overloads.
#pragma once
#include <kv/core.h>

#define KV_MIN_MAX(Result, A, B)                                                             \
  KV_INLINE Result min(A a, B b) { return (Result)a < (Result)b ? (Result)a : (Result)b; }   \
  KV_INLINE Result max(A a, B b) { return (Result)a > (Result)b ? (Result)a : (Result)b; }
#define KV_SIGNED_AND_NOT(T)                                                 \
  KV_MIN_MAX(T, T, T) KV_MIN_MAX(unsigned T, unsigned T, unsigned T)         \
  KV_MIN_MAX(unsigned T, T, unsigned T) KV_MIN_MAX(unsigned T, unsigned T, T)
KV_SIGNED_AND_NOT(int) KV_SIGNED_AND_NOT(long) KV_SIGNED_AND_NOT(long long)
#undef KV_MIN_MAX
#undef KV_SIGNED_AND_NOT

KV_INLINE unsigned umin(unsigned a, unsigned b) { return min(a, b); }
KV_INLINE unsigned umax(unsigned a, unsigned b) { return max(a, b); }
KV_INLINE long long llmin(long long a, long long b) { return min(a, b); }
KV_INLINE long long llmax(long long a, long long b) { return max(a, b); }
KV_INLINE unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
KV_INLINE unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

KV_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
KV_INLINE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
KV_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
KV_INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
KV_INLINE int __ffs(int x) { return __builtin_ffs(x); }
KV_INLINE int __ffsll(long long x) { return __builtin_ffsll(x); }
KV_INLINE int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
KV_INLINE unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
KV_INLINE long long __mul64hi(long long a, long long b) { return __int128_t(a) * b >> 64; }
KV_INLINE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }
KV_INLINE int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
KV_INLINE unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
KV_INLINE unsigned __sad(int a, int b, unsigned c) { return c + max(a, b) - min(a, b); }
KV_INLINE unsigned __usad(unsigned a, unsigned b, unsigned c) { return c + max(a, b) - min(a, b); }

KV_INLINE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) << (shift & 31) >> 32;
}

KV_INLINE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) >> (shift & 31);
}

inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}

KV_INLINE unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}

inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += uint8_t(a >> shift) * uint8_t(b >> shift);
  return sum;
}
