// Decides whether a product's windows come in packs, and if so how to cut it into tiles.
#pragma once
#include <algorithm>

#include "product_gathered.cuh"

namespace hopper {

struct GatheredCut {
  int width, slots;
  int64_t row_tiles, column_tiles, tiles, splits, steps;

  GatheredCut(const Product& p, int width, int processors)
      : width(width),
        slots(gathering_blocks(width) * processors),
        row_tiles(ceil_div(p.rows.size, 2 * kBox)),
        column_tiles(ceil_div(p.columns.size, width)),
        tiles(p.batch.size * row_tiles * column_tiles) {
    splits = p.omit_outside ? 1 : std::clamp<int64_t>(slots / tiles, 1, p.splits);
    tiles *= splits;
    steps = ceil_div(p.depth.size, kBox * splits);
  }

  // In ns on an H100. The results count as four more steps.
  int64_t time(int processors, bool b_is_mapped) const {
    const int step = b_is_mapped ? 170 + 2 * width : 2 * (2 * kBox + width);
    return ceil_div(tiles, processors) * (steps + 4) * step + (splits > 1 ? 3000 : 0);
  }
};

// The first depths, as far as they are evenly spaced in b.
inline Digit run_of(const Product& p) {
  Digit run = digit_of(p, p.depth);
  for (int i = 1; i < p.depth.count && digit_of(p, p.depth, i).step.b == run.size * run.step.b; ++i)
    run.size *= digit_of(p, p.depth, i).size;
  return run;
}

// False unless TMA can read b, which is in packs. A matrix of a run of depths begins at each of those.
template <class T>
bool map_filters(Mapped& to, Product p, const T* b, int width) {
  const Digit run = run_of(p);
  p.batch = {p.reach / 8 + 1, kMaxDigits - 1, 1};
  p.digits[kMaxDigits - 1] = {p.batch.size, {0, 8}};
  return (run.size == p.depth.size || run.size % kBox == 0) &&
         map_matrices(to, p, b, &Step::b, digit_of(p, p.columns), run, width, true);
}

template <class T>
void launch_gathered(Operands<T> t, const Product& p, const GatheredCut& cut, bool turned, bool b_is_mapped,
                     cudaStream_t stream) {
  if (cut.splits == 1) t.parts = nullptr;
  GatheredJob<T> job{{},
                     b_is_mapped,
                     Divisor(run_of(p).size),
                     t,
                     p,
                     {p, p.rows},
                     {p, p.depth},
                     Move(p.origin),
                     Move(digit_of(p, p.batch).step),
                     Move(digit_of(p, p.columns).step),
                     Divisor(cut.column_tiles),
                     Divisor(cut.row_tiles),
                     Divisor(p.batch.size),
                     int(p.columns.size),
                     int(cut.tiles),
                     int(cut.steps),
                     cut.width};
  if (b_is_mapped) map_filters(job.b, p, t.b, cut.width);
  if (!is_aligned(t.out)) job.p.out.run = job.p.out.side_run = 1;
  with_columns(cut.width, [&](auto columns) {
    using Shape = TileShape<2, decltype(columns)::value>;
    const int lines = b_is_mapped && !job.b.transposed ? cut.width : Shape::kColumns;
    job.ring = Shape::ring(gathering_blocks(cut.width), lines, cut.tiles <= cut.slots);
    const auto kernel = turned ? gathered_product<Shape, true, T> : gathered_product<Shape, false, T>;
    launch_early(kernel, job, lesser(cut.tiles, cut.slots), 3 * 128, Shape::bytes(job.ring), 1, stream);
  });
  if (t.parts) join_parts(t, p, int(cut.splits), turned && p.out.across, stream);
}

template <class T>
bool launch_gathered(const Operands<T>& t, const Product& p, cudaStream_t stream) {
  if (!is_aligned(t.a) || !is_aligned(t.b) || p.reach >= 1 << 30 || is_sliver(p) || p.depth.size == 0) return false;
  Mapped b{};
  const bool b_is_mapped = (p.b.run == 8 || p.b.side_run == 8) && map_filters(b, p, t.b, kBox);
  const bool along = p.a.run == 8 && (b_is_mapped || p.b.run == 8);
  const bool turned = p.a.side_run == 8 && (b_is_mapped ? b.transposed : p.b.side_run == 8) && !p.omit_outside;
  if (!along && !turned) return false;
  const int processors = multiprocessors();
  GatheredCut best(p, 256, processors);
  const int unit = b_is_mapped && !b.transposed ? 16 : kBox;  // or else b comes in whole boxes
  for (int width = 256 - unit; width > 0; width -= unit) {
    const GatheredCut cut(p, width, processors);
    if (cut.time(processors, b_is_mapped) <= best.time(processors, b_is_mapped)) best = cut;
  }
  launch_gathered(t, p, best, !along, b_is_mapped, stream);
  return true;
}

}  // namespace hopper
