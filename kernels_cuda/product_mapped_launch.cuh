// Decides whether TMA can read a product's operands, and if so describes its tiles and launches them.
#pragma once
#include <utility>

#include "product_cut.cuh"
#include "product_mapped.cuh"

namespace hopper {

constexpr int64_t kCacheBytes = 50 << 20;

template <class Shape, class Job>
void launch_shape(Job& job, const Cut& cut, int processors, cudaStream_t stream) {
  const int cluster = cut.pair * cut.splits;
  const int resident = Shape::kGroups == 1 && int64_t(job.tiles) * cluster > processors ? 2 : 1;
  // A cluster that splits the depth takes a single tile.
  const int64_t clusters = cut.splits > 1 ? job.tiles : lesser(job.tiles, resident * processors / cluster);
  job.has_one_tile = clusters == job.tiles;
  job.ring = Shape::ring(resident, cut.columns, job.has_one_tile);
  launch_early(mapped_product<Shape, Job>, job, clusters * cluster, kMappedThreads<Shape, Job>,
               Shape::bytes(job.ring), cluster, stream);
}

// Whether each side is one digit, and the product is of a kind that is worth tiles.
inline bool is_mappable(const Product& p) {
  if (p.rows.count > 1 || p.columns.count > 1 || p.depth.count != 1 || p.batch.count > 2) return false;
  if (is_sliver(p) || p.depth.size == 0 || digit_of(p, p.columns).step.out > 1) return false;
  return !(digit_of(p, p.rows).step.bias || digit_of(p, p.batch).step.bias || digit_of(p, p.batch, 1).step.bias);
}

// Fills in the job, but for its parts and its bias. False if TMA cannot read an operand.
template <class T, class In>
bool describe(MappedJob<T>& job, T* out, const Operands<In>& t, const Product& p, const Cut& cut) {
  const Digit rows = digit_of(p, p.rows), columns = digit_of(p, p.columns), depth = digit_of(p, p.depth);
  const Digit inner = digit_of(p, p.batch), outer = digit_of(p, p.batch, 1);
  if (cut.blocks(p) >= 1 << 30) return false;
  // Lines that are not fetched reach only sums that are not written.
  if (!map_matrices(job.a, p, t.a, &Step::a, rows, depth, cut.rows, true)) return false;
  if (!map_matrices(job.b, p, t.b, &Step::b, columns, depth, cut.columns / cut.pair, true)) return false;
  const auto is_large = [&](const Digit& side) { return side.size * depth.size * sizeof(In) > kCacheBytes; };
  job.a.once = columns.size <= cut.columns && is_large(rows), job.b.once = cut.row_tiles(p) == 1 && is_large(columns);
  job.results = out, job.width = cut.columns, job.is_turned = cut.turned;
  // TMA stores 16 bytes at a time, even past the end of a lone row.
  job.out_is_mapped =
      !cut.turned && columns.size % 8 == 0 && map_matrices(job.out, p, out, &Step::out, rows, columns, 16, false);
  job.out_strides[0] = (cut.turned ? columns : rows).step.out;
  job.out_strides[1] = inner.step.out, job.out_strides[2] = outer.step.out;
  job.rows = int(rows.size), job.columns = int(columns.size);
  job.steps = int(ceil_div(depth.size, cut.depth)), job.steps_each = int(cut.steps(p));
  job.pair_bits = log2_ceil(cut.pair), job.cluster_bits = log2_ceil(cut.pair * cut.splits);
  const int64_t high = cut.row_tiles(p), wide = ceil_div(columns.size, cut.columns), band = lesser(high, 16 / cut.pair);
  job.tiles = int(cut.clusters(p)), job.bands = int(ceil_div(high, band));
  job.in_a_matrix = Divisor(high * wide), job.in_a_band = Divisor(band * wide);
  job.band = Divisor(band), job.last_band = Divisor(high - (job.bands - 1) * band);
  job.inner_batch = Divisor(inner.size), job.outer_batch = Divisor(outer.size);
  return true;
}

template <class Job>
void launch_cut(Job& job, const Cut& cut, int processors, cudaStream_t stream) {
  with_columns(cut.columns, [&](auto columns) {
    const auto launch = [&](auto shape) {
      if constexpr (Job::template kTakes<decltype(shape)>) launch_shape<decltype(shape)>(job, cut, processors, stream);
    };
    constexpr int kColumns = decltype(columns)::value;
    cut.rows == 128 ? launch(TileShape<2, kColumns>{}) : launch(TileShape<1, kColumns>{});
  });
}

template <class T>
bool launch_mapped(const Operands<T>& t, const Product& p, const Cut& cut, int processors, cudaStream_t stream) {
  MappedJob<T> job{};
  Operands<T> own = t;
  if (cut.turned) std::swap(own.a, own.b);
  if (!describe(job, t.out, own, cut.turned ? turned(p) : p, cut)) return false;
  job.parts = cut.parts > 1 ? t.parts : nullptr;
  job.bias = job.parts ? nullptr : t.bias;
  job.bias_stride = digit_of(p, p.columns).step.bias;
  launch_cut(job, cut, processors, stream);
  if (job.parts) join_parts(t, p, cut.parts, false, stream);
  return true;
}

template <class T>
bool launch_mapped(const Operands<T>& t, const Product& p, cudaStream_t stream) {
  if (!is_mappable(p)) return false;
  const int processors = multiprocessors();
  // A turned tile is written in packs.
  int64_t starts = p.columns.size | digit_of(p, p.rows).step.out;
  for (int i = 0; i < 2; ++i) starts |= digit_of(p, p.batch, i).step.out;
  const bool may_turn = p.rows.size < p.columns.size && starts % 8 == 0 && is_aligned(t.out);
  return launch_mapped(t, p, known_cut<MappedJob<T>>(p, processors, 256, may_turn), processors, stream);
}

}  // namespace hopper
