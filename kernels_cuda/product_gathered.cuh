// The Hopper product of windows. A warpgroup gathers both operands 16 bytes at a time, and no register holds them on
// the way. Their packs lie along the depth, or with `Turned` along the rows of a and the columns of b.
#pragma once
#include "counter.cuh"
#include "product_hopper.cuh"

namespace hopper {

template <class T>
struct GatheredJob {
  Operands<T> t;
  Product p;
  Counter rows, depth;
  Move origin, group, column;  // where the first group begins; a step to the next group, and to the next column
  Divisor column_tiles, row_tiles, groups;
  int columns, tiles, steps_each, stages;
};

struct Gathering {
  Move corner;
  int row, column, part, first, steps;  // `part` is the number of its matrix among those of all parts
};

template <class Shape, class T, class Work>
KV_INLINE void for_each_gathering(const GatheredJob<T>& job, Work work) {
  for (unsigned tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
    unsigned rest = tile;
    const int column = job.column_tiles.take(rest), row = job.row_tiles.take(rest), part = rest;
    Move corner = job.origin;
    corner.add(job.groups.take(rest), job.group);
    const int first = rest * job.steps_each, steps = min(job.steps_each, (job.depth.size + kBox - 1) / kBox - first);
    work(Gathering{corner, row * Shape::kRows, column * Shape::kColumns, part, first, steps});
  }
}

// A thread takes one pack of every 16th line of each box.
template <class Shape, bool Turned, class T>
KV_INLINE void gather(const GatheredJob<T>& job, typename Shape::Shared& shared) {
  constexpr int kEach = Turned ? 1 : 4, kRows = kEach * Shape::kGroups, kColumns = kEach * Shape::kColumns / kBox;
  const int line = threadIdx.x % 128 / 8, pack = threadIdx.x % 8, place = pack ^ line % 8;
  // Its row or column number i within a tile, and the box and line where that meets its depth number j.
  const auto side = [&](int i) { return Turned ? kBox * i + 8 * pack : 16 * i + line; };
  const auto target = [&](Box* boxes, int i, int j) {
    return reinterpret_cast<T*>(&boxes[i / kEach][16 * (Turned ? j : i % 4) + line][place]);
  };
  Turn turn;
  for_each_gathering<Shape>(job, [&](const Gathering& tile) {
    Move rows[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      rows[i] = job.rows.locate(tile.row + side(i), tile.corner);
      if (tile.row + side(i) >= job.rows.size) rows[i].y = 1u << 31;  // no depth brings it back inside
    }
    const unsigned b = tile.corner.b + (tile.column + side(0)) * job.column.b;
    const int columns = job.columns - tile.column - side(0);
#pragma unroll 1
    for (int step = 0; step < tile.steps; ++step, turn.advance(job.stages)) {
      auto& stage = shared.stage(turn.stage);
      shared.empty[turn.stage].wait(turn.parity ^ 1);
#pragma unroll
      for (int j = 0; j < 4 / kEach; ++j) {
        const int index = (tile.first + step) * kBox + (Turned ? 16 * j + line : 8 * pack);
        const Move depth = job.depth.locate(index);
        const bool exists = index < job.depth.size;
        const unsigned height = exists ? job.p.height : 0;
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          const bool inside = rows[i].y + depth.y < height && rows[i].x + depth.x < job.p.width;
          start_copy(target(stage.a, i, j), job.t.a + int(rows[i].a + depth.a), inside);
        }
#pragma unroll
        for (int i = 0; i < kColumns; ++i) {
          const int further = side(i) - side(0);
          const int offset = b + further * job.column.b + depth.b;
          start_copy(target(stage.b, i, j), job.t.b + offset, exists && further < columns);
        }
      }
      shared.full[turn.stage].arrive_after_copies();
    }
  });
  await_copies();
}

