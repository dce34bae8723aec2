// The Hopper product of plain matrices, which one thread has TMA fetch. Two blocks of a cluster may pair
// up: they work on the same columns, and each loads half of b for both. With few tiles, the blocks of a cluster also
// split the depth, and add up their sums through each other's shared memory.
//
// A job that extends `MappedJob` may overload `for_each_share`, to deal out tiles in its own way, and `add_stages`.
#pragma once
#include "product_hopper.cuh"

namespace hopper {

struct Mapped {
  // TMA takes 4 ns over each line past the end, and under 1 over any other. So a short last tile has a map of its own.
  CUtensorMap map, short_map;
  int short_line;  // where that tile begins, or -1
  int bytes, short_bytes;
  int batched[2];  // 0 along a batch digit that it is broadcast over
  int boxes;       // that a block asks for at each step. Unless it is transposed, one holds all its lines
  bool transposed;

  KV_INLINE int bytes_from(int line) const { return line == short_line ? short_bytes : bytes; }
};

template <class T>
struct MappedJob {
  using Result = T;
  static constexpr int kDepth = kBox;  // of a stage
  static constexpr bool kIsScaled = false;  // each stage has scales, and so sums of its own

  Mapped a, b, out;
  T* results;
  bool out_is_mapped;  // its rows are aligned
  bool b_once;         // it is read once and is too large for the cache, so it should be the first to leave
  float* parts;        // in place of the output, where the depth is split among more blocks than a cluster has
  const T* bias;
  int64_t out_strides[3], bias_stride;  // of the rows and the two batch digits; of the columns
  Divisor in_a_matrix, in_a_band, band, last_band, inner_batch, outer_batch;
  int tiles, bands;  // tiles are counted by clusters. All bands of rows but the last are whole
  int rows, columns, steps, steps_each, stages;
  int pair_bits, cluster_bits;

