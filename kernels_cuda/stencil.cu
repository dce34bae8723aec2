// Convolutions with few channels in a group, which tensor cores do not help. verify/ops/common/stencil.py orders the
// digits. A thread takes N neighbouring lanes, and a strip of rows that share their weights.
#include "counter.cuh"

constexpr int kStencilThreads = 128;

template <int N>
constexpr int kStrip = N == 1 ? 8 : 4;

struct Stencil {
  Move origin, lane, near, row, far[2], down, across;
  Divisor lanes, nears, strips, fars;
  int rows, downs, acrosses;
  unsigned threads, height, width;
  bool omit_outside;
};

// `Taps` of them at a time. If that is more than one, a tap down is a row down, so that one load serves them all.
template <int N, int Taps, class T>
__global__ void __launch_bounds__(kStencilThreads) stencil_kernel(const Operands<T> t, const Stencil s) {
  constexpr int kRows = kStrip<N>;
  unsigned index = blockIdx.x * kStencilThreads + threadIdx.x;
  if (index >= s.threads) return;
  Move corner = s.origin;
  corner.add(N * s.lanes.take(index), s.lane);
  corner.add(s.nears.take(index), s.near);
  const int first = kRows * s.strips.take(index), rows = min(s.rows - first, kRows);
  corner.add(first, s.row);
  corner.add(s.fars.take(index), s.far[0]);
  corner.add(index, s.far[1]);
  const auto load = [](const T* data, unsigned offset) { return Line<const T>{data, 1, 0}.template get<N>(int(offset)); };

  Acc<T> sums[kRows][N] = {};
#pragma unroll 1
  for (int down = 0; down < s.downs; down += Taps) {
    const int taps = min(s.downs - down, Taps);
    Move at = corner;
    at.add(down, s.down);
#pragma unroll 1
    for (int across = 0; across < s.acrosses; ++across, at.add(1, s.across)) {
      Pack<T, N> weights[Taps] = {}, pixels[kRows + Taps - 1] = {};
      bool counts[kRows + Taps - 1];
#pragma unroll
      for (int tap = 0; tap < Taps; ++tap)
        if (tap < taps) weights[tap] = load(t.b, at.b + tap * s.down.b);
#pragma unroll
      for (int i = 0; i < kRows + Taps - 1; ++i) {
        const bool inside = i < rows + taps - 1 && at.y + i * s.row.y < s.height && at.x + i * s.row.x < s.width;
        if (inside) pixels[i] = load(t.a, at.a + i * s.row.a);
        counts[i] = inside || !s.omit_outside;
      }
#pragma unroll
      for (int tap = 0; tap < Taps; ++tap) {
        if (tap >= taps) break;
#pragma unroll
        for (int i = 0; i < kRows * N; ++i) {
          Acc<T>& sum = sums[i / N][i % N];
          if (counts[i / N + tap]) sum = fused(pixels[i / N + tap][i % N], weights[tap][i % N], sum);
        }
      }
    }
  }
  Acc<T> bias[N];
#pragma unroll
  for (int j = 0; j < N; ++j) bias[j] = t.bias ? widen(t.bias[corner.bias + j * s.lane.bias]) : 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (i < rows)
      Line<T>{t.out, 1, 0}.template put<N>(corner.out + i * s.row.out, [&](int j) { return sums[i][j] + bias[j]; });
  }
}

template <int N, class T>
void launch_stencil(const Operands<T>& t, const Product& p, bool slides, cudaStream_t stream) {
  const auto digit = [&](const Axis& axis, int index) { return digit_of(p, axis, index); };
  const auto step = [&](const Axis& axis, int index) { return Move(digit(axis, index).step); };
  const int64_t strips = ceil_div(p.rows.size, kStrip<N>), threads = p.columns.size / N * strips * p.batch.size;
  const Stencil s{Move(p.origin),
                  step(p.columns, 0),
                  step(p.columns, 1),
                  step(p.rows, 0),
                  {step(p.batch, 0), step(p.batch, 1)},
                  step(p.depth, 0),
                  step(p.depth, 1),
                  Divisor(digit(p.columns, 0).size / N),
                  Divisor(digit(p.columns, 1).size),
                  Divisor(strips),
                  Divisor(digit(p.batch, 0).size),
                  int(p.rows.size),
                  int(digit(p.depth, 0).size),
                  int(digit(p.depth, 1).size),
                  unsigned(threads),
                  p.height,
                  p.width,
                  p.omit_outside != 0};
  const auto kernel = slides ? stencil_kernel<N, 3, T> : stencil_kernel<N, 1, T>;
  kernel<<<unsigned(ceil_div(threads, kStencilThreads)), kStencilThreads, 0, stream>>>(t, s);
}

static void stencil_product(void* out, const void* a, const void* b, const void* bias, DType dtype, Product product,
                            int64_t run, bool slides, cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const Operands<T> t(out, nullptr, a, b, bias);
    if (run % kWidth<T> == 0 && is_aligned(out) && is_aligned(a) && is_aligned(b))
      launch_stencil<kWidth<T>>(t, product, slides, stream);
    else launch_stencil<1>(t, product, slides, stream);
  });
}
KV_EXPORT(stencil_product)
