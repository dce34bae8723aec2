// rms_norm, and with kCentred layer_norm (verify/ops/common/norms.py).
#pragma once

#include <algorithm>

#include "share.cuh"

constexpr int kNormThreads = 512;
constexpr int kHeldForGradients = 2;  // packs of each tensor. Their sums take registers too
constexpr int kHeldByFewer = 6;

KV_INLINE float reciprocal_root(float x) { return 1 / sqrtf(x); }
KV_INLINE double reciprocal_root(double x) { return 1 / sqrt(x); }

// The N elements of a line that a thread takes for the pack at `at`. In a dense line that is not whole aligned packs
// they are kLoose: its warp covers the same stretch, but one element a lane at a time, and none past the end.
template <int N, bool kLoose>
struct Columns {
  int64_t first;
  int left;

  KV_INLINE Columns(int64_t at, int64_t length)
      : first(kLoose ? at - threadIdx.x % 32 * (N - 1) : at), left(int(lesser(length - first, 32 * N))) {}

  // Where the packs of a line end.
  static KV_SHARED_INLINE int64_t reach(int64_t length) { return kLoose ? (length + 32 * N - 1) & -32 * N : length; }

  KV_INLINE int64_t operator[](int i) const { return first + (kLoose ? 32 : 1) * i; }
  KV_INLINE bool has(int i) const { return !kLoose || 32 * i < left; }

  template <class T>
  KV_INLINE Pack<T, N> get(const Line<const T>& line) const {
    if constexpr (kLoose) return make_pack<T, N>([&](int i) -> T { return has(i) ? line.data[(*this)[i]] : T{}; });
    else return line.template get<N>(first);
  }

  template <class W, class T>
  KV_INLINE Values<Acc<T>, N> get_as(const Factors<T>& factors) const {
    const W* const data = static_cast<const W*>(factors.data);
    if constexpr (kLoose) {
      Values<Acc<T>, N> values;
#pragma unroll
      for (int i = 0; i < N; ++i) values.at[i] = widen(has(i) ? data[(*this)[i]] : W{});
      return values;
    } else {
      return factors.template read<N>(data, first);
    }
  }

  template <class T>
  KV_INLINE Values<Acc<T>, N> get(const Factors<T>& factors) const {
    return factors.is_float && !std::is_same_v<T, float> ? get_as<float>(factors) : get_as<T>(factors);
  }

  // The line may be of a wider type than the packs are.
  template <class T, class Compute>
  KV_INLINE void put(const Line<T>& line, Compute compute) const {
    constexpr int kEach = kLoose || N == 1 ? 1 : kWidth<T>;
#pragma unroll
    for (int i = 0; i < N; i += kEach) {
      if constexpr (!kLoose) line.template put<kEach>(first + i, [&](int j) { return compute(i + j); });
      else if (has(i)) line.data[(*this)[i]] = narrow<T>(compute(i));
    }
  }
};

// Calls body(width, is_loose). A loose line takes a whole warp, which a short one would leave idle.
template <class T, class Body>
void with_columns(bool in_packs, bool is_dense, int64_t length, Body body) {
  if (!in_packs && is_dense && length > 128) body(Width<kWidth<T>>{}, std::true_type{});
  else with_width<T>(in_packs, [&](auto width) { body(width, std::false_type{}); });
}