  KV_INLINE int rank() const { return blockIdx.x & (1 << cluster_bits) - 1; }
  KV_INLINE int half() const { return rank() & pair_bits; }
  KV_INLINE int split() const { return rank() >> pair_bits; }
  KV_INLINE int splits() const { return 1 << cluster_bits - pair_bits; }
};

// A block's share of a tile.
struct Share {
  int4 corner;  // x and y: the first column and row; z and w: the batch digits
  int part;     // the number of its matrix among those of all parts
  int first, steps;  // its first depth
  int last;          // rows from this one on are not its to write
  int tail;          // where the depth ends inside the last step but the operands do not, the depths in that step
};

// Tiles that run together lie in a band of rows, so that they find each other's operands in L2.
template <class Shape, int Depth, class T, class Work>
KV_INLINE void for_each_share(const MappedJob<T>& job, typename Shape::Shared&, Work work) {
#pragma unroll 1
  for (unsigned tile = blockIdx.x >> job.cluster_bits; tile < job.tiles; tile += gridDim.x >> job.cluster_bits) {
    unsigned rest = tile, band = job.in_a_matrix.take(rest), column = job.in_a_band.take(band);
    const int row = band * job.band.size + (band + 1 < job.bands ? job.band : job.last_band).take(column), part = rest;
    const int inner = job.inner_batch.take(rest), outer = job.outer_batch.take(rest);
    const int first = (rest + job.split()) * job.steps_each;
    work(Share{{int(column) * Shape::kColumns, ((row << job.pair_bits) + job.half()) * Shape::kRows, inner, outer},
               part, first * Depth, min(job.steps_each, job.steps - first), job.rows, 0});
  }
}

template <int Most>
KV_INLINE void fetch_lines(Box* to, const Mapped& operand, int line, int depth, int4 corner, Barrier& full,
                           uint16_t blocks, bool once) {
  const int z = corner.z * operand.batched[0], w = corner.w * operand.batched[1];
  const CUtensorMap& map = line == operand.short_line ? operand.short_map : operand.map;
  load(to, map, operand.transposed ? int4{line, depth, z, w} : int4{depth, line, z, w}, full, blocks, once);
#pragma unroll
  for (int i = 1; i < Most; ++i)
    if (i < operand.boxes) load(to + i, operand.map, {line + i * kBox, depth, z, w}, full, blocks);
}

// A whole warp walks the steps, as one thread on its own would take longer over each than the copies do.
template <class Shape, class Job>
KV_INLINE void fetch_boxes(const Job& job, typename Shape::Shared& shared) {
  constexpr int kWide = Shape::kBoxes;
  const uint16_t both = job.pair_bits ? 3 << (job.rank() & ~1) : 0;
  const int own = job.half() * (kWide / 2);
  Turn turn;
  for_each_share<Shape, Job::kDepth>(job, shared, [&](const Share& share) {
    const int bytes = job.a.bytes_from(share.corner.y) + (job.b.bytes_from(share.corner.x) << job.pair_bits);
#pragma unroll 1
    for (int step = 0; step < share.steps; ++step, turn.advance(job.stages)) {
      const int depth = share.first + step * Job::kDepth;
      auto& stage = shared.stage(turn.stage);
      Barrier& full = shared.full[turn.stage];
      shared.empty[turn.stage].wait(turn.parity ^ 1);
      if (!is_elected()) continue;
      full.arrive_expecting(bytes);
      fetch_lines<kWide>(stage.b + own, job.b, share.corner.x + own * kBox, depth, share.corner, full, both,
                         job.b_once);
      fetch_lines<Shape::kGroups>(stage.a, job.a, share.corner.y, depth, share.corner, full, 0, false);
    }
  });
}

// Leaves this warp's sums where the stages were. True if this block is to finish its rows: it then has their totals.
template <class Shape, class T>
KV_INLINE bool join_splits(typename Shape::Sums& sums, const MappedJob<T>& job, typename Shape::Shared& shared,
                           bool has_rows) {
  constexpr int kFours = Shape::kColumns / 8, kThreads = 32 * Shape::kWarps;
  float4* const mine = reinterpret_cast<float4*>(&shared.stage(0)) + threadIdx.x;
  wait_at(1, kThreads);
  if (has_rows) {
#pragma unroll
    for (int i = 0; i < kFours; ++i)
      mine[i * kThreads] = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
  }
  sync_cluster();
  if (!has_rows || (threadIdx.x / 32 & job.splits() - 1) != job.split()) return false;
#pragma unroll 1
  for (int other = 1; other < job.splits(); ++other) {
    float4 theirs[kFours];
#pragma unroll
    for (int i = 0; i < kFours; ++i) theirs[i] = read_in(job.rank() ^ other << job.pair_bits, mine + i * kThreads);
#pragma unroll
    for (int i = 0; i < kFours; ++i) {
      sums[4 * i] += theirs[i].x, sums[4 * i + 1] += theirs[i].y;
      sums[4 * i + 2] += theirs[i].z, sums[4 * i + 3] += theirs[i].w;
    }
  }
  return true;
}

// Each warp sends off its own 16 rows, while the next tile's operands are already arriving.
template <class Shape, class T>
KV_INLINE void send_off(typename Shape::Sums& sums, const MappedJob<T>& job, Sheet (&sheets)[kSheets], int& sent,
                        int row, int last, int4 corner) {
  const int lane = threadIdx.x % 32;
  const bool by_engine = job.out_is_mapped && (last == job.rows || row + 16 <= last);  // it stops only at the map's end
  T* const matrix = job.results + corner.z * job.out_strides[1] + corner.w * job.out_strides[2];
#pragma unroll
  for (int box = 0; box < Shape::kColumns / kBox; ++box) {
    Sheet& sheet = sheets[sent++ % kSheets];
    const int column = corner.x + box * kBox;
    if (lane == 0) wait_for_stores<kSheets - 1>();
    __syncwarp();
    fill_sheet<T>(sheet, sums, box);
    fence_copies();
    __syncwarp();
    if (by_engine) {
      if (lane == 0) store(job.out.map, {column, row, corner.z * job.out.batched[0], corner.w}, sheet);
      continue;
    }
    T* out = matrix + row * job.out_strides[0] + column + lane;
    const int count = min(16, last - row);
#pragma unroll 2
    for (int down = 0; down < count; ++down, out += job.out_strides[0]) {
      if (column + lane < job.columns) out[0] = element_of<T>(sheet, down, lane);
      if (column + lane + 32 < job.columns) out[32] = element_of<T>(sheet, down, lane + 32);
    }
  }
  if constexpr (constexpr int kRest = Shape::kColumns % kBox; kRest > 0) {  // a box would reach into the next tile
    constexpr int kDone = Shape::kColumns - kRest;
    float rest[kRest / 2];
#pragma unroll
    for (int i = 0; i < kRest / 2; ++i) rest[i] = sums[kDone / 2 + i];
    write_sums(matrix, job.out_strides[0], rest, row, corner.x + kDone, last, job.columns);
  }
}

template <class Shape, class T, class Release>
KV_INLINE void add_stages(typename Shape::Sums& sums, const MappedJob<T>& job, const Share& share,
                          typename Shape::Shared& shared, Turn& turn, Release release) {
  const auto add = [&](auto a, auto b) {
    sweep<T, Shape, decltype(a)::value, decltype(b)::value, false>(sums, shared, turn, job.stages, share.steps,
                                                                   release);
  };
  if (job.a.transposed && job.b.transposed) add(std::true_type{}, std::true_type{});
  else if (job.a.transposed) add(std::true_type{}, std::false_type{});
  else if (job.b.transposed) add(std::false_type{}, std::true_type{});
  else add(std::false_type{}, std::false_type{});
}

template <class Shape, class Job>
KV_INLINE void multiply_boxes(const Job& job, typename Shape::Shared& shared) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const auto release = [&](Barrier& empty) {
    if constexpr (Job::kIsScaled) {  // its blocks never pair up
      if (lane == 0) empty.arrive();
    } else if (lane <= job.pair_bits) {
      empty.arrive_in(job.rank() ^ lane);
    }
  };
  Turn turn;
  int sent = 0;
  for_each_share<Shape, Job::kDepth>(job, shared, [&](const Share& share) {
    typename Shape::Sums sums = {};
    // First, so that it arrives while the first stage does.
    if (!Job::kIsScaled && job.bias && job.split() == 0)
      add_bias(sums, job.bias, job.bias_stride, share.corner.x, job.columns);
    if (Shape::kGroups > 1 && !share.tail && share.corner.y + kBox * uniform(warp / 4) >= share.last) {
      // A warpgroup with no rows leaves the tensor cores to the other.
#pragma unroll 1
      for (int step = 0; step < share.steps; ++step, turn.advance(job.stages)) {
        shared.full[turn.stage].wait(turn.parity);
        __syncwarp();
        release(shared.empty[turn.stage]);
      }
    } else {
      add_stages<Shape>(sums, job, share, shared, turn, release);
    }
    const int row = share.corner.y + 16 * warp;
    if constexpr (Shape::kColumns <= 128) {  // wider tiles leave no registers for it
      if (job.splits() > 1 && !join_splits<Shape>(sums, job, shared, row < job.rows)) return;
      if (job.parts) {
        float* const part = job.parts + int64_t(share.part) * job.rows * job.columns;
        return write_sums(part, job.columns, sums, row, share.corner.x, job.rows, job.columns);
      }
    }
    if (row < share.last) send_off<Shape>(sums, job, shared.sheets[warp], sent, row, share.last, share.corner);
  });
  wait_for_stores<0>();
}

