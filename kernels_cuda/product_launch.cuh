// Chooses a core for a tiled product and launches it.
#pragma once
#include "product_tiled.cuh"

inline int64_t tile_count(const Product& p, int rows, int columns) {
  return ceil_div(p.rows.size, rows) * ceil_div(p.columns.size, columns) * p.batch.size * p.splits;
}

template <class Core, Source From, class T>
void launch_core(const Operands<T>& t, const Product& p, cudaStream_t stream) {
  const Schedule s{ceil_div(p.rows.size, Core::kRows),
                   ceil_div(p.columns.size, Core::kColumns),
                   tile_count(p, Core::kRows, Core::kColumns),
                   ceil_div(ceil_div(p.depth.size, p.splits), Core::kDepth) * Core::kDepth,
                   StageOf<Core, Core::kRows>::plan(p, p.rows, p.a, &Step::a, t.a),
                   StageOf<Core, Core::kColumns>::plan(p, p.columns, p.b, &Step::b, t.b),
                   {digit_of(p, p.rows).step.a, digit_of(p, p.depth).step.a},
                   {digit_of(p, p.columns).step.b, digit_of(p, p.depth).step.b},
                   writes_across_rows(p)};
  constexpr size_t kBytes = TileMemory<Core>::kBytes;
  if (kBytes + sizeof(Tile) > 48 << 10) {
    cudaFuncSetAttribute(tiled_product<Core, From>, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes);
  }
  const int64_t layers = ceil_div(s.tiles, kMaxGrid);
  const dim3 grid(unsigned(ceil_div(s.tiles, layers)), unsigned(layers));
  tiled_product<Core, From><<<grid, Core::kThreads, kBytes, stream>>>(t, p, s);
  if (t.parts) launch_direct(t, p, stream);
}

template <Source From, class T>
void launch_fma(const Operands<T>& t, const Product& p, cudaStream_t stream) {
  if constexpr (std::is_same_v<T, float>) {
    // On an H100, the narrow tile takes 9% longer for 2048^3, but 449 us for a convolution with 64 filters against 770.
    using Large =
        std::conditional_t<From == Source::kWindows, FmaCore<T, 128, 64, 16, 2, 3>, FmaCore<T, 128, 128, 16, 2, 2>>;
    // Large tiles pay where they are more than half full and reach a third of the multiprocessors.
    const bool full = 2 * p.rows.size > Large::kRows && 2 * p.columns.size > Large::kColumns;
    if (full && 3 * tile_count(p, Large::kRows, Large::kColumns) > multiprocessors()) {
      if constexpr (From == Source::kMatrices) {
        if (is_dense(p, p.rows, &Step::a, t.a) && is_dense(p, p.columns, &Step::b, t.b))
          return launch_core<Large, Source::kDense>(t, p, stream);
      }
      return launch_core<Large, From>(t, p, stream);
    }
  }
  launch_core<FmaCore<T, 32, 32, 16, 1, 4>, From>(t, p, stream);
}

template <Source From, class T>
void launch_tiled(const Operands<T>& t, const Product& p, [[maybe_unused]] bool tf32, cudaStream_t stream) {
  // Setting up a tile takes longer than a few terms of a few sums do.
  const bool is_slight = p.depth.size <= 32 && lesser(p.rows.size, p.columns.size) * p.depth.size <= 128;
  if (is_slight) return launch_direct(t, p, stream);
  if constexpr (kBuiltFor[0] >= 800 && sizeof(T) <= 4) {
    // In bfloat16 on an H100, four warps take 162 us for a 64x64x56x56 convolution against 177 with eight, but 333 us
    // for 2047^3 against 249. Tiles of 256 rows were slower at both.
    using Core =
        std::conditional_t<From == Source::kWindows, MmaCore<T, 128, 64, 64, 32, 3>, MmaCore<T, 128, 64, 32, 32, 2>>;
    if (sizeof(T) == 2 || tf32) return launch_core<Core, From>(t, p, stream);
  }
  if constexpr (kBuiltFor[0] < 800 || sizeof(T) >= 4) launch_fma<From>(t, p, stream);
}
