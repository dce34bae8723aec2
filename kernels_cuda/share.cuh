// A member's share of a line that its team passes over more than once.
#pragma once

#include "rows.cuh"

// Whether every row of one tensor is aligned for accesses of kCount elements.
template <int N>
bool rows_in_packs(const void* data, const Rows<N>& rows, int tensor, int count) {
  bool holds = is_aligned(data) && rows.steps[tensor] == 1;
  for (int axis = 0; axis < rows.kept.rank && rows.kept.count > 1; ++axis)
    holds = holds && rows.kept.strides[tensor][axis] % count == 0;
  return holds;
}

// Calls `body` with the width of an access: a whole pack of T, or one element.
template <class T, class Body>
void with_width(bool in_packs, Body body) {
  if (in_packs) body(Width<kWidth<T>>{});
  else body(Width<1>{});
}

template <class A, int N>
struct Values {
  A at[N];
  KV_INLINE A operator[](int i) const { return at[i]; }
};

// A line of weights or angles, which are of the data's type T or else float32. With N > 1 it is aligned and dense.
template <class T>
struct Factors {
  const void* data;
  int64_t step;
  bool is_float;

  bool in_packs() const { return is_aligned(data) && step == 1; }

  // N of them from `first` on, which is counted in steps from `origin`.
  template <int N>
  KV_INLINE Values<Acc<T>, N> get(int64_t first, int64_t origin = 0) const {
    if (is_float && !std::is_same_v<T, float>) return read<N>(static_cast<const float*>(data) + origin, first);
    return read<N>(static_cast<const T*>(data) + origin, first);
  }

  template <int N, class W>
  KV_INLINE Values<Acc<T>, N> read(const W* from, int64_t first) const {
    constexpr int kEach = N < kWidth<W> ? 1 : kWidth<W>;
    Values<Acc<T>, N> values;
#pragma unroll
    for (int i = 0; i < N; i += kEach) {
      const auto pack = Line<const W>{from, N == 1 ? step : 1, 0}.template get<kEach>(first + i);
#pragma unroll
      for (int j = 0; j < kEach; ++j) values.at[i + j] = pack[j];
    }
    return values;
  }
};

// Its first kHeld items of N elements stay in registers. Any others are read again on each pass.
template <int kHeld, int N, class Load>
struct Share {
  Load load;
  int64_t length;
  int first, step, count;  // of those held
  decltype(load(0)) held[kHeld];

  KV_INLINE Share(Team team, int64_t length, Load load)
      : load(load), length(length), first(team.member() * N), step(team.size() * N) {
    count = (int(lesser(length, kHeld * step)) - first + step - 1) / N >> (team.high - team.low);
#pragma unroll
    for (int k = 0; k < kHeld; ++k)
      if (k < count) held[k] = load(first + k * step);
  }

  // Calls use(item, its first column, k), where k is its place among those held, or else -1.
  template <class Use>
  KV_INLINE void each(Use use) const {
#pragma unroll
    for (int k = 0; k < kHeld; ++k)
      if (k < count) use(held[k], int64_t(first + k * step), k);
#pragma unroll 1
    for (int64_t column = first + kHeld * step; column < length; column += step) use(load(column), column, -1);
  }
};

template <int kHeld, int N, class Load>
KV_INLINE Share<kHeld, N, Load> share_of(Team team, int64_t length, Load load) {
  return {team, length, load};
}

// Rows cut into segments of equal length, the last of which may be short. A team takes one.
template <int N>
struct Segments {
  Rows<N> rows;
  int64_t length, in_a_row;

  Segments(const Rows<N>& rows, int64_t length) : rows(rows), length(length), in_a_row(ceil_div(rows.length, length)) {}
  int64_t count() const { return rows.kept.count * in_a_row; }

  struct One {
    Offsets<N> row;
    int64_t number, first, length;  // past the last one the length is 0
  };

  KV_INLINE One operator[](int64_t index) const {
    const int64_t row = quotient(index, in_a_row), number = index - row * in_a_row, first = number * length;
    const bool exists = row < rows.kept.count;
    return {rows.kept.locate(exists ? row : 0), number, first, exists ? lesser(length, rows.length - first) : 0};
  }
};

// Keeps NaN.
struct Greatest {
  template <class A>
  KV_INLINE A operator()(A a, A b) const { return a >= b || a != a ? a : b; }
};
