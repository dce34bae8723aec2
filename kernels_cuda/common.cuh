// Types, strided index spaces and 16-byte accesses, for every op.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <kernel_verify/launcher.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#define KV_INLINE __device__ __forceinline__
#define KV_SHARED_INLINE __host__ __device__ __forceinline__

enum class DType : int { Float32, Float64, Float16, BFloat16, Int64, Int32, Int16, Int8, UInt8, Bool };

// Calls `body` with a value of the C++ type of a float dtype: [&](auto zero) { using T = decltype(zero); ... }
template <class Body>
void with_float_type(DType dtype, Body body) {
  switch (dtype) {
    case DType::Float64: return body(double{});
    case DType::Float16: return body(__half{});
    case DType::BFloat16: return body(__nv_bfloat16{});
    default: return body(float{});
  }
}

// The type in which values of T are computed.
template <class T>
using Acc = std::conditional_t<std::is_same_v<T, double>, double, float>;

KV_INLINE float widen(float value) { return value; }
KV_INLINE double widen(double value) { return value; }
KV_INLINE float widen(__half value) { return __half2float(value); }
KV_INLINE float widen(__nv_bfloat16 value) { return __bfloat162float(value); }

template <class T>
KV_INLINE T narrow(Acc<T> value) {
  if constexpr (std::is_same_v<T, __half>) return __float2half_rn(value);
  else if constexpr (std::is_same_v<T, __nv_bfloat16>) return __float2bfloat16_rn(value);
  else return value;
}

KV_INLINE float fused(float a, float b, float c) { return fmaf(a, b, c); }
KV_INLINE double fused(double a, double b, double c) { return fma(a, b, c); }

// A number from Python, rounded on the host because conversions from double are slow on the device.
struct Number {
  double wide;
  float single;
  Number(double value) : wide(value), single(float(value)) {}

  template <class A>
  KV_INLINE A as() const {
    if constexpr (std::is_same_v<A, double>) return wide;
    else return single;
  }
};

// For a tensor whose dtype is known only at run time: calls `body` with `data` as a pointer to its own type.
template <class Body>
KV_INLINE void with_elements(const void* data, DType dtype, Body body) {
  switch (dtype) {
    case DType::Float32: return body(static_cast<const float*>(data));
    case DType::Float64: return body(static_cast<const double*>(data));
    case DType::Float16: return body(static_cast<const __half*>(data));
    case DType::BFloat16: return body(static_cast<const __nv_bfloat16*>(data));
    case DType::Int64: return body(static_cast<const int64_t*>(data));
    case DType::Int32: return body(static_cast<const int32_t*>(data));
    case DType::Int16: return body(static_cast<const int16_t*>(data));
    case DType::Int8: return body(static_cast<const int8_t*>(data));
    default: return body(static_cast<const uint8_t*>(data));
  }
}

template <class A, class T>
KV_INLINE A convert(T value) {
  if constexpr (std::is_integral_v<T>) return A(value);
  else return A(widen(value));
}

template <class A>
KV_INLINE A load_any(const void* data, DType dtype, int64_t at) {
  A value = 0;
  with_elements(data, dtype, [&](auto* elements) { value = convert<A>(elements[at]); });
  return value;
}

template <class A>
KV_INLINE void store_any(void* data, DType dtype, int64_t at, A value) {
  switch (dtype) {
    case DType::Float64: static_cast<double*>(data)[at] = value; break;
    case DType::Float16: static_cast<__half*>(data)[at] = narrow<__half>(float(value)); break;
    case DType::BFloat16: static_cast<__nv_bfloat16*>(data)[at] = narrow<__nv_bfloat16>(float(value)); break;
    default: static_cast<float*>(data)[at] = float(value);
  }
}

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

inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0, value = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&value, attribute, device);
  return value;
}

inline int multiprocessors() { return device_attribute(cudaDevAttrMultiProcessorCount); }

constexpr int kMaxRank = 25;
constexpr int64_t kMaxGrid = 0x7fffffff;

template <int N>
struct Offsets {
  int64_t of[N];
};

// An index space and the strides of N tensors in it (verify/ops/layout.py). Axis 0 varies fastest.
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

// How many elements make 16 bytes, the widest access.
template <class T>
constexpr int kWidth = 16 / sizeof(T);

