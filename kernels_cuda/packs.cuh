// 16-byte accesses.
#pragma once

#include "layout.cuh"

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
template <class T>
KV_INLINE Pack<T> load_once(const T* address) {
  return same_bits<Pack<T>>(__ldcs(reinterpret_cast<const uint4*>(address)));
}

template <class T>
KV_INLINE void store_aligned(T* address, const Pack<T>& pack) {
  *reinterpret_cast<uint4*>(address) = same_bits<uint4>(pack);
}

KV_INLINE unsigned shared_address(const void* pointer) { return unsigned(__cvta_generic_to_shared(pointer)); }

// Starts a copy of one pack to shared memory that holds no register while it is under way.
template <class T>
KV_INLINE void start_copy(T* shared, const T* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global));
#else
  store_aligned(shared, load_aligned(global));
#endif
}

// The same, or if it is not `wanted` zeros, for which nothing is read. With `Ahead`, L2 fetches the 256 bytes around it.
template <bool Ahead = false, class T>
KV_INLINE void start_copy(T* shared, const T* global, bool wanted) {
#if __CUDA_ARCH__ >= 800
  const unsigned to = shared_address(shared), bytes = wanted ? 16 : 0;
  if constexpr (Ahead)
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(global), "r"(bytes));
  else asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(global), "r"(bytes));
#else
  store_aligned(shared, wanted ? load_aligned(global) : Pack<T>{});
#endif
}

// Asks for a line that is to be read soon.
KV_INLINE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

KV_INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

KV_INLINE void end_group_of_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// All but the latest `Pending` groups.
template <int Pending>
KV_INLINE void await_groups_of_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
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
