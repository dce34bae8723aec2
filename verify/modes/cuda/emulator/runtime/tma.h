// Bulk copies between global and shared memory: of a stretch of bytes, or of a box of a tensor.
#pragma once
#include <kv/ptx.h>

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
  bool rounds_to_tf32;  // as it loads
  Store store;

  size_t bytes() const { return rows.size() * row_bytes; }
  // A row takes the whole width of the swizzle.
  size_t room() const { return rows.size() * std::max<size_t>(row_bytes, swizzle_bytes); }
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

inline Copy stretch(const void* other_end, size_t bytes, Store store, Address site) {
  require_alignment(Address(other_end), piece_bytes, site);
  if (bytes % piece_bytes) fail("memory", "misaligned access", text("%s starts a bulk copy of %zu bytes, which is no multiple of 16", who().c_str(), bytes), site);
  return {{{0, (char*)other_end, 0, bytes}}, bytes, 0, 0, false, store};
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
  Copy copy{{}, size_t(row_bytes), map.swizzle_bytes, uint16_t(map.fills_with_nan ? 0x7ff7 : 0), map.element == Element::tf32};
  if (map.steps[0] > 1) fail("unsupported", "", "a tensor map that skips elements of its rows", site);
  size_t taken[5], count = 1;
  for (size_t axis = 1; axis < map.rank; ++axis) count *= taken[axis] = (map.box[axis] + map.steps[axis] - 1) / map.steps[axis];
  if (count * row_bytes > size_t(chosen_card.shared_bytes)) fail("memory", "illegal address", who() + " copies a box that is larger than shared memory", site);
  for (size_t row = 0; row < count; ++row) {
    char* global = map.base + first + begin;
    bool is_inside = true;
    for (size_t axis = 1, rest = row; axis < map.rank; rest /= taken[axis++]) {
      const int64_t index = int64_t(at[axis]) + rest % taken[axis] * map.steps[axis];
      is_inside &= uint64_t(index) < map.sizes[axis];
      global += index * map.strides[axis];
    }
    copy.rows.push_back({row * std::max<size_t>(row_bytes, map.swizzle_bytes), global, begin, is_inside ? end : begin});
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

template <class Format>
uint64_t reduced_float(Reduction how, uint64_t old, uint64_t value) {
  const double a = Format::decode(old), b = Format::decode(value);
  return Format::encode(how == Reduction::add ? a + b : how == Reduction::min ? ptx::lesser(a, b) : ptx::greater(a, b));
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
    case Reduction::inc: return old >= value ? 0 : old + 1;
    case Reduction::dec: return old == 0 || old > value ? value : old - 1;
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

// The assembler checks this of a plain reduction, but it cannot know the type of a tensor map.
inline void require_reduction(Store store, Address site) {
  const auto is = [&](auto... elements) { return ((store.element == elements) || ...); };
  const bool is_narrow_float = is(Element::f16, Element::bf16), is_unsigned = is(Element::u32, Element::u64);
  if (store.how == Reduction::add && (is_narrow_float || is_unsigned || is(Element::s32, Element::f32))) return;
  if ((store.how == Reduction::min || store.how == Reduction::max) && (is_narrow_float || is_unsigned || is(Element::s32, Element::s64))) return;
  if (store.how >= Reduction::inc ? is(Element::u32) : store.how >= Reduction::bit_and && is_unsigned) return;
  fail("unsupported", "", "this reduction on a tensor map of this type", site);
}

inline void fill_piece(char* piece, const Copy& copy, const Row& row, size_t at) {
  std::fill_n(reinterpret_cast<uint16_t*>(piece), piece_bytes / 2, copy.filler);
  if (at < row.begin || at >= row.end) return;
  const size_t bytes = std::min(piece_bytes, row.end - at);
  memcpy(piece, row.global + at - row.begin, bytes);
  for (auto* word = reinterpret_cast<uint32_t*>(piece); copy.rounds_to_tf32 && word < reinterpret_cast<uint32_t*>(piece + bytes); ++word)
    *word = ptx::tf32::encode(ptx::f32::decode(*word));
}

inline void load_into(void* buffer, const Copy& copy, size_t alignment, void* barrier_pointer, Address site) {
  require_buffer(buffer, copy.room(), alignment, true, site);
  mbarriers::Barrier& barrier = mbarriers::at(barrier_pointer, site);
  const uint32_t number = in_flight::add({"copy", site, barrier.component, barrier.phase + 1, copy.store.reduces});
  const Address to_home = shared::home(Address(buffer)) - Address(buffer);
  for (const Row& row : copy.rows)
    for (size_t at = 0; at < copy.row_bytes; at += piece_bytes) {
      const Address piece = swizzled(Address(buffer) + row.offset + at, copy.swizzle_bytes);
      if (in_flight::is_watching()) in_flight::write(piece + to_home, number);
      if (in_flight::is_watching() && row.end > row.begin && is_shared(row.global)) in_flight::read(shared::home(Address(row.global) + at), number, "starts a copy from");
      if (copy.store.reduces) reduce_piece(reinterpret_cast<char*>(piece), row.global + at, copy.store);
      else fill_piece(reinterpret_cast<char*>(piece), copy, row, at);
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

inline void store(const void* buffer, const Copy& copy, size_t alignment, Address site) {
  const Store store = copy.store;
  require_buffer(buffer, copy.room(), alignment, false, site);
  const Stores& own = own_stores();
  const uint32_t number = in_flight::add({"store", site, own.component, own.committed + 1});
  const Address to_home = shared::home(Address(buffer)) - Address(buffer);
  for (const Row& row : copy.rows) {
    if (row.end == row.begin) continue;
    if (!store.reduces) access<races::write>(row.global, row.end, true, site);
    else if (store.how == Reduction::add || store.how >= Reduction::bit_xor) access<races::accumulate>(row.global, row.end, true, site);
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

void bulk_load(void* to, const void* from, size_t bytes, void* barrier, unsigned blocks, Store store) {
  tma::load(to, tma::stretch(from, bytes, store, KV_CALLER), tma::piece_bytes, barrier, blocks, KV_CALLER);
}

void bulk_store(void* to, const void* from, size_t bytes, Store store) { tma::store(from, tma::stretch(to, bytes, store, KV_CALLER), tma::piece_bytes, KV_CALLER); }

void tensor_load(void* to, const void* map, const int* at, unsigned rank, void* barrier, unsigned blocks) {
  tma::load(to, tma::box(tma::map_at(map, rank, KV_CALLER), at, false, KV_CALLER), tma::box_alignment, barrier, blocks, KV_CALLER);
}

void tensor_store(const void* pointer, const int* at, unsigned rank, const void* from, Store store) {
  const TensorMap& map = tma::map_at(pointer, rank, KV_CALLER);
  tma::Copy copy = tma::box(map, at, true, KV_CALLER);
  copy.store = {store.reduces, store.how, map.element};
  if (store.reduces) tma::require_reduction(copy.store, KV_CALLER);
  tma::store(from, copy, tma::box_alignment, KV_CALLER);
}

void replace_in_map(void* pointer, MapField field, unsigned axis, uint64_t value) {
  require_alignment(Address(pointer), 128, KV_CALLER);
  access<races::write>(pointer, 8, true, KV_CALLER);
  TensorMap& map = *static_cast<TensorMap*>(pointer);
  if (axis + (field == MapField::global_stride) > 4) return;
  switch (field) {
    case MapField::global_address: map.base = reinterpret_cast<char*>(value); break;
    case MapField::global_dim: map.sizes[axis] = uint32_t(value - 1) + 1ull; break;
    case MapField::global_stride: map.strides[axis + 1] = value & -tma::piece_bytes; break;
    case MapField::box_dim: map.box[axis] = uint8_t(value - 1) + 1; break;
    case MapField::element_stride: map.steps[axis] = (value - 1) % 8 + 1; break;
  }
}

void copy_map(void* to, const void* from) {
  const Address site = KV_CALLER;
  if (meet_whole_warp(site)) {
    access<races::read>(from, 128, false, site), access<races::write>(to, 128, true, site);
    memcpy(to, from, 128);
  }
  meet(~0u, 0, site);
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
