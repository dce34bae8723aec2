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

// How the threads of a block share out an operand's tile. Each takes neighbouring depths, or else neighbouring rows.
struct Walk {
  Lanes lanes;
  bool even;  // those of one thread are `stride` apart, and at the same position in the image
  int64_t stride;
};

template <class T, int Rows, int Depth, int Threads>
struct Stage {
  static constexpr int kEach = Rows * Depth / Threads, kRun = kWidth<T>, kRuns = Depth / kRun;
  static_assert(Threads % Rows == 0 && Threads % Depth == 0 && kEach % kRun == 0 && kEach % 4 == 0);

  // Each scalar has a register to itself until `put`, so that nothing waits for a load before then.
  using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, std::conditional_t<sizeof(T) == 2, uint16_t, Word>>;
  static constexpr int kWords = kWidth<Word>;

  const T* data;
  const Place* rows;
  Walk walk;
  unsigned height, width;
  bool idle, holding;
  Word held[kEach];

  static Walk plan(const Product& p, const Axis& rows, Access access, int64_t Step::* operand, const T* data) {
    if (access.run % kRun == 0 && is_aligned(data)) return {Lanes::kVectors};
    const Axis& axis = access.across ? p.depth : rows;
    const Digit digit = digit_of(p, axis);
    const bool moves = operand == &Step::a && (digit.step.y || digit.step.x);
    return {access.across ? Lanes::kAcrossRows : Lanes::kAlongDepth,
            !moves && (axis.count == 1 || digit.size % kEach == 0), digit.step.*operand};
  }

  // Rows past the edge of the product are left as they are, since they only reach sums that are never written.
  KV_INLINE void keep_to(int64_t count) {
    const unsigned t = threadIdx.x;
    idle = count <= (walk.lanes == Lanes::kVectors      ? t / kRuns
                     : walk.lanes == Lanes::kAcrossRows ? t % Rows
                                                        : t / Depth * kEach);
  }

  KV_INLINE bool inside(const Place& one, const Place& other) const {
    return one.y + other.y < height && one.x + other.x < width;
  }

  template <class Panel>
  KV_INLINE void fetch(const Place* depths, Panel& panel) {
    const unsigned t = threadIdx.x;
    holding = !idle;
    if (idle) return;
    if (walk.lanes == Lanes::kVectors) {
      const Place depth = depths[t % kRuns * kRun];
#pragma unroll
      for (int i = 0; i < kEach / kRun; ++i) {
        const Place row = rows[t / kRuns + i * (Threads / kRuns)];
        const Word* words = reinterpret_cast<const Word*>(data + row.offset + depth.offset);
        const Pack<Word> pack = inside(row, depth) ? load_aligned(words) : Pack<Word>{};
#pragma unroll
        for (int j = 0; j < kWords; ++j) held[i * kWords + j] = pack.at[j];
      }
      return;
    }
    const bool across = walk.lanes == Lanes::kAcrossRows;
    const Place own = across ? rows[t % Rows] : depths[t % Depth];
    const Place* others = across ? depths + t / Rows * kEach : rows + t / Depth * kEach;
    const Bits* line = reinterpret_cast<const Bits*>(data) + own.offset;
    const Place first = others[0], last = others[kEach - 1];
    if (walk.even && first.y == last.y && first.x == last.x) {
      const bool wanted = inside(own, first);
      line += first.offset;
#pragma unroll
      for (int i = 0; i < kEach; ++i) held[i] = 0;
      if (!wanted) return;
#pragma unroll
      for (int i = 0; i < kEach; ++i, line += walk.stride) held[i] = *line;
    } else {
      // Each element is located on its own, and put at once: holding them all would cost every path its registers.
      holding = false;
      const int row = across ? t % Rows : t / Depth * kEach, depth = across ? t / Rows * kEach : t % Depth;
#pragma unroll 1
      for (int start = 0; start < kEach; start += 4) {
#pragma unroll
        for (int i = 0; i < 4; ++i) held[i] = inside(own, others[start + i]) ? line[others[start + i].offset] : 0;
#pragma unroll
        for (int i = 0; i < 4; ++i)
          panel.put(row + (across ? 0 : start + i), depth + (across ? start + i : 0), as<T>(Bits(held[i])));
      }
    }
  }

  template <class Panel>
  KV_INLINE void put(Panel& panel) const {
    const unsigned t = threadIdx.x;
    if (!holding) return;
    if (walk.lanes == Lanes::kAlongDepth) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) panel.put(t / Depth * kEach + i, t % Depth, as<T>(Bits(held[i])));
    } else if (walk.lanes == Lanes::kAcrossRows) {
#pragma unroll
      for (int i = 0; i < kEach; i += kRun) {
        Pack<Word> pack;
#pragma unroll
        for (int j = 0; j < kWords; ++j) {
          constexpr int kInAWord = sizeof(Word) / sizeof(T);
          pack.at[j] = held[i + kInAWord * j];
#pragma unroll
          for (int e = 1; e < kInAWord; ++e) pack.at[j] += held[i + kInAWord * j + e] << 8 * sizeof(T) * e;
        }
        panel.put_run(t % Rows, t / Rows * kEach + i, as<Pack<T>>(pack));
      }
    } else {
#pragma unroll
      for (int i = 0; i < kEach / kRun; ++i) {
        Pack<Word> pack;
#pragma unroll
        for (int j = 0; j < kWords; ++j) pack.at[j] = held[i * kWords + j];
        panel.put_run(t / kRuns + i * (Threads / kRuns), t % kRuns * kRun, as<Pack<T>>(pack));
      }
    }
  }
};

template <class Core, int Rows>
using StageOf = Stage<typename Core::Value, Rows, Core::kDepth, Core::kThreads>;
