// Decides whether TMA can read a product's operands, and if so how to cut it into tiles.
#pragma once
#include <algorithm>
#include <utility>

#include "product_mapped.cuh"

namespace hopper {

constexpr int64_t kCacheBytes = 50 << 20;

struct Cut {
  int rows, columns;
  int step_time, tile_time;  // in ns on an H200: for a step of a half type, and for the rest of a tile
  int pair = 1, splits = 1, parts = 1;
  bool turned = false;
  int depth = kBox;  // of a step, which takes 128 bytes of each line

  int64_t row_tiles(const Product& p) const { return ceil_div(p.rows.size, rows * pair); }
  int64_t clusters(const Product& p) const {
    return p.batch.size * row_tiles(p) * ceil_div(p.columns.size, columns) * parts;
  }
  int64_t blocks(const Product& p) const { return clusters(p) * pair * splits; }
  int64_t steps(const Product& p) const { return ceil_div(p.depth.size, depth * splits * parts); }

  int64_t time(const Product& p, int processors) const {
    constexpr int kCacheRate = 13500, kMemoryRate = 4200;  // bytes a ns
    // Clusters of more than two do not find room on all multiprocessors.
    const int64_t waves = ceil_div(blocks(p), splits > 2 ? processors * 3 / 4 : processors);
    const int64_t arriving = lesser(blocks(p), processors) * (lesser(rows, p.rows.size) + columns) * 2 * kBox;
    const int64_t multiplying = waves * steps(p) * std::max<int64_t>(step_time, arriving / kCacheRate);
    const int64_t reading = p.batch.size * (p.rows.size + p.columns.size) * p.depth.size * (128 / depth) / kMemoryRate;
    const int64_t rest = tile_time + (splits > 1 ? 500 + rows * columns / 16 : 0);
    return std::max(multiplying + waves * rest, reading + rest) + (parts > 1 ? 3000 : 0);
  }
};

template <class Job>
Cut best_cut(const Product& p, int processors) {
  constexpr Cut kTiles[] = {{128, 256, 590, 3200}, {128, 192, 440, 2600}, {128, 160, 370, 2600}, {128, 128, 320, 1600},
                            {64, 192, 260, 1300},  {64, 128, 155, 1100},  {64, 64, 135, 700}};
  Cut best{};
  const auto consider = [&](const Cut& cut) {
    if (!best.rows || cut.time(p, processors) < best.time(p, processors)) best = cut;
  };
  for (Cut cut : kTiles) {
    cut.depth = Job::kDepth;
    if (Job::kIsScaled && cut.columns != cut.rows) continue;  // it holds each sum three times
    if (cut.columns % kBox && digit_of(p, p.depth).step.b != 1) continue;  // a transposed b comes in whole boxes
    consider(cut);
    if (cut.columns > 128) continue;
    for (cut.splits = 2; cut.splits <= 8; cut.splits *= 2) consider(cut);
    cut.splits = 1;
    cut.parts = int(std::clamp<int64_t>(processors / cut.blocks(p), 1, p.splits));
    consider(cut);
  }
  if (Job::kIsScaled) return best;
  // A pair spares the cache, which pays on a long depth. With an odd count of row tiles, one block would be idle.
  if (best.columns % 128 == 0 && best.splits == 1 && best.steps(p) >= 32 && best.row_tiles(p) % 2 == 0) best.pair = 2;
  return best;
}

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

// With a and b in each other's places.
inline Product turned(Product p) {
  std::swap(p.rows, p.columns);
  for (Digit& digit : p.digits) std::swap(digit.step.a, digit.step.b);
  return p;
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
  return launch_mapped(t, p, best_cut<MappedJob<T>>(p, processors), processors, stream);
}

}  // namespace hopper
