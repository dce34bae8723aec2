// The arithmetic of Hopper's tensor cores. The products of one instruction and the old sum are aligned to the largest
// exponent among them, and each is cut off 25 bits below it, or 13 for 8-bit floats. Their exact total is cut off too,
// but for one in float16, which is rounded.
#pragma once
#include <kv/formats.h>

#include "state.h"

namespace kv::fused {

constexpr unsigned rows = 64, most_columns = 256, depth_bytes = 32;
constexpr int of_zero = -1000;  // an exponent

inline bool is_integer(Element element) { return element == Element::s8 || element == Element::u8 || element == Element::s32; }

KV_HOT double power_of_two(int exponent) { return __builtin_bit_cast(double, uint64_t(1023 + exponent) << 52); }

KV_HOT int exponent_of(double value, int least) {
  return value == 0 ? of_zero : std::max(int(__builtin_bit_cast(uint64_t, value) >> 52 & 0x7ff) - 1023, least);
}

// By depth and line. An integer, an infinity or a NaN is its own fraction.
struct Factors {
  alignas(32) float fractions[depth_bytes][most_columns];
  alignas(32) int exponents[depth_bytes][most_columns];
  bool is_finite[most_columns];

  void clear() { std::fill(std::begin(is_finite), std::end(is_finite), true); }

  template <class Format>
  KV_HOT void put_float(unsigned line, unsigned depth, uint32_t bits) {
    const double value = Format::decode(bits);
    const bool is_number = __builtin_isfinite(value);
    const int exponent = exponents[depth][line] = is_number ? exponent_of(value, 1 - Format::bias) : 0;
    fractions[depth][line] = value * power_of_two(-exponent);
    is_finite[line] &= is_number;
  }

  KV_HOT void put(unsigned line, unsigned depth, Element element, uint32_t bits) {
    switch (element) {
      case Element::f16: return put_float<ptx::f16>(line, depth, bits);
      case Element::bf16: return put_float<ptx::bf16>(line, depth, bits);
      case Element::tf32: return put_float<ptx::Format<8, 10>>(line, depth, bits >> 13);
      case Element::e4m3: return put_float<ptx::e4m3>(line, depth, bits);
      case Element::e5m2: return put_float<ptx::e5m2>(line, depth, bits);
      default: exponents[depth][line] = 0, fractions[depth][line] = element == Element::s8 ? int(int8_t(bits)) : int(uint8_t(bits));
    }
  }
};

KV_HOT double cut_to_float32(double total, int bits) {
  if (__builtin_fabs(total) < 0x1p-126) return int64_t(total * power_of_two(126 + bits)) * power_of_two(-126 - bits);
  return __builtin_bit_cast(double, __builtin_bit_cast(uint64_t, total) & ~uint64_t(0) << (52 - bits));
}

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static void multiply_and_add(double (*sums)[most_columns], const Factors& a, const Factors& b, const WarpgroupProduct& product) {
  using Floats = float __attribute__((vector_size(32)));
  using Ints = int __attribute__((vector_size(32)));
  const unsigned depth = depth_bytes / width_of(product.a);
  const bool is_whole = is_integer(product.d), is_half = product.d == Element::f16;
  const int bits = is_whole ? 0 : depth == 32 ? 13 : 25, least = is_whole ? 0 : is_half ? -21 : -133;
  const float sign = product.negates ? -1 : 1;
  for (unsigned row = 0; row < rows; ++row)
    for (unsigned first = 0; first < product.columns; first += 8) {
      double* const own = &sums[row][first];
      Ints top = Ints{} + least, halves[2] = {};  // all terms together may not fit in 32 bits
      for (unsigned at = 0; at < 8 && !is_whole; ++at) top[at] = std::clamp(exponent_of(own[at], is_half ? -14 : -126), least, 128);
      for (unsigned k = 0; k < depth; ++k) {
        const Ints exponent = a.exponents[k][row] + *reinterpret_cast<const Ints*>(&b.exponents[k][first]);
        top = exponent > top ? exponent : top;
      }
      const auto term = [&](unsigned k) __attribute__((always_inline)) {
        const Ints scale = a.exponents[k][row] + 127 + bits + *reinterpret_cast<const Ints*>(&b.exponents[k][first]) - top;
        const Floats fraction = a.fractions[k][row] * *reinterpret_cast<const Floats*>(&b.fractions[k][first]);
        halves[k % 2] += __builtin_convertvector(fraction * Floats((scale > 64 ? scale : 64) << 23), Ints);
      };
      for (unsigned k = 0; k < depth; k += 2) term(k), term(k + 1);
      for (unsigned at = 0; at < 8; ++at) {
        if (!a.is_finite[row] || !b.is_finite[first + at] || !__builtin_isfinite(own[at])) {
          for (unsigned k = 0; k < depth; ++k) own[at] += sign * a.fractions[k][row] * b.fractions[k][first + at];
          continue;
        }
        const int64_t products = int64_t(halves[0][at]) + halves[1][at], old = own[at] * power_of_two(bits - top[at]);
        const double total = (product.negates ? old - products : old + products) * power_of_two(top[at] - bits);
        own[at] = is_whole || is_half ? total : cut_to_float32(total, std::min(bits, 23));
      }
    }
}

}  // namespace kv::fused
