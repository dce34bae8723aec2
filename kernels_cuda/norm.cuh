// rms_norm, and with kCentred layer_norm (verify/ops/common/norms.py).
#pragma once

#include "share.cuh"

constexpr int kNormThreads = 512;
constexpr int kHeldForGradients = 2;  // packs of each tensor. Their sums take registers too
constexpr int kHeldByFewer = 6;

KV_INLINE float reciprocal_root(float x) { return 1 / sqrtf(x); }
KV_INLINE double reciprocal_root(double x) { return 1 / sqrt(x); }

// W is the type of the weight and the bias. A thread holds kHeld packs.
template <bool kCentred, int N, int kHeld, class W, class T>
__global__ void __launch_bounds__(kNormThreads)
    norm_kernel(T* out, Acc<T>* moments, const T* x, Factors<T> weight, Factors<T> bias, Number eps, Number each,
                const __grid_constant__ Rows<3> rows, Team team) {
  using A = Acc<T>;
  const Row<3> row(rows, team);
  const auto in = row.line(x, 0);
  const auto share = share_of<kHeld, N>(team, in.length, [&](int64_t at) { return in.template get<N>(at); });
  A mean = 0, squares = 0;
  share.each([&](const auto& pack, int64_t, int) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if constexpr (kCentred) mean += pack[i];
      else squares += pack[i] * pack[i];
    }
  });
  if constexpr (kCentred) {
    // By a division, so that a constant row is centred exactly.
    mean = team.combine(mean, A(0), [](A a, A b) { return a + b; }) / A(rows.length);
    share.each([&](const auto& pack, int64_t, int) {
#pragma unroll
      for (int i = 0; i < N; ++i) squares += (pack[i] - mean) * (pack[i] - mean);
    });
  }
  const A scale = reciprocal_root(team.combine(squares, A(0), Plus{}) * each.as<A>() + eps.as<A>());
  if (row.exists && team.member() == 0) {
    moments[2 * row.at.of[2]] = mean;
    moments[2 * row.at.of[2] + 1] = scale;
  }
  const Line<T> result = row.line(out, 1);
  const auto write = [&](auto has_weight, auto has_bias) {
    share.each([&](const auto& pack, int64_t at, int) {
      [[maybe_unused]] Values<A, N> factors, terms;
      if constexpr (decltype(has_weight)::value)
        factors = weight.template read<N>(static_cast<const W*>(weight.data), at);
      if constexpr (decltype(has_bias)::value) terms = bias.template read<N>(static_cast<const W*>(bias.data), at);
      result.template put<N>(at, [&](int i) {
        A value = (pack[i] - mean) * scale;
        if constexpr (decltype(has_weight)::value) value *= factors[i];
        if constexpr (decltype(has_bias)::value) value += terms[i];
        return value;
      });
    });
  };
  const std::bool_constant<kCentred> may_have_bias;
  if (weight.data) bias.data ? write(std::true_type{}, may_have_bias) : write(std::true_type{}, std::false_type{});
  else bias.data ? write(std::false_type{}, may_have_bias) : write(std::false_type{}, std::false_type{});
}

