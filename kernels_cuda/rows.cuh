// Rows that a team walks in packs, and the running maximum and sum that softmax and cross_entropy share.
#pragma once

#include <cfloat>

#include "team.cuh"

// Lines along one axis of N tensors (verify/ops/common/rows.py).
template <int N>
struct Rows {
  Layout<N> kept;
  int64_t length, across;
  int64_t steps[N];

  template <class T>
  Team team(int most) const {
    return across ? Team::across(kept.count, length, busy_team(kept.count, 1, 32)) : Team::along(length / kWidth<T>, most);
  }
};

// A team's row. Past the last one it is empty, so that its threads still reach the barriers.
template <int N>
struct Row {
  const Rows<N>& rows;
  bool exists;
  Offsets<N> at;

  KV_INLINE Row(const Rows<N>& rows, Team team)
      : rows(rows), exists(team.row() < rows.kept.count), at(rows.kept.locate(exists ? team.row() : 0)) {}

  template <class T>
  KV_INLINE Line<T> line(T* data, int tensor) const {
    return {data + at.of[tensor], rows.steps[tensor], exists ? rows.length : 0};
  }
};

// Whether the packs of `other` are aligned where those of `line` are.
template <class T, class U>
KV_INLINE bool lines_up(const Line<T>& line, const Line<U>& other) {
  return other.stride == 1 && (reinterpret_cast<uintptr_t>(line.data) ^ reinterpret_cast<uintptr_t>(other.data)) % 16 == 0;
}

KV_INLINE float larger(float a, float b) { return fmaxf(a, b); }
KV_INLINE double larger(double a, double b) { return fmax(a, b); }
KV_INLINE float logarithm(float x) { return logf(x); }
KV_INLINE double logarithm(double x) { return log(x); }
KV_INLINE float exponential(float x) { return __expf(x); }
KV_INLINE double exponential(double x) { return exp(x); }

// A NaN may or may not hide the other elements: it spoils the sum that follows either way.
template <class T, int N>
KV_INLINE Acc<T> larger(Acc<T> top, const Pack<T, N>& pack) {
  if constexpr (Pack<T, N>::kInPairs) return larger(top, maximum(pack));
  else {
#pragma unroll
    for (int i = 0; i < N; ++i) top = larger(top, pack[i]);
    return top;
  }
}

constexpr float kLog2E = 1.44269504f;

// For a term of a sum that is at least 1, where a subnormal changes nothing.
KV_INLINE float exponential_term(float x) { return power_of_two(x * kLog2E); }
KV_INLINE double exponential_term(double x) { return exp(x); }

// A maximum starts finite, so that -inf minus it is -inf and not NaN.
template <class A>
constexpr A kLowest = std::is_same_v<A, double> ? A(-DBL_MAX) : A(-FLT_MAX);

// The maximum so far, and the sum of exp(x - maximum). A NaN or +inf makes the sum NaN.
template <class A>
struct Normaliser {
  A top, sum;

  static KV_INLINE Normaliser empty() { return {kLowest<A>, 0}; }

  template <class T, int N>
  KV_INLINE void take(const Pack<T, N>& pack) {
    const A before = top;
    top = larger(top, pack);
    A terms = exponential_term(pack[0] - top);
#pragma unroll
    for (int i = 1; i < N; ++i) terms += exponential_term(pack[i] - top);
    sum = sum * exponential_term(before - top) + terms;
  }

  KV_INLINE Normaliser of_team(Team team) const {
    const A most = team.combine(top, kLowest<A>, [](A a, A b) { return larger(a, b); });
    return {most, team.combine(sum * exponential_term(top - most), A(0), Plus{})};
  }
};
