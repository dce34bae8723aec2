// Chooses a core for a tiled product and launches it.
#pragma once
#include "product_tiled.cuh"

inline int64_t tile_count(const Product& p, int rows, int columns) {
  return ceil_div(p.rows.size, rows) * ceil_div(p.columns.size, columns) * p.batch.size * p.splits;
}

template <class Core, class T>
Schedule schedule_of(const Operands<T>& t, const Product& p) {
  return {ceil_div(p.rows.size, Core::kRows),
          ceil_div(p.columns.size, Core::kColumns),
          tile_count(p, Core::kRows, Core::kColumns),
          ceil_div(ceil_div(p.depth.size, p.splits), Core::kDepth) * Core::kDepth,
          StageOf<Core, Core::kRows>::plan(p, p.rows, p.a, &Step::a, t.a),
          StageOf<Core, Core::kColumns>::plan(p, p.columns, p.b, &Step::b, t.b),
          {digit_of(p, p.rows).step.a, digit_of(p, p.depth).step.a},
          {digit_of(p, p.columns).step.b, digit_of(p, p.depth).step.b},
          writes_across_rows(p)};
}

// A block for each tile, and perhaps a few more.
template <class Core, class... Arguments>
void launch_tiles(void (*kernel)(Arguments...), int64_t tiles, cudaStream_t stream, const Arguments&... arguments) {
  constexpr size_t kBytes = TileMemory<Core>::kBytes;
  if (kBytes + sizeof(Tile) > 48 << 10) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes);
  }
  const int64_t layers = ceil_div(tiles, kMaxGrid);
  const dim3 grid(unsigned(ceil_div(tiles, layers)), unsigned(layers));
  kernel<<<grid, Core::kThreads, kBytes, stream>>>(arguments...);
}

template <class Core, Source From, class T>
void launch_core(const Operands<T>& t, const Product& p, cudaStream_t stream) {
  const Schedule s = schedule_of<Core>(t, p);
  launch_tiles<Core>(tiled_product<Core, From>, s.tiles, stream, t, p, s);
  if (t.parts) launch_direct(t, p, stream);
}

template <class Core>
struct Chosen {
  using Type = Core;
};

template <class T>
using SmallCore = FmaCore<T, 32, 32, 16, 1, 4>;

// On an H100, the narrow tile takes 9% longer for 2048^3, but 449 us for a convolution with 64 filters against 770.
template <Source From>
using LargeFmaCore =
    std::conditional_t<From == Source::kWindows, FmaCore<float, 128, 64, 16, 2, 3>, FmaCore<float, 128, 128, 16, 2, 2>>;

// Calls `body` with the `Chosen` core that suits the product.
template <Source From, class T, class Body>
void with_core(const Product& p, [[maybe_unused]] bool tf32, Body body) {
  if constexpr (kBuiltFor[0] >= 800 && sizeof(T) <= 4) {
    // In bfloat16 on an H100, four warps take 162 us for a 64x64x56x56 convolution against 177 with eight, but 333 us
    // for 2047^3 against 249. Tiles of 256 rows were slower at both.
    using Core =
        std::conditional_t<From == Source::kWindows, MmaCore<T, 128, 64, 64, 32, 3>, MmaCore<T, 128, 64, 32, 32, 2>>;
    if (sizeof(T) == 2 || tf32) return body(Chosen<Core>{});
  }
  if constexpr (std::is_same_v<T, float>) {
    using Large = LargeFmaCore<From>;
    // Large tiles pay where they are more than half full and reach a third of the multiprocessors.
    const bool full = 2 * p.rows.size > Large::kRows && 2 * p.columns.size > Large::kColumns;
    if (full && 3 * tile_count(p, Large::kRows, Large::kColumns) > multiprocessors()) return body(Chosen<Large>{});
  }
  if constexpr (kBuiltFor[0] < 800 || sizeof(T) >= 4) body(Chosen<SmallCore<T>>{});
}

template <Source From, class Core, class T>
void launch_chosen(Chosen<Core>, const Operands<T>& t, const Product& p, cudaStream_t stream) {
  if constexpr (From == Source::kMatrices && std::is_same_v<Core, LargeFmaCore<From>>) {
    if (is_dense(p, p.rows, &Step::a, t.a) && is_dense(p, p.columns, &Step::b, t.b))
      return launch_core<Core, Source::kDense>(t, p, stream);
  }
  launch_core<Core, From>(t, p, stream);
}

template <Source From, class T>
void launch_tiled(const Operands<T>& t, const Product& p, bool tf32, cudaStream_t stream) {
  // Setting up a tile takes longer than a few terms of a few sums do.
  const bool is_slight = p.depth.size <= 32 && lesser(p.rows.size, p.columns.size) * p.depth.size <= 128;
  if (is_slight) return launch_direct(t, p, stream);
  with_core<From, T>(p, tf32, [&](auto chosen) { launch_chosen<From>(chosen, t, p, stream); });
}