template <bool kCentred>
void norm_forward(void* out, void* moments, const void* x, const void* weight, const void* bias, int64_t weight_step,
                  int64_t bias_step, double eps, DType dtype, DType parameter_dtype, Rows<3> rows,
                  cudaStream_t stream) {
  if (rows.kept.count == 0) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const bool is_float = parameter_dtype == DType::Float32;
    const Factors<T> weights{weight, weight_step, is_float}, biases{bias, bias_step, is_float};
    const bool in_packs = rows.length % kWidth<T> == 0 && rows_in_packs(x, rows, 0, kWidth<T>) && is_aligned(out) &&
                          weights.in_packs() && biases.in_packs();
    with_width<T>(in_packs, [&](auto width) {
      constexpr int N = decltype(width)::value;
      const int64_t packs = rows.length / N;
      Team team = Team::along(packs, kNormThreads);
      auto kernel = is_float ? norm_kernel<kCentred, N, kUnroll, float, T> : norm_kernel<kCentred, N, kUnroll, T, T>;
      // A team is a power of two. Where that leaves threads little to read, half as many hold more each.
      if constexpr (N > 1) {
        if (team.size() > 1 && 2 * packs <= kHeldByFewer * team.size()) {
          team = Team::along(packs, team.size() / 2);
          kernel = is_float ? norm_kernel<kCentred, N, kHeldByFewer, float, T>
                            : norm_kernel<kCentred, N, kHeldByFewer, T, T>;
        }
      }
      kernel<<<team.blocks(rows.kept.count), team.threads(), 0, stream>>>(
          static_cast<T*>(out), static_cast<Acc<T>*>(moments), static_cast<const T*>(x), weights, biases, eps,
          1.0 / double(rows.length), rows, team);
    });
  });
}

// With y the normalised row and g = grad * weight: dx = scale * (g - mean(g) - y * mean(g * y)).
// A team takes every `teams`-th row, and leaves its sums of grad * y and of grad in its own rows of `parts`.
template <bool kCentred, int N, class T>
__global__ void __launch_bounds__(kNormThreads)
    norm_gradients_kernel(T* dx, Acc<T>* parts, const T* grad, const Acc<T>* moments, const T* x, Factors<T> weight,
                          int64_t teams, const __grid_constant__ Rows<4> rows, Team team) {
  using A = Acc<T>;
  constexpr int kSums = kCentred ? 2 : 1;
  const bool works = team.row() < teams;
  A* const own = parts && works ? parts + team.row() * kSums * rows.length : nullptr;
  A sums[kSums][kHeldForGradients][N] = {};
  const A each = 1 / A(rows.length);
  struct Turn {
    bool exists;
    Offsets<4> at;
    A mean, scale;
  };
  const auto turn_of = [&](int64_t first) {
    const bool exists = works && first + team.row() < rows.kept.count;
    const auto at = rows.kept.locate(exists ? first + team.row() : 0);
    return Turn{exists, at, kCentred ? moments[2 * at.of[3]] : A(0), moments[2 * at.of[3] + 1]};
  };
  Turn next = turn_of(0);
  for (int64_t first = 0; first < rows.kept.count; first += teams) {
    const bool exists = next.exists;
    const Offsets<4> at = next.at;
    const A mean = next.mean, scale = next.scale;
    const int64_t length = exists ? rows.length : 0;
    const Line<const T> in{x + at.of[0], rows.steps[0], length}, upstream{grad + at.of[1], rows.steps[1], length};
    const auto share = share_of<kHeldForGradients, N>(team, length, [&](int64_t column) {
      return Pair<Pack<T, N>>{in.template get<N>(column), upstream.template get<N>(column)};
    });
    // A row's turn is mostly spent summing and waiting, so memory is kept busy with the next.
    next = turn_of(first + teams);
    if (const int line = team.member() * (128 / sizeof(T)); N > 1 && line < length)
      prefetch_to_l2(x + next.at.of[0] + line), prefetch_to_l2(grad + next.at.of[1] + line);
    const auto weighted = [&](const Pack<T, N>& pack, int64_t column) {
      Values<A, N> values;
      if (weight.data) values = weight.template get<N>(column);
#pragma unroll
      for (int i = 0; i < N; ++i) values.at[i] = weight.data ? values[i] * pack[i] : pack[i];
      return values;
    };

    Pair<A> totals{0, 0};
    share.each([&](const auto& packs, int64_t column, int held) {
      const auto g = weighted(packs.second, column);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const A y = (packs.first[i] - mean) * scale, terms[2] = {packs.second[i] * y, packs.second[i]};
        totals = totals + Pair<A>{g[i] * y, kCentred ? g[i] : A(0)};
#pragma unroll
        for (int s = 0; s < kSums; ++s) {
          if (held >= 0) sums[s][held][i] += terms[s];
          else if (own) own[s * length + column + i] = terms[s] + (first ? own[s * length + column + i] : A(0));
        }
      }
    });
    totals = team.combine(totals, Pair<A>{0, 0}, Plus{});
    const A along = totals.first * each, level = kCentred ? totals.second * each : A(0);
    share.each([&](const auto& packs, int64_t column, int) {
      const auto g = weighted(packs.second, column);
      Line<T>{dx + at.of[2], rows.steps[2], length}.template put<N>(
          column, [&](int i) { return scale * (g[i] - level - (packs.first[i] - mean) * scale * along); });
    });
    if (team.size() > 32) __syncthreads();  // before `combine` uses its shared memory again
  }
  if (!own) return;
