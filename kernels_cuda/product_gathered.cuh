// The Hopper product of windows. A warpgroup gathers them 16 bytes at a time, and no register holds them on the way.
// The packs lie along the depth, or with `Turned` along the rows. TMA fetches b where a step's depths are evenly spaced
// in it. Else it is gathered too, and its packs lie as those of a do.
#pragma once
#include "counter.cuh"
#include "product_maps.cuh"

namespace hopper {

template <class T>
struct GatheredJob {
  Mapped b;  // its matrices begin at every pack
  bool b_is_mapped;
  Divisor run;  // of evenly spaced depths
  Operands<T> t;
  Product p;
  Counter rows, depth;
  Move origin, group, column;  // where the first group begins; a step to the next group, and to the next column
  Divisor column_tiles, row_tiles, groups;
  int columns, tiles, steps_each;
  int width;  // of a tile
  Ring ring;
};

struct Gathering {
  Move corner;
  int row, column, end;  // its columns stop at `end`
  int part;              // the number of its matrix among those of all parts
  int first, steps;
};

template <class Shape, class T, class Work>
KV_INLINE void for_each_gathering(const GatheredJob<T>& job, Work work) {
  for (unsigned tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
    unsigned rest = tile;
    const int column = job.column_tiles.take(rest), row = job.row_tiles.take(rest), part = rest;
    Move corner = job.origin;
    const int across = column * job.width;
    corner.add(job.groups.take(rest), job.group);
    const int first = rest * job.steps_each, steps = min(job.steps_each, (job.depth.size + kBox - 1) / kBox - first);
    const int end = min(across + job.width, job.columns);
    work(Gathering{corner, row * Shape::kRows, across, end, part, first, steps});
  }
}

template <class Shape, class T>
KV_INLINE void fetch_filters(const GatheredJob<T>& job, const Gathering& tile, int depth, Box* to, Barrier& full) {
  unsigned runs = depth;
  const int within = job.run.take(runs);
  const Lines lines(job.b, tile.column, job.depth.locate(depth - within, tile.corner).b / 8, 0);
  full.arrive_expecting(job.b.bytes_from(tile.column));
  with_bool(job.b.transposed, [&](auto b) { lines.fetch<decltype(b)::value, Shape::kBoxes>(to, within, full); });
}

// Turned, the eight lanes of a line all need its four depths of a step. Each locates one.
template <int Count>
KV_INLINE void locate_depths(Move (&depths)[Count], const Counter& depth, int first) {
  const Move own = depth.locate(first + 16 * (threadIdx.x % Count));
#pragma unroll
  for (int j = 0; j < Count; ++j) {
    const auto from = [&](unsigned number) { return Count > 1 ? __shfl_sync(~0u, number, j, 8) : number; };
    depths[j].a = from(own.a), depths[j].y = from(own.y), depths[j].x = from(own.x);
  }
}

// A thread takes one pack of every 16th line of each box.
template <class Shape, bool Turned, bool BIsMapped, class T>
KV_INLINE void gather(const GatheredJob<T>& job, typename Shape::Shared& shared) {
  constexpr int kEach = Turned ? 1 : 4, kRows = kEach * Shape::kGroups, kColumns = kEach * Shape::kColumns / kBox;
  const int line = threadIdx.x % 128 / 8, pack = threadIdx.x % 8, place = pack ^ line % 8;
  const unsigned warp = uniform(threadIdx.x / 32 % 4);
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
    for (int step = 0; step < tile.steps; ++step, turn.advance(job.ring.stages)) {
      auto& stage = shared.stage(job.ring, turn.stage);
      const int first = (tile.first + step) * kBox, own = first + (Turned ? line : 8 * pack);
      Move depths[4 / kEach];
      locate_depths(depths, job.depth, own);
      shared.empty[turn.stage].wait(turn.parity ^ 1);
      if (BIsMapped && warp == step % 4u && is_elected())
        fetch_filters<Shape>(job, tile, first, stage.b, shared.full[turn.stage]);
#pragma unroll
      for (int j = 0; j < 4 / kEach; ++j) {
        const Move& depth = depths[j];
        const bool exists = own + 16 * j < job.depth.size;
        const unsigned height = exists ? job.p.height : 0;
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          const bool inside = rows[i].y + depth.y < height && rows[i].x + depth.x < job.p.width;
          start_copy(target(stage.a, i, j), job.t.a + int(rows[i].a + depth.a), inside);
        }
        if (BIsMapped) continue;
        const unsigned deep = job.depth.locate(own + 16 * j).b;
#pragma unroll
        for (int i = 0; i < kColumns; ++i) {
          const int further = side(i) - side(0);
          const int offset = b + further * job.column.b + deep;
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
    if (first >= tile.end) break;
    __syncwarp();
    if (job.p.out.side_run == 8) {
      const int down = lane & 8;
      const unsigned from = __shfl_sync(~0u, start, down);
      for_each_turned_pack<T>(sheet, sums, box, [&](int across, uint4 pack) {
        const int column = tile.column + across;
        if (down < rows && column < tile.end) *reinterpret_cast<uint4*>(at(from, column)) = pack;
      });
      continue;
    }
    fill_sheet<T>(sheet, sums, box);
    __syncwarp();
    if (job.p.out.run == 8) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int down = 4 * i + lane / 8, column = first + lane % 8 * 8;
        const unsigned from = __shfl_sync(~0u, start, down);
        if (down < rows && column < tile.end)
          *reinterpret_cast<uint4*>(at(from, column)) = sheet[down][lane % 8 ^ down % 8];
      }
    } else if (lane % 16 < rows) {
      const int count = min(kBox, tile.end - first);
#pragma unroll 4
      for (int i = lane / 16; i < count; i += 2) *at(start, first + i) = element_of<T>(sheet, lane % 16, i);
    }
  }
}

