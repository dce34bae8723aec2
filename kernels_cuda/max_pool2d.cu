#include "common.cuh"

constexpr int kThreads = 256;

// The windows along the height or the width (verify/ops/common/pooling.py).
struct Side {
  int64_t pixels, windows, taps, stride, padding, dilation, step, index_step;
};

// The slowest axis, if windows do not move along it. A thread finds its window once for several of them.
struct Planes {
  int64_t size, step, index_step, together;
};

constexpr int kMostPlanes = 8;

KV_INLINE int64_t first_item() { return int64_t(blockIdx.x) * kThreads + threadIdx.x; }
KV_INLINE int64_t all_threads() { return int64_t(gridDim.x) * kThreads; }
static unsigned blocks_for(int64_t items) { return unsigned(lesser(ceil_div(items, kThreads), kMaxGrid)); }

template <class A>
KV_INLINE bool beats(A value, A best) {
  return value > best || value != value;
}

// The pixels of one window that lie in the image.
struct Span {
  int64_t first, end;

  KV_INLINE Span(const Side& side, int64_t window) {
    first = window * side.stride - side.padding;
    end = lesser(first + (side.taps - 1) * side.dilation + 1, side.pixels);
    while (first < 0) first += side.dilation;
  }
};

template <int kPlanes>
KV_SHARED_INLINE int64_t items_of(const Layout<4>& loop, const Planes& planes) {
  return loop.count * ceil_div(planes.size, kPlanes);
}

// One thread's position in up to kPlanes planes.
template <int kPlanes>
struct Pixels {
  Offsets<4> at;
  int64_t written;
  int count;

  KV_INLINE Pixels(int64_t item, const Layout<4>& loop, const Planes& planes) {
    const int64_t plane = item / loop.count * kPlanes, position = item % loop.count;
    at = loop.locate(position);
    at.of[0] += plane * planes.step;
    at.of[1] += plane * planes.index_step;
    written = plane * loop.count + position;
    count = int(lesser(planes.size - plane, kPlanes));
  }
};

// Either output may be null.
template <int kPlanes, class T>
__global__ void search_kernel(T* out, int64_t* indices, const T* x, const Layout<4> loop, Planes planes, Side down,
                              Side across) {
  for (int64_t item = first_item(); item < items_of<kPlanes>(loop, planes); item += all_threads()) {
    const Pixels<kPlanes> pixels(item, loop, planes);
    const Span rows(down, pixels.at.of[2]), columns(across, pixels.at.of[3]);
    Acc<T> best[kPlanes];
    int64_t index[kPlanes];
#pragma unroll
    for (int i = 0; i < kPlanes; ++i) best[i] = -INFINITY, index[i] = rows.first * across.pixels + columns.first;
#pragma unroll 1
    for (int64_t row = rows.first; row < rows.end; row += down.dilation) {
#pragma unroll(kPlanes == 1 ? 4 : 1)
      for (int64_t column = columns.first; column < columns.end; column += across.dilation) {
        const T* pixel = x + pixels.at.of[0] + row * down.step + column * across.step;
        T values[kPlanes] = {};
#pragma unroll
        for (int i = 0; i < kPlanes; ++i, pixel += planes.step)
          if (i < pixels.count) values[i] = *pixel;
#pragma unroll
        for (int i = 0; i < kPlanes; ++i)
          if (beats(widen(values[i]), best[i])) best[i] = widen(values[i]), index[i] = row * across.pixels + column;
      }
    }
#pragma unroll
    for (int i = 0; i < kPlanes; ++i) {
      if (out && i < pixels.count) out[pixels.written + i * loop.count] = narrow<T>(best[i]);
      if (indices && i < pixels.count) indices[pixels.written + i * loop.count] = index[i];
    }
  }
}

static void search_windows(const void* x, void* out, int64_t* indices, DType dtype, Layout<4> loop, Planes planes,
                           Side down, Side across, cudaStream_t stream) {
  if (!loop.count) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto launch = [&](auto planes_each) {
      constexpr int kPlanes = decltype(planes_each)::value;
      search_kernel<kPlanes><<<blocks_for(items_of<kPlanes>(loop, planes)), kThreads, 0, stream>>>(
          static_cast<T*>(out), indices, static_cast<const T*>(x), loop, planes, down, across);
    };
    if (planes.together == 1) launch(Width<1>{});
    else launch(Width<kMostPlanes>{});
  });
}
KV_EXPORT(search_windows)

// The windows whose extent covers one pixel.
struct Covering {
  int64_t first, end;

  KV_INLINE Covering(const Side& side, int64_t pixel) {
    const int64_t padded = pixel + side.padding, reach = (side.taps - 1) * side.dilation;
    first = padded <= reach ? 0 : ceil_div(padded - reach, side.stride);
    end = lesser(padded / side.stride + 1, side.windows);
  }
};

