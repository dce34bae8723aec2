// Hopper's tensor cores: four warps multiply 64 rows by up to 256 columns, and go on while that is under way.
#pragma once
#include "hopper.cuh"

namespace hopper {

// Describes boxes of `lines` lines of 64 elements, with the 128-byte swizzle: 1024 bytes from one 8 lines to the next.
KV_INLINE uint64_t descriptor(const void* box, int lines = 64) {
  return (shared_address(box) & 0x3ffff) >> 4 | uint64_t(8 * lines) << 16 | uint64_t(1024 >> 4) << 32 | 1ull << 62;
}

#define KV_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define KV_16(i) KV_4(i), KV_4(i + 4), KV_4(i + 8), KV_4(i + 12)
#define KV_32(i) KV_16(i), KV_16(i + 16)
#define KV_64(i) KV_32(i), KV_32(i + 32)
#define KV_80(i) KV_64(i), KV_16(i + 64)
#define KV_96(i) KV_64(i), KV_32(i + 64)
#define KV_128(i) KV_64(i), KV_64(i + 64)
#define KV_TEN(n) "%" #n "0, %" #n "1, %" #n "2, %" #n "3, %" #n "4, %" #n "5, %" #n "6, %" #n "7, %" #n "8, %" #n "9, "
#define KV_THIRTY KV_TEN() KV_TEN(1) KV_TEN(2)
#define KV_SIXTY KV_THIRTY KV_TEN(3) KV_TEN(4) KV_TEN(5)
#define KV_120 KV_SIXTY KV_TEN(6) KV_TEN(7) KV_TEN(8) KV_TEN(9) KV_TEN(10) KV_TEN(11)

// The instruction for `columns` columns, the list of its `registers`, and the rest of its operands.
#define KV_WGMMA_OF(types, columns, registers, rest, outputs, ...)                             \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types " {" registers "}, " rest ";" \
               : outputs(0)                                                                    \
               : __VA_ARGS__)
#define KV_TYPED(...)                                                                           \
  if constexpr (std::is_same_v<T, __half>) KV_WGMMA_OF("k16.f32.f16.f16", __VA_ARGS__);    \
  else KV_WGMMA_OF("k16.f32.bf16.bf16", __VA_ARGS__)
// `rest` spells the operands after the sums, given the names of five.
#define KV_WGMMA(rest, ...)                                                                                        \
  if constexpr (N == 16) {                                                                                         \
    KV_TYPED(32, KV_TEN() "%10, %11, %12, %13, %14, %15", rest("%16", "%17", "%18", "%19", "%20"), KV_16,          \
             __VA_ARGS__);                                                                                         \
  } else if constexpr (N == 32) {                                                                                  \
    KV_TYPED(64, KV_THIRTY "%30, %31", rest("%32", "%33", "%34", "%35", "%36"), KV_32, __VA_ARGS__);               \
  } else if constexpr (N == 64) {                                                                                  \
    KV_TYPED(128, KV_SIXTY "%60, %61, %62, %63", rest("%64", "%65", "%66", "%67", "%68"), KV_64, __VA_ARGS__);     \
  } else if constexpr (N == 80) {                                                                                  \
    KV_TYPED(160, KV_SIXTY KV_TEN(6) "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79",                           \
             rest("%80", "%81", "%82", "%83", "%84"), KV_80, __VA_ARGS__);                                         \
  } else if constexpr (N == 96) {                                                                                  \
    KV_TYPED(192, KV_SIXTY KV_TEN(6) KV_TEN(7) KV_TEN(8) "%90, %91, %92, %93, %94, %95",                           \
             rest("%96", "%97", "%98", "%99", "%100"), KV_96, __VA_ARGS__);                                        \
  } else {                                                                                                         \
    static_assert(N == 128);                                                                                       \
    KV_TYPED(256, KV_120 "%120, %121, %122, %123, %124, %125, %126, %127",                                         \
             rest("%128", "%129", "%130", "%131", "%132"), KV_128, __VA_ARGS__);                                   \
  }

// sums (64 x 2N, over four warps) += a * b, or without `Adds` =, for 16 depths.
// A transposed operand's lines are depths.
template <class T, bool TransposedA, bool TransposedB, bool Adds = true, int N>
KV_INLINE void multiply(float (&sums)[N], uint64_t a, uint64_t b) {
#define KV_REST(a, b, adds, turn_a, turn_b) a ", " b ", " adds ", 1, 1, " turn_a ", " turn_b
  KV_WGMMA(KV_REST, "l"(a), "l"(b), "n"(int(Adds)), "n"(int(TransposedA)), "n"(int(TransposedB)))
#undef KV_REST
}

// The same for 32 depths of e4m3 codes, which cannot be transposed. These sums keep about 13 bits.
template <int N>
KV_INLINE void multiply_codes(float (&sums)[N], uint64_t a, uint64_t b, int adds) {
#define KV_CODES(columns, registers, outputs, left, right, flag)                                                  \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " flag ", 0; wgmma.mma_async.sync.aligned.m64n" #columns     \
               "k32.f32.e4m3.e4m3 {" registers "}, " left ", " right ", adds, 1, 1; }"                            \
               : outputs(0)                                                                                       \
               : "l"(a), "l"(b), "r"(adds))
  static_assert(N == 32 || N == 64);
  if constexpr (N == 32) KV_CODES(64, KV_THIRTY "%30, %31", KV_32, "%32", "%33", "%34");
  else KV_CODES(128, KV_SIXTY "%60, %61, %62, %63", KV_64, "%64", "%65", "%66");
#undef KV_CODES
}

// As `multiply`, with `a` in registers, as for `mma`. The lines of b are depths.
template <class T, int N>
KV_INLINE void multiply_held(float (&sums)[N], const unsigned (&a)[4], uint64_t b) {
#define KV_REST(a0, a1, a2, a3, b) "{" a0 ", " a1 ", " a2 ", " a3 "}, " b ", 1, 1, 1, 1"
  KV_WGMMA(KV_REST, "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#undef KV_REST
}

#undef KV_WGMMA
#undef KV_TYPED
#undef KV_WGMMA_OF
#undef KV_120
#undef KV_SIXTY
#undef KV_THIRTY
#undef KV_TEN
#undef KV_128
#undef KV_96
#undef KV_80
#undef KV_64
#undef KV_32
#undef KV_16
#undef KV_4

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
