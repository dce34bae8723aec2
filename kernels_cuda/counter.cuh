// The digits of a product's axis in 32 bits, for kernels that locate an index at every step.
#pragma once
#include "product.cuh"

// As `Step`. The numbers wrap around, so that an index past the end does no harm until it is used.
struct Move {
  unsigned a = 0, b = 0, out = 0, bias = 0, y = 0, x = 0;

  Move() = default;
  explicit Move(const Step& step) : a(step.a), b(step.b), out(step.out), bias(step.bias), y(step.y), x(step.x) {}

  KV_INLINE void add(unsigned times, const Move& step) {
    a += times * step.a, b += times * step.b, out += times * step.out, bias += times * step.bias;
    y += times * step.y, x += times * step.x;
  }
};

// An axis of up to three digits.
struct Counter {
  Divisor sizes[2];
  Move steps[3];
  int size;

  Counter(const Product& p, const Axis& axis) : size(int(axis.size)) {
    for (int i = 0; i < 3; ++i) steps[i] = Move(digit_of(p, axis, i).step);
    for (int i = 0; i < 2; ++i) sizes[i] = Divisor(digit_of(p, axis, i).size);
  }

  // `at`, moved by `index`.
  KV_INLINE Move locate(unsigned index, Move at = {}) const {
    at.add(sizes[0].take(index), steps[0]);
    at.add(sizes[1].take(index), steps[1]);
    at.add(index, steps[2]);
    return at;
  }
};
