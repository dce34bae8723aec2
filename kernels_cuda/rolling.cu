// Square windows that roll down an image (verify/ops/common/rolling.py). A thread takes N lanes of a few columns.
#include "stencil.cuh"

struct Roll {
  int64_t lanes, columns, rows;
};

// What N lanes are read and written as.
template <class T, int N, int Bytes = N * sizeof(T)>
using Word = std::conditional_t<Bytes == 2, uint16_t,
                                std::conditional_t<Bytes == 4, uint32_t, std::conditional_t<Bytes == 8, uint2, uint4>>>;

template <int N, class T, class Value>
KV_INLINE void store_lanes(T* address, Value value) {
  *reinterpret_cast<Word<T, N>*>(address) = same_bits<Word<T, N>>(make_pack<T, N>(value));
}

// Neighbouring pixels of one row, on their way from memory.
template <class T, int N, int Count>
struct Pixels {
  Word<T, N> words[Count];

  // Pixel i is zeros unless present(i).
  template <class Present>
  KV_INLINE void load(const T* data, unsigned first, unsigned step, Present present) {
#pragma unroll
    for (int i = 0; i < Count; ++i)
      words[i] = present(i) ? *reinterpret_cast<const Word<T, N>*>(data + int(first + i * step)) : Word<T, N>{};
  }

  // Left to itself, the compiler would widen each value again at every use.
  KV_INLINE void widen_into(float (&values)[Count * N]) const {
#pragma unroll
    for (int i = 0; i < Count * N; ++i) {
      values[i] = same_bits<Pack<T, N>>(words[i / N])[i % N];
      asm volatile("" : "+f"(values[i]));
    }
  }
};

// The pixels under the windows of a strip, a row at a time.
template <class T, int Taps, int N, int Columns>
struct Rows {
  static constexpr int kWide = Columns + Taps - 1;
  const Stencil& s;
  const Strip strip;
  const int count;
  bool inside[kWide];
  Pixels<T, N, kWide> next;

  KV_INLINE Rows(const Stencil& s, unsigned thread)
      : s(s), strip(s.strip_of<N, Columns>(thread)), count(strip.rows + Taps - 1) {
#pragma unroll
    for (int i = 0; i < kWide; ++i)
      inside[i] = i < strip.columns + Taps - 1 && strip.corner.x + i * s.across.x < s.width;
  }

  KV_INLINE bool has(int row) const { return (row < count) & (strip.corner.y + row * s.row.y < s.height); }

  KV_INLINE void load(const T* image, int row) {
    next.load(image, strip.corner.a + row * s.row.a, s.across.a, [&](int i) { return has(row) & inside[i]; });
  }
};

// Makes room for another row. Number i is then of the result that lies i rows above it.
template <int Taps, int Count, class Value>
KV_INLINE void roll(float (&rows)[Taps][Count], Value newest) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
#pragma unroll
    for (int down = Taps - 1; down > 0; --down) rows[down][i] = rows[down - 1][i];
    rows[0][i] = newest(i);
  }
}

template <class T, int Taps, int N, int Columns>
__global__ void __launch_bounds__(kStencilThreads, 3) rolling_kernel(const Operands<T> t, const Stencil s) {
  const unsigned thread = blockIdx.x * kStencilThreads + threadIdx.x;
  if (thread >= s.threads) return;
  Rows<T, Taps, N, Columns> rows(s, thread);
  const Move& corner = rows.strip.corner;
  rows.load(t.a, 0);
  float weights[Taps][Taps * N], bias[N], sums[Taps][Columns * N] = {};
#pragma unroll
  for (int down = 0; down < Taps; ++down) {
    Pixels<T, N, Taps> loaded;
    loaded.load(t.b, corner.b + down * s.down.b, s.across.b, [](int) { return true; });
    loaded.widen_into(weights[down]);
  }
#pragma unroll
  for (int lane = 0; lane < N; ++lane) bias[lane] = t.bias ? widen(t.bias[corner.bias + lane * s.lane.bias]) : 0;

  const auto walk = [&](auto counts) {
#pragma unroll 1
    for (int row = 0; row < rows.count; ++row) {
      float pixels[rows.kWide * N];
      rows.next.widen_into(pixels);
      rows.load(t.a, row + 1);
      roll(sums, [&](int i) { return bias[i % N]; });
#pragma unroll
      for (int i = 0; i < Taps * Taps * Columns * N; ++i) {
        const int mine = i % (Columns * N), down = i / (Columns * N) % Taps, across = i / (Columns * N * Taps);
        const float more = fused(pixels[across * N + mine], weights[down][across * N + i % N], sums[down][mine]);
        if (counts(row, across + mine / N)) sums[down][mine] = more;
      }
      const unsigned first = corner.out + (row - (Taps - 1)) * s.row.out;
#pragma unroll
      for (int column = 0; column < Columns; ++column) {
        const auto result = [&](int lane) { return sums[Taps - 1][column * N + lane]; };
        if (row >= Taps - 1 && column < rows.strip.columns)
          store_lanes<N>(t.out + int(first + column * s.near.out), result);
      }
    }
  };
  // A term that is to be omitted does no harm as a zero, unless its weight is not finite.
  float probe = 0;
#pragma unroll
  for (int i = 0; i < Taps * Taps * N; ++i) probe = fused(weights[i % Taps][i / Taps], 0.f, probe);
  if (s.omit_outside && probe != 0) walk([&](int row, int column) { return rows.has(row) & rows.inside[column]; });
  else walk([](int, int) { return true; });
}

