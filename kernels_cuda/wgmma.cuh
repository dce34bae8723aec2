// Hopper's tensor cores: four warps multiply 64 rows by up to 256 columns, and go on while that is under way.
#pragma once
#include "hopper.cuh"
#include "wgmma_operands.cuh"

namespace hopper {

// Describes boxes of `lines` lines of 64 elements, with the 128-byte swizzle: 1024 bytes from one 8 lines to the next.
KV_INLINE uint64_t descriptor(const void* box, int lines = 64) {
  return (shared_address(box) & 0x3ffff) >> 4 | uint64_t(8 * lines) << 16 | uint64_t(1024 >> 4) << 32 | 1ull << 62;
}

// The instruction for n sums in each thread, which are 2n columns. `rest` spells its operands after those.
#define KV_WGMMA_OF(types, columns, n, rest, ...)                                                   \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types " {" KV_NAMES_##n "}, " rest ";" \
               : KV_SUMS_##n                                                                        \
               : __VA_ARGS__)
// Where that is the width asked for. It is given the numbers of the five operands after the sums.
#define KV_WGMMA(columns, n, ...)                                                                             \
  if constexpr (kColumns == columns && std::is_same_v<T, __half>)                                              \
    KV_WGMMA_OF("k16.f32.f16.f16", columns, n, KV_REST(__VA_ARGS__), KV_INPUTS);                              \
  else if constexpr (kColumns == columns) KV_WGMMA_OF("k16.f32.bf16.bf16", columns, n, KV_REST(__VA_ARGS__), KV_INPUTS)

// sums (64 x 2N, over four warps) += a * b, or without `Adds` =, for 16 depths. The last `Spare`
// columns are left as they are. A transposed operand's lines are depths.
template <class T, bool TransposedA, bool TransposedB, bool Adds = true, int Spare = 0, int N>
KV_INLINE void multiply(float (&sums)[N], uint64_t a, uint64_t b) {
  constexpr int kColumns = 2 * N - Spare;
  static_assert(kColumns % 16 == 0 && kColumns <= 256);
#define KV_REST(a, b, adds, turn_a, turn_b) "%" #a ", %" #b ", %" #adds ", 1, 1, %" #turn_a ", %" #turn_b
#define KV_INPUTS "l"(a), "l"(b), "n"(int(Adds)), "n"(int(TransposedA)), "n"(int(TransposedB))
  KV_WGMMA(16, 8, 8, 9, 10, 11, 12);
  KV_WGMMA(32, 16, 16, 17, 18, 19, 20);
  KV_WGMMA(48, 24, 24, 25, 26, 27, 28);
  KV_WGMMA(64, 32, 32, 33, 34, 35, 36);
  KV_WGMMA(80, 40, 40, 41, 42, 43, 44);
  KV_WGMMA(96, 48, 48, 49, 50, 51, 52);
  KV_WGMMA(112, 56, 56, 57, 58, 59, 60);
  KV_WGMMA(128, 64, 64, 65, 66, 67, 68);
  KV_WGMMA(144, 72, 72, 73, 74, 75, 76);
  KV_WGMMA(160, 80, 80, 81, 82, 83, 84);
  KV_WGMMA(176, 88, 88, 89, 90, 91, 92);
  KV_WGMMA(192, 96, 96, 97, 98, 99, 100);
  KV_WGMMA(208, 104, 104, 105, 106, 107, 108);
  KV_WGMMA(224, 112, 112, 113, 114, 115, 116);
  KV_WGMMA(240, 120, 120, 121, 122, 123, 124);
  KV_WGMMA(256, 128, 128, 129, 130, 131, 132);
#undef KV_INPUTS
#undef KV_REST
}

// As `multiply`, with `a` in registers, as for `mma`. The lines of b are depths.
template <class T, int N>
KV_INLINE void multiply_held(float (&sums)[N], const unsigned (&a)[4], uint64_t b) {
  constexpr int kColumns = 2 * N;
  static_assert(kColumns == 64 || kColumns == 128 || kColumns == 256);
#define KV_REST(a0, a1, a2, a3, b) "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #b ", 1, 1, 1, 1"
#define KV_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)
  KV_WGMMA(64, 32, 32, 33, 34, 35, 36);
  KV_WGMMA(128, 64, 64, 65, 66, 67, 68);
  KV_WGMMA(256, 128, 128, 129, 130, 131, 132);
#undef KV_INPUTS
#undef KV_REST
}

// As `multiply`, for 32 depths of e4m3 codes, which cannot be transposed. These sums keep about 13 bits.
template <int N>
KV_INLINE void multiply_codes(float (&sums)[N], uint64_t a, uint64_t b, int adds) {
#define KV_CODES(columns, n, left, right, flag)                                                             \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %" #flag ", 0; wgmma.mma_async.sync.aligned.m64n" #columns \
               "k32.f32.e4m3.e4m3 {" KV_NAMES_##n "}, %" #left ", %" #right ", adds, 1, 1; }"               \
               : KV_SUMS_##n                                                                                \
               : "l"(a), "l"(b), "r"(adds))
  static_assert(N == 32 || N == 64);
  if constexpr (N == 32) KV_CODES(64, 32, 32, 33, 34);
  else KV_CODES(128, 64, 64, 65, 66);
#undef KV_CODES
}

#undef KV_WGMMA
#undef KV_WGMMA_OF

KV_INLINE void begin_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KV_INLINE void commit_multiplies() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
KV_INLINE void wait_for_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving its own use of the sums in among the multiplies.
template <int N>
KV_INLINE void settle(float (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// Before a multiply that does not add, so that no earlier value is kept for it.
template <int N>
KV_INLINE void forget(float (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "=f"(sums[i]));
}

template <int N>
KV_INLINE void settle(unsigned (&operands)[N][4]) {
#pragma unroll
  for (int i = 0; i < 4 * N; ++i) asm volatile("" : "+r"(operands[i / 4][i % 4])::"memory");
}

// Four matrices of 8 x 8, held as sums are. Each lane names the place of one row, or if transposed of one column.
template <bool kTransposed>
KV_INLINE void store_matrices(void* row, const unsigned (&pairs)[4]) {
#define KV_STMATRIX(how)                                                                                         \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" how ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)), \
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])                                        \
               : "memory")
  if constexpr (kTransposed) KV_STMATRIX(".trans");
  else KV_STMATRIX("");
#undef KV_STMATRIX
}

using Sheet = uint4[16][8];  // a warp's results on their way out

// Rounds 64 of a warp's columns into a sheet, with the 128-byte swizzle.
template <class T, int N>
KV_INLINE void fill_sheet(Sheet& sheet, const float (&sums)[N], int box) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    unsigned pairs[4];
    as_operand<T>(pairs, sums, 4 * box + i);
    store_matrices<false>(&sheet[lane % 16][(2 * i + lane / 16) ^ lane % 8], pairs);
  }
}

}  // namespace hopper
