// Decides whether a product's windows come in packs, and if so how to cut it into tiles.
#pragma once
#include <algorithm>

#include "product_gathered.cuh"

namespace hopper {

template <class Shape>
struct GatheredCut {
  int64_t row_tiles, column_tiles, tiles, splits, steps;
  int slots;

  GatheredCut(const Product& p, int processors)
      : row_tiles(ceil_div(p.rows.size, Shape::kRows)),
        column_tiles(ceil_div(p.columns.size, Shape::kColumns)),
        tiles(p.batch.size * row_tiles * column_tiles),
        slots(kGatheringBlocks<Shape> * processors) {
    splits = p.omit_outside ? 1 : std::clamp<int64_t>(slots / tiles, 1, p.splits);
    tiles *= splits;
    steps = ceil_div(p.depth.size, kBox * splits);
  }

  // In arbitrary units. A step takes as long as its operands take to arrive, and the results count as four more.
  int64_t time(int processors) const {
    return ceil_div(tiles, processors) * (steps + 4) * (Shape::kRows + Shape::kColumns);
  }

  template <class T>
  void launch(Operands<T> t, const Product& p, bool turned, cudaStream_t stream) const {
    if (splits == 1) t.parts = nullptr;
    GatheredJob<T> job{t,
                       p,
                       {p, p.rows},
                       {p, p.depth},
                       Move(p.origin),
                       Move(digit_of(p, p.batch).step),
                       Move(digit_of(p, p.columns).step),
                       Divisor(column_tiles),
                       Divisor(row_tiles),
                       Divisor(p.batch.size),
                       int(p.columns.size),
                       int(tiles),
                       int(steps),
                       Shape::stages(kGatheringBlocks<Shape>)};
    if (!is_aligned(t.out)) job.p.out.run = job.p.out.side_run = 1;
    const auto kernel = turned ? gathered_product<Shape, true, T> : gathered_product<Shape, false, T>;
    launch_early(kernel, job, lesser(tiles, slots), 128 * (Shape::kGroups + 1), Shape::bytes(job.stages), 1, stream);
    if (t.parts) join_parts(t, p, int(splits), turned && p.out.across, stream);
  }
};

template <class T>
bool launch_gathered(const Operands<T>& t, const Product& p, cudaStream_t stream) {
  const bool along = p.a.run == 8 && p.b.run == 8, turned = p.a.side_run == 8 && p.b.side_run == 8 && !p.omit_outside;
  if (!(along || turned) || !is_aligned(t.a) || !is_aligned(t.b) || p.reach >= 1 << 30) return false;
  if (is_sliver(p) || p.depth.size == 0) return false;
  const int processors = multiprocessors();
  const GatheredCut<TileShape<2, 64>> narrow(p, processors);
  const GatheredCut<TileShape<2, 128>> square(p, processors);
  const GatheredCut<TileShape<2, 256>> wide(p, processors);
  const int64_t best = std::min({narrow.time(processors), square.time(processors), wide.time(processors)});
  if (narrow.time(processors) == best) narrow.launch(t, p, !along, stream);
  else if (square.time(processors) == best) square.launch(t, p, !along, stream);
  else wide.launch(t, p, !along, stream);
  return true;
}

}  // namespace hopper
