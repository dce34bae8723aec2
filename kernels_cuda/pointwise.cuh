// out = f(inputs...) elementwise. `f` takes and returns accumulator values.
#pragma once

#include "common.cuh"

// The output and N inputs (verify/ops/pointwise.py).
template <int N>
struct Loop {
  Layout<N + 1> layout;
  int64_t transposed;  // the tensor that is contiguous along axis 1 instead of axis 0; 0 for none
};

template <int N>
struct Inputs {
  const void* data[N];
  DType dtypes[N];
};

constexpr int kPointwiseThreads = 256;
constexpr int kTileSide = 64;

template <class T, int N, class F>
KV_INLINE Pack<T> apply(F f, const Pack<T> (&in)[N]) {
  if constexpr (N == 1) return make_pack<T>([&](int i) { return f(in[0][i]); });
  else return make_pack<T>([&](int i) { return f(in[0][i], in[1][i]); });
}

// Every tensor is one contiguous run.
template <class T, int N, class F>
__global__ void flat_kernel(F f, T* out, Inputs<N> inputs, int64_t count) {
  const int64_t first = (int64_t(blockIdx.x) * kPointwiseThreads + threadIdx.x) * kWidth<T>;
  if (first >= count) return;
  Pack<T> in[N];
#pragma unroll
  for (int n = 0; n < N; ++n) in[n] = Line<const T>{static_cast<const T*>(inputs.data[n]), 1, count}.load(first);
  Line<T>{out, 1, count}.store(first, apply(f, in));
}

// A thread takes one pack of one line along axis 0.
template <class T, int N, class F>
__global__ void lines_kernel(F f, T* out, Inputs<N> inputs, Layout<N + 1> layout, int64_t line_packs, int64_t packs) {
  const int64_t pack = int64_t(blockIdx.x) * kPointwiseThreads + threadIdx.x;
  if (pack >= packs) return;
  const int64_t line = pack / line_packs, first = (pack - line * line_packs) * kWidth<T>;
  const auto at = layout.locate(line, 1);
  Pack<T> in[N];
#pragma unroll
  for (int n = 0; n < N; ++n) {
    const T* data = static_cast<const T*>(inputs.data[n]) + at.of[n + 1];
    in[n] = Line<const T>{data, layout.strides[n + 1][0], layout.sizes[0]}.load(first);
  }
  Line<T>{out + at.of[0], layout.strides[0][0], layout.sizes[0]}.store(first, apply(f, in));
}

// A block takes a square of axes 0 and 1, and turns input kTurned round in shared memory.
template <int kTurned, class T, int N, class F>
__global__ void __launch_bounds__(kPointwiseThreads)
    tiles_kernel(F f, T* out, Inputs<N> inputs, Layout<N + 1> layout, unsigned tiles_wide, unsigned tiles_high) {
  constexpr int kPacksWide = kTileSide / kWidth<T>, kLinesAtOnce = kPointwiseThreads / kPacksWide;
  constexpr int kRounds = kTileSide / kLinesAtOnce;
  __shared__ T tile[kTileSide][kTileSide + (sizeof(T) == 2 ? 2 : 1)];  // an odd count of words spreads the banks
  const int64_t width = layout.sizes[0], height = layout.sizes[1];
  const int64_t left = int64_t(blockIdx.x % tiles_wide) * kTileSide;
  const int64_t top = int64_t(blockIdx.x / tiles_wide % tiles_high) * kTileSide;
  const auto at = layout.locate(blockIdx.x / tiles_wide / tiles_high, 2);
  const int along = threadIdx.x % kPacksWide * kWidth<T>, first_line = threadIdx.x / kPacksWide;

  Pack<T> in[kRounds][N];
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const int line = first_line + round * kLinesAtOnce;
#pragma unroll
    for (int n = 0; n < N; ++n) {
      const T* data = static_cast<const T*>(inputs.data[n]) + at.of[n + 1];
      const int64_t across = layout.strides[n + 1][0], down = layout.strides[n + 1][1];
      const Line<const T> column{data + (left + line) * across, 1, left + line < width ? height : 0};
      const Line<const T> row{data + (top + line) * down, across, top + line < height ? width : 0};
      in[round][n] = n == kTurned ? column.load(top + along) : row.load(left + along);
    }
  }
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
#pragma unroll
    for (int i = 0; i < kWidth<T>; ++i) tile[first_line + round * kLinesAtOnce][along + i] = in[round][kTurned].raw(i);
  }
  __syncthreads();
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const int line = first_line + round * kLinesAtOnce;
    in[round][kTurned] = make_pack<T>([&](int i) { return tile[along + i][line]; });
    const Line<T> row{out + at.of[0] + (top + line) * layout.strides[0][1], layout.strides[0][0], width};
    if (top + line < height) row.store(left + along, apply(f, in[round]));
  }
}

// The dtypes differ, so that no one pack size fits.
template <class A, int N, class F>
__global__ void mixed_kernel(F f, void* out, DType dtype, Inputs<N> inputs, Layout<N + 1> layout) {
  const int64_t index = int64_t(blockIdx.x) * kPointwiseThreads + threadIdx.x;
  if (index >= layout.count) return;
  const auto at = layout.locate(index);
  const A first = load_any<A>(inputs.data[0], inputs.dtypes[0], at.of[1]);
  if constexpr (N == 1) store_any(out, dtype, at.of[0], f(first));
  else store_any(out, dtype, at.of[0], f(first, load_any<A>(inputs.data[1], inputs.dtypes[1], at.of[2])));
}

template <int N, class F>
void pointwise(F f, void* out, DType dtype, Inputs<N> inputs, const Loop<N>& loop, cudaStream_t stream) {
  const auto& layout = loop.layout;
  if (layout.count == 0) return;
  bool flat = layout.rank == 1 && layout.strides[0][0] == 1, mixed = false;
  for (int n = 0; n < N; ++n) {
    flat = flat && layout.strides[n + 1][0] == 1;
    mixed = mixed || inputs.dtypes[n] != dtype;
  }
  const auto blocks = [](int64_t threads) { return unsigned(ceil_div(threads, kPointwiseThreads)); };
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    T* typed = static_cast<T*>(out);
    const int64_t line_packs = ceil_div(layout.sizes[0], kWidth<T>), lines = layout.count / layout.sizes[0];
    if (mixed) {
      mixed_kernel<Acc<T>><<<blocks(layout.count), kPointwiseThreads, 0, stream>>>(f, out, dtype, inputs, layout);
    } else if (flat) {
      flat_kernel<<<blocks(line_packs), kPointwiseThreads, 0, stream>>>(f, typed, inputs, layout.count);
    } else if (loop.transposed) {
      const unsigned wide = ceil_div(layout.sizes[0], kTileSide), high = ceil_div(layout.sizes[1], kTileSide);
      const unsigned tiles = wide * high * (lines / layout.sizes[1]);
      const auto kernel = loop.transposed == 1 ? tiles_kernel<0, T, N, F> : tiles_kernel<N - 1, T, N, F>;
      kernel<<<tiles, kPointwiseThreads, 0, stream>>>(f, typed, inputs, layout, wide, high);
    } else {
      const int64_t packs = line_packs * lines;
      lines_kernel<<<blocks(packs), kPointwiseThreads, 0, stream>>>(f, typed, inputs, layout, line_packs, packs);
    }
  });
}
