// How the threads of a stencil share its result. verify/ops/common/stencil.py orders the digits.
#pragma once
#include "counter.cuh"

constexpr int kStencilThreads = 128;

// One thread's results.
struct Strip {
  Move corner;
  int rows, columns;
};

struct Stencil {
  Move origin, lane, near, row, far[2], down, across;
  Divisor lanes, nears, strips, fars;
  int rows, columns, downs, acrosses, rows_each;
  unsigned threads, height, width;
  bool omit_outside;

  // A thread takes so many neighbouring lanes, columns and rows.
  Stencil(const Product& p, int lanes_each, int columns_each, int rows_each)
      : origin(p.origin),
        lane(digit_of(p, p.columns).step),
        near(digit_of(p, p.columns, 1).step),
        row(digit_of(p, p.rows).step),
        far{Move(digit_of(p, p.batch).step), Move(digit_of(p, p.batch, 1).step)},
        down(digit_of(p, p.depth).step),
        across(digit_of(p, p.depth, 1).step),
        lanes(digit_of(p, p.columns).size / lanes_each),
        nears(ceil_div(digit_of(p, p.columns, 1).size, columns_each)),
        strips(ceil_div(p.rows.size, rows_each)),
        fars(digit_of(p, p.batch).size),
        rows(int(p.rows.size)),
        columns(int(digit_of(p, p.columns, 1).size)),
        downs(int(digit_of(p, p.depth).size)),
        acrosses(int(digit_of(p, p.depth, 1).size)),
        rows_each(rows_each),
        threads(unsigned(p.batch.size) * lanes.size * nears.size * strips.size),
        height(p.height),
        width(p.width),
        omit_outside(p.omit_outside != 0) {}

  unsigned blocks() const { return unsigned(ceil_div(threads, kStencilThreads)); }

  template <int Lanes, int Columns>
  KV_INLINE Strip strip_of(unsigned thread) const {
    Move corner = origin;
    corner.add(Lanes * lanes.take(thread), lane);
    const int left = Columns * nears.take(thread), top = rows_each * strips.take(thread);
    corner.add(left, near);
    corner.add(top, row);
    corner.add(fars.take(thread), far[0]);
    corner.add(thread, far[1]);
    return {corner, min(rows - top, rows_each), Columns == 1 ? 1 : min(columns - left, Columns)};
  }
};