// A zero from outside the image may have met an infinite b, so each NaN that the warp wrote is summed again.
template <class T>
KV_INLINE void redo_nans(const GatheredJob<T>& job, const Gathering& tile, int row) {
  const Product& p = job.p;
  const int mine = row + threadIdx.x % 16;
  __syncwarp();
  if (mine >= job.rows.size) return;
  const Step start = locate(p, p.rows, mine, locate(p, p.batch, tile.part, p.origin));
#pragma unroll 1
  for (int column = tile.column + threadIdx.x % 32 / 16; column < tile.end; column += 2) {
    const Step at = locate(p, p.columns, column, start);
    if (isnan(widen(job.t.out[at.out]))) job.t.out[at.out] = narrow<T>(sum_directly(job.t, p, at, 0, p.depth.size));
  }
}

template <class Shape, bool Turned, class T>
KV_INLINE void multiply_gathered(const GatheredJob<T>& job, typename Shape::Shared& shared) {
  const int warp = threadIdx.x / 32;
  const auto release = [](Barrier& empty) {
    if (threadIdx.x % 32 == 0) empty.arrive();
  };
  Turn turn;
  for_each_gathering<Shape>(job, [&](const Gathering& tile) {
    typename Shape::Sums sums = {};
    const bool has_bias = job.t.bias && !job.t.parts;
    Bias<T, Shape::kBoxes> bias;
    if (has_bias) bias.read(job.t.bias + tile.corner.bias, job.column.bias, tile.column, job.columns, false);
    Shape::with_spare(job.width, [&](auto spare) {
      with_bool(Turned || job.b.transposed, [&](auto b) {
        sweep<T, Shape, Turned, decltype(b)::value, true, decltype(spare)::value>(sums, shared, turn, job.ring,
                                                                                  tile.steps, release);
      });
    });
    if (job.ring.covers_sheets) wait_at(1, 32 * Shape::kWarps);
    const int row = tile.row + 16 * warp;
    if (row >= job.rows.size) return;
    if (job.t.parts) {
      float* const part = job.t.parts + int64_t(tile.part) * job.rows.size * job.columns;
      if (Turned && job.p.out.across)  // as the result lies, or joining the parts would scatter each element
        return write_sums_turned(part, job.rows.size, sums, row, tile.column, job.rows.size, tile.end);
      return write_sums(part, job.columns, sums, row, tile.column, job.rows.size, tile.end);
    }
    if (has_bias) bias.add_to(sums, false);
    bool has_nan = false;
    if (!Turned && job.p.omit_outside) {
#pragma unroll
      for (const float sum : sums) has_nan |= sum != sum;
    }
    scatter<Shape>(sums, job, shared.sheets[warp][0], tile, row);
    if (!Turned && __any_sync(~0u, has_nan)) redo_nans(job, tile, row);
  });
}

// On a multiprocessor.
constexpr int gathering_blocks(int width) { return width <= kBox ? 2 : 1; }

template <class Shape, bool Turned, class T>
__global__ void __launch_bounds__(128 * (Shape::kGroups + 1), gathering_blocks(Shape::kColumns))
    gathered_product(const __grid_constant__ GatheredJob<T> job) {
  if constexpr (kIsBuilt) {
    if (job.b_is_mapped && threadIdx.x == 32) prefetch(job.b.map);
    auto& shared = Shape::shared(128 + job.b_is_mapped, Shape::kWarps);
    __syncthreads();
    await_earlier_kernels();
    if (uniform(threadIdx.x / 128) == Shape::kGroups) {
      if constexpr (Shape::kColumns == 256) keep_registers<104>();
      with_bool(job.b_is_mapped, [&](auto mapped) { gather<Shape, Turned, decltype(mapped)::value>(job, shared); });
    } else {
      if constexpr (Shape::kColumns == 256) take_registers<200>();
      multiply_gathered<Shape, Turned>(job, shared);
    }
  }
}

}  // namespace hopper
