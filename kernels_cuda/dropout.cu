// verify/ops/dropout.py defines the mask. The backward pass is the same kernel, run on the gradient.
#include "common.cuh"

constexpr int kThreads = 128;
constexpr int kPacks = 2;  // on an H200: 94% of copy bandwidth, against 90% with 1 and 92% with 4
constexpr int kPhiloxRounds = 7;  // the fewest that pass BigCrush (Salmon et al., 2011)

struct Words {
  uint32_t at[4];
};

KV_INLINE Words philox(uint64_t seed, uint64_t counter) {
  uint32_t a = uint32_t(counter), b = uint32_t(counter >> 32), c = 0, d = 0;
  uint32_t low_key = uint32_t(seed), high_key = uint32_t(seed >> 32);
#pragma unroll
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const uint64_t from_a = uint64_t(0xD2511F53u) * a, from_c = uint64_t(0xCD9E8D57u) * c;
    a = uint32_t(from_c >> 32) ^ b ^ low_key;
    b = uint32_t(from_c);
    c = uint32_t(from_a >> 32) ^ d ^ high_key;
    d = uint32_t(from_a);
    low_key += 0x9E3779B9u;
    high_key += 0xBB67AE85u;
  }
  return {{a, b, c, d}};
}

// The input's elements for one pack of the output, which can span several lines of the input.
template <class T>
KV_INLINE Pack<T> fetch(const T* x, const Layout<2>& layout, int64_t first) {
  const int64_t stride = layout.strides[1][0], length = layout.sizes[0];
  if (layout.rank == 1) return Line<const T>{x, stride, length}.load(first);
  const int64_t line = quotient(first, length), along = first - line * length;
  if (along + kWidth<T> <= length) return Line<const T>{x + layout.locate(line, 1).of[1], stride, length}.load(along);
  return make_pack<T>([&](int i) { return x[layout.locate(lesser(first + i, layout.count - 1)).of[1]]; });
}

template <class T>
KV_INLINE Pack<T> drop(const Pack<T>& pack, uint64_t first, uint64_t seed, uint32_t threshold, Acc<T> scale) {
  Words words;
  return make_pack<T>([&](int i) {
    if (i % 4 == 0) words = philox(seed, first / 4 | i / 4);
    // A pack of doubles is half of a counter's words.
    const uint32_t word = kWidth<T> == 2 && first % 4 ? words.at[(i + 2) % 4] : words.at[i % 4];
    return pack[i] * (word >= threshold ? scale : 0);
  });
}

// The first `flat_blocks` blocks find whole aligned packs in the input, where the output has them.
template <class T>
__global__ void __launch_bounds__(kThreads)
    dropout_kernel(T* out, const T* x, const uint64_t* seed, uint32_t threshold, Number scale,
                   const __grid_constant__ Layout<2> layout, unsigned flat_blocks) {
  constexpr int kStep = kThreads * kWidth<T>;
  const int64_t start = (int64_t(blockIdx.x) * kPacks * kThreads + threadIdx.x) * kWidth<T>;
  const uint64_t key = *seed;
  const auto dropped = [&](const Pack<T>& pack, int64_t at) { return drop(pack, at, key, threshold, scale.as<Acc<T>>()); };
  if (blockIdx.x < flat_blocks) {
    Pack<T> packs[kPacks];
#pragma unroll
    for (int k = 0; k < kPacks; ++k) packs[k] = load_aligned(x + start + k * kStep);
#pragma unroll
    for (int k = 0; k < kPacks; ++k) store_aligned(out + start + k * kStep, dropped(packs[k], start + k * kStep));
    return;
  }
#pragma unroll 1
  for (int64_t at = start; at < lesser(start + kPacks * kStep, layout.count); at += kStep)
    Line<T>{out, 1, layout.count}.store(at, dropped(fetch(x, layout, at), at));
}

static void dropout_forward(void* out, const void* x, const uint64_t* seed, int64_t threshold, double scale,
                            DType dtype, Layout<2> layout, cudaStream_t stream) {
  if (layout.count == 0) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    constexpr int kBlock = kThreads * kPacks * kWidth<T>;
    const bool flat = layout.rank == 1 && layout.strides[1][0] == 1 && is_aligned(x) && is_aligned(out);
    dropout_kernel<<<unsigned(ceil_div(layout.count, kBlock)), kThreads, 0, stream>>>(
        static_cast<T*>(out), static_cast<const T*>(x), seed, uint32_t(threshold), Number(scale), layout,
        flat ? unsigned(layout.count / kBlock) : 0);
  });
}
KV_EXPORT(dropout_forward)
