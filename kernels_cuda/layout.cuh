// Strided index spaces.
#pragma once

#include "numbers.cuh"

KV_SHARED_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
KV_SHARED_INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
KV_SHARED_INLINE bool is_aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

// Of numbers that are not negative. 32-bit division is several times faster.
KV_INLINE int64_t quotient(int64_t a, int64_t b) { return (a | b) >> 32 ? a / b : uint32_t(a) / uint32_t(b); }

inline int log2_ceil(int64_t n) {
  int bits = 0;
  while ((int64_t(1) << bits) < n) ++bits;
  return bits;
}

// Divides numbers below 2^31 by a multiplication.
struct Divisor {
  unsigned size = 1, magic = 1, shift = 0;

  Divisor() = default;
  explicit Divisor(int64_t size)
      : size(unsigned(size)),
        magic(unsigned((((uint64_t(1) << log2_ceil(size)) - size) << 32) / size + 1)),
        shift(log2_ceil(size)) {}

  // Removes the lowest digit from `index` and returns it.
  KV_INLINE int take(unsigned& index) const {
    const unsigned whole = index;
    index = (__umulhi(whole, magic) + whole) >> shift;
    return int(whole - index * size);
  }
};

constexpr int kMaxRank = 25;
constexpr int64_t kMaxGrid = 0x7fffffff;

template <int N>
struct Offsets {
  int64_t of[N];
};

// An index space and the strides of N tensors in it (verify/ops/common/layout.py). Axis 0 varies fastest.
template <int N>
struct Layout {
  int64_t rank, count;
  int64_t sizes[kMaxRank];
  int64_t strides[N][kMaxRank];

  // Where each tensor holds position `index` of the axes from `first` on.
  KV_INLINE Offsets<N> locate(int64_t index, int first = 0) const {
    Offsets<N> at{};
    const auto advance = [&](int axis, int64_t position) {
#pragma unroll
      for (int n = 0; n < N; ++n) at.of[n] += position * strides[n][axis];
    };
    if (int(rank) <= first + 1) {  // the usual case, spared the loop. An axis past the last has strides of 0
      advance(first, index);
      return at;
    }
#pragma unroll 1
    for (int axis = first; axis < int(rank) - 1; ++axis) {
      const int64_t rest = quotient(index, sizes[axis]);
      advance(axis, index - rest * sizes[axis]);
      index = rest;
    }
    advance(int(rank) - 1, index);
    return at;
  }
};
