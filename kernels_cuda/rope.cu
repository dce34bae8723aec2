#include "share.cuh"

constexpr int kRopeThreads = 128;
constexpr int kItems = 2;  // that a thread has in flight

// An item is two accesses of N features of one row: N pairs that turn, or features past those, which are copied.
template <bool kInterleaved, int N, class T>
__global__ void rope_kernel(T* out, const T* x, Factors<T> cos, Factors<T> sin, int64_t pairs, bool inverse,
                            int64_t items_a_row, const __grid_constant__ Rows<4> rows) {
  struct Item {
    Offsets<4> at;
    int64_t pair, columns[2];
    Pack<T, N> packs[2];
  } items[kItems] = {};
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    Item& item = items[k];
    const int64_t number = (int64_t(blockIdx.x) * kItems + k) * kRopeThreads + threadIdx.x;
    const int64_t row = quotient(number, items_a_row), pair = (number - row * items_a_row) * N;
    const bool exists = row < rows.kept.count, is_split = !kInterleaved && pair < pairs;
    item.at = rows.kept.locate(exists ? row : 0), item.pair = pair;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      item.columns[i] = !exists ? rows.length : is_split ? pair + i * pairs : 2 * pair + i * N;
      if (item.columns[i] < rows.length)
        item.packs[i] = Line<const T>{x + item.at.of[1], rows.steps[1], 0}.template get<N>(item.columns[i]);
    }
  }
#pragma unroll
  for (int k = 0; k < kItems; ++k) {
    const Item& item = items[k];
    if (item.columns[0] >= rows.length) return;
    Acc<T> turned[2 * N];
#pragma unroll
    for (int i = 0; i < 2 * N; ++i) turned[i] = item.packs[i / N][i % N];
    if (item.pair < pairs) {
      const auto cosines = cos.template get<N>(item.pair, item.at.of[2]);
      const auto sines = sin.template get<N>(item.pair, item.at.of[3]);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const int one = kInterleaved ? 2 * i : i, other = kInterleaved ? 2 * i + 1 : N + i;
        const Acc<T> first = turned[one], second = turned[other], sine = inverse ? -sines[i] : sines[i];
        turned[one] = first * cosines[i] - second * sine;
        turned[other] = second * cosines[i] + first * sine;
      }
    }
    const Line<T> result{out + item.at.of[0], rows.steps[0], 0};
    result.template put<N>(item.columns[0], [&](int i) { return turned[i]; });
    if (item.columns[1] < rows.length) result.template put<N>(item.columns[1], [&](int i) { return turned[N + i]; });
  }
}

static void rope_forward(void* out, const void* x, const void* cos, const void* sin, int64_t pairs, bool interleaved,
                         bool inverse, DType dtype, DType angle_dtype, Rows<4> rows, cudaStream_t stream) {
  if (rows.kept.count == 0 || rows.length == 0) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const bool is_float = angle_dtype == DType::Float32;
    const Factors<T> cosines{cos, rows.steps[2], is_float}, sines{sin, rows.steps[3], is_float};
    const void* const tensors[] = {out, x, cos, sin};
    bool in_packs = pairs % kWidth<T> == 0 && rows.length % kWidth<T> == 0;
    for (int n = 0; n < 4; ++n) in_packs = in_packs && rows_in_packs(tensors[n], rows, n, kWidth<T>);
    with_width<T>(in_packs, [&](auto width) {
      constexpr int N = decltype(width)::value;
      const int64_t items_a_row = ceil_div(rows.length, 2 * N);
      const auto kernel = interleaved ? rope_kernel<true, N, T> : rope_kernel<false, N, T>;
      kernel<<<unsigned(ceil_div(rows.kept.count * items_a_row, kItems * kRopeThreads)), kRopeThreads, 0, stream>>>(
          static_cast<T*>(out), static_cast<const T*>(x), cosines, sines, pairs, inverse, items_a_row, rows);
    });
  });
}
KV_EXPORT(rope_forward)
