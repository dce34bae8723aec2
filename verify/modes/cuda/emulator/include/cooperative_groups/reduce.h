#pragma once
#include <cooperative_groups.h>

namespace cooperative_groups {

template <class T> struct plus { T operator()(T a, T b) const { return a + b; } };
template <class T> struct less { T operator()(T a, T b) const { return b < a ? b : a; } };
template <class T> struct greater { T operator()(T a, T b) const { return a < b ? b : a; } };
template <class T> struct bit_and { T operator()(T a, T b) const { return a & b; } };
template <class T> struct bit_or { T operator()(T a, T b) const { return a | b; } };
template <class T> struct bit_xor { T operator()(T a, T b) const { return a ^ b; } };

template <unsigned Size, class T, class Combine>
KV_INLINE T reduce(const thread_block_tile<Size>& tile, T value, Combine combine) {
  for (unsigned flip = Size / 2; flip; flip /= 2) value = combine(value, tile.shfl_xor(value, flip));
  return value;
}

}  // namespace cooperative_groups
