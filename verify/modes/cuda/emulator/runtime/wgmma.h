// The product of a warpgroup: 64 rows by up to 256 columns, over 32 bytes of depth. Its four warps meet, and the last
// thread to come multiplies for all.
#pragma once
#include "tma.h"

namespace kv::wgmma {

constexpr unsigned rows = 64, most_columns = 256, depth_bytes = 32, group_threads = 128;

struct Warpgroup : Awaited {
  unsigned component;  // of the clocks, which counts its products
  uint32_t products;
  std::vector<Thread*> waiters;
  double a[rows][depth_bytes];
  alignas(64) double sums[rows][most_columns];

  std::string words() const override { return text("at a wgmma, which only %zu of the 128 threads of its warpgroup reach", waiters.size()); }
};

inline std::map<unsigned, Warpgroup> groups;  // by first thread. They are large, and so are kept from block to block
alignas(64) inline double b[depth_bytes][most_columns];

inline void begin_block() {
  for (auto& [first, group] : groups) group.component = group.products = 0, group.waiters.clear();
}

inline unsigned first_of_own_group() { return first_thread + (current->number - first_thread) / group_threads * group_threads; }

inline double decoded(Element element, uint64_t bits) {
  switch (element) {
    case Element::f16: return ptx::f16::decode(bits);
    case Element::bf16: return ptx::bf16::decode(bits);
    case Element::tf32: return ptx::tf32::decode(bits);
    case Element::e4m3: return ptx::e4m3::decode(bits);
    case Element::e5m2: return ptx::e5m2::decode(bits);
    case Element::s8: return int8_t(bits);
    default: return uint8_t(bits);
  }
}

// A matrix in shared memory, as its descriptor lays it out. A line is a row of A or a column of B.
struct Matrix {
  unsigned start, leading, stride, swizzle_bytes;
  Element element;
  bool is_transposed;  // neighbours in memory are lines, not depths

  Matrix(uint64_t descriptor, Element element, bool is_transposed, Address site)
      : start(descriptor % (1 << 14) * 16), leading((descriptor >> 16) % (1 << 14) * 16), stride((descriptor >> 32) % (1 << 14) * 16),
        swizzle_bytes(descriptor >> 62 ? 256 >> (descriptor >> 62) : 0), element(element), is_transposed(is_transposed) {
    if (swizzle_bytes && descriptor >> 49 & 7) fail("unsupported", "", "a matrix descriptor with a base offset", site);
  }