// Such a block has a whole warpgroup that fetches, as only that can give up its registers.
template <class Shape, class Job>
constexpr bool kNeedsRegisters = Job::kIsScaled && Shape::kGroups > 1;

template <class Shape, class Job>
constexpr int kMappedThreads = 32 * Shape::kWarps + (kNeedsRegisters<Shape, Job> ? 128 : 32);

template <class Shape, class Job>
__global__ void __launch_bounds__(kMappedThreads<Shape, Job>, 3 - Shape::kGroups)
    mapped_product(const __grid_constant__ Job job) {
  if constexpr (kIsBuilt) {
    const int warp = uniform(threadIdx.x / 32);
    const bool fetches = warp == Shape::kWarps;
    if (fetches && threadIdx.x % 32 == 0) prefetch(job.a.map), prefetch(job.b.map);
    auto& shared = Shape::shared(1, Shape::kWarps << job.pair_bits);
    __syncthreads();
    if (job.pair_bits) meet_cluster();
    await_earlier_kernels();
    if (warp >= Shape::kWarps) {
      if constexpr (kNeedsRegisters<Shape, Job>) keep_registers<24>();
      if (fetches) fetch_boxes<Shape>(job, shared);
      __syncwarp();
      if (job.splits() > 1) sync_cluster();
    } else {
      if constexpr (kNeedsRegisters<Shape, Job>) take_registers<240>();
      multiply_boxes<Shape>(job, shared);
    }
    if (job.cluster_bits) meet_cluster();  // other blocks may still be using this one's barriers and sums
  }
}

}  // namespace hopper
