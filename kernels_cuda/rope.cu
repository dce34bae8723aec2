#include "share.cuh"

constexpr int kRopeThreads = 256;

// A thread takes two accesses of N features: N pairs that turn, or features past those, which it copies. It does so
// in kRows rows that are neighbours along the first kept axis and have the same angles, as the heads of a token do.
template <bool kInterleaved, int N, int kRows, class T>
__global__ void rope_kernel(T* out, const T* x, Factors<T> cos, Factors<T> sin, int64_t pairs, bool inverse,
                            int64_t threads_a_row, const __grid_constant__ Rows<4> rows) {
  const int64_t thread = int64_t(blockIdx.x) * kRopeThreads + threadIdx.x, team = quotient(thread, threads_a_row);
  if (team * kRows >= rows.kept.count) return;
  const auto at = rows.kept.locate(team * kRows);
  const auto result = [&](int k) { return Line<T>{out + at.of[0] + k * rows.kept.strides[0][0], rows.steps[0], 0}; };
  const auto in = [&](int k) { return Line<const T>{x + at.of[1] + k * rows.kept.strides[1][0], rows.steps[1], 0}; };
  const int64_t pair = (thread - team * threads_a_row) * N;
  if (pair >= pairs) {
    for (int k = 0; k < kRows; ++k) {
      for (int64_t column = 2 * pair; column < lesser(2 * (pair + N), rows.length); column += N) {
        const auto kept = in(k).template get<N>(column);
        result(k).template put<N>(column, [&](int i) { return kept[i]; });
      }
    }
    return;
  }
  const int64_t columns[2] = {kInterleaved ? 2 * pair : pair, kInterleaved ? 2 * pair + N : pairs + pair};
  Pack<T, N> packs[kRows][2];
#pragma unroll
  for (int k = 0; k < 2 * kRows; ++k) packs[k / 2][k % 2] = in(k / 2).template get<N>(columns[k % 2]);
  const auto cosines = cos.template get<N>(pair, at.of[2]), sines = sin.template get<N>(pair, at.of[3]);
#pragma unroll
  for (int k = 0; k < kRows; ++k) {
    Acc<T> turned[2 * N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int one = kInterleaved ? 2 * i : i, other = kInterleaved ? 2 * i + 1 : N + i;
      const Acc<T> first = packs[k][one / N][one % N], second = packs[k][other / N][other % N];
      const Acc<T> sine = inverse ? -sines[i] : sines[i];
      turned[one] = first * cosines[i] - second * sine;
      turned[other] = second * cosines[i] + first * sine;
    }
    result(k).template put<N>(columns[0], [&](int i) { return turned[i]; });
    result(k).template put<N>(columns[1], [&](int i) { return turned[N + i]; });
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
      const auto launch = [&](auto together) {
        constexpr int kRows = decltype(together)::value;
        const int64_t threads_a_row = ceil_div(rows.length, 2 * N), threads = rows.kept.count / kRows * threads_a_row;
        const auto kernel = interleaved ? rope_kernel<true, N, kRows, T> : rope_kernel<false, N, kRows, T>;
        kernel<<<unsigned(ceil_div(threads, kRopeThreads)), kRopeThreads, 0, stream>>>(
            static_cast<T*>(out), static_cast<const T*>(x), cosines, sines, pairs, inverse, threads_a_row, rows);
      };
      const bool share_angles = rows.kept.strides[2][0] == 0 && rows.kept.strides[3][0] == 0;
      if (share_angles && rows.kept.sizes[0] % 2 == 0) launch(Width<2>{});
      else launch(Width<1>{});
    });
  });
}
KV_EXPORT(rope_forward)
