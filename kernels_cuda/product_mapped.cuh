// The Hopper product of plain matrices, which one thread has TMA fetch. Two blocks of a cluster may pair
// up: they work on the same columns, and each loads half of b for both. With few tiles, the blocks of a cluster also
// split the depth, and add up their sums through each other's shared memory.
//
// A tile is 64 or 128 rows high, but any multiple of 16 wide. So a product with few rows may be turned: a and b change
// places, and the sums are transposed on their way out.
//
// A job that extends `MappedJob` may overload `for_each_share`, to deal out tiles in its own way, and `add_stages`.
#pragma once
#include "product_maps.cuh"

namespace hopper {

template <class T>
struct MappedJob {
  using Result = T;
  static constexpr int kDepth = kBox;  // of a stage
  static constexpr bool kIsScaled = false;  // each stage has scales, and so sums of its own
  template <class Shape>
  static constexpr bool kTakes = Shape::kGroups > 1 || Shape::kColumns < 256;

  Mapped a, b, out;
  T* results;
  bool out_is_mapped;  // its rows are aligned
  bool is_turned;      // then they are too, and the rows here are its columns
  bool has_one_tile;   // each block, which then gains nothing from storing by TMA
  float* parts;        // in place of the output, where the depth is split among more blocks than a cluster has
  const T* bias;
  int64_t out_strides[3], bias_stride;  // of the output's rows and the two batch digits; of its columns
  Divisor in_a_matrix, in_a_band, band, last_band, inner_batch, outer_batch;
  int tiles, bands;  // tiles are counted by clusters. All bands of rows but the last are whole
  int rows, columns, steps, steps_each;
  int width;  // of a tile
  Ring ring;
  int pair_bits, cluster_bits;

  KV_INLINE int rank() const { return blockIdx.x & (1 << cluster_bits) - 1; }
  KV_INLINE int half() const { return rank() & pair_bits; }
  KV_INLINE int split() const { return rank() >> pair_bits; }
  KV_INLINE int splits() const { return 1 << cluster_bits - pair_bits; }
};

// Only such a job has a bias, or is turned.
template <class Job>
constexpr bool kIsPlain = std::is_same_v<Job, MappedJob<typename Job::Result>>;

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
    work(Share{{int(column) * job.width, ((row << job.pair_bits) + job.half()) * Shape::kRows, inner, outer},
               part, first * Depth, min(job.steps_each, job.steps - first), job.rows, 0});
  }
}

// A whole warp walks the steps, as one thread on its own would take longer over each than the copies do.
template <class Shape, bool TransposedA, bool TransposedB, bool Paired, class Job>
KV_INLINE void fetch_steps(const Job& job, const Share& share, typename Shape::Shared& shared, Turn& turn) {
  const int4 corner = share.corner;
  const int own = Paired ? job.half() * (job.width / 2) : 0;  // the first line of b that this block asks for
  const Lines a(job.a, corner.y, corner.z, corner.w), b(job.b, corner.x + own, corner.z, corner.w);
  const uint16_t both = 3 << (job.rank() & ~1);
  const int bytes = job.a.bytes_from(corner.y) + job.b.bytes_from(corner.x) +
                    (Paired ? job.b.bytes_from(corner.x + job.width / 2) : 0);
  await_earlier_kernels();
#pragma unroll 1
  for (int step = 0; step < share.steps; ++step, turn.advance(job.ring.stages)) {
    const int depth = share.first + step * Job::kDepth;
    auto& stage = shared.stage(job.ring, turn.stage);
    Barrier& full = shared.full[turn.stage];
    shared.empty[turn.stage].wait(turn.parity ^ 1);
    if (!is_elected()) continue;
    full.arrive_expecting(bytes);
    if constexpr (Paired) b.fetch<TransposedB, Shape::kBoxes / 2>(&stage.b[0][0] + own, depth, full, both);
    else b.fetch<TransposedB, Shape::kBoxes>(stage.b, depth, full, job.b.once);
    a.fetch<TransposedA, Shape::kGroups>(stage.a, depth, full, job.a.once);
  }
}

