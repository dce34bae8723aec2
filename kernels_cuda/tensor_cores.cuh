// A warp's matrices, from sm_80 on.
#pragma once
#include "common.cuh"

constexpr int kBuiltFor[] = {__CUDA_ARCH_LIST__};

// Four matrices of 8 rows of 16 bytes. Each lane names one row.
template <bool kTransposed>
KV_INLINE void load_matrices(unsigned (&to)[4], const void* row) {
#define KV_LDMATRIX(how)                                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                  \
               : "r"(shared_address(row))                                            \
               : "memory")
  if constexpr (kTransposed) KV_LDMATRIX(".trans");
  else KV_LDMATRIX("");
#undef KV_LDMATRIX
}

// sum (16 x 8) += a * b, for 32 bytes of depth. With T = float the operands are tf32.
template <class T>
KV_INLINE void mma(float (&sum)[4], const unsigned (&a)[4], const unsigned* b) {
#define KV_MMA(shape, type)                                             \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type           \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])          \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (sizeof(T) == 4) KV_MMA("m16n8k8", "tf32");
  else if constexpr (std::is_same_v<T, __half>) KV_MMA("m16n8k16", "f16");
  else KV_MMA("m16n8k16", "bf16");
#undef KV_MMA
}

// 16 columns of a warp's sums, from number 16 * k on, rounded to T. That is the layout of a left operand.
template <class T, int N>
KV_INLINE void as_operand(unsigned (&words)[4], const float (&sums)[N], int k) {
  const auto pack = make_pack<T>([&](int i) { return sums[8 * k + i]; });
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = pack.pair(2 * i);
}

// Of a warp's 16 rows of sums a thread has two, 8 apart, and of every 8 columns two neighbours.
// Which of the thread's two rows, and which column of the tile, its sum number i belongs to.
KV_INLINE int half_of(int i) { return i / 2 % 2; }
KV_INLINE int column_of(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

// Writes one of the thread's rows, times `factor`.
template <class Out, class A, int N>
KV_INLINE void store_row(Out* row, int depth, const A (&sums)[N], int half, A factor) {
  const bool in_pairs = reinterpret_cast<uintptr_t>(row) % (2 * sizeof(Out)) == 0;
  if (sizeof(Out) == 2 && in_pairs && depth == 2 * N) {  // the usual case, spared the branches
#pragma unroll
    for (int i = 2 * half; i < N; i += 4)
      *reinterpret_cast<Pack<Out, 2>*>(row + column_of(i)) =
          make_pack<Out, 2>([&](int j) { return sums[i + j] * factor; });
    return;
  }
#pragma unroll
  for (int i = 2 * half; i < N; i += 4) {
    const int column = column_of(i);
    if (column >= depth) return;
    const auto pair = make_pack<Out, 2>([&](int j) { return sums[i + j] * factor; });
    if (in_pairs && column + 1 < depth) {
      *reinterpret_cast<Pack<Out, 2>*>(row + column) = pair;
    } else {
      row[column] = pair.raw(0);
      if (column + 1 < depth) row[column + 1] = pair.raw(1);
    }
  }
}
