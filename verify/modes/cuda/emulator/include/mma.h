// Warp matrix functions. An accumulator's elements lie where the card has them, as some kernels count on that.
#pragma once
#include <cuda_bf16.h>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };
namespace precision {
struct tf32;
}

// CUTLASS's headers name these whether or not a kernel uses them.
namespace experimental {
namespace precision {
template <int> struct packed {};
using u4 = packed<0>;
using s4 = packed<1>;
using b1 = packed<2>;
}  // namespace precision
enum bmmaBitOp { bmmaBitOpXOR = 1, bmmaBitOpAND };
enum bmmaAccumulateOp { bmmaAccumulateOpPOPC = 1 };
}  // namespace experimental

template <class... Operands>
KV_INLINE void bmma_sync(Operands&&...) { kv::unsupported("wmma on single bits"); }

KV_INLINE float __float_to_tf32(float x) { return __uint_as_float(kv::ptx::tf32::encode(x, kv::ptx::rna)); }

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  static constexpr bool is_sum = std::is_same_v<Use, accumulator>, is_b = std::is_same_v<Use, matrix_b>;
  static constexpr bool is_tf32 = std::is_same_v<T, precision::tf32>;
  using storage_element_type = std::conditional_t<is_tf32, float, T>;
  using element_type = T;
  // B is held transposed.
  static constexpr int rows = is_b ? N : M, columns = is_sum ? N : K;
  static constexpr int num_elements = rows * columns / 32, num_storage_elements = num_elements;
  storage_element_type x[num_elements];

  KV_INLINE static kv::Entry place(unsigned lane, unsigned at) {
    if constexpr (is_sum) return {lane / 4 + at / 2 % (M / 8) * 8, lane % 4 * 2 + at % 2 + at / 2 / (M / 8) * 8};
    else return {(lane * num_elements + at) / columns, (lane * num_elements + at) % columns};
  }

  template <class Memory, class Move>
  KV_INLINE static void each_in(Memory* memory, unsigned stride, bool by_rows, Move move) {
    __syncwarp();
    // The least that the card's own accesses need. CUDA asks for more.
    size_t alignment = sizeof *memory;
    if (is_sum) alignment *= by_rows ? 2 : 1;
    else if (alignment == 2) alignment = kv::is_shared(memory) ? 16 : 4;
    else if (alignment == 1 && by_rows != is_b) alignment = 4;
    kv::require_aligned(memory, alignment), kv::require_aligned(memory + stride, alignment);
    for (unsigned lane = kv::lane(), at = 0; at < num_elements; ++at) {
      const kv::Entry where = place(lane, at);
      move(at, memory + (by_rows != is_b ? size_t(where.row) * stride + where.column : size_t(where.column) * stride + where.row));
    }
    __syncwarp();
  }

  KV_INLINE void spread(kv::Entry* entries) const {
    for (unsigned lane = kv::lane(), at = 0; at < num_elements; ++at) {
      entries[at] = place(lane, at);
      if constexpr (is_tf32) entries[at].value = kv::ptx::tf32::decode(__float_as_uint(x[at]));
      else entries[at].value = std::conditional_t<std::is_arithmetic_v<T>, T, float>(x[at]);
    }
  }
};

#define KV_FRAGMENT template <class Use, int M, int N, int K, class T, class Layout, class Element = typename fragment<Use, M, N, K, T, Layout>::storage_element_type>
#define KV_MOVE(statement) [&](unsigned at, auto* element) __attribute__((always_inline)) { statement; }

KV_FRAGMENT KV_INLINE void fill_fragment(fragment<Use, M, N, K, T, Layout>& to, const kv::Same<Element>& value) {
  for (Element& element : to.x) element = value;
}

KV_FRAGMENT KV_INLINE void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& to, const kv::Same<Element>* from, unsigned stride,
                                            layout_t layout = std::is_same_v<Layout, col_major> ? mem_col_major : mem_row_major) {
  to.each_in(from, stride, layout == mem_row_major, KV_MOVE(to.x[at] = *element));
}

KV_FRAGMENT KV_INLINE void store_matrix_sync(kv::Same<Element>* to, const fragment<Use, M, N, K, T, Layout>& from, unsigned stride, layout_t layout) {
  from.each_in(to, stride, layout == mem_row_major, KV_MOVE(*element = from.x[at]));
}

#undef KV_MOVE
#undef KV_FRAGMENT

template <int M, int N, int K, class D, class A, class B, class C, class LayoutA, class LayoutB>
KV_INLINE void mma_sync(fragment<accumulator, M, N, K, D>& d, const fragment<matrix_a, M, N, K, A, LayoutA>& a,
                        const fragment<matrix_b, M, N, K, B, LayoutB>& b, const fragment<accumulator, M, N, K, C>& c, bool saturate = false) {
  kv::Entry left[M * K / 32], right[N * K / 32], sums[M * N / 32];
  a.spread(left), b.spread(right), c.spread(sums);
  kv::warp_product(K, left, M * K / 32, right, N * K / 32, sums, M * N / 32);
  for (int at = 0; at < M * N / 32; ++at) {
    if constexpr (std::is_integral_v<D>) d.x[at] = kv::ptx::s32::encode(sums[at].value, saturate ? kv::ptx::satfinite : 0);
    else d.x[at] = D(sums[at].value);
  }
}

}  // namespace nvcuda::wmma
