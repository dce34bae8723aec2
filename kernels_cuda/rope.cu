#include "share.cuh"

constexpr int kRopeThreads = 256;

// A thread takes two accesses of N features of one row: N pairs that turn, or features past those, which it copies.
template <bool kInterleaved, int N, class T>
__global__ void __launch_bounds__(kRopeThreads, 2048 / kRopeThreads)
    rope_kernel(T* out, const T* x, Factors<T> cos, Factors<T> sin, int64_t pairs, bool inverse, int64_t threads_a_row,
                const __grid_constant__ Rows<4> rows, int ahead) {
  const int64_t thread = int64_t(blockIdx.x) * kRopeThreads + threadIdx.x, row = quotient(thread, threads_a_row);
  if (row >= rows.kept.count) return;
  if (ahead && row + ahead < rows.kept.count && threadIdx.x % 4 == 0) prefetch_to_l2(x + (thread + ahead * threads_a_row) * 2 * N);
  const auto at = rows.kept.locate(row);
  const Line<T> result{out + at.of[0], rows.steps[0], rows.length};
  const Line<const T> in{x + at.of[1], rows.steps[1], rows.length};
  const int64_t pair = (thread - row * threads_a_row) * N;
  if (pair >= pairs) {
    for (int64_t column = 2 * pair; column < lesser(2 * (pair + N), rows.length); column += N) {
      const auto kept = in.template get<N>(column);
      result.template put<N>(column, [&](int i) { return kept[i]; });
    }
    return;
  }
  const int64_t columns[2] = {kInterleaved ? 2 * pair : pair, kInterleaved ? 2 * pair + N : pairs + pair};
  const Pack<T, N> packs[2] = {in.template get<N>(columns[0]), in.template get<N>(columns[1])};
  const auto cosines = cos.template get<N>(pair, at.of[2]), sines = sin.template get<N>(pair, at.of[3]);
  Acc<T> turned[2 * N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const int one = kInterleaved ? 2 * i : i, other = kInterleaved ? 2 * i + 1 : N + i;
    const Acc<T> first = packs[one / N][one % N], second = packs[other / N][other % N];
    const Acc<T> sine = inverse ? -sines[i] : sines[i];
    turned[one] = first * cosines[i] - second * sine;
    turned[other] = second * cosines[i] + first * sine;
  }
  result.template put<N>(columns[0], [&](int i) { return turned[i]; });
  result.template put<N>(columns[1], [&](int i) { return turned[N + i]; });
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
      const int64_t threads_a_row = ceil_div(rows.length, 2 * N);
      const auto kernel = interleaved ? rope_kernel<true, N, T> : rope_kernel<false, N, T>;
      kernel<<<unsigned(ceil_div(rows.kept.count * threads_a_row, kRopeThreads)), kRopeThreads, 0, stream>>>(
          static_cast<T*>(out), static_cast<const T*>(x), cosines, sines, pairs, inverse, threads_a_row, rows, knob("AHEAD", 0));
    });
  });
}
KV_EXPORT(rope_forward)
