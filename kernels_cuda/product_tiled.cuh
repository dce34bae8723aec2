// The tiled product for any layout and any card. The next panels are fetched while a core multiplies these.
#pragma once
#include "product_cores.cuh"
#include "product_dense.cuh"
#include "product_direct.cuh"

enum class Source {
  kMatrices,  // with any strides
  kDense,     // matrices that `is_dense` accepts
  kWindows,   // `a` is an image
};

struct Schedule {
  int64_t row_tiles, column_tiles, tiles, depth_each;
  Walk a, b;
  Strides dense_a, dense_b;
  bool store_across_rows;
};

struct alignas(16) Target {
  int64_t out, bias;
};

template <class Core>
struct TileMemory {
  struct Reading {
    typename Core::template Panel<Core::kRows> a[2];
    typename Core::template Panel<Core::kColumns> b[2];
    // Each thread locates one depth, which serves several steps.
    Place rows[Core::kRows], columns[Core::kColumns], a_depths[Core::kThreads], b_depths[Core::kThreads];
  };
  struct Writing {
    Target rows[Core::kRows], columns[Core::kColumns];
    Acc<typename Core::Value> slab[Core::kRows][Core::kColumns / Core::kSlabs + 1];
  };
  static constexpr size_t kBytes = sizeof(Reading) > sizeof(Writing) ? sizeof(Reading) : sizeof(Writing);
};

// Where a block works: `corner` is its batch, the rest are first indices, and `end` is the end of its depths.
struct Tile {
  Step corner;
  int64_t part, row, column, depth, end;
};

template <class Core, class T>
KV_INLINE void accumulate(Core& core, const Operands<T>& t, const Product& p, const Schedule& s, const Tile& tile,
                          typename TileMemory<Core>::Reading& shared) {
  const int thread = threadIdx.x;
  for (int i = thread; i < Core::kRows + Core::kColumns; i += Core::kThreads) {
    const bool row = i < Core::kRows;
    const Axis& axis = row ? p.rows : p.columns;
    const int64_t index = row ? tile.row + i : tile.column + i - Core::kRows;
    const Step at = locate(p, axis, index < axis.size ? index : 0, tile.corner);
    if (row) shared.rows[i] = {at.a, index < axis.size ? unsigned(at.y) : kOutside, unsigned(at.x)};
    else shared.columns[i - Core::kRows] = {at.b, index < axis.size ? 0 : kOutside, 0};
  }
  StageOf<Core, Core::kRows> a{t.a, shared.rows, s.a, p.height, p.width};
  StageOf<Core, Core::kColumns> b{t.b, shared.columns, s.b, 1, 1};
  a.keep_to(p.rows.size - tile.row);
  b.keep_to(p.columns.size - tile.column);
  const int64_t length = tile.end - tile.depth;
  int buffer = 0;
  for (int64_t done = 0; done < length + Core::kDepth; done += Core::kDepth, buffer ^= 1) {
    const int entry = int(done) & (Core::kThreads - 1);
    if (done < length) {
      if (entry == 0) {
        const bool inside = done + thread < length;
        const Step at = inside ? locate(p, p.depth, tile.depth + done + thread) : Step{};
        shared.a_depths[thread] = {at.a, unsigned(at.y), inside ? unsigned(at.x) : kOutside};
        shared.b_depths[thread] = {at.b, 0, inside ? 0 : kOutside};
        __syncthreads();
      }
      a.fetch(shared.a_depths + entry, shared.a[buffer]);
      b.fetch(shared.b_depths + entry, shared.b[buffer]);
    }
    if (done > 0) core.multiply(shared.a[buffer ^ 1], shared.b[buffer ^ 1]);
    if (done < length) {
      a.put(shared.a[buffer]);
      b.put(shared.b[buffer]);
    }
    __syncthreads();
  }
}

template <class Core>
KV_INLINE void accumulate_dense(Core& core, const Operands<float>& t, const Product& p, const Schedule& s,
                                const Tile& tile, typename TileMemory<Core>::Reading& shared) {
  DenseStage<Core::kRows, Core::kDepth, Core::kThreads> a(t.a + tile.corner.a, s.dense_a, tile.row, p.rows.size,
                                                          tile.depth);
  DenseStage<Core::kColumns, Core::kDepth, Core::kThreads> b(t.b + tile.corner.b, s.dense_b, tile.column,
                                                             p.columns.size, tile.depth);
  int left = int(tile.end - tile.depth);
  a.fetch(left);
  b.fetch(left);
  for (int buffer = 0; left > 0; buffer ^= 1) {
    a.put(shared.a[buffer]);
    b.put(shared.b[buffer]);
    left -= Core::kDepth;
    a.fetch(left);  // before the barrier, or the assembler moves the loads to the end of the step
    b.fetch(left);
    __syncthreads();
    core.template multiply<true>(shared.a[buffer], shared.b[buffer]);
  }
}

