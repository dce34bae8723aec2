// grouped_linear on Hopper. A box may reach into the next group: its rows are then not written, and its depths erased.
#pragma once
#include "groups.cuh"
#include "product_mapped_launch.cuh"

namespace hopper {

template <class T, bool ByDepth>
struct GroupedJob : MappedJob<T> {
  Plan plan;
};

// A group's last tile of rows may be short and quick, so a block claims its next tile only when it is ready for one.
// The warp that fetches does so, and leaves a note: the first column and row, the group or else -1, and the rows' end.
template <class Shape, int Depth, class T, class Work>
KV_INLINE void for_each_share(const GroupedJob<T, false>& job, typename Shape::Shared& shared, Work work) {
  const bool fetches = uniform(threadIdx.x / 32) == Shape::kWarps, leads = threadIdx.x % 32 == 0;
  await_earlier_kernels();
  Barrier &written = shared.full[kMostStages], &read = shared.empty[kMostStages];
#pragma unroll 1
  for (int turn = 0;; ++turn) {
    int4 note{};
    if (!fetches) {
      written.wait(turn & 1);
      if (leads) note = shared.note, read.arrive();
    } else if (leads) {
      const int tile = turn ? gridDim.x + job.plan.claim() : blockIdx.x;
      const int row_tiles = int(job.plan.row_tiles()), column_tiles = int(ceil_div(job.columns, Shape::kColumns));
      if (tile < row_tiles * column_tiles) {
        const TileIndex index = banded(tile, row_tiles, column_tiles, 8);
        const Slice slice = job.plan.of_row_tile(index.row, Shape::kRows);
        note = {int(index.column) * Shape::kColumns, int(slice.first), slice.terms ? int(slice.group) : -1,
                int(slice.end)};
      }
      read.wait(turn & 1 ^ 1);
      shared.note = note;
      written.arrive();
    }
    const int group = uniform(note.z), last = uniform(note.w);
    if (!last) return;
    work(Share{{uniform(note.x), uniform(note.y), max(group, 0), 0}, 0, 0, group < 0 ? 0 : job.steps, last, 0});
  }
}

template <class Shape, int Depth, class T, class Work>
KV_INLINE void for_each_share(const GroupedJob<T, true>& job, typename Shape::Shared& shared, Work work) {
  await_earlier_kernels();
  for_each_share<Shape, Depth>(static_cast<const MappedJob<T>&>(job), shared, [&](Share share) {
    const Slice slice = job.plan.of_group(share.corner.z);
    const int length = uniform(int(slice.end - slice.first));
    share.first = uniform(int(slice.first)), share.steps = (length + kBox - 1) / kBox, share.tail = length % kBox;
    work(share);
  });
}

template <class Shape, class T, class Release>
KV_INLINE void add_stages(typename Shape::Sums& sums, const GroupedJob<T, false>& job, const Share& share,
                          typename Shape::Shared& shared, Turn& turn, Release release) {
  if (job.b.transposed) sweep<T, Shape, false, true, false>(sums, shared, turn, job.ring, share.steps, release);
  else sweep<T, Shape, false, false, false>(sums, shared, turn, job.ring, share.steps, release);
}

// Both operands are transposed, so a line of a box is a token. Both are erased, as zero times NaN is NaN.
template <class Shape, class T, class Release>
KV_INLINE void add_stages(typename Shape::Sums& sums, const GroupedJob<T, true>& job, const Share& share,
                          typename Shape::Shared& shared, Turn& turn, Release release) {
  constexpr int kThreads = 32 * Shape::kWarps;
  sweep<T, Shape, true, true, false>(sums, shared, turn, job.ring, share.steps - (share.tail != 0), release);
  if (!share.tail) return;
  shared.full[turn.stage].wait(turn.parity);
  Box* const boxes = reinterpret_cast<Box*>(&shared.stage(job.ring, turn.stage));
#pragma unroll 1
  for (int pack = 8 * share.tail + threadIdx.x; pack < 8 * kBox; pack += kThreads) {
#pragma unroll
    for (int box = 0; box < Shape::kGroups + Shape::kBoxes; ++box) boxes[box][pack / 8][pack % 8] = uint4{};
  }
  fence_copies();
  wait_at(1, kThreads);
  sweep<T, Shape, true, true, false>(sums, shared, turn, job.ring, 1, release);
}

template <bool ByDepth, class T>
bool launch_grouped(const Operands<T>& t, const Product& p, const Groups& groups, cudaStream_t stream) {
  if (!is_mappable(p)) return false;
  const int processors = multiprocessors();
  const Product even = groups.evenly(p);
  Cut cut{128, 256};
  // Large tiles pay where they are more than half full and reach half of the multiprocessors.
  if (2 * even.rows.size <= cut.rows || 2 * even.columns.size <= cut.columns || 2 * cut.blocks(even) < processors)
    cut = {64, 128};
  else if (ByDepth && cut.steps(even) >= 32 && cut.row_tiles(p) % 2 == 0) cut.pair = 2;
  GroupedJob<T, ByDepth> job{{}, groups.plan};
  if (!describe(job, t.out, t, p, cut)) return false;
  // A box starts at any token, and so cannot run along the tokens.
  if (ByDepth ? !job.a.transposed || !job.b.transposed : job.a.transposed) return false;
  if constexpr (!ByDepth) {
    const int64_t tiles = groups.most_row_tiles(cut.rows) * ceil_div(p.columns.size, cut.columns);
    if (tiles >= 1 << 30) return false;
    job.tiles = int(tiles);
  }
  groups.make_plan(cut.rows, stream);
  if (cut.rows == 128) launch_shape<TileShape<2, 256>>(job, cut, processors, stream);
  else launch_shape<TileShape<1, 128>>(job, cut, processors, stream);
  return true;
}

}  // namespace hopper
