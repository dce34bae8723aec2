#include "rows.cuh"

constexpr int kResidentTeam = 512;
constexpr int kLongTeam = 512;
constexpr int kCacheBytes = 96 * 1024;
constexpr int kBackwardTeam = 1024;

// The whole row fits in its team's registers: one read, one exponential an element.
template <class T>
__global__ void __launch_bounds__(kResidentTeam, 2)
    resident_kernel(T* out, const T* x, const __grid_constant__ Rows<2> rows, Team team) {
  using A = Acc<T>;
  const Row<2> row(rows, team);
  const auto in = row.line(x, 0);
  const int first = team.member() * kWidth<T> - in.lead(), step = team.size() * kWidth<T>;
  Pack<T> packs[kUnroll];
#pragma unroll
  for (int k = 0; k < kUnroll; ++k) packs[k] = in.load(first + k * step, -INFINITY);

  A values[kUnroll][kWidth<T>], top = kLowest<A>, sum = 0;
#pragma unroll
  for (int k = 0; k < kUnroll; ++k)
#pragma unroll
    for (int i = 0; i < kWidth<T>; ++i) top = larger(top, values[k][i] = widen(packs[k].at[i]));
  top = team.combine(top, kLowest<A>, [](A a, A b) { return larger(a, b); });
#pragma unroll
  for (auto& pack : values)
#pragma unroll
    for (A& value : pack) sum += value = exponential(value - top);
  const A scale = 1 / team.combine(sum, A(0), Plus{});

#pragma unroll
  for (int k = 0; k < kUnroll; ++k)
    row.line(out, 1).store(first + k * step, make_pack<T>([&](int i) { return values[k][i] * scale; }));
}

// Two passes. The first `cached` elements wait in shared memory, each for the thread that loaded it.
template <class T>
__global__ void __launch_bounds__(kLongTeam, 2)
    long_kernel(T* out, const T* x, const __grid_constant__ Rows<2> rows, Team team, int cached) {
  extern __shared__ uint4 cache_words[];
  const Row<2> row(rows, team);
  const auto in = row.line(x, 0);
  const auto result = row.line(out, 1);
  const int lead = in.lead();
  T* cache = reinterpret_cast<T*>(cache_words) + lead;

  auto mine = Normaliser<Acc<T>>::empty();
  row.walk(in, [&](int64_t first) { return in.load(first, -INFINITY); }, [&](const Pack<T>& pack, int64_t first) {
    if (first + lead < cached) store_aligned(cache + first, pack);
    mine.take(pack);
  });
  const auto all = mine.of_team(team);
  const Acc<T> scale = 1 / all.sum;
  row.walk(in, [&](int64_t first) { return first + lead < cached ? load_aligned(cache + first) : in.load(first); },
           [&](const Pack<T>& pack, int64_t first) {
             result.store(first, make_pack<T>([&](int i) { return exponential(widen(pack.at[i]) - all.top) * scale; }));
           });
}

static void softmax_forward(void* out, const void* x, DType dtype, Rows<2> rows, cudaStream_t stream) {
  if (rows.kept.count == 0 || rows.length == 0) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    T* result = static_cast<T*>(out);
    const T* in = static_cast<const T*>(x);
    const int64_t packs = rows.packs(in);
    Team team = rows.team(in, kResidentTeam);
    if (packs <= team.size() * kUnroll) {
      resident_kernel<<<team.blocks(rows.kept.count), team.threads(), 0, stream>>>(result, in, rows, team);
      return;
    }
    team = rows.team(in, kLongTeam);
    const int room = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) / 2 - 8192;  // two blocks, and slots
    const int most = int(lesser(kCacheBytes, room / 16 * 16)), bytes = rows.across ? 0 : int(lesser(packs * 16, most));
    cudaFuncSetAttribute(long_kernel<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, most);
    long_kernel<<<team.blocks(rows.kept.count), team.threads(), bytes, stream>>>(result, in, rows, team,
                                                                                 int(bytes / sizeof(T)));
  });
}
KV_EXPORT(softmax_forward)

// dx = out * (grad - sum(grad * out)). The second pass finds the row in cache.
template <class T>
__global__ void __launch_bounds__(kBackwardTeam)
    backward_kernel(T* dx, const T* grad, const T* out, const __grid_constant__ Rows<3> rows, Team team) {
  const Row<3> row(rows, team);
  const auto shares = row.line(out, 0), upstream = row.line(grad, 1);
  const auto load = [&](int64_t first) { return Pair<Pack<T>>{shares.load(first), upstream.load(first)}; };
  Acc<T> dot = 0;
  row.walk(shares, load, [&](const Pair<Pack<T>>& packs, int64_t) {
#pragma unroll
    for (int i = 0; i < kWidth<T>; ++i) dot += widen(packs.first.at[i]) * widen(packs.second.at[i]);
  });
  dot = team.combine(dot, Acc<T>(0), Plus{});
  row.walk(shares, load, [&](const Pair<Pack<T>>& packs, int64_t first) {
    const auto gradient = [&](int i) { return widen(packs.first.at[i]) * (widen(packs.second.at[i]) - dot); };
    row.line(dx, 2).store(first, make_pack<T>(gradient));
  });
}

static void softmax_backward(void* dx, const void* grad, const void* out, DType dtype, Rows<3> rows,
                             cudaStream_t stream) {
  if (rows.kept.count == 0 || rows.length == 0) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const T* shares = static_cast<const T*>(out);
    const Team team = rows.team(shares, kBackwardTeam);
    backward_kernel<<<team.blocks(rows.kept.count), team.threads(), 0, stream>>>(
        static_cast<T*>(dx), static_cast<const T*>(grad), shares, rows, team);
  });
}
KV_EXPORT(softmax_backward)