// The weight's gradient. Each thread writes its own sums.
template <class T, int Taps, int N, int Columns>
__global__ void __launch_bounds__(kStencilThreads, Taps == 7 ? 2 : 3)
    rolling_taps_kernel(float* parts, const T* image, const T* grad, const Stencil s) {
  unsigned thread = blockIdx.x * kStencilThreads + threadIdx.x;
  if (thread >= s.threads) return;
  Rows<T, Taps, N, Columns> rows(s, thread);
  const Strip& strip = rows.strip;
  Pixels<T, N, Columns> next_upstream;
  const auto load = [&](int row) {
    rows.load(image, row);
    next_upstream.load(grad, strip.corner.out + row * s.row.out, s.near.out,
                       [&](int column) { return (row < strip.rows) & (column < strip.columns); });
  };
  load(0);
  float upstream[Taps][Columns * N] = {}, sums[Taps][Taps * N] = {};
#pragma unroll 1
  for (int row = 0; row < rows.count; ++row) {
    float pixels[rows.kWide * N], newest[Columns * N];
    rows.next.widen_into(pixels);
    next_upstream.widen_into(newest);
    load(row + 1);
    roll(upstream, [&](int i) { return newest[i]; });
#pragma unroll
    for (int down = 0; down < Taps; ++down) {
      if (unsigned(row - down) >= unsigned(strip.rows)) continue;
#pragma unroll
      for (int i = 0; i < Columns * Taps * N; ++i) {
        const int column = i / (Taps * N), mine = i % (Taps * N);
        const float more = fused(pixels[column * N + mine], upstream[down][column * N + i % N], sums[down][mine]);
        if (column == 0 || column < strip.columns) sums[down][mine] = more;
      }
    }
  }
  const int lane = s.lanes.take(thread);
  parts += (int64_t(thread) * Taps * Taps * s.lanes.size + lane) * N;
#pragma unroll
  for (int tap = 0; tap < Taps * Taps; ++tap, parts += s.lanes.size * N)
    store_lanes<N>(parts, [&](int i) { return sums[tap / Taps][tap % Taps * N + i]; });
}

// Calls body(zero, taps, lanes, columns, stencil), with the numbers as constants.
template <class Body>
void with_roll(DType dtype, const Product& p, const Roll& roll, Body body) {
  const Stencil s(p, int(roll.lanes), int(roll.columns), int(roll.rows));
  with_float_type(dtype, [&](auto zero) {
    if constexpr (sizeof(zero) <= 4) {
      const auto with_window = [&](auto taps, auto lanes, auto columns) {
        if (roll.lanes == 1) body(zero, taps, Width<1>{}, Width<1>{}, s);
        else body(zero, taps, lanes, columns, s);
      };
      if (s.downs == 3) with_window(Width<3>{}, Width<4>{}, Width<4>{});
      else if (s.downs == 5) with_window(Width<5>{}, Width<2>{}, Width<4>{});
      else with_window(Width<7>{}, Width<2>{}, Width<2>{});
    }
  });
}

static void rolling_product(void* out, const void* a, const void* b, const void* bias, DType dtype, Product product,
                            Roll roll, cudaStream_t stream) {
  with_roll(dtype, product, roll, [&](auto zero, auto taps, auto lanes, auto columns, const Stencil& s) {
    using T = decltype(zero);
    const auto kernel = rolling_kernel<T, decltype(taps)::value, decltype(lanes)::value, decltype(columns)::value>;
    kernel<<<s.blocks(), kStencilThreads, 0, stream>>>(Operands<T>(out, nullptr, a, b, bias), s);
  });
}
KV_EXPORT(rolling_product)

static void rolling_taps(void* parts, const void* image, const void* grad, DType dtype, Product product, Roll roll,
                         cudaStream_t stream) {
  with_roll(dtype, product, roll, [&](auto zero, auto taps, auto lanes, auto columns, const Stencil& s) {
    using T = decltype(zero);
    const auto kernel = rolling_taps_kernel<T, decltype(taps)::value, decltype(lanes)::value, decltype(columns)::value>;
    kernel<<<s.blocks(), kStencilThreads, 0, stream>>>(static_cast<float*>(parts), static_cast<const T*>(image),
                                                       static_cast<const T*>(grad), s);
  });
}
KV_EXPORT(rolling_taps)
