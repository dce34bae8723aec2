// Bulk copies between global and shared memory: of a stretch of bytes, or of a box of a tensor.
#pragma once
#include <kv/formats.h>

#include <numeric>

#include "mbarriers.h"

namespace kv::tma {

constexpr size_t piece_bytes = in_flight::cell_bytes, box_alignment = 128;

// Where a piece lies in a buffer whose rows have `width` bytes. The pattern follows the address, not the buffer's start.
inline Address swizzled(Address address, unsigned width) { return width ? address ^ (address >> 3 & (width - piece_bytes)) : address; }

// A stretch of whole pieces in shared memory, and the part of it that has a counterpart in global memory.
struct Row {
  size_t offset;  // in the buffer, before the swizzle
  char* global;   // of its byte `begin`
  size_t begin, end;
};

struct Copy {
  std::vector<Row> rows;
  size_t row_bytes;
  unsigned swizzle_bytes;
  uint16_t filler;

  size_t bytes() const { return rows.size() * row_bytes; }
};

struct Stores {
  unsigned component;
  uint32_t committed;
};

inline std::unordered_map<unsigned, Stores> stores;  // by thread

inline Stores& own_stores() {
  Stores& own = stores[current->number];
  if (!own.component) own.component = clocks::new_component();
  return own;
}

inline Copy stretch(const void* other_end, size_t bytes, Address site) {
  require_alignment(Address(other_end), piece_bytes, site);
  if (bytes % piece_bytes) fail("memory", "misaligned access", text("%s starts a bulk copy of %zu bytes, which is no multiple of 16", who().c_str(), bytes), site);
  return {{{0, (char*)other_end, 0, bytes}}, bytes};
}

inline const TensorMap& map_at(const void* pointer, unsigned rank, Address site) {
  require_alignment(Address(pointer), 64, site);
  const TensorMap& map = *static_cast<const TensorMap*>(pointer);
  if (map.mark != TensorMap::encoded) fail("crash", "illegal instruction", who() + " uses a tensor map that was never encoded, or whose encoding failed", site);
  if (map.rank != rank) fail("crash", "illegal instruction", text("%s gives %u coordinates for a tensor map of rank %u", who().c_str(), rank, map.rank), site);
  if (run.settings.sanitize) bounds::learn_pointer(Address(map.base));
  return map;
}

inline Copy box(const TensorMap& map, const int* at, bool is_store, Address site) {
  const int64_t width = width_of(map.element), row_bytes = map.box[0] * width, first = at[0] * width;
  if (first % int64_t(piece_bytes))
    fail("memory", "misaligned access", text("%s copies a box that starts %lld bytes into its rows; TMA needs a multiple of 16", who().c_str(), (long long)first), site);
  if (is_store && *std::min_element(at, at + map.rank) < 0) fail("crash", "illegal instruction", who() + " stores a box at a negative coordinate", site);
  // A row that ends inside a piece is stored to the end of that piece.
  const int64_t extent = (map.sizes[0] * width + (is_store ? piece_bytes - 1 : 0)) & (is_store ? -piece_bytes : -1);
  const size_t begin = std::clamp<int64_t>(-first, 0, row_bytes), end = std::clamp<int64_t>(extent - first, begin, row_bytes);
  Copy copy{{}, size_t(row_bytes), map.swizzle_bytes, uint16_t(map.fills_with_nan ? 0x7ff7 : 0)};
  const size_t count = std::accumulate(map.box + 1, map.box + map.rank, size_t(1), std::multiplies<>());
  if (count * row_bytes > size_t(chosen_card.shared_bytes)) fail("memory", "illegal address", who() + " copies a box that is larger than shared memory", site);
  for (size_t row = 0; row < count; ++row) {
    char* global = map.base + first + begin;
    bool is_inside = true;
    for (size_t axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
      const int64_t index = int64_t(at[axis]) + rest % map.box[axis];
      is_inside &= uint64_t(index) < map.sizes[axis];
      global += index * map.strides[axis];
    }
    copy.rows.push_back({row * row_bytes, global, begin, is_inside ? end : begin});
  }
  return copy;
}

// Nothing is copied unless the whole buffer lies in one variable.
inline void require_buffer(const void* buffer, size_t bytes, size_t alignment, bool writes, Address site) {
  const Address address = Address(buffer);
  if (!is_shared(buffer)) fail("memory", "illegal address", who() + " starts a bulk copy whose buffer is not in shared memory", site);
  require_alignment(address, alignment, site);
  if (const bounds::Span span = bounds::run_at(address); bytes && !span.holds(address, bytes))
    fail("memory", writes ? "write out of bounds" : "read out of bounds",
         who() + (writes ? " starts a copy that writes " : " starts a copy that reads ") + bounds::place(span.end ? address + bytes - 1 : address), site);
  if (run.settings.sanitize) shared::check_opt_in(address);
  peers::visit(shared::owner(address), site);
  run.spent += bytes;
}

inline void load_into(void* buffer, const Copy& copy, size_t alignment, void* barrier_pointer, Address site) {
  require_buffer(buffer, copy.bytes(), alignment, true, site);
  mbarriers::Barrier& barrier = mbarriers::at(barrier_pointer, site);
  const uint32_t number = in_flight::add({"copy", site, barrier.component, barrier.phase + 1});
  const Address to_home = shared::home(Address(buffer)) - Address(buffer);
  for (const Row& row : copy.rows)
    for (size_t at = 0; at < copy.row_bytes; at += piece_bytes) {
      const Address piece = swizzled(Address(buffer) + row.offset + at, copy.swizzle_bytes);
      if (in_flight::is_watching()) in_flight::write(piece + to_home, number);
      if (in_flight::is_watching() && row.end > row.begin && is_shared(row.global)) in_flight::read(shared::home(Address(row.global) + at), number, "starts a copy from");
      std::fill_n(reinterpret_cast<uint16_t*>(piece), piece_bytes / 2, copy.filler);
      if (at >= row.begin && at < row.end) memcpy(reinterpret_cast<void*>(piece), row.global + at - row.begin, std::min(piece_bytes, row.end - at));
    }
  barrier.add_bytes(-int64_t(copy.bytes()));
}

inline void load(void* buffer, const Copy& copy, size_t alignment, void* barrier, unsigned blocks, Address site) {
  for (const Row& row : copy.rows) {
    if (row.end > row.begin && is_shared(row.global)) require_buffer(row.global, row.end, piece_bytes, false, site);
    else if (row.end > row.begin) access<races::read>(row.global, row.end - row.begin, false, site);
  }
  if (!blocks) load_into(buffer, copy, alignment, barrier, site);
  for (; blocks; blocks &= blocks - 1) {
    const unsigned rank = __builtin_ctz(blocks);
    if (is_shared(buffer) && !in_block(buffer, rank)) fail("memory", "illegal address", text("%s multicasts to rank %u, which its cluster lacks", who().c_str(), rank), site);
    load_into(in_block(buffer, rank), copy, alignment, in_block(barrier, rank), site);
  }
}

template <class Format>
uint64_t reduced_float(Reduction how, uint64_t old, uint64_t value) {
  const double a = Format::decode(old), b = Format::decode(value);
  return Format::encode(how == Reduction::add ? a + b : how == Reduction::min ? __builtin_fmin(a, b) : __builtin_fmax(a, b));
}

inline uint64_t reduced(Store store, uint64_t old, uint64_t value) {
  switch (store.element) {
    case Element::f16: return reduced_float<ptx::f16>(store.how, old, value);
    case Element::bf16: return reduced_float<ptx::bf16>(store.how, old, value);
    case Element::f32: return reduced_float<ptx::f32>(store.how, old, value);
    case Element::f64: return reduced_float<ptx::f64>(store.how, old, value);
    default: break;
  }
  const uint64_t sign = store.element == Element::s32 ? 1u << 31 : store.element == Element::s64 ? uint64_t(1) << 63 : 0;
  switch (store.how) {
    case Reduction::add: return old + value;
    case Reduction::min: return std::min(old ^ sign, value ^ sign) ^ sign;
    case Reduction::max: return std::max(old ^ sign, value ^ sign) ^ sign;
    case Reduction::bit_and: return old & value;
    case Reduction::bit_or: return old | value;
    default: return old ^ value;
  }
}

inline void reduce_piece(char* to, const char* from, Store store) {
  for (size_t at = 0, width = width_of(store.element); at < piece_bytes; at += width) {
    uint64_t old = 0, value = 0;
    memcpy(&old, to + at, width), memcpy(&value, from + at, width);
    old = reduced(store, old, value);
    memcpy(to + at, &old, width);
  }
}

inline void store(const void* buffer, const Copy& copy, size_t alignment, Store store, Address site) {
  require_buffer(buffer, copy.bytes(), alignment, false, site);
  const Stores& own = own_stores();
  const uint32_t number = in_flight::add({"store", site, own.component, own.committed + 1});
  const Address to_home = shared::home(Address(buffer)) - Address(buffer);
  for (const Row& row : copy.rows) {
    if (row.end == row.begin) continue;
    if (!store.reduces) access<races::write>(row.global, row.end, true, site);
    else if (store.how == Reduction::add || store.how == Reduction::bit_xor) access<races::accumulate>(row.global, row.end, true, site);
    else access<races::update>(row.global, row.end, true, site);
    for (size_t at = 0; at < row.end; at += piece_bytes) {
      const Address piece = swizzled(Address(buffer) + row.offset + at, copy.swizzle_bytes);
      if (in_flight::is_watching()) in_flight::read(piece + to_home, number, "starts a store from");
      if (store.reduces) reduce_piece(row.global + at, reinterpret_cast<char*>(piece), store);
      else memcpy(row.global + at, reinterpret_cast<void*>(piece), piece_bytes);
    }
  }
}

}  // namespace kv::tma

