// The Hopper product of plain matrices, which one thread has the copy engine fetch. Two blocks of a cluster may pair
// up: they work on the same columns, and each loads half of b for both. With few tiles, the blocks of a cluster also
// split the depth, and add up their sums through each other's shared memory.
#pragma once
#include "product_hopper.cuh"

namespace hopper {

struct Mapped {
  CUtensorMap map;
  int batched[2];  // 0 along a batch digit that it is broadcast over
  bool transposed;
};

template <class T>
struct MappedJob {
  Mapped a, b, out;
  T* unmapped_out;  // where the rows of the output are not aligned
  float* parts;     // in place of the output, where the depth is split among more blocks than a cluster has
  const T* bias;
  int64_t out_strides[3], bias_stride;  // of the rows and the two batch digits; of the columns
  int64_t tiles;                        // counted by clusters, as are row_tiles
  int rows, columns, row_tiles, column_tiles, inner_batch, outer_batch;
  int steps, steps_each, stages, pair, splits;

  KV_SHARED_INLINE int cluster() const { return pair * splits; }
  KV_INLINE int rank() const { return blockIdx.x & (cluster() - 1); }
};

// A block's share of a tile.
struct Share {
  int4 corner;   // x and y: the first column and row; z and w: the batch digits
  int64_t part;  // the number of its matrix among those of all parts
  int first, steps;
};

template <class Shape, class T, class Work>
KV_INLINE void for_each_share(const MappedJob<T>& job, Work work) {
  const int half = job.rank() % job.pair, split = job.rank() / job.pair;
  for (int64_t tile = blockIdx.x / job.cluster(); tile < job.tiles; tile += gridDim.x / job.cluster()) {
    int64_t rest = tile;
    const int64_t within = take_digit(rest, int64_t(job.row_tiles) * job.column_tiles), part = rest;
    const TileIndex index = banded(within, job.row_tiles, job.column_tiles, 8);
    const int inner = int(take_digit(rest, job.inner_batch)), outer = int(take_digit(rest, job.outer_batch));
    const int first = int(rest + split) * job.steps_each;
    work(Share{{int(index.column) * Shape::kColumns, int(index.row * job.pair + half) * Shape::kRows, inner, outer},
               part, first, min(job.steps_each, job.steps - first)});
  }
}

KV_INLINE int4 box_at(const Mapped& operand, int line, int depth, int4 corner) {
  const int z = corner.z * operand.batched[0], w = corner.w * operand.batched[1];
  return operand.transposed ? int4{line, depth, z, w} : int4{depth, line, z, w};
}

template <class Shape, class T>
KV_INLINE void fetch_boxes(const MappedJob<T>& job, typename Shape::Shared& shared) {
  const uint16_t both = job.pair == 2 ? 3 << (job.rank() & ~1) : 0;
  Turn turn;
  for_each_share<Shape>(job, [&](const Share& share) {
    for (int step = 0; step < share.steps; ++step, turn.advance(job.stages)) {
      const int depth = (share.first + step) * kBox;
      auto& stage = shared.stage(turn.stage);
      Barrier& full = shared.full[turn.stage];
      shared.empty[turn.stage].wait(turn.parity ^ 1);
      full.arrive_expecting(sizeof stage);
      for (int i = job.rank() % job.pair; i < Shape::kColumns / kBox; i += job.pair)
        load(stage.b[i], job.b.map, box_at(job.b, share.corner.x + i * kBox, depth, share.corner), full, both);
      for (int i = 0; i < Shape::kGroups; ++i)
        load(stage.a[i], job.a.map, box_at(job.a, share.corner.y + i * kBox, depth, share.corner), full);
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
  if (!has_rows || threadIdx.x / 32 % job.splits != job.rank() / job.pair) return false;
#pragma unroll 1
  for (int other = job.pair; other < job.cluster(); other += job.pair) {
    float4 theirs[kFours];
#pragma unroll
    for (int i = 0; i < kFours; ++i) theirs[i] = read_in(job.rank() ^ other, mine + i * kThreads);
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
                        int row, int4 corner) {
  const int lane = threadIdx.x % 32;
  if (job.bias) add_bias(sums, job.bias, job.bias_stride, corner.x, job.columns);
#pragma unroll
  for (int box = 0; box < Shape::kColumns / kBox; ++box) {
    Sheet& sheet = sheets[sent++ % kSheets];
    const int column = corner.x + box * kBox;
    if (lane == 0) wait_for_stores<kSheets - 1>();
    __syncwarp();
    fill_sheet<T>(sheet, sums, box);
    fence_copies();
    __syncwarp();
    if (!job.unmapped_out) {
      if (lane == 0) store(job.out.map, {column, row, corner.z, corner.w}, sheet);
      continue;
    }
    T* out = job.unmapped_out + row * job.out_strides[0] + corner.z * job.out_strides[1] +
             corner.w * job.out_strides[2] + column + lane;
    const int count = min(16, job.rows - row);
#pragma unroll 2
    for (int down = 0; down < count; ++down, out += job.out_strides[0]) {
      if (column + lane < job.columns) out[0] = element_of<T>(sheet, down, lane);
      if (column + lane + 32 < job.columns) out[32] = element_of<T>(sheet, down, lane + 32);
    }
  }
}

template <class Shape, class T>
KV_INLINE void multiply_boxes(const MappedJob<T>& job, typename Shape::Shared& shared) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const auto release = [&](Barrier& empty) {
    if (lane < job.pair) empty.arrive_in(job.rank() ^ lane);
  };
  Turn turn;
  int sent = 0;
  for_each_share<Shape>(job, [&](const Share& share) {
    typename Shape::Sums sums = {};
    const auto add = [&](auto a, auto b) {
      sweep<T, Shape, decltype(a)::value, decltype(b)::value, false>(sums, shared, turn, job.stages, share.steps,
                                                                     release);
    };
    if (job.a.transposed && job.b.transposed) add(std::true_type{}, std::true_type{});
    else if (job.a.transposed) add(std::true_type{}, std::false_type{});
    else if (job.b.transposed) add(std::false_type{}, std::true_type{});
    else add(std::false_type{}, std::false_type{});
    const int row = share.corner.y + 16 * warp;
    if constexpr (Shape::kColumns < 256) {  // which leaves no registers for it
      if (job.splits > 1 && !join_splits<Shape>(sums, job, shared, row < job.rows)) return;
      if (job.parts) {
        float* const part = job.parts + share.part * job.rows * job.columns;
        return write_part(part, sums, row, share.corner.x, job.rows, job.columns);
      }
    }
    if (row < job.rows) send_off<Shape>(sums, job, shared.sheets[warp], sent, row, share.corner);
  });
  wait_for_stores<0>();
}

template <class Shape, class T>
__global__ void __launch_bounds__(32 * (Shape::kWarps + 1), 3 - Shape::kGroups)
    mapped_product(const __grid_constant__ MappedJob<T> job) {
  if constexpr (kIsBuilt) {
    const bool fetches = uniform(threadIdx.x / 32) == Shape::kWarps;
    if (fetches && threadIdx.x % 32 == 0) prefetch(job.a.map), prefetch(job.b.map);
    auto& shared = Shape::shared(1, Shape::kWarps * job.pair);
    if (job.pair > 1) sync_cluster();
    else __syncthreads();
    await_earlier_kernels();
    if (fetches) {
      if (threadIdx.x % 32 == 0) fetch_boxes<Shape>(job, shared);
      __syncwarp();
      if (job.splits > 1) sync_cluster();
    } else {
      multiply_boxes<Shape>(job, shared);
    }
    if (job.cluster() > 1) sync_cluster();  // other blocks may still be using this one's barriers and sums
  }
}

}  // namespace hopper
