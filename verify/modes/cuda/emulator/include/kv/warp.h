// Shuffles, votes and reductions within a warp.
#pragma once
#include <kv/core.h>

namespace kv {

// The device has no shuffle for the narrow integers: they are promoted.
template <class T>
using Shuffled = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, int, T>;

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 8, uint64_t, std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>>;

template <class T>
KV_INLINE T from_lane(unsigned mask, T value, unsigned source) {
  return bits_as<T>(static_cast<BitsOf<T>>(shuffle(mask, bits_as<BitsOf<T>>(value), source)));
}

}  // namespace kv

template <class T>
KV_INLINE kv::Shuffled<T> __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return kv::from_lane<kv::Shuffled<T>>(mask, value, (kv::lane() & -width) | (source & (width - 1)));
}

template <class T>
KV_INLINE kv::Shuffled<T> __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned lane = kv::lane(), step = delta & 31;
  return kv::from_lane<kv::Shuffled<T>>(mask, value, (lane & (width - 1)) >= step ? lane - step : lane);
}

template <class T>
KV_INLINE kv::Shuffled<T> __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned lane = kv::lane(), source = lane + (delta & 31);
  return kv::from_lane<kv::Shuffled<T>>(mask, value, source <= ((lane | (width - 1)) & 31) ? source : lane);
}

template <class T>
KV_INLINE kv::Shuffled<T> __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const unsigned lane = kv::lane(), source = lane ^ (flip & 31);
  return kv::from_lane<kv::Shuffled<T>>(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

KV_INLINE void __syncwarp(unsigned mask = ~0u) { kv::shuffle(mask, 0, kv::lane()); }
KV_INLINE unsigned __activemask() { return kv::converged_lanes(); }
KV_INLINE unsigned __ballot_sync(unsigned mask, int vote) { return kv::match(mask, vote != 0, 1); }
KV_INLINE int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
KV_INLINE int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
KV_INLINE int __uni_sync(unsigned mask, int vote) { return kv::match(mask, vote != 0, vote == 0) == 0; }

template <class T>
KV_INLINE unsigned __match_any_sync(unsigned mask, T value) {
  const uint64_t bits = kv::bits_as<kv::BitsOf<kv::Shuffled<T>>, kv::Shuffled<T>>(value);
  return kv::match(mask, bits, bits);
}

template <class T>
KV_INLINE unsigned __match_all_sync(unsigned mask, T value, int* same) {
  *same = __match_any_sync(mask, value) == __ballot_sync(mask, 1);
  return *same ? mask : 0;
}

#define KV_REDUCE(name, T, how) \
  KV_INLINE T __reduce_##name##_sync(unsigned mask, T value) { return T(kv::reduce(mask, value, kv::Reduction::how)); }
KV_REDUCE(add, int, add) KV_REDUCE(min, int, min) KV_REDUCE(max, int, max)
KV_REDUCE(add, unsigned, add) KV_REDUCE(min, unsigned, min) KV_REDUCE(max, unsigned, max)
KV_REDUCE(and, unsigned, bit_and) KV_REDUCE(or, unsigned, bit_or) KV_REDUCE(xor, unsigned, bit_xor)
#undef KV_REDUCE
