// Vector types, as strictly aligned as on the device.
#pragma once
#include <kv/core.h>

#define KV_VECTORS(name, T)                                                      \
  struct name##1 { T x; };                                                       \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                             \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };  \
  KV_INLINE name##1 make_##name##1(T x) { return {x}; }                          \
  KV_INLINE name##2 make_##name##2(T x, T y) { return {x, y}; }                  \
  KV_INLINE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#define KV_ALL_VECTORS(name, T)  \
  KV_VECTORS(name, T)            \
  struct name##3 { T x, y, z; }; \
  KV_INLINE name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }

KV_ALL_VECTORS(char, signed char)
KV_ALL_VECTORS(uchar, unsigned char)
KV_ALL_VECTORS(short, short)
KV_ALL_VECTORS(ushort, unsigned short)
KV_ALL_VECTORS(int, int)
KV_ALL_VECTORS(long, long)
KV_ALL_VECTORS(ulong, unsigned long)
KV_ALL_VECTORS(longlong, long long)
KV_ALL_VECTORS(ulonglong, unsigned long long)
KV_ALL_VECTORS(float, float)
KV_ALL_VECTORS(double, double)
KV_VECTORS(uint, unsigned)
KV_INLINE uint3 make_uint3(unsigned x, unsigned y, unsigned z) { return {x, y, z}; }

#undef KV_VECTORS
#undef KV_ALL_VECTORS
