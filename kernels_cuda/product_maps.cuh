// An operand of a product that TMA reads, or an output that it writes.
#pragma once
#include "product_hopper.cuh"

namespace hopper {

struct Mapped {
  // TMA takes 4 ns over each line past the end, and under 1 over any other. So a short last tile has a map of its own.
  CUtensorMap map, short_map;
  int short_line;  // where that tile begins, or -1
  int bytes, short_bytes;
  int batched[2];  // 0 along a batch digit that it is broadcast over
  bool transposed;
  bool once;  // it is read once and is too large for the cache, so it should be the first to leave

  KV_INLINE int bytes_from(int line) const { return line == short_line ? short_bytes : bytes; }
};

// Calls `body` with a condition as a type.
template <class Body>
KV_INLINE void with_bool(bool condition, Body body) {
  if (condition) body(std::true_type{});
  else body(std::false_type{});
}

// A tile's lines of one operand. A step takes as little as 140 ns, so all that can be is settled beforehand.
struct Lines {
  const CUtensorMap& map;
  int line, z, w;

  KV_INLINE Lines(const Mapped& operand, int line, int z, int w)
      : map(line == operand.short_line ? operand.short_map : operand.map),
        line(line),
        z(z * operand.batched[0]),
        w(w * operand.batched[1]) {}

  // Unless they are transposed, one box holds them all. `how` is as for `load`.
  template <bool Transposed, int Boxes, class... How>
  KV_INLINE void fetch(void* to, int depth, Barrier& full, How... how) const {
    if constexpr (!Transposed) load(to, map, {depth, line, z, w}, full, how...);
#pragma unroll
    for (int i = 0; i < (Transposed ? Boxes : 0); ++i)
      load(static_cast<Box*>(to) + i, map, {line + i * kBox, depth, z, w}, full, how...);
  }
};

// Maps the matrices of `lines` x `along` elements that the batch digits count. A block takes `share` lines at a time,
// and if they are `regular` from multiples of that.
template <class T>
bool map_matrices(Mapped& to, const Product& p, const T* data, int64_t Step::* stride, Digit lines, Digit along,
                  int share, bool regular) {
  to.transposed = along.step.*stride != 1;
  const int boxes = to.transposed ? int(ceil_div(share, kBox)) : 1;
  if (to.transposed) std::swap(lines, along);
  int64_t sizes[4] = {along.size, lines.size}, strides[4] = {along.step.*stride, lines.step.*stride};
  for (int i = 0; i < 2; ++i) {
    const Digit digit = digit_of(p, p.batch, i);
    to.batched[i] = digit.step.*stride != 0;
    sizes[2 + i] = to.batched[i] ? digit.size : 1;
    strides[2 + i] = digit.step.*stride;
  }
  const int height = to.transposed ? kBox : regular ? int(lesser(share, lines.size)) : share;
  const int rest = lines.size % height;
  to.bytes = boxes * height * 128, to.short_bytes = rest * 128;
  to.short_line = regular && !to.transposed && rest ? int(lines.size - rest) : -1;
  return map_tensor(to.map, data, sizes, strides, height, sizeof(T)) &&
         (to.short_line < 0 || map_tensor(to.short_map, data, sizes, strides, rest, sizeof(T)));
}

}  // namespace hopper
