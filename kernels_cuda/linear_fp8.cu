#include "scaled.cuh"
// After `mma<Code>`, which a core uses.
#include "product_launch.cuh"
#include "scaled_hopper.cuh"

// Sums each block of the depth on its own, and then adds it in with its scales.
template <class Core>
struct ScaledCore : Core {
  Core part;
  const Scales& scales;
  const int64_t row, column, depth;
  int64_t done = 0;

  KV_INLINE ScaledCore(const Scales& scales, const Tile& tile)
      : scales(scales), row(tile.row), column(tile.column), depth(tile.end) {}

  KV_INLINE void keep_to(int64_t rows, int64_t columns) {
    Core::keep_to(rows, columns);
    part.keep_to(rows, columns);
  }

  template <class A, class B>
  KV_INLINE void multiply(const A& a, const B& b) {
    part.multiply(a, b);
    const int64_t block = done / kScaledBlock;
    done += Core::kDepth;
    if (done % kScaledBlock && done < depth) return;
    const Scales own = scales;
    this->absorb(part, [&](int down, int across) {
      return own.of_row(row + down)[block * own.steps.a_block] *
             own.of_column(column + across)[block * own.steps.b_block];
    });
  }
};

template <class Core, class Out>
__global__ void __launch_bounds__(Core::kThreads, Core::kResident)
    scaled_product(const Operands<Out> results, const Operands<Code> codes, const __grid_constant__ Product p,
                   const __grid_constant__ Schedule s, const __grid_constant__ Scales scales) {
  if (tile_number() >= s.tiles) return;
  const TileIndex index = banded(tile_number(), s.row_tiles, s.column_tiles, 8);
  const Tile tile{p.origin, 0, index.row * Core::kRows, index.column * Core::kColumns, 0, p.depth.size};
  ScaledCore<Core> core(scales, tile);
  form_tile<Source::kMatrices>(core, results, codes, p, s, tile, p.rows.size);
}

template <class Core, class Out>
void launch_scaled_tiles(Out* out, const Operands<Code>& codes, const Product& p, const Scales& scales,
                         cudaStream_t stream) {
  const Operands<Out> results(out, nullptr, nullptr, nullptr, nullptr);
  const Schedule s = schedule_of<Core>(codes, p);
  launch_tiles<Core>(scaled_product<Core, Out>, s.tiles, stream, results, codes, p, s, scales);
}

template <class Out>
void multiply_scaled(Out* out, const Operands<Code>& codes, const Product& p, const Scales& scales,
                     cudaStream_t stream) {
  if constexpr (kBuiltFor[0] == 900) {
    if (hopper::is_current() && hopper::launch_scaled(out, codes, p, scales, stream)) return;
  }
  if constexpr (kBuiltFor[0] >= 800) {
    // A thin product would leave most of this tile empty.
    if (lesser(p.rows.size, p.columns.size) > 32)
      return launch_scaled_tiles<MmaCore<Code, 128, 64, 32, 32, 1>>(out, codes, p, scales, stream);
  }
  launch_scaled_tiles<FmaCore<Code, 32, 32, 32, 1, 4>>(out, codes, p, scales, stream);
}

static void linear_fp8_forward(void* out, const void* a, const void* b, const float* a_scales, const float* b_scales,
                               ScaleSteps steps, DType dtype, Product product, cudaStream_t stream) {
  const Operands<Code> codes(nullptr, nullptr, a, b, nullptr);
  const Scales scales{a_scales, b_scales, steps, product.rows.size, product.columns.size};
  with_float_type(dtype, [&](auto zero) {
    using Out = decltype(zero);
    if constexpr (sizeof(Out) <= 4) multiply_scaled(static_cast<Out*>(out), codes, product, scales, stream);
  });
}
KV_EXPORT(linear_fp8_forward)
