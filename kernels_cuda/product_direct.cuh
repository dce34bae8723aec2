// The kernels of a product that need no tiles: each thread has one output to itself.
#pragma once
#include "product.cuh"

// One sum, term by term. It stops at the first NaN.
template <class T>
KV_INLINE Acc<T> sum_directly(const Operands<T>& t, const Product& p, const Step& start, int64_t depth, int64_t end) {
  const Digit fastest = digit_of(p, p.depth);
  const unsigned height = p.height, width = p.width;
  const bool omit_outside = p.omit_outside;
  const T *a = t.a, *b = t.b;
  Acc<T> sum = 0;
  while (depth < end && sum == sum) {
    Step at = locate(p, p.depth, depth, start);
    int64_t rest = depth;
    const int64_t run_end = lesser(end, depth + fastest.size - take_digit(rest, fastest.size));
#pragma unroll 1
    for (; depth < run_end; ++depth) {
      if (unsigned(at.y) < height && unsigned(at.x) < width) sum += widen(a[at.a]) * widen(b[at.b]);
      else if (!omit_outside) sum += Acc<T>(0) * widen(b[at.b]);
      at.a += fastest.step.a, at.b += fastest.step.b, at.y += fastest.step.y, at.x += fastest.step.x;
    }
  }
  return sum;
}

// Forms each output from its parts, if the depth was split, and else from its terms.
template <class T>
__global__ void direct_product(const Operands<T> t, const __grid_constant__ Product p, const bool across_rows) {
  const int64_t count = p.batch.size * p.rows.size * p.columns.size;
  const Axis &fast = across_rows ? p.rows : p.columns, &slow = across_rows ? p.columns : p.rows;
  for (int64_t item = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; item < count;
       item += int64_t(gridDim.x) * blockDim.x) {
    int64_t index = item;
    Step at = locate(p, fast, take_digit(index, fast.size), p.origin);
    at = locate(p, slow, take_digit(index, slow.size), at);
    at = locate(p, p.batch, index, at);
    Acc<T> sum = t.parts ? 0 : sum_directly(t, p, at, 0, p.depth.size);
    if (t.parts) {
#pragma unroll 8
      for (int64_t split = 0; split < p.splits; ++split) sum += t.parts[split * count + item];
    }
    t.out[at.out] = narrow<T>(t.bias ? sum + widen(t.bias[at.bias]) : sum);
  }
}

// Whether neighbouring rows of what is written lie closer together than neighbouring columns.
inline bool writes_across_rows(const Product& p) { return p.splits == 1 && p.out.across; }

// Short sums that would fill a sliver of each tile, as in batches of tiny matrices.
inline bool is_sliver(const Product& p) { return lesser(p.rows.size, p.columns.size) <= 4 && p.depth.size <= 32; }

template <class T>
void launch_direct(const Operands<T>& t, const Product& p, cudaStream_t stream) {
  const int64_t blocks = lesser(ceil_div(p.batch.size * p.rows.size * p.columns.size, 128), kMaxGrid);
  direct_product<T><<<unsigned(blocks), 128, 0, stream>>>(t, p, writes_across_rows(p));
}
