// Convolutions with few channels in a group, which tensor cores do not help. A thread takes N neighbouring lanes, and
// a strip of rows that share their weights.
#include "stencil.cuh"
#include "team.cuh"

template <int N>
constexpr int kStrip = N == 1 ? 8 : 4;

// `Taps` of them at a time. If that is more than one, a tap down is a row down, so that one load serves them all.
template <int N, int Taps, class T>
__global__ void __launch_bounds__(kStencilThreads) stencil_kernel(const Operands<T> t, const Stencil s) {
  constexpr int kRows = kStrip<N>;
  const unsigned thread = blockIdx.x * kStencilThreads + threadIdx.x;
  if (thread >= s.threads) return;
  const Strip strip = s.strip_of<N, 1>(thread);
  const Move& corner = strip.corner;
  const int rows = strip.rows;
  const auto load = [](const T* data, unsigned offset) {
    return Line<const T>{data, 1, 0}.template get<N>(int(offset));
  };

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
  const Stencil s(p, N, 1, kStrip<N>);
  const auto kernel = slides ? stencil_kernel<N, 3, T> : stencil_kernel<N, 1, T>;
  kernel<<<s.blocks(), kStencilThreads, 0, stream>>>(t, s);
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

constexpr int kTapsThreads = 256, kTapsAtOnce = 9;

struct TapSums {
  Counter taps, pixels;
  Move origin, group, filter;
  Divisor chunks, filters, teams;  // a team is the groups of one block
  int groups, lanes, share;
  unsigned height, width, outputs;
};

// The weight's gradient. A block sums some taps of `lanes` neighbouring groups, over one share of the pixels.
template <class T>
__global__ void __launch_bounds__(kTapsThreads) taps_kernel(Acc<T>* parts, const T* a, const T* b, const TapSums s) {
  __shared__ Acc<T> of_warps[kTapsThreads / 32][kTapsAtOnce][32];
  unsigned split = blockIdx.x;
  const int first = kTapsAtOnce * s.chunks.take(split), filter = s.filters.take(split);
  const int lane = threadIdx.x % s.lanes, group = s.teams.take(split) * s.lanes + lane;
  Move corner = s.origin, taps[kTapsAtOnce];
  corner.add(filter, s.filter);
  corner.add(group, s.group);
#pragma unroll
  for (int i = 0; i < kTapsAtOnce; ++i) taps[i] = s.taps.locate(min(first + i, s.taps.size - 1));
  Acc<T> sums[kTapsAtOnce] = {};
  const int end = group < s.groups ? min(int(split + 1) * s.share, s.pixels.size) : 0;
#pragma unroll 2
  for (int pixel = split * s.share + threadIdx.x / s.lanes; pixel < end; pixel += kTapsThreads / s.lanes) {
    const Move at = s.pixels.locate(pixel, corner);
    const Acc<T> upstream = widen(b[int(at.b)]);
#pragma unroll
    for (int i = 0; i < kTapsAtOnce; ++i) {
      const bool inside = at.y + taps[i].y < s.height && at.x + taps[i].x < s.width;
      sums[i] = fused(widen(inside ? a[int(at.a + taps[i].a)] : T{}), upstream, sums[i]);
    }
  }
#pragma unroll
  for (int i = 0; i < kTapsAtOnce; ++i) {
    for (int distance = s.lanes; distance < 32; distance *= 2) sums[i] += shuffle_xor(sums[i], distance);
    of_warps[threadIdx.x / 32][i][threadIdx.x % 32] = sums[i];
  }
  __syncthreads();
  for (int i = threadIdx.x / s.lanes; i < kTapsAtOnce; i += kTapsThreads / s.lanes) {
    if (first + i >= s.taps.size || group >= s.groups) return;
    Acc<T> sum = 0;
    for (const auto& of_warp : of_warps) sum += of_warp[i][lane];
    parts[int64_t(split) * s.outputs + s.taps.locate(first + i, corner).out] = sum;
  }
}

static void stencil_taps(void* parts, const void* a, const void* b, DType dtype, Product p, int64_t lanes,
                         cudaStream_t stream) {
  const int64_t chunks = ceil_div(p.rows.size, kTapsAtOnce), teams = ceil_div(p.batch.size, lanes);
  const TapSums s{{p, p.rows},
                  {p, p.depth},
                  Move(p.origin),
                  Move(digit_of(p, p.batch).step),
                  Move(digit_of(p, p.columns).step),
                  Divisor(chunks),
                  Divisor(p.columns.size),
                  Divisor(teams),
                  int(p.batch.size),
                  int(lanes),
                  int(ceil_div(p.depth.size, p.splits)),
                  p.height,
                  p.width,
                  unsigned(p.batch.size * p.rows.size * p.columns.size)};
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    taps_kernel<<<unsigned(chunks * p.columns.size * teams * p.splits), kTapsThreads, 0, stream>>>(
        static_cast<Acc<T>*>(parts), static_cast<const T*>(a), static_cast<const T*>(b), s);
  });
}
KV_EXPORT(stencil_taps)