// W is the type of the weight and the bias. A thread holds kHeld packs.
template <bool kCentred, int N, bool kLoose, int kHeld, class W, class T>
__global__ void __launch_bounds__(kNormThreads)
    norm_kernel(T* out, Acc<T>* moments, const T* x, Factors<T> weight, Factors<T> bias, Number eps, Number each,
                const __grid_constant__ Rows<3> rows, Team team) {
  using A = Acc<T>;
  const Row<3> row(rows, team);
  const auto in = row.line(x, 0);
  using Own = Columns<N, kLoose>;
  const auto share =
      share_of<kHeld, N>(team, Own::reach(in.length), [&](int64_t at) { return Own(at, in.length).get(in); });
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
    share.each([&](const auto& pack, int64_t at, int) {
#pragma unroll
      for (int i = 0; i < N; ++i)
        if (Own(at, in.length).has(i)) squares += (pack[i] - mean) * (pack[i] - mean);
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
      const Own columns(at, in.length);
      if constexpr (decltype(has_weight)::value) factors = columns.template get_as<W>(weight);
      if constexpr (decltype(has_bias)::value) terms = columns.template get_as<W>(bias);
      columns.put(result, [&](int i) {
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
    const bool is_dense = rows.steps[0] == 1 && rows.steps[1] == 1 && weight_step == 1 && bias_step == 1;
    with_columns<T>(in_packs, is_dense, rows.length, [&](auto width, auto is_loose) {
      constexpr int N = decltype(width)::value;
      constexpr bool kLoose = decltype(is_loose)::value;
      constexpr int kLeast = kLoose ? 32 : 1;  // of a team
      const int64_t packs = Columns<N, kLoose>::reach(rows.length) / N;
      Team team = Team::along(std::max<int64_t>(packs, kLeast * kUnroll), kNormThreads);
      auto kernel = is_float ? norm_kernel<kCentred, N, kLoose, kUnroll, float, T>
                             : norm_kernel<kCentred, N, kLoose, kUnroll, T, T>;
      // A team is a power of two. Where that leaves threads little to read, half as many hold more each.
      if constexpr (N > 1) {
        if (team.size() > kLeast && 2 * packs <= kHeldByFewer * team.size()) {
          team = Team::along(packs, team.size() / 2);
          kernel = is_float ? norm_kernel<kCentred, N, kLoose, kHeldByFewer, float, T>
                            : norm_kernel<kCentred, N, kLoose, kHeldByFewer, T, T>;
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
template <bool kCentred, int N, bool kLoose, class T>
__global__ void __launch_bounds__(kNormThreads)
    norm_gradients_kernel(T* dx, Acc<T>* parts, const T* grad, const Acc<T>* moments, const T* x, Factors<T> weight,
                          int64_t teams, const __grid_constant__ Rows<4> rows, Team team) {
  using A = Acc<T>;
  using Own = Columns<N, kLoose>;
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
    const auto share = share_of<kHeldForGradients, N>(team, Own::reach(length), [&](int64_t column) {
      return Pair<Pack<T, N>>{Own(column, length).get(in), Own(column, length).get(upstream)};
    });
    // A row's turn is mostly spent summing and waiting, so memory is kept busy with the next.
    next = turn_of(first + teams);
    if (const int line = team.member() * (128 / sizeof(T)); N > 1 && line < length)
      prefetch_to_l2(x + next.at.of[0] + line), prefetch_to_l2(grad + next.at.of[1] + line);
    const auto weighted = [&](const Pack<T, N>& pack, int64_t column) {
      Values<A, N> values;
      if (weight.data) values = Own(column, length).get(weight);
#pragma unroll
      for (int i = 0; i < N; ++i) values.at[i] = weight.data ? values[i] * pack[i] : pack[i];
      return values;
    };

    Pair<A> totals{0, 0};
    share.each([&](const auto& packs, int64_t column, int held) {
      const auto g = weighted(packs.second, column);
      const Own columns(column, length);
      Values<A, N> spilt[kSums] = {};  // the sums of columns that are not held
#pragma unroll
      for (int s = 0; s < kSums; ++s)
        if (held < 0 && own && first) spilt[s] = columns.template get_as<A>(Factors<T>{own + s * length, 1});
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (!columns.has(i)) continue;
        const A y = (packs.first[i] - mean) * scale, terms[2] = {packs.second[i] * y, packs.second[i]};
        totals = totals + Pair<A>{g[i] * y, kCentred ? g[i] : A(0)};
#pragma unroll
        for (int s = 0; s < kSums; ++s) (held >= 0 ? sums[s][held][i] : spilt[s].at[i]) += terms[s];
      }
#pragma unroll
      for (int s = 0; s < kSums; ++s)
        if (held < 0 && own) columns.put(Line<A>{own + s * length, 1, 0}, [&](int i) { return spilt[s][i]; });
    });
    totals = team.combine(totals, Pair<A>{0, 0}, Plus{});
    const A along = totals.first * each, level = kCentred ? totals.second * each : A(0);
    share.each([&](const auto& packs, int64_t column, int) {
      const auto g = weighted(packs.second, column);
      Own(column, length).put(Line<T>{dx + at.of[2], rows.steps[2], length}, [&](int i) {
        return scale * (g[i] - level - (packs.first[i] - mean) * scale * along);
      });
    });
    if (team.size() > 32) __syncthreads();  // before `combine` uses its shared memory again
  }
  if (!own) return;
#pragma unroll
  for (int k = 0; k < kHeldForGradients; ++k) {
    const int column = (team.member() + k * team.size()) * N;
    if (column >= Own::reach(rows.length)) return;
#pragma unroll
    for (int s = 0; s < kSums; ++s)
      Own(column, rows.length).put(Line<A>{own + s * rows.length, 1, 0}, [&](int i) { return sums[s][k][i]; });
  }
}

// The same for evenly spaced rows that a block holds whole. A block is a team, of any number of warps. It keeps the
// weight in registers, and reads the next row while it sums this one.
template <bool kCentred, bool kLoose, class T>
__global__ void __launch_bounds__(kNormThreads)
    held_gradients_kernel(T* dx, Acc<T>* parts, const T* grad, const Acc<T>* moments, const T* x, Factors<T> weight,
                          const __grid_constant__ Rows<4> rows) {
  using A = Acc<T>;
  constexpr int N = kWidth<T>, kHeld = kHeldForGradients, kSums = kCentred ? 2 : 1, kWarps = kNormThreads / 32;
  __shared__ A of_warps[2][kSums][kWarps];  // rows use them in turn, which saves a barrier
  const int length = int(rows.length), reach = int(Columns<N, kLoose>::reach(length)), lane = threadIdx.x % 32;
  const auto column = [&](int k) { return int(threadIdx.x + k * blockDim.x) * N; };
  const auto columns = [&](int k) { return Columns<N, kLoose>(column(k), length); };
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
      if (column(k) >= reach) break;
      inputs[k] = columns(k).get(Line<const T>{x + start(0, row), 1, 0});
      upstream[k] = columns(k).get(Line<const T>{grad + start(1, row), 1, 0});
    }
    if (const int line = threadIdx.x * (128 / sizeof(T)); line < length && (row += gridDim.x) < rows.kept.count)
      prefetch_to_l2(x + start(0, row) + line), prefetch_to_l2(grad + start(1, row) + line);
  };
  read(blockIdx.x);
#pragma unroll
  for (int k = 0; k < kHeld; ++k) {
    const bool has_weights = weight.data && column(k) < reach;
    Values<A, N> given;
    if (has_weights) given = columns(k).get(weight);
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
      if (column(k) >= reach) break;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        y[k][i] = columns(k).has(i) ? (inputs[k][i] - mean) * scale : A(0), g[k][i] = weights[k][i] * upstream[k][i];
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
      if (column(k) >= reach) break;
      columns(k).put(Line<T>{dx + start(2, row), 1, 0},
                     [&](int i) { return own_scale * (g[k][i] - level - y[k][i] * along); });
    }
  }
  if (!parts) return;
#pragma unroll
  for (int k = 0; k < kHeld; ++k) {
    if (column(k) >= reach) break;
#pragma unroll
    for (int s = 0; s < kSums; ++s) {
      const Line<A> own{parts + (int64_t(blockIdx.x) * kSums + s) * length, 1, 0};
      columns(k).put(own, [&](int i) { return sums[s][k][i]; });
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
    const bool is_dense = rows.steps[0] == 1 && rows.steps[1] == 1 && rows.steps[2] == 1 && weight_step == 1;
    with_columns<T>(in_packs, is_dense, rows.length, [&](auto width, auto is_loose) {
      constexpr int N = decltype(width)::value;
      constexpr bool kLoose = decltype(is_loose)::value;
      if (N > 1 && rows.kept.rank <= 1 && rows.length > 32 * N && 32 * warps <= kNormThreads) {
        held_gradients_kernel<kCentred, kLoose><<<unsigned(teams), unsigned(32 * warps), 0, stream>>>(
            static_cast<T*>(dx), static_cast<Acc<T>*>(parts), static_cast<const T*>(grad),
            static_cast<const Acc<T>*>(moments), static_cast<const T*>(x), weights, rows);
        return;
      }
      const int64_t packs = Columns<N, kLoose>::reach(rows.length) / N * (kUnroll / kHeldForGradients);
      const Team team = Team::along(kLoose ? std::max<int64_t>(packs, 32 * kUnroll) : packs, kNormThreads);
      norm_gradients_kernel<kCentred, N, kLoose><<<team.blocks(teams), team.threads(), 0, stream>>>(
          static_cast<T*>(dx), static_cast<Acc<T>*>(parts), static_cast<const T*>(grad),
          static_cast<const Acc<T>*>(moments), static_cast<const T*>(x), weights, teams, rows, team);
    });
  });
}