// A warp writes its 16 rows from `row` on: in packs along the columns or along the rows, or else one by one.
template <class Shape, class T>
KV_INLINE void scatter(const typename Shape::Sums& sums, const GatheredJob<T>& job, Sheet& sheet, const Gathering& tile,
                       int row) {
  const int lane = threadIdx.x % 32, rows = job.rows.size - row;
  const unsigned start = job.rows.locate(row + lane % 16, tile.corner).out;
  const auto at = [&](unsigned from, int column) { return job.t.out + int(from + column * job.column.out); };
#pragma unroll
  for (int box = 0; box < Shape::kColumns / kBox; ++box) {
    const int first = tile.column + box * kBox;
    if (first >= job.columns) break;
    __syncwarp();
    if (job.p.out.side_run == 8) {
      const int down = lane & 8;
      const unsigned from = __shfl_sync(~0u, start, down);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        unsigned pairs[4];
        as_operand<T>(pairs, sums, 4 * box + i);
        store_matrices<true>(&sheet[0][0] + 32 * i + lane, pairs);
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int column = first + 16 * i + lane / 16 * 8 + lane % 8;
        if (down < rows && column < job.columns)
          *reinterpret_cast<uint4*>(at(from, column)) = (&sheet[0][0])[32 * i + lane];
      }
      continue;
    }
    fill_sheet<T>(sheet, sums, box);
    __syncwarp();
    if (job.p.out.run == 8) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int down = 4 * i + lane / 8, column = first + lane % 8 * 8;
        const unsigned from = __shfl_sync(~0u, start, down);
        if (down < rows && column < job.columns)
          *reinterpret_cast<uint4*>(at(from, column)) = sheet[down][lane % 8 ^ down % 8];
      }
    } else if (lane % 16 < rows) {
      const int count = min(kBox, job.columns - first);
#pragma unroll 4
      for (int i = lane / 16; i < count; i += 2) *at(start, first + i) = element_of<T>(sheet, lane % 16, i);
    }
  }
}

// A zero from outside the image may have met an infinite b, so each NaN that the warp wrote is summed again.
template <class Shape, class T>
KV_INLINE void redo_nans(const GatheredJob<T>& job, const Gathering& tile, int row) {
  const Product& p = job.p;
  const int mine = row + threadIdx.x % 16, end = min(tile.column + Shape::kColumns, job.columns);
  __syncwarp();
  if (mine >= job.rows.size) return;
  const Step start = locate(p, p.rows, mine, locate(p, p.batch, tile.part, p.origin));
#pragma unroll 1
  for (int column = tile.column + threadIdx.x % 32 / 16; column < end; column += 2) {
    const Step at = locate(p, p.columns, column, start);
    if (isnan(widen(job.t.out[at.out]))) job.t.out[at.out] = narrow<T>(sum_directly(job.t, p, at, 0, p.depth.size));
  }
}

template <class Shape, bool Turned, class T>
KV_INLINE void multiply_gathered(const GatheredJob<T>& job, typename Shape::Shared& shared) {
  const int warp = threadIdx.x / 32;
  Turn turn;
  for_each_gathering<Shape>(job, [&](const Gathering& tile) {
    typename Shape::Sums sums = {};
    sweep<T, Shape, Turned, Turned, true>(sums, shared, turn, job.stages, tile.steps, [](Barrier& empty) {
      if (threadIdx.x % 32 == 0) empty.arrive();
    });
    const int row = tile.row + 16 * warp;
    if (row >= job.rows.size) return;
    if (job.t.parts) {
      float* const part = job.t.parts + int64_t(tile.part) * job.rows.size * job.columns;
      if (Turned && job.p.out.across)  // as the result lies, or joining the parts would scatter each element
        return write_sums_turned(part, job.rows.size, sums, row, tile.column, job.rows.size, job.columns);
      return write_sums(part, job.columns, sums, row, tile.column, job.rows.size, job.columns);
    }
    if (job.t.bias) add_bias(sums, job.t.bias + tile.corner.bias, job.column.bias, tile.column, job.columns);
    bool has_nan = false;
    if (!Turned && job.p.omit_outside) {
#pragma unroll
      for (const float sum : sums) has_nan |= sum != sum;
    }
    scatter<Shape>(sums, job, shared.sheets[warp][0], tile, row);
    if (!Turned && __any_sync(~0u, has_nan)) redo_nans<Shape>(job, tile, row);
  });
}

template <class Shape>
constexpr int kGatheringBlocks = Shape::kColumns == kBox ? 2 : 1;  // on a multiprocessor

template <class Shape, bool Turned, class T>
__global__ void __launch_bounds__(128 * (Shape::kGroups + 1), kGatheringBlocks<Shape>)
    gathered_product(const __grid_constant__ GatheredJob<T> job) {
  if constexpr (kIsBuilt) {
    auto& shared = Shape::shared(128, Shape::kWarps);
    __syncthreads();
    await_earlier_kernels();
    if (uniform(threadIdx.x / 128) == Shape::kGroups) gather<Shape, Turned>(job, shared);
    else multiply_gathered<Shape, Turned>(job, shared);
  }
}

}  // namespace hopper
