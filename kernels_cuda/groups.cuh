// The groups of a grouped product, and the plan that finds a tile's group. verify/ops/grouped_linear.py describes it.
#pragma once
#include "product.cuh"

// As in verify/ops/grouped_linear.py.
struct Grouping {
  int64_t count, tokens, step;
  int64_t by_depth;  // the groups divide the depth, and each has a result of its own. Otherwise they divide the rows
};

// The tokens from `first` to `end`. Those that no group holds have no `terms`.
struct Slice {
  int64_t group, first, end;
  bool terms;
};

struct Plan {
  int64_t *starts, *tiles_before;  // of each segment, and of the end
  int64_t segments;

  Plan(int64_t* numbers, int64_t groups) : starts(numbers), tiles_before(numbers + groups + 3), segments(groups + 2) {}

  KV_INLINE int64_t row_tiles() const { return tiles_before[segments]; }
  KV_INLINE int64_t& claimed() const { return tiles_before[segments + 1]; }
  KV_INLINE int claim() const { return int(atomicAdd(reinterpret_cast<unsigned long long*>(&claimed()), 1ull)); }
  KV_INLINE Slice of_group(int64_t group) const { return {group, starts[group + 1], starts[group + 2], true}; }

  // From the first row of that tile to the end of its segment.
  KV_INLINE Slice of_row_tile(int64_t tile, int height) const {
    int64_t segment = 0;
#pragma unroll 1
    for (int64_t past = segments; past - segment > 1;) {
      const int64_t middle = (segment + past) / 2;
      if (tiles_before[middle] <= tile) segment = middle;
      else past = middle;
    }
    const bool terms = segment > 0 && segment < segments - 1;
    const int64_t first = starts[segment] + (tile - tiles_before[segment]) * height;
    return {terms ? segment - 1 : 0, first, starts[segment + 1], terms};
  }
};

// Of the values in this lane and those before it.
template <class Combine>
KV_INLINE int64_t running(int64_t value, Combine combine) {
#pragma unroll
  for (unsigned distance = 1; distance < 32; distance *= 2) {
    const int64_t earlier = __shfl_up_sync(~0u, value, distance);
    if (threadIdx.x >= distance) value = combine(earlier, value);
  }
  return value;
}

// One warp.
__global__ void plan_groups(const Plan plan, const void* offsets, const DType dtype, const Grouping grouping,
                            const int height) {
  const auto greater = [](int64_t a, int64_t b) { return a > b ? a : b; };
  int64_t reached = 0, tiles = 0;
  if (threadIdx.x == 0) plan.claimed() = 0;
  const int64_t bytes = grouping.step * (dtype == DType::Int64 ? 8 : 4);
  for (int64_t index = threadIdx.x; index <= grouping.count; index += 32)
    prefetch_to_l2(static_cast<const char*>(offsets) + index * bytes);  // or each round below would wait for memory
  for (int64_t first = 0; first <= plan.segments; first += 32) {
    const int64_t index = first + threadIdx.x, at = (index - 1) * grouping.step;
    int64_t offset = index ? grouping.tokens : 0;
    if (index && index < plan.segments) offset = load_any<int64_t>(offsets, dtype, at);
    const int64_t start = running(greater(reached, lesser(offset, grouping.tokens)), greater);
    const int64_t before = __shfl_up_sync(~0u, start, 1), length = start - (threadIdx.x ? before : reached);
    const int64_t count = tiles + running(ceil_div(length, height), [](int64_t a, int64_t b) { return a + b; });
    if (index <= plan.segments) plan.starts[index] = start, plan.tiles_before[index] = count;
    reached = __shfl_sync(~0u, start, 31), tiles = __shfl_sync(~0u, count, 31);
  }
}

// What the host knows of the groups.
struct Groups {
  Plan plan;
  const void* offsets;
  DType dtype;
  Grouping grouping;

  void make_plan(int height, cudaStream_t stream) const {
    plan_groups<<<1, 32, 0, stream>>>(plan, offsets, dtype, grouping, height);
  }

  // Each segment may end in a tile that is not full.
  int64_t most_row_tiles(int height) const { return lesser(grouping.tokens / height + plan.segments, grouping.tokens); }

  // With as many tokens in each group, for the choice of a tile.
  Product evenly(Product p) const {
    (grouping.by_depth ? p.depth : p.rows).size = ceil_div(grouping.tokens, grouping.count ? grouping.count : 1);
    return p;
  }
};
