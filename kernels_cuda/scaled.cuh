// The operands of linear_fp8: e4m3 codes, and their scales.
#pragma once
#include <cuda_fp8.h>

#include "tensor_cores.cuh"

constexpr int kScaledBlock = 128;

struct Code {
  uint8_t bits;
};

KV_INLINE float widen(Code code) { return __half2float(__half(__nv_cvt_fp8_to_halfraw(code.bits, __NV_E4M3))); }

// Of the two codes in the low half of a word. Every code is exactly a half.
KV_INLINE unsigned halves_of(unsigned codes) {
  return same_bits<unsigned>(__nv_cvt_fp8x2_to_halfraw2(uint16_t(codes), __NV_E4M3));
}

// As two products of halves, which sm_80 has too. They take the depths in another order, the same for a and b.
template <>
KV_INLINE void mma<Code>(float (&sum)[4], const unsigned (&a)[4], const unsigned* b) {
#pragma unroll
  for (int shift = 0; shift < 32; shift += 16) {
    unsigned left[4], right[2];
#pragma unroll
    for (int i = 0; i < 4; ++i) left[i] = halves_of(a[i] >> shift);
#pragma unroll
    for (int i = 0; i < 2; ++i) right[i] = halves_of(b[i] >> shift);
    mma<__half>(sum, left, right);
  }
}

// As in verify/ops/linear_fp8.py. Scales by row have no stride along the blocks.
struct ScaleSteps {
  int64_t a_row, a_block, b_row, b_block;
  int64_t b_shift;  // 2^b_shift rows of the weight share a scale
};

struct Scales {
  const float *a, *b;
  ScaleSteps steps;
  int64_t rows, columns;

  // Past the edge of the product these give the last scale.
  KV_INLINE const float* of_row(int64_t row) const { return a + lesser(row, rows - 1) * steps.a_row; }
  KV_INLINE const float* of_column(int64_t column) const {
    return b + (lesser(column, columns - 1) >> steps.b_shift) * steps.b_row;
  }
};