template <class Shape, class Job>
KV_INLINE void fetch_boxes(const Job& job, typename Shape::Shared& shared) {
  constexpr bool kMayTranspose = !Job::kIsScaled;
  Turn turn;
  for_each_share<Shape, Job::kDepth>(job, shared, [&](const Share& share) {
    with_bool(kMayTranspose && job.a.transposed, [&](auto a) {
      with_bool(kMayTranspose && job.b.transposed, [&](auto b) {
        with_bool(job.pair_bits, [&](auto paired) {
          fetch_steps<Shape, decltype(a)::value, decltype(b)::value, decltype(paired)::value>(job, share, shared, turn);
        });
      });
    });
  });
}

// Leaves this warp's sums where the stages were. True if this block is to finish its rows: it then has their totals.
template <class Shape, class T>
KV_INLINE bool join_splits(typename Shape::Sums& sums, const MappedJob<T>& job, typename Shape::Shared& shared,
                           bool has_rows) {
  constexpr int kFours = Shape::kColumns / 8, kTogether = kFours == 16 ? 16 : 8, kThreads = 32 * Shape::kWarps;
  float4* const mine = reinterpret_cast<float4*>(&shared + 1) + threadIdx.x;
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
#pragma unroll
    for (int first = 0; first < kFours; first += kTogether) {
      float4 theirs[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i)
        theirs[i] = read_in(job.rank() ^ other << job.pair_bits, mine + (first + i) * kThreads);
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        float* const four = sums + 4 * (first + i);
        four[0] += theirs[i].x, four[1] += theirs[i].y, four[2] += theirs[i].z, four[3] += theirs[i].w;
      }
    }
  }
  return true;
}

// Each warp sends off its own 16 rows, while the next tile's operands are already arriving. Its columns stop at `end`.
template <class Shape, class Job>
KV_INLINE void send_off(typename Shape::Sums& sums, const Job& job, Sheet (&sheets)[kSheets], int& sent,
                        int row, int last, int end, int4 corner) {
  using T = typename Job::Result;
  const int lane = threadIdx.x % 32, count = min(16, last - row);
  const int64_t step = job.out_strides[0];
  T* const matrix = job.results + corner.z * job.out_strides[1] + corner.w * job.out_strides[2];
#pragma unroll
  for (int box = 0; box < Shape::kBoxes; ++box) {
    const int column = corner.x + box * kBox;
    if (column >= end) break;
    Sheet& sheet = sheets[sent % kSheets];  // only TMA's stores count, as the wait knows of no others
    if (lane == 0) wait_for_stores<kSheets - 1>();
    __syncwarp();
    if (kIsPlain<Job> && job.is_turned) {
      for_each_turned_pack<T>(sheet, sums, box, [&](int across, uint4 pack) {
        if ((lane & 8) < count && corner.x + across < end)
          *reinterpret_cast<uint4*>(matrix + (corner.x + across) * step + row + (lane & 8)) = pack;
      });
      continue;
    }
    fill_sheet<T>(sheet, sums, box);
    // TMA stops only at the map's end.
    const bool by_engine = job.out_is_mapped && !job.has_one_tile && (count == 16 || last == job.rows) &&
                           (column + kBox <= end || end == job.columns);
    if (by_engine) fence_copies();
    __syncwarp();
    T* out = matrix + row * step + column;
    if (!job.out_is_mapped) {
#pragma unroll 2
      for (int down = 0; down < count; ++down, out += step) {
        if (column + lane < end) out[lane] = element_of<T>(sheet, down, lane);
        if (column + lane + 32 < end) out[lane + 32] = element_of<T>(sheet, down, lane + 32);
      }
    } else if (by_engine) {
      if (lane == 0) store(job.out.map, {column, row, corner.z * job.out.batched[0], corner.w}, sheet);
      ++sent;
    } else {
#pragma unroll
      for (int down = lane / 8, pack = lane % 8; down < 16; down += 4) {
        if (down < count && column + 8 * pack < end)
          reinterpret_cast<uint4*>(out + down * step)[pack] = sheet[down][pack ^ down % 8];
      }
    }
  }
}

