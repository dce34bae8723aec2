// What inline PTX that reaches memory or other lanes is translated to.
#pragma once
#include <kv/atomics.h>
#include <kv/hopper_abi.h>
#include <kv/ptx.h>

KV_INLINE size_t __cvta_generic_to_shared(const void* pointer) { return kv::to_shared(pointer); }
KV_INLINE void* __cvta_shared_to_generic(size_t address) { return kv::from_shared(address); }
KV_INLINE size_t __cvta_generic_to_global(const void* pointer) { return size_t(pointer); }
KV_INLINE void* __cvta_global_to_generic(size_t address) { return (void*)address; }
KV_INLINE unsigned __isShared(const void* pointer) { return kv::is_shared(pointer); }

KV_INLINE void* __cluster_map_shared_rank(const void* pointer, unsigned rank) { return kv::in_block(pointer, rank); }
KV_INLINE unsigned __cluster_query_shared_rank(const void* pointer) { return kv::rank_of(pointer); }
KV_INLINE unsigned __clusterRelativeBlockRank() { return kv::cluster_rank(); }
KV_INLINE unsigned __clusterSizeInBlocks() { return kv::cluster_size().x * kv::cluster_size().y * kv::cluster_size().z; }
KV_INLINE void __cluster_barrier_arrive() { kv::cluster_arrive(); }
KV_INLINE void __cluster_barrier_wait() { kv::cluster_wait(); }

namespace kv::ptx {

// Naming this, as every wgmma does, is what tells the runtime when the library is loaded. A string gives it an address
// in the library, as g++ 13 rejects a variable template that takes its own.
template <class = void>
inline const bool has_descriptors = needs_short_addresses("here");

template <class T, int Count>
struct alignas(sizeof(T) * Count) Vector {
  T at[Count];
};

template <class T, class Next>
KV_INLINE T atomic(void* address, Atomic kind, Scope scope, bool may_poll, T value, T other, Next next) {
  before_atomic(address, sizeof(T), kind, scope);
  return update<T>(static_cast<T*>(address), value, other, may_poll, next);
}

// The lane that shfl.sync reads, or -1 if that is out of range. `mode` is the first letter of up, down, bfly or idx.
KV_INLINE int source_lane(char mode, int step, int limits) {
  const int own = lane(), segment = limits >> 8 & 31, last = (own & segment) | (limits & 31 & ~segment);
  step &= 31;
  const int source = mode == 'u' ? own - step : mode == 'd' ? own + step : mode == 'b' ? own ^ step : (own & segment) | (step & ~segment);
  return (mode == 'u' ? source >= last : source <= last) ? source : -1;
}

// Where, in an 8 x 8 matrix of 16-bit numbers, half `which` of this lane's register lies. Lanes 8 * matrix on name its rows.
KV_INLINE uint16_t* place_in_matrix(void* row, unsigned matrix, bool transposed, unsigned which) {
  const unsigned own = lane(), group = own / 4, pair = own % 4 * 2 + which;
  auto* start = reinterpret_cast<uint16_t*>(shuffle(~0u, uint64_t(row), 8 * matrix + (transposed ? pair : group)));
  require_aligned(start, 16);
  return start + (transposed ? group : pair);
}

KV_INLINE Bits load_matrix(void* row, unsigned matrix, bool transposed) {
  const uint16_t* low = place_in_matrix(row, matrix, transposed, 0);
  if (!transposed) return *reinterpret_cast<const uint32_t*>(low);
  const Bits first = *low;
  return first | Bits(*place_in_matrix(row, matrix, true, 1)) << 16;
}

KV_INLINE void store_matrix(void* row, unsigned matrix, bool transposed, Bits pair) {
  *place_in_matrix(row, matrix, transposed, 0) = pair;
  *place_in_matrix(row, matrix, transposed, 1) = pair >> 16;
}

KV_INLINE Bits transposed_matrix(Bits pair) {
  const unsigned own = lane(), source = own % 4 * 8 + own / 8, shift = own / 4 % 2 * 16;
  const Bits low = uint16_t(shuffle(~0u, pair, source) >> shift);
  return low | Bits(uint16_t(shuffle(~0u, pair, source + 4) >> shift)) << 16;
}

// A lane's share of a matrix for mma.sync. Its registers walk down `Stacked` blocks of 8 rows, and then to the right.
// `Run` elements lie side by side.
template <class F, int Run, unsigned Stacked, int Count>
__attribute__((no_sanitize("thread"))) void spread(const Bits* registers, Entry (&entries)[Count]) {
  constexpr int packed = F::width < 32 ? 32 / F::width : 1;
  const unsigned own = lane();
  for (int at = 0; at < Count; ++at) {
    const unsigned run = at / Run;
    entries[at] = {own / 4 + 8 * (run % Stacked), (own % 4 + 4 * (run / Stacked)) * Run + at % Run,
                   F::decode(registers[at / packed] >> at % packed * F::width)};
  }
}

template <int M, int K, class D, class A, class B, class C, int flags>
KV_INLINE void mma(Bits* d, const Bits* a, const Bits* b, const Bits* c) {
  constexpr int run = A::width < 32 ? 32 / A::width : 1, packed = D::width < 32 ? 2 : 1;
  Entry left[M * K / 32], right[K / 4], sums[M / 4];
  spread<A, run, M / 8>(a, left), spread<B, run, 1>(b, right), spread<C, 2, M / 8>(c, sums);
  warp_product(K, left, M * K / 32, right, K / 4, sums, M / 4);
  for (int at = 0; at < M / 4; ++at) d[at / packed] |= D::encode(sums[at].value, flags) << at % packed * D::width;
}

}  // namespace kv::ptx
