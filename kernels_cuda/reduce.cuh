// Reductions over any axes. An `Op` has:
//   State, identity(), merge(a, b)   a partial result
//   take(state, value, position)     for the elements of a row, met in rising order
//   Run<T>                           take(pack, position) for the same in packs, and state() at the end
//   write(state, row, plane)         `row` is the offset in the output, `plane` that of this split's copy of it
#pragma once

#include "spread.cuh"
#include "team.cuh"

// verify/ops/common/rows.py. Split number blockIdx.y takes one stretch of every row.
struct Reduction {
  Layout<2> kept;
  Layout<1> reduced;
  int64_t across, splits;
};

// A row is one line, or else segments along the first reduced axis. `stretch` counts elements, or their packs.
template <class T, class Op, bool kOneLine>
__global__ void __launch_bounds__(512) along_kernel(Op op, const T* x, const __grid_constant__ Reduction plan, Team team,
                                                    int64_t stretch) {
  const bool exists = team.row() < plan.kept.count;
  const auto at = plan.kept.locate(exists ? team.row() : 0);
  const int64_t begin = blockIdx.y * stretch, length = plan.reduced.sizes[0], stride = plan.reduced.strides[0][0];
  auto state = Op::identity();
  if constexpr (kOneLine) {
    const Line<const T> line{x + at.of[0] + begin * stride, stride,
                             exists && begin < length ? lesser(stretch, length - begin) : 0};
    typename Op::template Run<T> run;
    walk_line<true>(team, line, body_of(line), [&](auto pack, int64_t first) { run.take(pack, begin + first); });
    state = run.state();
  } else {
    const int64_t segment_packs = ceil_div(length, kWidth<T>);
    const int64_t end = exists ? lesser(begin + stretch, plan.reduced.count / length * segment_packs) : 0;
    for (int64_t pack = begin + team.member(); pack < end; pack += team.size()) {
      const int64_t segment = quotient(pack, segment_packs), first = (pack - segment * segment_packs) * kWidth<T>;
      const Line<const T> line{x + at.of[0] + plan.reduced.locate(segment, 1).of[0], stride, length};
      const Pack<T> values = line.load(first);
#pragma unroll
      for (int i = 0; i < kWidth<T>; ++i)
        if (first + i < length) Op::take(state, values[i], segment * length + first + i);
    }
  }
  state = team.combine(state, Op::identity(), [](auto a, auto b) { return Op::merge(a, b); });
  if (exists && team.member() == 0) op.write(state, at.of[1], blockIdx.y * plan.kept.count);
}

template <class State, int kCount>
struct States {
  State of[kCount];
};

// A team takes kCount neighbouring rows: an aligned pack of them, or one.
template <int kCount, class T, class Op>
__global__ void __launch_bounds__(1024)
    across_kernel(Op op, const T* x, const __grid_constant__ Reduction plan, Team team, int64_t stretch) {
  const auto& reduced = plan.reduced;
  const bool exists = team.row() * kCount < plan.kept.count;
  const auto at = plan.kept.locate(exists ? team.row() * kCount : 0);
  const int64_t begin = blockIdx.y * stretch, end = exists ? lesser(begin + stretch, reduced.count) : 0;
  States<typename Op::State, kCount> identity;
#pragma unroll
  for (auto& state : identity.of) state = Op::identity();
  auto states = identity;

  const auto load = [&](int64_t offset) { return Line<const T>{x + at.of[0], 1, 0}.template get<kCount, true>(offset); };
  const auto take = [&](const Pack<T, kCount>& pack, int64_t position) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) Op::take(states.of[i], pack[i], position);
  };
  if (reduced.rank == 1) {
    const auto load_at = [&](int64_t position) { return load(position * reduced.strides[0][0]); };
    int64_t first = begin + team.member();
    if constexpr (kCount == 1) {  // single elements are too little work to pay for a test of each
      constexpr int kMany = 4 * kUnroll;
      const int64_t step = team.size() * reduced.strides[0][0];
      const T* next = x + at.of[0] + first * reduced.strides[0][0];
#pragma unroll 1
      for (; first + (kMany - 1) * team.size() < end; first += kMany * team.size()) {
        T loaded[kMany];
#pragma unroll
        for (int k = 0; k < kMany; ++k, next += step) loaded[k] = *next;
#pragma unroll
        for (int k = 0; k < kMany; ++k) take({{loaded[k]}}, first + k * team.size());
      }
    }
    pipeline<kUnroll>(first, end, team.size(), load_at, take);
  } else {
#pragma unroll 1
    for (int64_t position = begin + team.member(); position < end; position += team.size())
      take(load(reduced.locate(position).of[0]), position);
  }
  states = team.combine(states, identity, [](auto a, auto b) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) a.of[i] = Op::merge(a.of[i], b.of[i]);
    return a;
  });
  if (!exists || team.member() != 0) return;
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    op.write(states.of[i], at.of[1] + i * plan.kept.strides[1][0], blockIdx.y * plan.kept.count);
}

template <class T, class Op>
void reduce(Op op, const T* x, const Reduction& plan, cudaStream_t stream) {
  const auto& kept = plan.kept;
  const auto& reduced = plan.reduced;
  constexpr bool kSmallState = sizeof(typename Op::State) <= 8;
  if (kept.count == 0) return;
  if (plan.across) {
    // Large teams would spend longer on combining a pack of large states than on reading.
    const bool is_light = kSmallState || kept.count >= kBusyThreads;
    bool in_packs = is_light && holds_packs<T>(x, kept, 0);
    for (int axis = 0; axis < reduced.rank; ++axis) in_packs = in_packs && reduced.strides[0][axis] % kWidth<T> == 0;
    const int64_t teams = kept.count / (in_packs ? kWidth<T> : 1), stretch = ceil_div(reduced.count, plan.splits);
    const int most = busy_team(teams * plan.splits, 1, in_packs ? 128 : 32);
    const Team team = Team::across(teams, ceil_div(stretch, 4), most);
    const auto kernel = in_packs ? across_kernel<kWidth<T>, T, Op> : across_kernel<1, T, Op>;
    kernel<<<dim3(team.blocks(teams), unsigned(plan.splits)), team.threads(), 0, stream>>>(op, x, plan, team, stretch);
    return;
  }
  const bool one_line = reduced.rank == 1;
  const int64_t segments = one_line ? 1 : reduced.count / reduced.sizes[0];
  const int64_t packs = ceil_div(segments * ceil_div(reduced.sizes[0], kWidth<T>), plan.splits);
  // Small teams all start at once and end raggedly. That costs a sum 5%, and more on one card than on the next.
  const Team team = Team::along(packs, busy_team(kept.count * plan.splits, kSmallState ? 256 : 32, 512));
  const dim3 grid(team.blocks(kept.count), unsigned(plan.splits));
  const auto kernel = one_line ? along_kernel<T, Op, true> : along_kernel<T, Op, false>;
  kernel<<<grid, team.threads(), 0, stream>>>(op, x, plan, team, one_line ? packs * kWidth<T> : packs);
}
