#include "groups.cuh"
#include "product_launch.cuh"
#include "groups_hopper.cuh"

// The host cannot know how many row tiles there are, so the last blocks may find none.
template <class Core>
__global__ void __launch_bounds__(Core::kThreads, Core::kResident)
    grouped_product(const Operands<typename Core::Value> t, const __grid_constant__ Product p,
                    const __grid_constant__ Schedule s, const Plan plan, const bool by_depth) {
  const int64_t row_tiles = by_depth ? s.row_tiles : plan.row_tiles();
  int64_t number = tile_number();
  if (number >= (by_depth ? s.tiles : row_tiles * s.column_tiles)) return;
  const TileIndex index = banded(take_digit(number, row_tiles * s.column_tiles), row_tiles, s.column_tiles, 8);
  const Slice slice = by_depth ? plan.of_group(number) : plan.of_row_tile(index.row, Core::kRows);
  Tile tile{locate(p, p.batch, slice.group, p.origin), 0, index.row * Core::kRows, index.column * Core::kColumns, 0, 0};
  if (by_depth) tile.depth = slice.first, tile.end = slice.end;
  else tile.row = slice.first, tile.end = slice.terms ? p.depth.size : 0;
  Core core;
  form_tile<Source::kMatrices>(core, t, t, p, s, tile, by_depth ? p.rows.size : slice.end);
}

template <class T>
void multiply_groups(const Operands<T>& t, const Product& p, const Groups& groups, bool tf32, cudaStream_t stream) {
  const bool by_depth = groups.grouping.by_depth;
  if constexpr (kBuiltFor[0] == 900 && sizeof(T) == 2) {
    const auto launch = by_depth ? hopper::launch_grouped<true, T> : hopper::launch_grouped<false, T>;
    if (hopper::is_current() && launch(t, p, groups, stream)) return;
  }
  const auto launch_on = [&](auto chosen) {
    using Core = typename decltype(chosen)::Type;
    const Schedule s = schedule_of<Core>(t, p);
    const int64_t tiles = by_depth ? s.tiles : groups.most_row_tiles(Core::kRows) * s.column_tiles;
    groups.make_plan(Core::kRows, stream);
    launch_tiles<Core>(grouped_product<Core>, tiles, stream, t, p, s, groups.plan, by_depth);
  };
  // These would leave most of a larger tile empty.
  const Product even = groups.evenly(p);
  if (is_sliver(even) || (even.rows.size <= 32 && even.columns.size <= 32)) launch_on(Chosen<SmallCore<T>>{});
  else with_core<Source::kMatrices, T>(even, tf32, launch_on);
}

// The forward pass and both gradients.
static void grouped_linear_product(void* out, int64_t* plan, const void* a, const void* b, const void* offsets,
                                   DType dtype, DType offsets_dtype, Product product, Grouping grouping, bool tf32,
                                   cudaStream_t stream) {
  const Groups groups{Plan(plan, grouping.count), offsets, offsets_dtype, grouping};
  with_float_type(dtype, [&](auto zero) {
    multiply_groups(Operands<decltype(zero)>(out, nullptr, a, b, nullptr), product, groups, tf32, stream);
  });
}
KV_EXPORT(grouped_linear_product)