// Each pixel sums the gradients of the windows that it won. No atomics, so it repeats exactly.
template <class T>
__global__ void gather_kernel(T* dx, const T* grad, const int64_t* indices, const Layout<4> loop, Planes planes,
                              Side down, Side across) {
  constexpr int kPlanes = kMostPlanes;
  for (int64_t item = first_item(); item < items_of<kPlanes>(loop, planes); item += all_threads()) {
    const Pixels<kPlanes> pixels(item, loop, planes);
    const Covering rows(down, pixels.at.of[2]), columns(across, pixels.at.of[3]);
    const int64_t index = pixels.at.of[2] * across.pixels + pixels.at.of[3];
    Acc<T> sums[kPlanes] = {};
#pragma unroll 1
    for (int64_t row = rows.first; row < rows.end; ++row) {
#pragma unroll 1
      for (int64_t column = columns.first; column < columns.end; ++column) {
        const T* upstream = grad + pixels.at.of[0] + row * down.step + column * across.step;
        const int64_t* winner = indices + pixels.at.of[1] + row * down.index_step + column * across.index_step;
        T values[kPlanes] = {};
        int64_t winners[kPlanes] = {};
#pragma unroll
        for (int i = 0; i < kPlanes; ++i, upstream += planes.step, winner += planes.index_step)
          if (i < pixels.count) values[i] = *upstream, winners[i] = *winner;
#pragma unroll
        for (int i = 0; i < kPlanes; ++i)
          if (winners[i] == index) sums[i] += widen(values[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kPlanes; ++i)
      if (i < pixels.count) dx[pixels.written + i * loop.count] = narrow<T>(sums[i]);
  }
}

static void gather_gradients(void* dx, const void* grad, const int64_t* indices, DType dtype, Layout<4> loop,
                             Planes planes, Side down, Side across, cudaStream_t stream) {
  if (!loop.count) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    gather_kernel<T><<<blocks_for(items_of<kMostPlanes>(loop, planes)), kThreads, 0, stream>>>(
        static_cast<T*>(dx), static_cast<const T*>(grad), indices, loop, planes, down, across);
  });
}
KV_EXPORT(gather_gradients)

// 2x2 windows side by side, in 16 bytes of each of two rows.
template <class T>
struct Squares {
  static constexpr int kCount = kWidth<T> / 2;
  Pack<T> upper, lower;

  // Which corner wins a window, counted in reading order, and its value.
  KV_INLINE int winner(int window, Acc<T>& best) const {
    int corner = 0;
    best = widen(upper.at[2 * window]);
#pragma unroll
    for (int i = 1; i < 4; ++i) {
      const Acc<T> value = widen((i < 2 ? upper : lower).at[2 * window + i % 2]);
      if (beats(value, best)) best = value, corner = i;
    }
    return corner;
  }
};

template <class T>
__global__ void halve_kernel(T* out, const T* x, const Layout<3> loop, int64_t row_step) {
  struct alignas(8) Maxima {
    T at[Squares<T>::kCount];
  };
  for (int64_t item = first_item(); item < loop.count; item += all_threads()) {
    const T* corner = x + loop.locate(item).of[0];
    const Squares<T> squares{load_aligned(corner), load_aligned(corner + row_step)};
    Maxima maxima;
#pragma unroll
    for (int window = 0; window < Squares<T>::kCount; ++window) {
      Acc<T> best;
      squares.winner(window, best);
      maxima.at[window] = narrow<T>(best);
    }
    reinterpret_cast<Maxima*>(out)[item] = maxima;
  }
}

static void halve(void* out, const void* x, DType dtype, Layout<3> loop, int64_t row_step, cudaStream_t stream) {
  if (!loop.count) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    halve_kernel<T><<<blocks_for(loop.count), kThreads, 0, stream>>>(static_cast<T*>(out), static_cast<const T*>(x),
                                                                     loop, row_step);
  });
}
KV_EXPORT(halve)

template <class T>
__global__ void halve_backward_kernel(T* dx, const T* grad, const T* x, const Layout<3> loop, int64_t row_step,
                                      int64_t grad_step, int64_t dx_row_step) {
  for (int64_t item = first_item(); item < loop.count; item += all_threads()) {
    const Offsets<3> at = loop.locate(item);
    const Squares<T> squares{load_aligned(x + at.of[0]), load_aligned(x + at.of[0] + row_step)};
    Squares<T> gradients;
#pragma unroll
    for (int window = 0; window < Squares<T>::kCount; ++window) {
      Acc<T> best;
      const int corner = squares.winner(window, best);
      const T upstream = grad[at.of[1] + window * grad_step], zero = narrow<T>(0);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        (i < 2 ? gradients.upper : gradients.lower).at[2 * window + i % 2] = i == corner ? upstream : zero;
    }
    store_aligned(dx + at.of[2], gradients.upper);
    store_aligned(dx + at.of[2] + dx_row_step, gradients.lower);
  }
}

static void halve_backward(void* dx, const void* grad, const void* x, DType dtype, Layout<3> loop, int64_t row_step,
                           int64_t grad_step, int64_t dx_row_step, cudaStream_t stream) {
  if (!loop.count) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    halve_backward_kernel<T><<<blocks_for(loop.count), kThreads, 0, stream>>>(
        static_cast<T*>(dx), static_cast<const T*>(grad), static_cast<const T*>(x), loop, row_step, grad_step,
        dx_row_step);
  });
}
KV_EXPORT(halve_backward)
