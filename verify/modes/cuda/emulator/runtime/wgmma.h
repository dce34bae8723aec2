// The product of a warpgroup: 64 rows by up to 256 columns, over 32 bytes of depth. Its four warps meet, and the last
// thread to come multiplies for all.
#pragma once
#include "fused_sums.h"
#include "tma.h"

namespace kv::wgmma {

using fused::depth_bytes, fused::most_columns, fused::rows;
constexpr unsigned group_threads = 128;

struct Warpgroup : Awaited {
  unsigned component;  // of the clocks, which counts its products
  uint32_t products;
  std::vector<Thread*> waiters;
  fused::Factors a;
  double sums[rows][most_columns];

  std::string words() const override { return text("at a wgmma, which only %zu of the 128 threads of its warpgroup reach", waiters.size()); }
};

inline std::map<unsigned, Warpgroup> groups;  // by first thread. They are large, and so are kept from block to block
inline fused::Factors b;

inline void begin_block() {
  for (auto& [first, group] : groups) group.component = group.products = 0, group.waiters.clear();
}

inline unsigned first_of_own_group() { return first_thread + (current->number - first_thread) / group_threads * group_threads; }

// A matrix in shared memory, as its descriptor lays it out. A line is a row of A or a column of B.
struct Matrix {
  unsigned start, leading, stride, swizzle_bytes;
  unsigned base;  // of the swizzle's pattern
  Element element;
  bool is_transposed;  // neighbours in memory are lines, not depths

  Matrix(uint64_t descriptor, Element element, bool is_transposed)
      : start(descriptor % (1 << 14) * 16), leading((descriptor >> 16) % (1 << 14) * 16), stride((descriptor >> 32) % (1 << 14) * 16),
        swizzle_bytes(descriptor >> 62 ? 256 >> (descriptor >> 62) : 0), base((descriptor >> 49 & 7) * 128), element(element), is_transposed(is_transposed) {}

  // Of the 16 bytes that begin at this line and depth.
  Address piece(unsigned line, unsigned depth) const {
    const unsigned width = width_of(element), pitch = swizzle_bytes ? swizzle_bytes : 16;
    unsigned offset;
    if (!is_transposed) offset = line / 8 * stride + line % 8 * pitch + (swizzle_bytes ? depth * width : depth * width / 16 * leading);
    else if (swizzle_bytes) offset = line * width / pitch * leading + line * width % pitch + depth / 8 * stride + depth % 8 * pitch;
    else offset = line * width / 16 * stride + depth / 8 * leading + depth % 8 * pitch;
    return shared::at_short_address((tma::swizzled(start + offset - base, swizzle_bytes) + base) % shared::short_bytes);
  }

  struct Piece {
    Address address;
    unsigned line, depth;
  };

  std::vector<Piece> pieces(unsigned lines, Address site) const {
    const unsigned width = width_of(element), each = 16 / width;
    std::vector<Piece> all;
    all.reserve(2 * lines);
    bounds::Span legal{};
    for (unsigned line = 0; line < lines; line += is_transposed ? each : 1)
      for (unsigned depth = 0; depth < depth_bytes / width; depth += is_transposed ? 1 : each) {
        const Address address = all.emplace_back(Piece{piece(line, depth), line, depth}).address;
        if (!legal.holds(address, 16) && !(legal = bounds::run_at(address)).holds(address, 16))
          fail("memory", "read out of bounds", who() + " starts a wgmma that reads " + bounds::place(address + 15), site);
      }
    return all;
  }