#pragma unroll
  for (int k = 0; k < kHeldForGradients; ++k) {
    const int column = (team.member() + k * team.size()) * N;
    if (column >= rows.length) return;
#pragma unroll
    for (int s = 0; s < kSums; ++s) {
      constexpr int kEach = N == 1 ? 1 : kWidth<A>;
#pragma unroll
      for (int i = 0; i < N; i += kEach)
        Line<A>{own + s * rows.length, 1, 0}.template put<kEach>(column + i, [&](int j) { return sums[s][k][i + j]; });
    }
  }
}

// The same for evenly spaced rows that a block holds whole. A block is a team, of any number of warps. It keeps the
// weight in registers, and reads the next row while it sums this one.
template <bool kCentred, class T>
__global__ void __launch_bounds__(kNormThreads)
    held_gradients_kernel(T* dx, Acc<T>* parts, const T* grad, const Acc<T>* moments, const T* x, Factors<T> weight,
                          const __grid_constant__ Rows<4> rows) {
  using A = Acc<T>;
  constexpr int N = kWidth<T>, kHeld = kHeldForGradients, kSums = kCentred ? 2 : 1, kWarps = kNormThreads / 32;
  __shared__ A of_warps[2][kSums][kWarps];  // rows use them in turn, which saves a barrier
  const int length = int(rows.length), lane = threadIdx.x % 32;
  const auto column = [&](int k) { return int(threadIdx.x + k * blockDim.x) * N; };
  const auto start = [&](int tensor, int64_t row) { return row * rows.kept.strides[tensor][0]; };
  const A each = 1 / A(length);
  A weights[kHeld][N], sums[kSums][kHeld][N] = {}, mean = 0, scale = 0;
  Pack<T> inputs[kHeld] = {}, upstream[kHeld] = {};
  const auto read = [&](int64_t row) {
    if (row >= rows.kept.count) return;
    if constexpr (kCentred) mean = moments[2 * start(3, row)];
    scale = moments[2 * start(3, row) + 1];
#pragma unroll
    for (int k = 0; k < kHeld; ++k) {
      if (column(k) >= length) break;
      inputs[k] = load_aligned(x + start(0, row) + column(k));
      upstream[k] = load_aligned(grad + start(1, row) + column(k));
    }
    if (const int line = threadIdx.x * (128 / sizeof(T)); line < length && (row += gridDim.x) < rows.kept.count)
      prefetch_to_l2(x + start(0, row) + line), prefetch_to_l2(grad + start(1, row) + line);
  };
  read(blockIdx.x);
#pragma unroll
  for (int k = 0; k < kHeld; ++k) {
    const bool has_weights = weight.data && column(k) < length;
    Values<A, N> given;
    if (has_weights) given = weight.template get<N>(column(k));
#pragma unroll
    for (int i = 0; i < N; ++i) weights[k][i] = has_weights ? given[i] : A(1);
  }
  int turn = 0;
#pragma unroll 1
  for (int64_t row = blockIdx.x; row < rows.kept.count; row += gridDim.x, turn ^= 1) {
    A y[kHeld][N], g[kHeld][N], totals[kSums] = {};
    const A own_scale = scale;
#pragma unroll
    for (int k = 0; k < kHeld; ++k) {
      if (column(k) >= length) break;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        y[k][i] = (inputs[k][i] - mean) * scale, g[k][i] = weights[k][i] * upstream[k][i];
        sums[0][k][i] += upstream[k][i] * y[k][i], totals[0] += g[k][i] * y[k][i];
        if constexpr (kCentred) sums[1][k][i] += upstream[k][i], totals[1] += g[k][i];
      }
    }
    read(row + gridDim.x);
#pragma unroll
    for (int s = 0; s < kSums; ++s) {
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) totals[s] += shuffle_xor(totals[s], distance);
      if (lane == 0) of_warps[turn][s][threadIdx.x / 32] = totals[s];
    }
    __syncthreads();
