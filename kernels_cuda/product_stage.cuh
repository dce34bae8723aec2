// Carries one operand's tile from global memory through registers into shared memory.
#pragma once
#include <cstring>

#include "product.cuh"

// A row or a depth of an operand. An element is at the sum of the two, if the summed y and x are inside.
struct alignas(16) Place {
  int64_t offset;
  unsigned y, x;
};

// The y of a row, or the x of a depth, past the end of its axis. No real position brings it back inside.
constexpr unsigned kOutside = 1u << 31;

template <class To, class From>
KV_INLINE To as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

enum class Lanes : int {
  kAcrossRows,  // neighbouring threads read neighbouring rows
  kAlongDepth,  // neighbouring threads read neighbouring depths
  kVectors,     // as kAlongDepth, 16 bytes at a time
};

template <class T>
Lanes lanes_for(Access access, const T* data) {
  if (access.run % kWidth<T> == 0 && is_aligned(data)) return Lanes::kVectors;
  return access.across ? Lanes::kAcrossRows : Lanes::kAlongDepth;
}

template <class T, int Rows, int Depth, int Threads, bool Windowed>
struct Stage {
  static constexpr int kEach = Rows * Depth / Threads, kRun = kWidth<T>, kRuns = Depth / kRun;
  static_assert(Threads % Rows == 0 && Threads % Depth == 0 && kEach % kRun == 0);

  // Each scalar has a register to itself until `put`, so that nothing waits for a load before then.
  using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
  using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  static constexpr int kWords = 16 / sizeof(Word);
  struct alignas(16) Vector {
    Word words[kWords];
  };

  const T* data;
  const Place* rows;
  Lanes lanes;
  unsigned height, width;
  Word held[kEach];

  template <class Unit>
  KV_INLINE Unit read(const Place row, const Place depth) const {
    const bool inside = Windowed ? row.y + depth.y < height && row.x + depth.x < width : !(row.y | depth.x);
    return inside ? *reinterpret_cast<const Unit*>(data + row.offset + depth.offset) : Unit{};
  }

  KV_INLINE void fetch(const Place* depths) {
    const unsigned t = threadIdx.x;
    if (lanes == Lanes::kAcrossRows) {
      const Place row = rows[t % Rows];
#pragma unroll
      for (int i = 0; i < kEach; ++i) held[i] = read<Bits>(row, depths[t / Rows * kEach + i]);
    } else if (lanes == Lanes::kAlongDepth) {
      const Place depth = depths[t % Depth];
#pragma unroll
      for (int i = 0; i < kEach; ++i) held[i] = read<Bits>(rows[t / Depth + i * (Threads / Depth)], depth);
    } else {
      const Place depth = depths[t % kRuns * kRun];
#pragma unroll
      for (int i = 0; i < kEach / kRun; ++i) {
        const Vector vector = read<Vector>(rows[t / kRuns + i * (Threads / kRuns)], depth);
#pragma unroll
        for (int j = 0; j < kWords; ++j) held[i * kWords + j] = vector.words[j];
      }
    }
  }

  template <class Panel>
  KV_INLINE void put(Panel& panel) const {
    const unsigned t = threadIdx.x;
    if (lanes == Lanes::kAlongDepth) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        panel.put(t / Depth + i * (Threads / Depth), t % Depth, as<T>(Bits(held[i])));
      }
    } else if (lanes == Lanes::kAcrossRows) {
#pragma unroll
      for (int i = 0; i < kEach; i += kRun) {
        Vector vector;
#pragma unroll
        for (int j = 0; j < kWords; ++j) {
          if constexpr (sizeof(T) == 2) vector.words[j] = held[i + 2 * j] | held[i + 2 * j + 1] << 16;
          else vector.words[j] = held[i + j];
        }
        panel.put_run(t % Rows, t / Rows * kEach + i, as<Pack<T>>(vector));
      }
    } else {
#pragma unroll
      for (int i = 0; i < kEach / kRun; ++i) {
        Vector vector;
#pragma unroll
        for (int j = 0; j < kWords; ++j) vector.words[j] = held[i * kWords + j];
        panel.put_run(t / kRuns + i * (Threads / kRuns), t % kRuns * kRun, as<Pack<T>>(vector));
      }
    }
  }
};