// The sums pass through shared memory, so that neighbouring threads write neighbouring elements in any layout.
// Rows from `last` on are not this tile's to write.
template <class Core, Source From, class T>
KV_INLINE void write(const Core& core, const Operands<T>& t, const Product& p, const Schedule& s, const Tile& tile,
                     int64_t last, typename TileMemory<Core>::Writing& shared) {
  constexpr int kRows = Core::kRows, kWide = Core::kColumns / Core::kSlabs;
  const int rows = last - tile.row < kRows ? int(last - tile.row) : kRows;
  const int columns =
      p.columns.size - tile.column < Core::kColumns ? int(p.columns.size - tile.column) : Core::kColumns;
  for (int i = threadIdx.x; i < rows + columns; i += Core::kThreads) {
    const int64_t row = tile.row + i, column = tile.column + i - rows;
    const Step at = locate(p, i < rows ? p.rows : p.columns, i < rows ? row : column, i < rows ? tile.corner : Step{});
    const int64_t in_parts = i < rows ? (tile.part * p.rows.size + row) * p.columns.size : column;
    (i < rows ? shared.rows[i] : shared.columns[i - rows]) = {t.parts ? in_parts : at.out, at.bias};
  }
  // A thread keeps to one row or one column, and walks along the other.
  const bool across = s.store_across_rows;
  const int own = across ? threadIdx.x % kRows : threadIdx.x % kWide;
  const int first = across ? threadIdx.x / kRows : threadIdx.x / kWide,
            step = Core::kThreads / (across ? kRows : kWide);
#pragma unroll 1
  for (int left = 0; left < columns; left += kWide) {
    core.spill(left / kWide, shared.slab);
    __syncthreads();
    const int wide = columns - left < kWide ? columns - left : kWide, count = across ? wide : rows;
    if (own < (across ? rows : wide)) {
      const Target mine = across ? shared.rows[own] : shared.columns[left + own];
      const Target* others = across ? shared.columns + left : shared.rows;
      Acc<T>* sums = across ? &shared.slab[own][0] : &shared.slab[0][own];
      const int pitch = across ? 1 : kWide + 1;
      if (From == Source::kWindows && p.omit_outside) {
#pragma unroll 1
        for (int i = first; i < count; i += step) {
          Acc<T>& sum = sums[i * pitch];
          if (sum == sum) continue;
          // A zero from outside the image may have met an infinite b.
          const Step start = locate(p, p.rows, tile.row + (across ? own : i), tile.corner);
          sum = sum_directly(t, p, locate(p, p.columns, tile.column + left + (across ? i : own), start), tile.depth,
                             tile.end);
        }
      }
      if (t.parts) {
#pragma unroll 2
        for (int i = first; i < count; i += step) t.parts[mine.out + others[i].out] = sums[i * pitch];
      } else {
#pragma unroll 4
        for (int i = first; i < count; i += step) {
          const Acc<T> bias = t.bias ? widen(t.bias[mine.bias + others[i].bias]) : 0;
          t.out[mine.out + others[i].out] = narrow<T>(sums[i * pitch] + bias);
        }
      }
    }
    __syncthreads();
  }
}

// The sums of `operands` go to `results`, which may be of another type.
template <Source From, class Core, class Out>
KV_INLINE void form_tile(Core& core, const Operands<Out>& results, const Operands<typename Core::Value>& operands,
                         const Product& p, const Schedule& s, const Tile& tile, int64_t last) {
  extern __shared__ uint4 tile_memory[];
  __shared__ Tile parked;  // registers are short in the main loop
  if (threadIdx.x == 0) parked = tile;
  core.keep_to(last - tile.row, p.columns.size - tile.column);
  auto& reading = *reinterpret_cast<typename TileMemory<Core>::Reading*>(tile_memory);
  if constexpr (From == Source::kDense) accumulate_dense(core, operands, p, s, tile, reading);
  else accumulate(core, operands, p, s, tile, reading);
  __syncthreads();
  auto& writing = *reinterpret_cast<typename TileMemory<Core>::Writing*>(tile_memory);
  write<Core, From>(core, results, p, s, parked, last, writing);
}

KV_INLINE int64_t tile_number() { return blockIdx.x + int64_t(blockIdx.y) * gridDim.x; }

template <class Core, Source From>
__global__ void __launch_bounds__(Core::kThreads, Core::kResident)
    tiled_product(const Operands<typename Core::Value> t, const __grid_constant__ Product p,
                  const __grid_constant__ Schedule s) {
  int64_t part = tile_number();
  if (part >= s.tiles) return;
  const TileIndex index = banded(take_digit(part, s.row_tiles * s.column_tiles), s.row_tiles, s.column_tiles, 8);
  int64_t split = part;
  const Step corner = locate(p, p.batch, take_digit(split, p.batch.size), p.origin);
  const int64_t depth = split * s.depth_each,
                end = depth + s.depth_each < p.depth.size ? depth + s.depth_each : p.depth.size;
  const Tile tile{corner, part, index.row * Core::kRows, index.column * Core::kColumns, depth, end};
  Core core;
  form_tile<From>(core, t, t, p, s, tile, p.rows.size);
}