template <class To, class From>
KV_INLINE To same_bits(const From& from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// The elements of one access. Half types are read and made in pairs, or each would take a register of its own.
template <class T, int N = kWidth<T>>
struct alignas(sizeof(T) * N) Pack {
  static constexpr int kCount = N;
  static constexpr bool kInPairs = sizeof(T) == 2 && N > 1;
  T at[N];

  KV_INLINE uint32_t pair(int i) const {
    uint32_t word;
    memcpy(&word, at + i / 2 * 2, 4);
    return word;
  }

  KV_INLINE T raw(int i) const {
    if constexpr (kInPairs) return same_bits<T>(uint16_t(pair(i) >> i % 2 * 16));
    else return at[i];
  }

  KV_INLINE Acc<T> operator[](int i) const {
    if constexpr (kInPairs && std::is_same_v<T, __nv_bfloat16>)
      return __uint_as_float(i % 2 ? pair(i) & 0xffff0000u : pair(i) << 16);
    else return widen(raw(i));
  }
};

// Element i is value(i), which is a T or else is rounded to one.
template <class T, int N = kWidth<T>, class Value>
KV_INLINE Pack<T, N> make_pack(Value value) {
  constexpr bool kRounds = !std::is_same_v<decltype(value(0)), T>;
  if constexpr (Pack<T, N>::kInPairs) {
    uint32_t pairs[N / 2];
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      const auto low = value(2 * i), high = value(2 * i + 1);
      if constexpr (!kRounds) pairs[i] = same_bits<uint16_t>(low) | uint32_t(same_bits<uint16_t>(high)) << 16;
      else if constexpr (std::is_same_v<T, __half>) pairs[i] = same_bits<uint32_t>(__floats2half2_rn(low, high));
      else pairs[i] = same_bits<uint32_t>(__floats2bfloat162_rn(low, high));
    }
    return same_bits<Pack<T, N>>(pairs);
  } else {
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (kRounds) pack.at[i] = narrow<T>(value(i));
      else pack.at[i] = value(i);
    }
    return pack;
  }
}

// The greatest element, or NaN if there is one.
template <class T, int N>
KV_INLINE Acc<T> maximum(const Pack<T, N>& pack) {
  if constexpr (Pack<T, N>::kInPairs) {
    using Two = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
    Two most = same_bits<Two>(pack.pair(0));
#pragma unroll
    for (int i = 2; i < N; i += 2) most = __hmax2_nan(most, same_bits<Two>(pack.pair(i)));
    return widen(__hmax_nan(most.x, most.y));
  } else {
    Acc<T> most = pack[0];
#pragma unroll
    for (int i = 1; i < N; ++i) most = most >= pack[i] || most != most ? most : pack[i];
    return most;
  }
}

template <class T>
KV_INLINE Pack<T> load_aligned(const T* address) {
  const uint4 words = *reinterpret_cast<const uint4*>(address);
  return same_bits<Pack<T>>(words);
}

// For data that is read once: it is the first to leave the cache, and so pushes out nothing that others wrote.
constexpr int kStream = 1;
template <class T>
KV_INLINE Pack<T> load_once(const T* address) {
#ifndef KV_EMULATED
  if constexpr (kStream == 2) {
    uint4 w; uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm("ld.global.L1::evict_first.L2::cache_hint.v4.b32 {%0,%1,%2,%3}, [%4], %5;" : "=r"(w.x), "=r"(w.y), "=r"(w.z), "=r"(w.w) : "l"(address), "l"(policy));
    return same_bits<Pack<T>>(w);
  }
#endif
  return same_bits<Pack<T>>(__ldcs(reinterpret_cast<const uint4*>(address)));
}

template <class T>
KV_INLINE void store_aligned(T* address, const Pack<T>& pack) {
  *reinterpret_cast<uint4*>(address) = same_bits<uint4>(pack);
}

// `length` elements, `stride` apart.
template <class T>
struct Line {
  using Value = std::remove_const_t<T>;
  static constexpr int kPack = kWidth<T>;
  T* data;
  int64_t stride, length;

  KV_INLINE bool is_whole(int64_t first) const {
    return stride == 1 && first + kPack <= length && is_aligned(data + first);
  }

  // A pack that may be unaligned or hang over the end, where it holds zeros.
  KV_INLINE Pack<Value> load(int64_t first) const {
    if (is_whole(first)) return load_aligned(data + first);
    const int count = int(first < length ? lesser(length - first, kPack) : 0);
    const T* from = data + first * stride;
    return make_pack<Value>([&](int i) -> Value { return i < count ? from[i * stride] : Value{}; });
  }

  KV_INLINE void store(int64_t first, const Pack<Value>& pack) const {
    if (is_whole(first)) return store_aligned(data + first, pack);
    const int count = int(first < length ? lesser(length - first, kPack) : 0);
#pragma unroll
    for (int i = 0; i < kPack; ++i)
      if (i < count) data[(first + i) * stride] = pack.raw(i);
  }

  // One element, or a pack known to be whole and aligned.
  template <int N, bool kOnce = false>
  KV_INLINE Pack<Value, N> get(int64_t first) const {
    if constexpr (N == 1) return {{data[first * stride]}};
    else return kOnce ? load_once(data + first) : load_aligned(data + first);
  }

  template <int N, class Compute>
  KV_INLINE void put(int64_t first, Compute compute) const {
    if constexpr (N == 1) data[first * stride] = narrow<Value>(compute(0));
    else store_aligned(data + first, make_pack<Value>(compute));
  }
};
