// The arithmetic of the tiled product. A core names its tile, lays out the operands' panels in shared memory,
// multiplies them into registers, and hands its sums back a slab of columns at a time.
#pragma once
#include "product_stage.cuh"
#include "tensor_cores.cuh"

// Plain fused multiply-adds: each thread owns Quads x Quads squares of 4 x 4 sums.
template <class T, int Rows, int Columns, int Depth, int Quads, int Resident>
struct FmaCore {
  using Value = T;
  static constexpr int kRows = Rows, kColumns = Columns, kDepth = Depth, kResident = Resident, kSlabs = Quads;
  static constexpr int kSide = 4 * Quads, kAcross = Columns / kSide, kThreads = Rows / kSide * kAcross;

  struct alignas(16) Quad {
    Acc<T> values[4];
  };

  template <int Count>
  struct Panel {
    Quad quads[Depth][Count / 4 + 1];  // the spare one spreads a column over the banks

    KV_INLINE void put(int row, int depth, T value) { (&quads[depth][0].values[0])[row] = widen(value); }
    KV_INLINE void put_rows(int row, int depth, const Pack<T> rows) { quads[depth][row / 4] = as<Quad>(rows); }
    KV_INLINE void put_run(int row, int depth, const Pack<T> run) {
#pragma unroll
      for (int i = 0; i < kWidth<T>; ++i) put(row, depth + i, run.at[i]);
    }
  };

  struct Sums {
    Acc<T> at[kSide][kSide];
  } total = {};
  bool idle = false;

  // A warp takes 4 x 8 squares in Z order. Where lanes 1 or 2 apart read the same 16 bytes of shared memory, the read
  // takes half the cycles.
  static KV_INLINE int down() {
    return threadIdx.x / (4 * kAcross) * 4 + (threadIdx.x >> 3 & 2) + (threadIdx.x >> 1 & 1);
  }
  static KV_INLINE int across() {
    return threadIdx.x / 32 % (kAcross / 8) * 8 + (threadIdx.x >> 1 & 6) + (threadIdx.x & 1);
  }

  // Small tiles are often mostly past the edge of the product.
  KV_INLINE void keep_to(int64_t rows, int64_t columns) {
    idle = Quads == 1 && (4 * down() >= rows || 4 * across() >= columns);
  }

  // kWinding goes down one column of sums and up the next. Fewer terms then read two operands from one bank of
  // registers, which saves 9% where registers suffice, and costs 7% in spills beside a stage that needs tables.
  template <bool kWinding = false>
  KV_INLINE void multiply(const Panel<Rows>& a, const Panel<Columns>& b) {
    if (idle) return;
    // The emulator need not watch every use of a local copy. For large tiles, one makes nvcc spill.
    std::conditional_t<Quads == 1, Sums, Sums&> sums = total;
    const int row = down(), column = across();
#pragma unroll
    for (int k = 0; k < Depth; ++k) {
      Quad left[Quads], right[Quads];
#pragma unroll
      for (int q = 0; q < Quads; ++q) {
        left[q] = a.quads[k][q * (Rows / kSide) + row];
        right[q] = b.quads[k][q * kAcross + column];
      }
#pragma unroll
      for (int outer = 0; outer < kSide; ++outer) {
#pragma unroll
        for (int inner = 0; inner < kSide; ++inner) {
          const int i = !kWinding ? outer : outer % 2 ? kSide - 1 - inner : inner, j = kWinding ? outer : inner;
          sums.at[i][j] += left[i / 4].values[i % 4] * right[j / 4].values[j % 4];
        }
      }
    }
    if constexpr (Quads == 1) total = sums;
  }