#pragma unroll
    for (int s = 0; s < kSums; ++s) {
      totals[s] = lane % kWarps < blockDim.x / 32 ? of_warps[turn][s][lane % kWarps] : A(0);
#pragma unroll
      for (int distance = 1; distance < kWarps; distance *= 2) totals[s] += shuffle_xor(totals[s], distance);
    }
    const A along = totals[0] * each, level = kCentred ? totals[kSums - 1] * each : A(0);
#pragma unroll
    for (int k = 0; k < kHeld; ++k) {
      if (column(k) >= length) break;
      store_aligned(dx + start(2, row) + column(k),
                    make_pack<T>([&](int i) { return own_scale * (g[k][i] - level - y[k][i] * along); }));
    }
  }
  if (!parts) return;
#pragma unroll
  for (int k = 0; k < kHeld; ++k) {
    if (column(k) >= length) break;
#pragma unroll
    for (int s = 0; s < kSums; ++s) {
      A* const own = parts + (int64_t(blockIdx.x) * kSums + s) * length + column(k);
#pragma unroll
      for (int i = 0; i < N; i += kWidth<A>)
        store_aligned(own + i, make_pack<A>([&](int j) { return sums[s][k][i + j]; }));
    }
  }
}

template <bool kCentred>
void norm_backward(void* dx, void* parts, const void* grad, const void* moments, const void* x, const void* weight,
                   int64_t weight_step, int64_t teams, DType dtype, DType parameter_dtype, Rows<4> rows,
                   cudaStream_t stream) {
  if (rows.kept.count == 0 || rows.length == 0) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const Factors<T> weights{weight, weight_step, parameter_dtype == DType::Float32};
    const bool in_packs = rows.length % kWidth<T> == 0 && rows_in_packs(x, rows, 0, kWidth<T>) &&
                          rows_in_packs(grad, rows, 1, kWidth<T>) && is_aligned(dx) && is_aligned(parts) &&
                          weights.in_packs();
    const int64_t warps = ceil_div(rows.length, 32 * kHeldForGradients * kWidth<T>);
    if (in_packs && rows.kept.rank <= 1 && rows.length > 32 * kWidth<T> && 32 * warps <= kNormThreads) {
      held_gradients_kernel<kCentred><<<unsigned(teams), unsigned(32 * warps), 0, stream>>>(
          static_cast<T*>(dx), static_cast<Acc<T>*>(parts), static_cast<const T*>(grad),
          static_cast<const Acc<T>*>(moments), static_cast<const T*>(x), weights, rows);
      return;
    }
    with_width<T>(in_packs, [&](auto width) {
      constexpr int N = decltype(width)::value;
      const Team team = Team::along(rows.length / N * (kUnroll / kHeldForGradients), kNormThreads);
      norm_gradients_kernel<kCentred, N><<<team.blocks(teams), team.threads(), 0, stream>>>(
          static_cast<T*>(dx), static_cast<Acc<T>*>(parts), static_cast<const T*>(grad),
          static_cast<const Acc<T>*>(moments), static_cast<const T*>(x), weights, teams, rows, team);
    });
  });
}