template <class Shape, class T, class Release>
KV_INLINE void add_stages(typename Shape::Sums& sums, const MappedJob<T>& job, const Share& share,
                          typename Shape::Shared& shared, Turn& turn, Release release) {
  const auto add = [&](auto transposed_b, auto spare) {
    constexpr bool kTransposedB = decltype(transposed_b)::value;
    constexpr int kSpare = decltype(spare)::value;
    with_bool(job.a.transposed, [&](auto a) {
      sweep<T, Shape, decltype(a)::value, kTransposedB, false, kSpare>(sums, shared, turn, job.ring, share.steps,
                                                                       release);
    });
  };
  if (job.b.transposed) add(std::true_type{}, Width<0>{});
  else Shape::with_spare(job.width, [&](auto spare) { add(std::false_type{}, spare); });
}

template <class Shape, class Job>
KV_INLINE void multiply_boxes(const Job& job, typename Shape::Shared& shared) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const auto release = [&](Barrier& empty) {
    if constexpr (Job::kIsScaled && Shape::kColumns <= 128) {  // its blocks never pair up
      if (lane == 0) empty.arrive();
    } else if (lane <= job.pair_bits) {
      empty.arrive_in(job.rank() ^ lane);
    }
  };
  Turn turn;
  int sent = 0;
  for_each_share<Shape, Job::kDepth>(job, shared, [&](const Share& share) {
    const int row = share.corner.y + 16 * warp;
    typename Shape::Sums sums = {};
    await_earlier_kernels();
    const bool has_bias = kIsPlain<Job> && job.bias && job.split() == 0;
    Bias<typename Job::Result, Shape::kBoxes> bias;
    if (has_bias) {
      bias.read(job.bias, job.bias_stride, job.is_turned ? row : share.corner.x, job.is_turned ? job.rows : job.columns,
                job.is_turned);
    }
    if (Shape::kGroups > 1 && !share.tail && share.corner.y + kBox * uniform(warp / 4) >= share.last) {
      // A warpgroup with no rows leaves the tensor cores to the other.
#pragma unroll 1
      for (int step = 0; step < share.steps; ++step, turn.advance(job.ring.stages)) {
        shared.full[turn.stage].wait(turn.parity);
        __syncwarp();
        release(shared.empty[turn.stage]);
      }
    } else {
      add_stages<Shape>(sums, job, share, shared, turn, release);
    }
    if (has_bias) bias.add_to(sums, job.is_turned);
    if (job.ring.covers_sheets) wait_at(1, 32 * Shape::kWarps);
    const int end = min(share.corner.x + job.width, job.columns);
    if constexpr (Shape::kColumns <= 192) {  // wider tiles leave no registers for it
      if (job.splits() > 1 && !join_splits<Shape>(sums, job, shared, row < job.rows)) return;
      if (job.parts) {
        float* const part = job.parts + int64_t(share.part) * job.rows * job.columns;
        return write_sums(part, job.columns, sums, row, share.corner.x, job.rows, end);
      }
    }
    if (row < share.last) send_off<Shape>(sums, job, shared.sheets[warp], sent, row, share.last, end, share.corner);
  });
  wait_for_stores<0>();
}

// Such a block has a whole warpgroup that fetches, as only that can give up its registers.
template <class Shape, class Job>
constexpr bool kNeedsRegisters = Shape::kGroups > 1 && (Job::kIsScaled || Shape::kColumns == 256);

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
    if (warp >= Shape::kWarps) {
      if constexpr (kNeedsRegisters<Shape, Job>) keep_registers<Job::kIsScaled ? 24 : 40>();
      if (fetches) fetch_boxes<Shape>(job, shared);
      __syncwarp();
      if (job.splits() > 1) sync_cluster();
    } else {
      if constexpr (kNeedsRegisters<Shape, Job>) take_registers<Job::kIsScaled ? 240 : 232>();
      multiply_boxes<Shape>(job, shared);
    }
    if (job.cluster_bits) meet_cluster();  // other blocks may still be using this one's barriers and sums
  }
}

}  // namespace hopper
