// What matmul, linear and conv2d all ask for:
//   out[batch, row, column] = bias + sum over depth of a[batch, row, depth] * b[batch, column, depth].
// Each index is a mixed-radix number whose digits carry strides, so that any view, a broadcast to be summed
// and the windows of an image are all read in place. verify/ops/common/product.py writes these structs.
#pragma once
#include "common.cuh"

constexpr int kMaxDigits = 20;

// What one step adds to each tensor's offset, and to the position in the image that `a` may be.
struct Step {
  int64_t a, b, out, bias;
  int y, x;
};

struct Digit {
  int64_t size;
  Step step;
};

struct Axis {
  int64_t size;
  int first, count;  // its digits, the fastest first
};

// How a tensor's matrices are best read. The sides of `out` are its rows, and its depths are its columns.
struct Access {
  int across;    // neighbouring rows (of b: columns) lie closer together than neighbouring depths
  int run;       // depth comes in aligned, contiguous runs of this many elements
  int side_run;  // and so do rows (of b: columns)
};

struct Product {
  Axis batch, rows, columns, depth;
  Step origin;
  int64_t splits;          // depth may be cut into this many parts, which are summed afterwards
  int64_t reach;           // no index or offset is larger
  unsigned height, width;  // `a` is zero outside these
  Access a, b, out;
  int omit_outside;  // such terms are absent, not zero: an infinite b does not make them NaN
  Digit digits[kMaxDigits];
};

template <class T>
struct Operands {
  T* out;
  Acc<T>* parts;  // [splits, batch, rows, columns], if there are splits
  const T* a;
  const T* b;
  const T* bias;  // or null

  Operands(void* out, void* parts, const void* a, const void* b, const void* bias)
      : out(static_cast<T*>(out)),
        parts(static_cast<Acc<T>*>(parts)),
        a(static_cast<const T*>(a)),
        b(static_cast<const T*>(b)),
        bias(static_cast<const T*>(bias)) {}
};

KV_SHARED_INLINE Digit digit_of(const Product& p, const Axis& axis, int index = 0) {
  return index < axis.count ? p.digits[axis.first + index] : Digit{1, {}};
}

// Removes the lowest digit from `index` and returns it. A 64-bit division costs several 32-bit ones.
KV_INLINE int64_t take_digit(int64_t& index, int64_t size) {
  const int64_t rest = (index | size) >> 32 ? index / size : int64_t(unsigned(index) / unsigned(size));
  const int64_t digit = index - rest * size;
  index = rest;
  return digit;
}

// `at`, moved by `index` along `axis`.
KV_INLINE Step locate(const Product& p, const Axis& axis, int64_t index, Step at = {}) {
#pragma unroll 1
  for (int i = 0; i < axis.count; ++i) {
    const Digit& digit = p.digits[axis.first + i];
    const int64_t n = i + 1 < axis.count ? take_digit(index, digit.size) : index;
    at.a += n * digit.step.a;
    at.b += n * digit.step.b;
    at.out += n * digit.step.out;
    at.bias += n * digit.step.bias;
    at.y += int(n) * digit.step.y;
    at.x += int(n) * digit.step.x;
  }
  return at;
}

struct TileIndex {
  int64_t row, column;
};

// Tiles that run together lie in a band of rows, so that they find each other's operands in L2.
KV_INLINE TileIndex banded(int64_t tile, int64_t row_tiles, int64_t column_tiles, int band) {
  int64_t within = take_digit(tile, band * column_tiles);
  const int64_t first = tile * band;
  const int64_t row = first + take_digit(within, row_tiles - first < band ? row_tiles - first : band);
  return {row, within};
}
