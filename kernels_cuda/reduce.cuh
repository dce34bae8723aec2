// Reductions over any axes. An `Op` over accumulator type A has:
//   State, identity()           what a thread carries
//   take(state, pack, position) for a pack of one row, met in rising order
//   take(state, value, position)
//   merge(a, b)
//   write(state, row, plane)    `row` is the offset in the output, `plane` that of this split's copy of it
#pragma once

#include "team.cuh"

constexpr int kAlongTeam = 128;
constexpr int kAcrossTeam = 128;

// verify/ops/rows.py. Split number blockIdx.y takes one stretch of every row.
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
    walk(team, line, body_of(line), [&](auto pack, int64_t first) { Op::take(state, pack, begin + first); });
  } else {
    const int64_t segment_packs = ceil_div(length, kWidth<T>);
    const int64_t end = exists ? lesser(begin + stretch, plan.reduced.count / length * segment_packs) : 0;
    for (int64_t pack = begin + team.member(); pack < end; pack += team.size()) {
      const int64_t segment = pack / segment_packs, first = (pack - segment * segment_packs) * kWidth<T>;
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

// A team takes a pack of neighbouring rows.
template <class T, class Op>
__global__ void __launch_bounds__(1024) across_kernel(Op op, const T* x, const __grid_constant__ Reduction plan,
                                                      Team team, int64_t line_packs, int64_t packs, int64_t stretch) {
  const bool exists = team.row() < packs;
  const int64_t line = exists ? team.row() / line_packs : 0, first = (team.row() - line * line_packs) * kWidth<T>;
  const auto at = plan.kept.locate(line, 1);
  const int64_t begin = blockIdx.y * stretch, end = exists ? lesser(begin + stretch, plan.reduced.count) : 0;
  States<typename Op::State, kWidth<T>> identity;
#pragma unroll
  for (auto& state : identity.of) state = Op::identity();
  auto states = identity;

  const auto& reduced = plan.reduced;
  const Line<const T> rows{x + at.of[0], plan.kept.strides[0][0], plan.kept.sizes[0]};
  const int64_t step = reduced.strides[0][0];
  const auto take = [&](const Pack<T>& pack, int64_t position) {
#pragma unroll
    for (int i = 0; i < kWidth<T>; ++i) Op::take(states.of[i], pack[i], position);
  };
  if (reduced.rank == 1 && step % kWidth<T> == 0 && rows.is_whole(first)) {
    const auto load = [&](int64_t position) { return load_aligned(rows.data + first + position * step); };
    pipeline(begin + team.member(), end, team.size(), load, take);
  } else {
#pragma unroll 1
    for (int64_t position = begin + team.member(); position < end; position += team.size())
      take(Line<const T>{rows.data + reduced.locate(position).of[0], rows.stride, rows.length}.load(first), position);
  }
  states = team.combine(states, identity, [](auto a, auto b) {
#pragma unroll
    for (int i = 0; i < kWidth<T>; ++i) a.of[i] = Op::merge(a.of[i], b.of[i]);
    return a;
  });
  if (!exists || team.member() != 0) return;
#pragma unroll
  for (int i = 0; i < kWidth<T>; ++i)
    if (first + i < plan.kept.sizes[0])
      op.write(states.of[i], at.of[1] + (first + i) * plan.kept.strides[1][0], blockIdx.y * plan.kept.count);
}

template <class T, class Op>
void reduce(Op op, const T* x, const Reduction& plan, cudaStream_t stream) {
  const auto& kept = plan.kept;
  const auto& reduced = plan.reduced;
  if (kept.count == 0) return;
  if (plan.across) {
    const int64_t line_packs = ceil_div(kept.sizes[0], kWidth<T>), packs = kept.count / kept.sizes[0] * line_packs;
    const int64_t stretch = ceil_div(reduced.count, plan.splits);
    const Team team = Team::across(packs, ceil_div(stretch, 4), kAcrossTeam);
    const dim3 grid(team.blocks(packs), unsigned(plan.splits));
    across_kernel<<<grid, team.threads(), 0, stream>>>(op, x, plan, team, line_packs, packs, stretch);
    return;
  }
  const bool one_line = reduced.rank == 1;
  const int64_t segments = one_line ? 1 : reduced.count / reduced.sizes[0];
  const int64_t packs = ceil_div(segments * ceil_div(reduced.sizes[0], kWidth<T>), plan.splits);
  // Few rows need large teams to keep enough loads in flight.
  const Team team = Team::along(packs, kept.count * plan.splits < 2048 ? 512 : kAlongTeam);
  const dim3 grid(team.blocks(kept.count), unsigned(plan.splits));
  const auto kernel = one_line ? along_kernel<T, Op, true> : along_kernel<T, Op, false>;
  kernel<<<grid, team.threads(), 0, stream>>>(op, x, plan, team, one_line ? packs * kWidth<T> : packs);
}
