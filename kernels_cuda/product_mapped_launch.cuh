// Decides whether the copy engine can read a product's operands, and if so how to cut it into tiles.
#pragma once
#include <algorithm>
#include <utility>

#include "product_mapped.cuh"

namespace hopper {

// Maps the matrices of `lines` x `along` elements that the batch digits count.
inline bool map_matrices(Mapped& to, const Product& p, const void* data, int64_t Step::* stride, Digit lines,
                         Digit along, unsigned box_lines) {
  to.transposed = along.step.*stride != 1;
  if (to.transposed) std::swap(lines, along);
  int64_t sizes[4] = {along.size, lines.size}, strides[4] = {along.step.*stride, lines.step.*stride};
  for (int i = 0; i < 2; ++i) {
    const Digit digit = digit_of(p, p.batch, i);
    to.batched[i] = digit.step.*stride != 0;
    sizes[2 + i] = to.batched[i] ? digit.size : 1;
    strides[2 + i] = digit.step.*stride;
  }
  return map_tensor(to.map, data, sizes, strides, box_lines);
}

struct Cut {
  int rows, columns, pair, splits, parts;

  int64_t row_tiles(const Product& p) const { return ceil_div(p.rows.size, rows * pair); }
  int64_t clusters(const Product& p) const {
    return p.batch.size * row_tiles(p) * ceil_div(p.columns.size, columns) * parts;
  }
  int64_t blocks(const Product& p) const { return clusters(p) * pair * splits; }
  int64_t steps(const Product& p) const { return ceil_div(p.depth.size, kBox * splits * parts); }
};

inline Cut best_cut(const Product& p, int processors) {
  Cut cut{knob("ROWS", 128), knob("COLS", 256), knob("PAIR", 2), knob("SPLITS", 1), knob("PARTS", 1)};
  if (!knob("ROWS", 0)) {
    if (cut.blocks(p) < processors * 3 / 4 || p.columns.size <= 128) cut = {128, 128, 2, 1, 1};
    if (cut.blocks(p) < processors * 3 / 4 || p.rows.size <= 64) cut = {64, 128, 2, 1, 1};
    if (ceil_div(p.rows.size, cut.rows) % 2) cut.pair = 1;
    if (cut.blocks(p) < processors * 3 / 4 || p.columns.size <= 64) cut = {64, 64, 1, 1, 1};
    while (cut.splits < 8 && cut.rows == 64 && 2 * cut.blocks(p) <= processors && cut.steps(p) >= 8) cut.splits *= 2;
    if (p.splits > 8 && 2 * cut.blocks(p) <= processors) cut.splits = 1, cut.parts = int(lesser(p.splits, 2 * processors / cut.blocks(p)));
  }
  cut.parts = int(lesser(cut.parts, p.splits));
  return cut;
}

template <class Shape, class T>
void launch_shape(MappedJob<T>& job, int processors, cudaStream_t stream) {
  const int resident = knob("RES", Shape::kGroups == 1 && job.tiles * job.cluster() > processors ? 2 : 1);
  job.stages = Shape::stages(resident);
  // A cluster that splits the depth takes a single tile.
  const int64_t clusters = job.splits > 1 ? job.tiles : lesser(job.tiles, resident * processors / job.pair);
  launch_early(mapped_product<Shape, T>, job, clusters * job.cluster(), 32 * (Shape::kWarps + 1),
               Shape::bytes(job.stages), job.cluster(), stream);
}

template <class T>
bool launch_mapped(const Operands<T>& t, const Product& p, cudaStream_t stream) {
  if (p.rows.count > 1 || p.columns.count > 1 || p.depth.count != 1 || p.batch.count > 2) return false;
  const Digit rows = digit_of(p, p.rows), columns = digit_of(p, p.columns), depth = digit_of(p, p.depth);
  const Digit inner = digit_of(p, p.batch), outer = digit_of(p, p.batch, 1);
  if (is_sliver(p) || depth.size == 0 || columns.step.out > 1 || p.batch.size > INT32_MAX) return false;
  if (rows.step.bias || inner.step.bias || outer.step.bias) return false;
  MappedJob<T> job{};
  if (!map_matrices(job.a, p, t.a, &Step::a, rows, depth, kBox)) return false;
  if (!map_matrices(job.b, p, t.b, &Step::b, columns, depth, kBox)) return false;
  if (columns.size == 1 || !map_matrices(job.out, p, t.out, &Step::out, rows, columns, 16)) job.unmapped_out = t.out;
  job.bias = t.bias;
  job.bias_stride = columns.step.bias;
  job.out_strides[0] = rows.step.out, job.out_strides[1] = inner.step.out, job.out_strides[2] = outer.step.out;
  job.rows = int(rows.size), job.columns = int(columns.size);
  job.inner_batch = int(inner.size), job.outer_batch = int(outer.size);

  const int processors = multiprocessors();
  const Cut cut = best_cut(p, processors);
  job.parts = cut.parts > 1 ? t.parts : nullptr;
  job.pair = cut.pair, job.splits = cut.splits, job.tiles = cut.clusters(p);
  job.steps = int(ceil_div(depth.size, kBox)), job.steps_each = int(cut.steps(p));
  job.row_tiles = int(cut.row_tiles(p)), job.column_tiles = int(ceil_div(columns.size, cut.columns));
  if (cut.columns == 256) launch_shape<TileShape<2, 256>>(job, processors, stream);
  else if (cut.rows == 128) launch_shape<TileShape<2, 128>>(job, processors, stream);
  else if (cut.columns == 128) launch_shape<TileShape<1, 128>>(job, processors, stream);
  else launch_shape<TileShape<1, 64>>(job, processors, stream);
  if (job.parts) join_parts(t, p, cut.parts, stream);
  return true;
}

}  // namespace hopper