  // Takes over the sums of `part`, each times factor(row, column).
  template <class Factor>
  KV_INLINE void absorb(FmaCore& part, Factor factor) {
    static_assert(Quads == 1);
    if (idle) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) total.at[i][j] += part.total.at[i][j] * factor(down() * 4 + i, across() * 4 + j);
    }
    part.total = {};
  }

  template <class Slab>
  KV_INLINE void spill(int index, Slab& slab) const {
    if (idle) return;
#pragma unroll
    for (int i = 0; i < kSide; ++i) {
      const int row = i / 4 * (Rows / Quads) + down() * 4 + i % 4;
#pragma unroll
      for (int j = 0; j < kSide; ++j) {
        if (j / 4 == index) slab[row][across() * 4 + j % 4] = total.at[i][j];
      }
    }
  }
};

// Tensor cores by mma.sync, from sm_80 on. With T = float the operands are rounded to tf32.
template <class T, int Rows, int Columns, int WarpRows, int WarpColumns, int Resident>
struct MmaCore {
  using Value = T;
  static constexpr int kRows = Rows, kColumns = Columns, kDepth = 64 / sizeof(T), kResident = Resident, kSlabs = 1;
  static constexpr int kAcross = Columns / WarpColumns, kThreads = 32 * (Rows / WarpRows) * kAcross;
  static constexpr int kRun = kWidth<T>;

  template <int Count>
  struct Panel {
    Pack<T> runs[Count][5];  // the spare one puts the eight rows of an ldmatrix in different banks

    KV_INLINE void put(int row, int depth, T value) { (&runs[row][0].at[0])[depth] = value; }
    KV_INLINE void put_run(int row, int depth, const Pack<T> run) {
      *reinterpret_cast<uint4*>(&runs[row][depth / kRun]) = as<uint4>(run);
    }
  };

  float sums[WarpRows / 16][WarpColumns / 8][4] = {};

  KV_INLINE void keep_to(int64_t, int64_t) {}

  static KV_INLINE void load(unsigned (&to)[4], const Pack<T>& run) {
    load_matrices<false>(to, &run);
    if constexpr (sizeof(T) == 4) {
      for (unsigned& word : to) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
    }
  }

  KV_INLINE void multiply(const Panel<Rows>& a, const Panel<Columns>& b) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int row = warp / kAcross * WarpRows + lane % 16;
    const int column = warp % kAcross * WarpColumns + lane / 16 * 8 + lane % 8;
#pragma unroll
    for (int run = 0; run < 4; run += 2) {
      unsigned left[4], right[WarpColumns / 16][4];
#pragma unroll
      for (int j = 0; j < WarpColumns / 16; ++j) load(right[j], b.runs[column + 16 * j][run + lane / 8 % 2]);
#pragma unroll
      for (int i = 0; i < WarpRows / 16; ++i) {
        load(left, a.runs[row + 16 * i][run + lane / 16]);
#pragma unroll
        for (int j = 0; j < WarpColumns / 8; ++j) mma<T>(sums[i][j], left, right[j / 2] + j % 2 * 2);
      }
    }
  }

  // Calls visit(i, j, e, row, column) for each sums[i][j][e].
  template <class Visit>
  static KV_INLINE void each_sum(Visit visit) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int row = warp / kAcross * WarpRows + lane / 4, column = warp % kAcross * WarpColumns + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < WarpRows / 16; ++i) {
#pragma unroll
      for (int j = 0; j < WarpColumns / 8; ++j) {
#pragma unroll
        for (int e = 0; e < 4; ++e) visit(i, j, e, row + 16 * i + e / 2 * 8, column + 8 * j + e % 2);
      }
    }
  }

  template <class Factor>
  KV_INLINE void absorb(MmaCore& part, Factor factor) {
    each_sum([&](int i, int j, int e, int row, int column) {
      sums[i][j][e] += part.sums[i][j][e] * factor(row, column);
      part.sums[i][j][e] = 0;
    });
  }

  template <class Slab>
  KV_INLINE void spill(int, Slab& slab) const {
    each_sum([&](int i, int j, int e, int row, int column) { slab[row][column] = sums[i][j][e]; });
  }
};
