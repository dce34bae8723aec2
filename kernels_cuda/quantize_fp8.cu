#include <cuda_fp8.h>

#include "share.cuh"

constexpr int kMostThreads = 256;
constexpr float kLargestCode = 448;

// The pack's greatest magnitude, or NaN.
template <class T, int N>
KV_INLINE float magnitude(Pack<T, N> pack) {
  if constexpr (Pack<T, N>::kInPairs) {
    const uint4 words = same_bits<uint4>(pack);
    constexpr unsigned kUnsigned = 0x7fff7fff;
    const uint4 sizes = {words.x & kUnsigned, words.y & kUnsigned, words.z & kUnsigned, words.w & kUnsigned};
    return maximum(same_bits<Pack<T, N>>(sizes));
  } else {
    return maximum(make_pack<float, N>([&](int i) { return fabsf(float(pack[i])); }));
  }
}

// Quotients by one scale, rounded as a division rounds them, in four instructions: a product with the reciprocal, which
// its exact remainder then corrects.
struct Scaling {
  float lift, divisor, reciprocal;

  KV_INLINE Scaling(float scale) : lift(scale < 0x1p-60f ? 0x1p64f : 1), reciprocal(1 / (scale * lift)) {
    divisor = scale == INFINITY ? 0 : scale * lift;
  }

  KV_INLINE float operator()(float x) const {
    const float lifted = x * lift, rough = lifted * reciprocal;
    return fmaf(fmaf(rough, divisor, -lifted), -reciprocal, rough);  // in this order -0 keeps its sign
  }
};

template <class T, int N, int kCount>
struct Packs {
  Pack<T, N> of[kCount];
};

template <int Bytes>
struct alignas(Bytes) Codes {
  uint16_t pairs[Bytes / 2];
};

// A team takes one block, and a member kCount neighbouring packs at a time.
template <int N, int kCount, class T>
__global__ void __launch_bounds__(kMostThreads)
    quantize_kernel(uint8_t* codes, float* scales, const T* x, float eps, const __grid_constant__ Segments<3> blocks,
                    Team team) {
  const auto block = blocks[team.row()];
  const Line<const T> in{x + block.row.of[0] + block.first * blocks.rows.steps[0], blocks.rows.steps[0], block.length};
  const auto share = share_of<kUnroll, N * kCount>(team, in.length, [&](int64_t at) {
    Packs<T, N, kCount> packs;
#pragma unroll
    for (int k = 0; k < kCount; ++k) packs.of[k] = in.template get<N>(at + k * N);
    return packs;
  });
  float most = 0;
  share.each([&](const auto& packs, int64_t, int) {
#pragma unroll
    for (int k = 0; k < kCount; ++k) most = Greatest{}(most, magnitude(packs.of[k]));
  });
  const float scale = Greatest{}(team.combine(most, 0.0f, Greatest{}), eps) / kLargestCode;
  if (in.length && team.member() == 0) scales[block.row.of[2] + block.number] = scale;
  const Scaling scaled(scale);
  codes += block.row.of[1] + block.first;
  share.each([&](const auto& packs, int64_t at, int) {
    if constexpr (N == 1) {
      codes[at] = __nv_cvt_float_to_fp8(scaled(float(packs.of[0][0])), __NV_SATFINITE, __NV_E4M3);
    } else {
      Codes<N * kCount> made;
#pragma unroll
      for (int i = 0; i < N * kCount; i += 2) {
        const float2 two = {scaled(float(packs.of[i / N][i % N])), scaled(float(packs.of[i / N][i % N + 1]))};
        made.pairs[i / 2] = __nv_cvt_float2_to_fp8x2(two, __NV_SATFINITE, __NV_E4M3);
      }
      using Word = std::conditional_t<sizeof made == 16, uint4, std::conditional_t<sizeof made == 8, uint2, uint32_t>>;
      *reinterpret_cast<Word*>(codes + at) = same_bits<Word>(made);
    }
  });
}

static void quantize_fp8_forward(uint8_t* codes, float* scales, const void* x, int64_t block, double eps, DType dtype,
                                 Rows<3> rows, cudaStream_t stream) {
  const Segments<3> blocks(rows, block);
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const bool whole = block % (2 * kWidth<T>) == 0 && rows.length % (2 * kWidth<T>) == 0;
    with_width<T>(whole && rows_in_packs(x, rows, 0, kWidth<T>) && is_aligned(codes), [&](auto width) {
      // Locating a block takes a thread as many instructions as coding four packs does, so it takes eight.
      constexpr int N = decltype(width)::value, kCount = N == 1 ? 1 : 2;
      const Team team = Team::along(block / (N * kCount), kMostThreads);
      quantize_kernel<N, kCount><<<team.blocks(blocks.count()), team.threads(), 0, stream>>>(
          codes, scales, static_cast<const T*>(x), float(eps), blocks, team);
    });
  });
}
KV_EXPORT(quantize_fp8_forward)
