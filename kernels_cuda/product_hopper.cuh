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

// Where the stages lie in shared memory.
struct Ring {
  int stages, first, bytes;  // the offset of the first, and from one to the next
  bool covers_sheets;        // which a block can afford if it has a single tile
};

// A tile may be up to 48 columns narrower than its shape.
template <int Groups, int Columns>
struct TileShape {
  static constexpr int kGroups = Groups, kWarps = 4 * Groups, kRows = kBox * Groups, kColumns = Columns;
  static constexpr int kBoxes = Columns / kBox;
  using Sums = float[Columns / 2];

  struct Stage {
    Box a[Groups], b[kBoxes];
  };

  struct Shared {
    Barrier full[kMostStages + 1], empty[kMostStages + 1];  // the last of each is the note's
    int4 note;                                              // from the warp that fetches to those that multiply
    alignas(1024) Sheet sheets[kWarps][kSheets];  // the swizzle repeats every 1024 bytes

    KV_INLINE Stage& stage(const Ring& ring, int number) {
      return *reinterpret_cast<Stage*>(reinterpret_cast<char*>(this) + ring.first + number * ring.bytes);
    }
  };

  // As many stages of so many `lines` of b as fit when so many blocks share a multiprocessor. The system takes 1 KiB
  // for each.
  static Ring ring(int resident, int lines, bool may_cover_sheets) {
    const int room = (228 << 10) / resident - 1024, bytes = 128 * (kRows + lines);
    const auto stages = [&](int first) { return int(lesser((room - first) / bytes, kMostStages)); };
    const bool covers = may_cover_sheets && stages(1024) > stages(sizeof(Shared));
    const int first = covers ? 1024 : sizeof(Shared);
    return {stages(first), first, bytes, covers};
  }
  static size_t bytes(const Ring& ring) { return ring.first + ring.stages * ring.bytes; }

  // Calls `body` with the columns that a tile of this width leaves spare.
  template <class Body>
  static KV_INLINE void with_spare(int width, Body body) {
    if (width == Columns) body(Width<0>{});
    else if (width == Columns - 16) body(Width<16>{});
    else if (width == Columns - 32) body(Width<32>{});
    else body(Width<48>{});
  }

  static KV_INLINE Shared& shared(int fillers, int emptiers) {
    extern __shared__ __align__(1024) uint4 staged_words[];
    // Or the assembler works out the address anew in every step, from a register that is slow to read.
    Shared& shared = *static_cast<Shared*>(__cvta_shared_to_generic(uniform(shared_address(staged_words))));
    if (threadIdx.x == 0) {  // with a lane for each barrier this takes 1 us
#pragma unroll
      for (int stage = 0; stage <= kMostStages; ++stage)
        shared.full[stage].init(fillers), shared.empty[stage].init(emptiers);
      fence_barriers();
    }
    return shared;
  }
};

// Calls `body` with the columns of the shape for tiles of this width.
template <class Body>
void with_columns(int width, Body body) {
  if (width > 192) body(Width<256>{});
  else if (width > 128) body(Width<192>{});
  else if (width > 64) body(Width<128>{});
  else body(Width<64>{});
}

// Adds the next `steps` stages to the sums. Each warp calls release(barrier) when it is done with one.
// With `Fenced` they were not filled by TMA. The last `Spare` columns are left out.
template <class T, class Shape, bool TransposedA, bool TransposedB, bool Fenced, int Spare = 0, class Release>
KV_INLINE void sweep(typename Shape::Sums& sums, typename Shape::Shared& shared, Turn& turn, const Ring& ring,
                     int steps, Release release) {
  if (steps <= 0) return;
  const int group = uniform(threadIdx.x / 128);
  int previous = 0;
  settle(sums);
#pragma unroll 1
  for (int step = 0; step < steps; ++step, turn.advance(ring.stages)) {
    auto& stage = shared.stage(ring, uniform(turn.stage));  // so that the descriptors stay in uniform registers
    const uint64_t a = descriptor(stage.a[group]), b = descriptor(stage.b);
    shared.full[turn.stage].wait(turn.parity);
    if constexpr (Fenced) fence_copies();
    begin_multiplies();
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      // 16 depths on, in units of 16 bytes: 16 lines down if transposed, else 32 bytes along.
      multiply<T, TransposedA, TransposedB, true, Spare>(sums, a + k * (TransposedA ? 128 : 2),
                                                         b + k * (TransposedB ? 128 : 2));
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

// A tile's bias is read before its sums are formed, and added after. Each lane holds two terms of every 64 columns, or
// if the product is `turned` those of its two rows.
template <class T, int Boxes>
struct Bias {
  T terms[2 * Boxes];

  // The tile's columns, or the warp's rows, begin at `first`.
  KV_INLINE void read(const T* bias, int64_t stride, int first, int end, bool turned) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 2 * Boxes; ++i) {
      const int place = turned ? lane / 4 + i % 2 * 8 : i / 2 * kBox + 2 * lane + i % 2;
      terms[i] = bias[min(first + place, end - 1) * stride];
    }
  }

  KV_INLINE void add_to(float (&sums)[32 * Boxes], bool turned) const {
#pragma unroll
    for (int i = 0; i < 32 * Boxes; i += 4) {
      const Pair own{{terms[i / 32 * 2], terms[i / 32 * 2 + 1]}};
      const Pair pair = same_bits<Pair>(__shfl_sync(~0u, same_bits<unsigned>(own), column_of(i % 32) / 2));
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i + j] += widen(turned ? terms[j / 2] : pair.terms[j % 2]);
    }
  }

  struct Pair {
    T terms[2];
  };
};

// For an output whose rows lie side by side. Rounds 64 of a warp's columns, and calls write(column, pack) for eight
// rows of one: the first eight in lanes 0 to 7 and 16 to 23, and the last in the others.
template <class T, int N, class Write>
KV_INLINE void for_each_turned_pack(Sheet& sheet, const float (&sums)[N], int box, Write write) {
  const int lane = threadIdx.x % 32;
  uint4* const mine = &sheet[0][0] + lane;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    unsigned pairs[4];
    as_operand<T>(pairs, sums, 4 * box + i);
    store_matrices<true>(mine + 32 * i, pairs);
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 4; ++i) write(box * kBox + 16 * i + lane / 16 * 8 + lane % 8, mine[32 * i]);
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