  void read(const std::vector<Piece>& pieces, fused::Factors& factors) const {
    const unsigned width = width_of(element);
    for (const Piece& piece : pieces)
      for (unsigned at = 0; at < 16 / width; ++at) {
        const Address address = piece.address + at * width;
        const uint32_t bits = width == 2 ? *reinterpret_cast<uint16_t*>(address) : width == 4 ? *reinterpret_cast<uint32_t*>(address) : *reinterpret_cast<uint8_t*>(address);
        factors.put(piece.line + (is_transposed ? at : 0), piece.depth + (is_transposed ? 0 : at), element, bits);
      }
  }
};

// Each warp reads all of B, and its own 16 rows of A.
inline void watch(const std::vector<Matrix::Piece>& of_a, const std::vector<Matrix::Piece>& of_b, uint32_t number) {
  Thread *const last = current, *const first = threads + first_of_own_group();
  for (unsigned warp = 0; warp < 4; ++warp) {
    current = first + 32 * warp;
    ordering::sync_lanes(current, ~0u);
    for (const Matrix::Piece& piece : of_a)
      if (piece.line / 16 == warp) in_flight::read(shared::home(piece.address), number, "starts a wgmma that reads");
    for (const Matrix::Piece& piece : of_b) in_flight::read(shared::home(piece.address), number, "starts a wgmma that reads");
  }
  current = last;
}

inline void work_for_all(Warpgroup& group, const WarpgroupProduct& product, Address site) {
  const Matrix left(product.holds_a ? 0 : product.a_descriptor, product.a, product.transposes_a);
  const Matrix right(product.b_descriptor, product.b, product.transposes_b);
  const auto of_a = left.pieces(product.holds_a ? 0 : rows, site), of_b = right.pieces(product.columns, site);
  const uint32_t number = in_flight::add({"wgmma", site, group.component, ++group.products});
  if (in_flight::is_watching()) watch(of_a, of_b, number);
  b.clear();
  left.read(of_a, group.a), right.read(of_b, b);
  fused::multiply_and_add(group.sums, group.a, b, product);
  const unsigned depth = depth_bytes / width_of(product.a);
  run.spent += (rows + product.columns) * (8 * depth + 200) + rows * product.columns * (4 + depth / 4);
  note_progress();
  if (run.spent > run.next_review) review_long_block();
  for (Thread* thread : group.waiters) wake(*thread);
  group.waiters.clear();
}

// A thread has two rows. Of every 16 bytes of depth it holds four, and of every 8 columns two.
inline void post_a(Warpgroup& group, const WarpgroupProduct& product, unsigned row) {
  const unsigned width = width_of(product.a);
  for (unsigned at = 0; at < 4; ++at)
    for (unsigned byte = 0; byte < 4; byte += width)
      group.a.put(row + at % 2 * 8, (at / 2 * 16 + lane() % 4 * 4 + byte) / width, product.a, product.a_registers[at] >> 8 * byte);
}

KV_HOT double& sum_of(double (*sums)[most_columns], unsigned element) { return sums[element / 2 % 2 * 8][element / 4 * 8 + current->number % 4 * 2 + element % 2]; }

KV_HOT void bring(const void* accumulator, unsigned at, const WarpgroupProduct& product, double (*sums)[most_columns]) {
  const uint32_t bits = product.adds ? *static_cast<const uint32_t*>(accumulator) : 0;
  if (product.d == Element::f32) sum_of(sums, at) = __builtin_bit_cast(float, bits);
  else if (product.d == Element::s32) sum_of(sums, at) = int32_t(bits);
  else sum_of(sums, 2 * at) = ptx::f16::decode(bits), sum_of(sums, 2 * at + 1) = ptx::f16::decode(bits >> 16);
}

KV_HOT void take(void* accumulator, unsigned at, const WarpgroupProduct& product, double (*sums)[most_columns]) {
  const auto half = [&](unsigned element) {
    const uint32_t bits = ptx::f16::encode(sum_of(sums, element));
    return bits == ptx::f16::sign ? 0 : bits;
  };
  uint32_t& bits = *static_cast<uint32_t*>(accumulator);
  if (product.d == Element::f32) bits = __builtin_bit_cast(uint32_t, float(sum_of(sums, at)));
  else if (product.d == Element::s32) bits = ptx::s32::encode(sum_of(sums, at), product.saturates ? ptx::satfinite : 0);
  else bits = half(2 * at) | half(2 * at + 1) << 16;
}

}  // namespace kv::wgmma

namespace kv {

void warpgroup_product(const WarpgroupProduct* product, ...) {
  const Address site = KV_CALLER;
  const unsigned first = wgmma::first_of_own_group(), row = (current->number - first) / 32 * 16 + lane() / 4;
  wgmma::Warpgroup& group = wgmma::groups[first];
  if (!group.component) group.component = clocks::new_component();
  if (group.waiters.empty()) group.a.clear();
  if (product->holds_a) wgmma::post_a(group, *product, row);
  const unsigned count = product->columns * width_of(product->d) / 8;
  va_list registers;
  va_start(registers, product);
  for (unsigned at = 0; at < count; ++at) wgmma::bring(va_arg(registers, void*), at, *product, group.sums + row);
  va_end(registers);
  if (group.waiters.size() + 1 == wgmma::group_threads) wgmma::work_for_all(group, *product, site);
  else group.waiters.push_back(current), park(group, site);
  accumulators::OfThread& state = accumulators::own();
  ++state.issued;
  if (in_flight::is_watching() && !state.has_fenced && is_new("missing fence", site))
    note("races", "missing fence", who() + " starts its first wgmma with no wgmma.fence before it", site);
  va_start(registers, product);
  Address begin = 0, end = 0;
  for (unsigned at = 0; at < count; ++at, end += 4) {
    void* const accumulator = va_arg(registers, void*);
    wgmma::take(accumulator, at, *product, group.sums + row);
    if (Address(accumulator) == end) continue;
    if (begin && in_flight::is_watching()) accumulators::take(begin, end, product->adds, site);
    begin = end = Address(accumulator);
  }
  if (in_flight::is_watching()) accumulators::take(begin, end, product->adds, site);
  va_end(registers);
}

void warpgroup_fence() { accumulators::fence(); }

void warpgroup_commit() { accumulators::own().groups.push_back(accumulators::own().issued); }

void warpgroup_wait(unsigned groups_left) {
  meet(~0u, 0, KV_CALLER);
  accumulators::OfThread& state = accumulators::own();
  if (state.groups.size() <= groups_left) return;
  state.done = state.groups.end()[-1 - int(groups_left)];
  state.groups.erase(state.groups.begin(), state.groups.end() - groups_left);
  if (state.done) clocks::own().raise(wgmma::groups[wgmma::first_of_own_group()].component, state.done);
}

}  // namespace kv