  // Of the 16 bytes that begin at this line and depth.
  Address piece(unsigned line, unsigned depth) const {
    const unsigned width = width_of(element), pitch = swizzle_bytes ? swizzle_bytes : 16;
    unsigned offset;
    if (!is_transposed) offset = line / 8 * stride + line % 8 * pitch + (swizzle_bytes ? depth * width : depth * width / 16 * leading);
    else if (swizzle_bytes) offset = line * width / pitch * leading + line * width % pitch + depth / 8 * stride + depth % 8 * pitch;
    else offset = line * width / 16 * stride + depth / 8 * leading + depth % 8 * pitch;
    return shared::at_short_address(tma::swizzled((start + offset) % shared::short_bytes, swizzle_bytes));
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

  template <class Put>
  void read(const std::vector<Piece>& pieces, Put put) const {
    const unsigned width = width_of(element);
    for (const Piece& piece : pieces)
      for (unsigned at = 0; at < 16 / width; ++at) {
        const Address address = piece.address + at * width;
        const uint32_t bits = width == 2 ? *reinterpret_cast<uint16_t*>(address) : width == 4 ? *reinterpret_cast<uint32_t*>(address) : *reinterpret_cast<uint8_t*>(address);
        put(piece.line + (is_transposed ? at : 0), piece.depth + (is_transposed ? 0 : at), decoded(element, bits));
      }
  }
};

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static void multiply(Warpgroup& group, unsigned columns, unsigned depth) {
  using Four = double __attribute__((vector_size(32)));
  for (unsigned row = 0; row < rows; row += 2)
    for (unsigned column = 0; column < columns; column += 8) {
      Four top_left = {}, top_right = {}, low_left = {}, low_right = {};
      for (unsigned k = 0; k < depth; ++k) {
        const Four* const right = reinterpret_cast<const Four*>(&b[k][column]);
        top_left += group.a[row][k] * right[0], top_right += group.a[row][k] * right[1];
        low_left += group.a[row + 1][k] * right[0], low_right += group.a[row + 1][k] * right[1];
      }
      Four *const top = reinterpret_cast<Four*>(&group.sums[row][column]), *const low = reinterpret_cast<Four*>(&group.sums[row + 1][column]);
      top[0] = top_left, top[1] = top_right, low[0] = low_left, low[1] = low_right;
    }
}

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
  const Matrix left(product.holds_a ? 0 : product.a_descriptor, product.a, product.transposes_a, site);
  const Matrix right(product.b_descriptor, product.b, product.transposes_b, site);
  const auto of_a = left.pieces(product.holds_a ? 0 : rows, site), of_b = right.pieces(product.columns, site);
  const uint32_t number = in_flight::add({"wgmma", site, group.component, ++group.products});
  if (in_flight::is_watching()) watch(of_a, of_b, number);
  left.read(of_a, [&](unsigned row, unsigned k, double value) { group.a[row][k] = value; });
  right.read(of_b, [&](unsigned column, unsigned k, double value) { b[k][column] = product.negates ? -value : value; });
  const unsigned depth = depth_bytes / width_of(product.a);
  multiply(group, product.columns, depth);
  run.spent += (rows + product.columns) * (8 * depth + 200) + rows * product.columns * (2 + depth / 8);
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
      group.a[row + at % 2 * 8][(at / 2 * 16 + lane() % 4 * 4 + byte) / width] = decoded(product.a, product.a_registers[at] >> 8 * byte);
}

inline void add_to(void* accumulator, unsigned at, const WarpgroupProduct& product, const double (*sums)[most_columns]) {
  const auto sum = [&](unsigned element) { return sums[element / 2 % 2 * 8][element / 4 * 8 + lane() % 4 * 2 + element % 2]; };
  if (product.d == Element::f32) {
    float& to = *static_cast<float*>(accumulator);
    to = sum(at) + (product.adds ? to : 0);
  } else if (product.d == Element::s32) {
    int32_t& to = *static_cast<int32_t*>(accumulator);
    to = ptx::s32::encode(sum(at) + (product.adds ? to : 0), product.saturates ? ptx::satfinite : 0);
  } else {
    for (unsigned half = 0; half < 2; ++half) {
      uint16_t& to = static_cast<uint16_t*>(accumulator)[half];
      to = ptx::f16::encode(sum(2 * at + half) + (product.adds ? ptx::f16::decode(to) : 0));
    }
  }
}

}  // namespace kv::wgmma

namespace kv {

void warpgroup_product(const WarpgroupProduct* product, ...) {
  const Address site = KV_CALLER;
  const unsigned first = wgmma::first_of_own_group(), row = (current->number - first) / 32 * 16 + lane() / 4;
  wgmma::Warpgroup& group = wgmma::groups[first];
  if (!group.component) group.component = clocks::new_component();
  if (product->holds_a) wgmma::post_a(group, *product, row);
  if (group.waiters.size() + 1 == wgmma::group_threads) wgmma::work_for_all(group, *product, site);
  else group.waiters.push_back(current), park(group, site);
  accumulators::OfThread& state = accumulators::own();
  ++state.issued;
  if (in_flight::is_watching() && !state.has_fenced && is_new("missing fence", site))
    note("races", "missing fence", who() + " starts its first wgmma with no wgmma.fence before it", site);
  va_list registers;
  va_start(registers, product);
  Address begin = 0, end = 0;
  for (unsigned at = 0; at < product->columns * width_of(product->d) / 8; ++at, end += 4) {
    void* const accumulator = va_arg(registers, void*);
    wgmma::add_to(accumulator, at, *product, group.sums + row);
    if (Address(accumulator) == end) continue;
    if (begin && in_flight::is_watching()) accumulators::take(begin, end, site);
    begin = end = Address(accumulator);
  }
  if (in_flight::is_watching()) accumulators::take(begin, end, site);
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
