// (dx, dy) = f(grad, x, y) elementwise, in one pass. Both outputs lie as the layout's first tensor does.
#pragma once

#include "pointwise.cuh"
#include "share.cuh"

// A thread takes N neighbouring elements.
template <int N, class T, class F>
__global__ void gradients_kernel(F f, T* dx, T* dy, const T* grad, const T* x, const T* y,
                                 const __grid_constant__ Layout<4> layout) {
  const int64_t index = (int64_t(blockIdx.x) * kPointwiseThreads + threadIdx.x) * N;
  if (index >= layout.count) return;
  const auto at = layout.locate(index);
  const auto read = [&](const T* data, int tensor) {
    return Line<const T>{data + at.of[tensor], 1, N}.template get<N>(0);
  };
  const auto upstream = read(grad, 1), xs = read(x, 2), ys = read(y, 3);
  Pair<Acc<T>> results[N];
#pragma unroll
  for (int i = 0; i < N; ++i) results[i] = f(upstream[i], xs[i], ys[i]);
  Line<T>{dx + at.of[0], 1, N}.template put<N>(0, [&](int i) { return results[i].first; });
  Line<T>{dy + at.of[0], 1, N}.template put<N>(0, [&](int i) { return results[i].second; });
}

template <class F>
void both_gradients(F f, void* dx, void* dy, const void* grad, const void* x, const void* y, DType dtype,
                    const Layout<4>& layout, cudaStream_t stream) {
  if (layout.count == 0) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const bool in_packs = holds_packs<T>(dx, layout, 0) && is_aligned(dy) && holds_packs<T>(grad, layout, 1) &&
                          holds_packs<T>(x, layout, 2) && holds_packs<T>(y, layout, 3);
    with_width<T>(in_packs, [&](auto width) {
      constexpr int N = decltype(width)::value;
      gradients_kernel<N><<<unsigned(ceil_div(layout.count, kPointwiseThreads * N)), kPointwiseThreads, 0, stream>>>(
          f, static_cast<T*>(dx), static_cast<T*>(dy), static_cast<const T*>(grad), static_cast<const T*>(x),
          static_cast<const T*>(y), layout);
    });
  });
}
