// The threads of a block that share one row, and how they combine their results.
#pragma once

#include "common.cuh"

constexpr int kUnroll = 4;  // packs that a thread has in flight. Softmax on an H200 is slower with 2 and with 8
constexpr int kLeastBlock = 128;

constexpr int kBusyThreads = 1 << 18;  // what a large GPU holds at once

// The largest team worth having when `teams` of them stream through memory. Each member pays for combining, so teams
// are only as large as it takes to fill the GPU. Argmax of 8192 rows on an H200, by team: 88% of copy bandwidth with
// 32, 82% with 64, 74% with 128.
inline int busy_team(int64_t teams, int least, int most) {
  const int64_t wanted = int64_t(1) << log2_ceil(kBusyThreads / teams);
  return int(wanted < least ? least : lesser(wanted, most));
}

template <class V>
KV_INLINE V shuffle_xor(V value, int distance) {
  int words[sizeof(V) / 4];
  memcpy(words, &value, sizeof(V));
#pragma unroll
  for (int& word : words) word = __shfl_xor_sync(0xffffffffu, word, distance);
  memcpy(&value, words, sizeof(V));
  return value;
}

// Bits `low` up to `high` of threadIdx.x number a team's members, and the other bits number the block's rows.
struct Team {
  int low, high, block_bits;

  // Neighbouring threads share a row of `packs` packs.
  static Team along(int64_t packs, int most) {
    const int bits = log2_ceil(lesser(ceil_div(packs, kUnroll), most));
    return {0, bits, bits > log2_ceil(kLeastBlock) ? bits : log2_ceil(kLeastBlock)};
  }

  // Neighbouring threads take neighbouring rows, each of `loads` loads. A block holds as many as kSlots allows.
  static Team across(int64_t rows, int64_t loads, int most) {
    const int bits = log2_ceil(lesser(ceil_div(loads, kUnroll), most));
    int low = int(lesser(bits == 0 ? 7 : bits <= 3 ? 5 : bits <= 5 ? 4 : 3, log2_ceil(rows)));
    if (low + bits < 5) low = 5 - bits;
    return {low, low + bits, low + bits};
  }

  KV_SHARED_INLINE int size() const { return 1 << (high - low); }
  KV_SHARED_INLINE int threads() const { return 1 << block_bits; }
  KV_SHARED_INLINE int rows() const { return threads() >> (high - low); }
  unsigned blocks(int64_t all_rows) const { return unsigned(ceil_div(all_rows, rows())); }

  KV_INLINE int member() const { return (threadIdx.x >> low) & (size() - 1); }
  KV_INLINE int64_t row() const {
    return int64_t(blockIdx.x) * rows() + (low ? threadIdx.x & ((1 << low) - 1) : threadIdx.x >> high);
  }

  // Gives every member the merge of all their values. All threads of the block must call it, and only once with
  // each type of `merge`: the shared memory belongs to that type, which saves the barrier that would protect it.
  template <class V, class Merge>
  KV_INLINE V combine(V value, V identity, Merge merge) const {
    constexpr int kSlots = 256;
    __shared__ V slots[kSlots];
    value = within_warp(value, merge);
    if (high <= 5 || high == low) return value;
    const int warp = threadIdx.x / 32, warps = 1 << (high - 5);
    const int column = threadIdx.x & ((1 << low) - 1), place = threadIdx.x % 32 >> low;
    if (place == 0) slots[(warp << low) + column] = value;
    __syncthreads();
    if (low == 0 && warps <= 4) {  // quicker than another round of shuffles
      const V* const own = slots + (warp & -warps);
      value = merge(own[0], own[1]);
      return warps == 2 ? value : merge(value, merge(own[2], own[3]));
    }
    value = identity;
#pragma unroll 1
    for (int other = place; other < warps; other += 32 >> low)
      value = merge(value, slots[(((warp & -warps) + other) << low) + column]);
    return within_warp(value, merge);
  }

  template <class V, class Merge>
  KV_INLINE V within_warp(V value, Merge merge) const {
    if (low == 0 && high >= 5) {
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) value = merge(value, shuffle_xor(value, distance));
      return value;
    }
#pragma unroll 1
    for (int distance = 1 << low; distance < 32 && distance < 1 << high; distance *= 2)
      value = merge(value, shuffle_xor(value, distance));
    return value;
  }
};

struct Plus {
  template <class A>
  KV_INLINE A operator()(A a, A b) const { return a + b; }
};

template <class A>
struct Pair {
  A first, second;
  KV_INLINE Pair operator+(Pair other) const { return {first + other.first, second + other.second}; }
};

// Calls use(load(i), i) for i = first, first + step, ... below end, with kDepth loads issued before the first use.
template <int kDepth, class Load, class Use>
KV_INLINE void pipeline(int64_t first, int64_t end, int step, Load load, Use use) {
#pragma unroll 1
  for (; first < end; first += kDepth * step) {
    const int left = int(lesser(end - first, kDepth * step));
    decltype(load(first)) loaded[kDepth];
#pragma unroll
    for (int k = 0; k < kDepth; ++k) loaded[k] = load(first + (k * step < left ? k * step : 0));
#pragma unroll
    for (int k = 0; k < kDepth; ++k)
      if (k * step < left) use(loaded[k], first + k * step);
  }
}

// The part of a line that moves in aligned packs: from `begin` up to `end`. The elements around it are its rim.
struct Body {
  int64_t begin, end;
  int gap = 0;  // elements from `end` on that `walk` leaves out
};

template <class T>
KV_INLINE Body body_of(const Line<T>& line, bool wanted = true) {
  if (line.stride != 1 || !wanted) return {line.length, line.length};
  const int64_t begin = lesser(-reinterpret_cast<uintptr_t>(line.data) % 16 / sizeof(T), line.length);
  return {begin, begin + ((line.length - begin) & -kWidth<T>)};
}

// Calls use(load(width, i), i) for this member's share of a line, in rising order: by packs within `body`, and
// elsewhere one element at a time.
template <class T, class Load, class Use>
KV_INLINE void walk(Team team, int64_t length, Body body, Load load, Use use) {
  const auto element = [&](int64_t i) { return load(Width<1>{}, i); };
  const auto pack = [&](int64_t i) { return load(Width<kWidth<T>>{}, i); };
  pipeline<kUnroll>(team.member(), body.begin, team.size(), element, use);
  pipeline<kUnroll>(body.begin + team.member() * kWidth<T>, body.end, team.size() * kWidth<T>, pack, use);
#pragma unroll 1
  for (int64_t i = body.end + body.gap + team.member(); i < length; i += team.size()) use(element(i), i);
}

// kLast says that the line is not read again.
template <bool kLast, class T, class Use>
KV_INLINE void walk_line(Team team, const Line<const T>& line, Body body, Use use) {
  const auto load = [&](auto width, int64_t i) { return line.template get<decltype(width)::value, kLast>(i); };
  walk<T>(team, line.length, body, load, use);
}
