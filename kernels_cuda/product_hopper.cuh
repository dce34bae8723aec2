// What the products on Hopper share. Blocks stay resident and take tiles in turn. Some threads keep a ring of stages
// filled, 128 bytes of depth in each, and warpgroups multiply 64 rows each.
#pragma once
#include <utility>

#include "product_direct.cuh"
#include "team.cuh"
#include "wgmma.cuh"

namespace hopper {

constexpr int kBox = 64, kSheets = 2, kMostStages = 12;

using Box = uint4[kBox][8];  // 64 lines of 64 elements. Pack i of line j lies at place i ^ j % 8

template <int Groups, int Columns>
struct TileShape {
  static constexpr int kGroups = Groups, kWarps = 4 * Groups, kRows = kBox * Groups, kColumns = Columns;
  static constexpr int kBoxes = (Columns + kBox - 1) / kBox;
  using Sums = float[Columns / 2];

  struct Stage {
    Box a[Groups], b[kBoxes];
  };

  struct Shared {
    Barrier full[kMostStages + 1], empty[kMostStages + 1];  // the last of each is the note's
    int4 note;                                              // from the warp that fetches to those that multiply
    alignas(1024) Sheet sheets[kWarps][kSheets];  // the swizzle repeats every 1024 bytes

    KV_INLINE Stage& stage(int number) { return reinterpret_cast<Stage*>(this + 1)[number]; }
  };

  // As many as fit when so many blocks share a multiprocessor. The system takes 1 KiB for each.
  static int stages(int resident) {
    return int(lesser(((228 << 10) / resident - 1024 - sizeof(Shared)) / sizeof(Stage), kMostStages));
  }
  static size_t bytes(int stages) { return sizeof(Shared) + stages * sizeof(Stage); }

  static KV_INLINE Shared& shared(int fillers, int emptiers) {
    extern __shared__ __align__(1024) uint4 staged_words[];
    Shared& shared = *reinterpret_cast<Shared*>(staged_words);
    if (threadIdx.x <= kMostStages) {
      shared.full[threadIdx.x].init(fillers);
      shared.empty[threadIdx.x].init(emptiers);
      fence_copies();
    }
    return shared;
  }
};

// Adds the next `steps` stages to the sums. Each warp calls release(barrier) when it is done with one.
// With `Fenced` they were not filled by TMA.
template <class T, class Shape, bool TransposedA, bool TransposedB, bool Fenced, class Release>
KV_INLINE void sweep(typename Shape::Sums& sums, typename Shape::Shared& shared, Turn& turn, int stages, int steps,
                     Release release) {
  if (steps <= 0) return;
  const int group = uniform(threadIdx.x / 128);
  int previous = 0;
  settle(sums);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, turn.advance(stages)) {
    auto& stage = shared.stage(uniform(turn.stage));  // so that the descriptors stay in uniform registers
    const uint64_t a = descriptor(stage.a[group]), b = descriptor(stage.b);
    shared.full[turn.stage].wait(turn.parity);
    if constexpr (Fenced) fence_copies();
    begin_multiplies();
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      // 16 depths on, in units of 16 bytes: 16 lines down if transposed, else 32 bytes along.
      multiply<T, TransposedA, TransposedB>(sums, a + k * (TransposedA ? 128 : 2), b + k * (TransposedB ? 128 : 2));
    }
    commit_multiplies();
    wait_for_multiplies<1>();
    if (step) release(shared.empty[previous]);
    previous = turn.stage;
  }
  wait_for_multiplies<0>();
  settle(sums);
  release(shared.empty[previous]);
}

template <class T, int N>
KV_INLINE void add_bias(float (&sums)[N], const T* bias, int64_t stride, int first, int columns) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i % 4 >= 2) continue;
    const float term = widen(bias[min(first + column_of(i), columns - 1) * stride]);
    sums[i] += term, sums[i + 2] += term;
  }
}

template <class T>
KV_INLINE T element_of(const Sheet& sheet, int row, int column) {
  return reinterpret_cast<const T*>(&sheet[row][column / 8 ^ row % 8])[column % 8];
}

// Straight from the registers into a matrix whose rows are `step` apart. The warp's sums begin at `row` and `column`.
template <class Out, int N>
KV_INLINE void write_sums(Out* matrix, int64_t step, const float (&sums)[N], int row, int column, int rows,
                          int columns) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int mine = row + threadIdx.x % 32 / 4 + 8 * half;
    if (mine < rows) store_row(matrix + mine * step + column, min(columns - column, 2 * N), sums, half, 1.f);
  }
}

// The same into a matrix whose columns are `step` apart.
template <int N>
KV_INLINE void write_sums_turned(float* matrix, int step, const float (&sums)[N], int row, int column, int rows,
                                 int columns) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const int down = row + threadIdx.x % 32 / 4 + 8 * half_of(i), across = column + column_of(i);
    if (down < rows && across < columns) matrix[across * step + down] = sums[i];
  }
}

template <class T>
struct DenseParts {
  T* out;
  const float4* parts;
  int fours, splits;
};

template <class T>
__global__ void __launch_bounds__(128) join_dense_parts(const DenseParts<T> job) {
  if constexpr (kIsBuilt) {
    const int item = blockIdx.x * 128 + threadIdx.x;
    await_earlier_kernels();
    if (item >= job.fours) return;
    float sums[4] = {};
    const auto load = [&](int64_t split) { return job.parts[split * job.fours + item]; };
    pipeline<8>(0, job.splits, 1, load, [&](const float4& four, int64_t) {
      sums[0] += four.x, sums[1] += four.y, sums[2] += four.z, sums[3] += four.w;
    });
    reinterpret_cast<Pack<T, 4>*>(job.out)[item] = make_pack<T, 4>([&](int i) { return sums[i]; });
  }
}

// Whether the output has no gaps, and lies as the parts do.
inline bool lies_as_parts(const Product& p) {
  int64_t count = 1;
  for (const Axis& axis : {p.columns, p.rows, p.batch}) {
    for (int i = 0; i < axis.count; count *= digit_of(p, axis, i++).size)
      if (digit_of(p, axis, i).step.out != count) return false;
  }
  return p.origin.out == 0;
}

// Adds up the parts, of which the kernel made `splits`. If they are `turned`, their rows lie side by side.
template <class T>
void join_parts(const Operands<T>& t, Product p, int splits, bool turned, cudaStream_t stream) {
  p.splits = splits;
  if (turned) std::swap(p.rows, p.columns);
  const int64_t count = p.batch.size * p.rows.size * p.columns.size;
  const bool fills_the_card = count >= 1 << 16;  // with four outputs for each thread
  if (!fills_the_card || t.bias || count % 4 || !is_aligned(t.out) || !lies_as_parts(p))
    return launch_direct(t, p, stream);
  const DenseParts<T> job{t.out, reinterpret_cast<const float4*>(t.parts), int(count / 4), splits};
  launch_early(join_dense_parts<T>, job, ceil_div(job.fours, 128), 128, 0, 1, stream);
}

}  // namespace hopper