namespace kv {

void bulk_load(void* to, const void* from, size_t bytes, void* barrier, unsigned blocks) {
  tma::load(to, tma::stretch(from, bytes, KV_CALLER), tma::piece_bytes, barrier, blocks, KV_CALLER);
}

void bulk_store(void* to, const void* from, size_t bytes, Store store) { tma::store(from, tma::stretch(to, bytes, KV_CALLER), tma::piece_bytes, store, KV_CALLER); }

void tensor_load(void* to, const void* map, const int* at, unsigned rank, void* barrier, unsigned blocks) {
  tma::load(to, tma::box(tma::map_at(map, rank, KV_CALLER), at, false, KV_CALLER), tma::box_alignment, barrier, blocks, KV_CALLER);
}

void tensor_store(const void* pointer, const int* at, unsigned rank, const void* from, Store store) {
  const TensorMap& map = tma::map_at(pointer, rank, KV_CALLER);
  store.element = map.element;
  tma::store(from, tma::box(map, at, true, KV_CALLER), tma::box_alignment, store, KV_CALLER);
}

void bulk_commit() {
  if (tma::stores.count(current->number)) ++tma::own_stores().committed;
}

void bulk_wait(unsigned groups_left) {
  if (!tma::stores.count(current->number)) return;
  const tma::Stores& own = tma::own_stores();
  if (own.committed > groups_left) clocks::own().raise(own.component, own.committed - groups_left);
}

}  // namespace kv
