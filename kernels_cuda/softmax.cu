#include "rows.cuh"

constexpr int kResidentTeam = 512;
constexpr int kLongTeam = 512;
constexpr int kCacheBytes = 96 * 1024;
constexpr int kBackwardTeam = 512;

// The whole row fits in its team's registers: one read, one exponential an element. Each member has at most one
// element of the rim.
template <class T>
__global__ void __launch_bounds__(kResidentTeam, 2)
    resident_kernel(T* out, const T* x, const __grid_constant__ Rows<2> rows, Team team) {
  using A = Acc<T>;
  const Row<2> row(rows, team);
  const auto in = row.line(x, 0);
  T* result = row.line(out, 1).data;
  const Body body = body_of(in);
  const int first = int(body.begin) + team.member() * kWidth<T>, step = team.size() * kWidth<T>, end = int(body.end);
  const int rim = team.member() + (team.member() < body.begin ? 0 : end - int(body.begin));
  Pack<T> packs[kUnroll];
#pragma unroll
  for (int k = 0; k < kUnroll; ++k) {
    packs[k] = make_pack<T>([](int) { return A(-INFINITY); });
    if (first + k * step < end) packs[k] = load_aligned(in.data + first + k * step);
  }
  A outer = rim < in.length ? widen(in.data[rim]) : A(-INFINITY), top = outer;

#pragma unroll
  for (const auto& pack : packs)
#pragma unroll
    for (int i = 0; i < kWidth<T>; ++i) top = larger(top, pack[i]);
  top = team.combine(top, kLowest<A>, [](A a, A b) { return larger(a, b); });
  A values[kUnroll][kWidth<T>], sum = outer = exponential(outer - top);
#pragma unroll
  for (int k = 0; k < kUnroll; ++k)
#pragma unroll
    for (int i = 0; i < kWidth<T>; ++i) sum += values[k][i] = exponential(packs[k][i] - top);
  const A scale = 1 / team.combine(sum, A(0), Plus{});

#pragma unroll
  for (int k = 0; k < kUnroll; ++k)
    if (first + k * step < end)
      store_aligned(result + first + k * step, make_pack<T>([&](int i) { return values[k][i] * scale; }));
  if (rim < in.length) result[rim] = narrow<T>(outer * scale);
}

// Two passes. The first `cached` elements of the body wait in shared memory, each for the thread that loaded it.
template <class T>
__global__ void __launch_bounds__(kLongTeam, 2)
    two_pass_kernel(T* out, const T* x, const __grid_constant__ Rows<2> rows, Team team, int cached) {
  extern __shared__ uint4 cache_words[];
  T* cache = reinterpret_cast<T*>(cache_words);
  const Row<2> row(rows, team);
  const auto in = row.line(x, 0);
  const auto result = row.line(out, 1);
  const Body body = body_of(in, lines_up(in, result));

  auto mine = Normaliser<Acc<T>>::empty();
  walk(team, in, body, [&](auto pack, int64_t first) {
    if constexpr (decltype(pack)::kCount > 1)
      if (first - body.begin < cached) store_aligned(cache + int(first - body.begin), pack);
    mine.take(pack);
  });
  const auto all = mine.of_team(team);
  const Acc<T> scale = 1 / all.sum;
  const auto reload = [&](auto width, int64_t first) {
    if constexpr (decltype(width)::value > 1)
      if (first - body.begin < cached) return load_aligned(cache + int(first - body.begin));
    return in.template get<decltype(width)::value>(first);
  };
  walk<T>(team, in.length, body, reload, [&](auto pack, int64_t first) {
    result.template put<decltype(pack)::kCount>(first, [&](int i) { return exponential(pack[i] - all.top) * scale; });
  });
}

template <class T>
bool is_resident(const T* out, const T* x, const Rows<2>& rows, Team team) {
  bool lined_up = rows.steps[0] == 1 && rows.steps[1] == 1 && is_aligned(x) && is_aligned(out);
  bool has_rim = rows.length % kWidth<T> != 0;
  for (int axis = 0; axis < rows.kept.rank && rows.kept.count > 1; ++axis) {
    lined_up = lined_up && (rows.kept.strides[0][axis] - rows.kept.strides[1][axis]) % kWidth<T> == 0;
    has_rim = has_rim || rows.kept.strides[0][axis] % kWidth<T> != 0;
  }
  return lined_up && rows.length / kWidth<T> <= team.size() * kUnroll && (!has_rim || team.size() >= 2 * kWidth<T>);
}

static void softmax_forward(void* out, const void* x, DType dtype, Rows<2> rows, cudaStream_t stream) {
  if (rows.kept.count == 0 || rows.length == 0) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    T* result = static_cast<T*>(out);
    const T* in = static_cast<const T*>(x);
    Team team = rows.team<T>(kResidentTeam);
    if (is_resident(result, in, rows, team)) {
      resident_kernel<<<team.blocks(rows.kept.count), team.threads(), 0, stream>>>(result, in, rows, team);
      return;
    }
    team = rows.team<T>(kLongTeam);
    int bytes = 0;
    if (team.rows() == 1 && rows.steps[0] == 1) {
      const int room = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) / 2 - 8192;  // two blocks, and slots
      const int most = int(lesser(kCacheBytes, room));
      cudaFuncSetAttribute(two_pass_kernel<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, most);
      bytes = int(lesser(rows.length * sizeof(T), most)) / 16 * 16;
    }
    two_pass_kernel<<<team.blocks(rows.kept.count), team.threads(), bytes, stream>>>(result, in, rows, team,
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
  const auto result = row.line(dx, 2);
  const Body body = body_of(shares, lines_up(shares, upstream) && lines_up(shares, result));
  const auto load = [&](auto width, int64_t first) {
    constexpr int kCount = decltype(width)::value;
    return Pair<Pack<T, kCount>>{shares.template get<kCount>(first), upstream.template get<kCount>(first)};
  };
  Acc<T> dot = 0;
  walk<T>(team, shares.length, body, load, [&](auto packs, int64_t) {
#pragma unroll
    for (int i = 0; i < decltype(packs.first)::kCount; ++i) dot += packs.first[i] * packs.second[i];
  });
  dot = team.combine(dot, Acc<T>(0), Plus{});
  walk<T>(team, shares.length, body, load, [&](auto packs, int64_t first) {
    const auto gradient = [&](int i) { return packs.first[i] * (packs.second[i] - dot); };
    result.template put<decltype(packs.first)::kCount>(first, gradient);
  });
}

static void softmax_backward(void* dx, const void* grad, const void* out, DType dtype, Rows<3> rows,
                             cudaStream_t stream) {
  if (rows.kept.count == 0 || rows.length == 0) return;
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const Team team = rows.team<T>(kBackwardTeam);
    backward_kernel<<<team.blocks(rows.kept.count), team.threads(), 0, stream>>>(
        static_cast<T*>(dx), static_cast<const T*>(grad), static_cast<const T*>(out), rows, team);
  });
}
KV_EXPORT(softmax_backward)
