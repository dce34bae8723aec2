// The passes of topk. verify/ops/topk.py says how they fit together.
#include "share.cuh"

constexpr int kChunk = 256, kEach = kChunk / 32, kMerged = 16, kSifted = 4096;
constexpr int kThreads = 256, kFilledPacks = 4;

template <class A>
using Key = std::conditional_t<std::is_same_v<A, double>, uint64_t, uint32_t>;

// Keys rise with their values, and are above 0. NaN has the greatest, and both zeros have the same.
template <class A>
KV_INLINE Key<A> key_of(A value) {
  constexpr Key<A> kSign = Key<A>(1) << (8 * sizeof(A) - 1);
  const Key<A> bits = same_bits<Key<A>>(value);
  return value != value ? ~Key<A>(0) : value < 0 ? ~bits : bits | kSign;
}

// A team takes one group.
template <int N, class T>
__global__ void maxima_kernel(T* maxima, const T* x, const __grid_constant__ Segments<2> groups, Team team) {
  using A = Acc<T>;
  const auto group = groups[team.row()];
  const Line<const T> in{x + group.row.of[0] + group.first * groups.rows.steps[0], groups.rows.steps[0], group.length};
  A most = -INFINITY;
  share_of<kUnroll, N>(team, in.length, [&](int64_t at) { return in.template get<N>(at); })
      .each([&](const auto& pack, int64_t, int) { most = Greatest{}(most, maximum(pack)); });
  most = team.within_warp(most, Greatest{});
  if (in.length && team.member() == 0) maxima[group.row.of[1] + group.number] = narrow<T>(most);
}

static void topk_maxima(void* maxima, const void* x, int64_t group, DType dtype, Rows<2> rows, cudaStream_t stream) {
  const Segments<2> groups(rows, group);
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    with_width<T>(rows.length % kWidth<T> == 0 && rows_in_packs(x, rows, 0, kWidth<T>), [&](auto width) {
      constexpr int N = decltype(width)::value;
      const Team team = Team::along(group / N, 32);
      maxima_kernel<N><<<team.blocks(groups.count()), team.threads(), 0, stream>>>(
          static_cast<T*>(maxima), static_cast<const T*>(x), groups, team);
    });
  });
}
KV_EXPORT(topk_maxima)

// The index of candidate `number`. With `chosen` the candidates are the elements of those groups.
KV_INLINE int64_t index_of(int64_t number, const int64_t* chosen, int group_bits) {
  return chosen ? (chosen[number >> group_bits] << group_bits) + (number & ((1 << group_bits) - 1)) : number;
}

// The sum of the values of the members before this one.
KV_INLINE int sum_before(Team team, int value) {
  __shared__ int of_warps[kThreads / 32];
  const int place = team.member() % 32;
  int sum = value;
  for (int distance = 1; distance < 32 && distance < team.size(); distance *= 2) {
    const int theirs = __shfl_up_sync(~0u, sum, distance);
    if (place >= distance) sum += theirs;
  }
  if (team.size() > 32) {
    if (place == 31) of_warps[threadIdx.x / 32] = sum;
    __syncthreads();
    for (int warp = 1; warp <= team.member() / 32; ++warp) sum += of_warps[threadIdx.x / 32 - warp];
  }
  return sum - value;
}

// A team holds one stretch of the candidates, and finds its k-th key bit by bit. A short last group is -inf.
template <class T>
__global__ void __launch_bounds__(kThreads)
    sift_kernel(int64_t* kept, const T* x, const int64_t* chosen, int group_bits, int64_t length, int k,
                const __grid_constant__ Segments<3> stretches, Team team) {
  using A = Acc<T>;
  constexpr int kHeld = kSifted / kThreads;
  constexpr int kBits = std::is_same_v<T, __half> ? 19 : 8 * sizeof(T);  // of a key, that tell values apart
  const auto stretch = stretches[team.row()];
  if (chosen) chosen += stretch.row.of[2];
  const int first = team.member() * kHeld, wanted = int(lesser(k, stretch.length));
  Key<A> keys[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const bool exists = first + i < stretch.length;
    const int64_t index = exists ? index_of(stretch.first + first + i, chosen, group_bits) : length;
    const A value = index < length ? widen(x[stretch.row.of[0] + index * stretches.rows.steps[0]]) : A(-INFINITY);
    keys[i] = exists ? key_of(value) >> (8 * sizeof(A) - kBits) : 0;
  }
  Key<A> least = 0;
  int above = 0;  // how many are greater
#pragma unroll 1
  for (int bit = kBits - 1; bit >= 0; --bit) {
    const Key<A> tried = least | Key<A>(1) << bit;
    int count = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) count += keys[i] >= tried;
    count = team.combine(count, 0, Plus{});
    if (above < wanted) {
      if (count <= wanted) above = count;
      if (count >= wanted) least = count == wanted ? tried - 1 : tried;
    }
    // The barrier comes before `combine` uses its shared memory again.
    if (team.size() > 32 ? __syncthreads_and(above == wanted) : __all_sync(~0u, above == wanted)) break;
  }
  const auto tally = [&](int i) { return keys[i] > least ? 1 << 16 : keys[i] == least; };  // the greater, and the equal
  int own = 0;
#pragma unroll
  for (int i = 0; i < kHeld; ++i) own += tally(i);
  int before = sum_before(team, own);
  kept += stretch.row.of[1] + stretch.number * k;
#pragma unroll
  for (int i = 0; i < kHeld; before += tally(i++)) {
    const int equal = before & 0xffff, ties = wanted - above;
    if (first + i >= stretch.length) return;
    if (keys[i] > least || (keys[i] == least && equal < ties))
      kept[(before >> 16) + min(equal, ties)] = index_of(stretch.first + first + i, chosen, group_bits);
  }
}

static void topk_sift(int64_t* kept, const void* x, const int64_t* chosen, int64_t group, int64_t candidates, int64_t k,
                      DType dtype, Rows<3> rows, cudaStream_t stream) {
  const int64_t length = rows.length;
  rows.length = candidates;
  const Segments<3> stretches(rows, kSifted);
  const Team team = Team::along(ceil_div(candidates, kSifted / kThreads) * kUnroll, kThreads);
  with_float_type(dtype, [&](auto zero) {
    sift_kernel<<<team.blocks(stretches.count()), team.threads(), 0, stream>>>(
        kept, static_cast<const decltype(zero)*>(x), chosen, log2_ceil(group), length, int(k), stretches, team);
  });
}
KV_EXPORT(topk_sift)

template <class V>
KV_INLINE V greatest_in(Team team, V value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(V) == 4) {
    if (team.size() == 32) return __reduce_max_sync(~0u, value);
  }
#endif
  return team.within_warp(value, [](V a, V b) { return a > b ? a : b; });
}

// A team within a warp holds one chunk of the candidates, and picks the best that is left `kept` times.
template <class T>
__global__ void select_kernel(T* values, int64_t* indices, const T* x, const int64_t* chosen, int kept,
                              const __grid_constant__ Segments<3> chunks, Team team) {
  using A = Acc<T>;
  const auto chunk = chunks[team.row()];
  if (chosen) chosen += chunk.row.of[2];
  const auto index_at = [&](int place) { return index_of(chunk.first + place, chosen, 0); };
  x += chunk.row.of[0];
  Key<A> keys[kEach];  // 0 once it is picked, or where there is none
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int place = team.member() + i * team.size();
    keys[i] = place < chunk.length ? key_of(widen(x[index_at(place) * chunks.rows.steps[0]])) : 0;
  }
  // Each member remembers one pick of a batch, and then all write theirs.
  for (int batch = 0; batch < kept; batch += team.size()) {
    int mine = -1;
    for (int rank = 0; rank < min(kept - batch, team.size()); ++rank) {
      Key<A> best = keys[0];
#pragma unroll
      for (int i = 1; i < kEach; ++i) best = keys[i] > best ? keys[i] : best;
      best = greatest_in(team, best);
      int slot = kEach;
#pragma unroll
      for (int i = kEach - 1; i >= 0; --i) slot = keys[i] == best ? i : slot;
      const unsigned place = team.member() + slot * team.size(), earliest = ~greatest_in(team, ~place);
      if (place != earliest) slot = kEach;
#pragma unroll
      for (int i = 0; i < kEach; ++i) keys[i] = i == slot ? 0 : keys[i];
      if (best && rank == team.member()) mine = earliest;
    }
    if (mine < 0) continue;
    const int64_t to = chunk.row.of[1] + (chunk.number * kept + batch + team.member()) * chunks.rows.steps[1];
    const int64_t index = index_at(mine);
    values[to] = x[index * chunks.rows.steps[0]];
    indices[to] = index;
  }
}

static void topk_select(void* values, int64_t* indices, const void* x, const int64_t* chosen, int64_t candidates,
                        int64_t k, DType dtype, Rows<3> rows, cudaStream_t stream) {
  rows.length = candidates;
  const Segments<3> chunks(rows, kChunk);
  const int64_t members = busy_team(chunks.count(), int(ceil_div(lesser(candidates, kChunk), kEach)), 32);
  const Team team = Team::along(members * kUnroll, 32);
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    select_kernel<<<team.blocks(chunks.count()), team.threads(), 0, stream>>>(
        static_cast<T*>(values), indices, static_cast<const T*>(x), chosen, int(lesser(k, kChunk)), chunks, team);
  });
}
KV_EXPORT(topk_select)

// A thread takes one entry of a run, and counts by bisection the entries before it in the runs that join its own.
template <class T>
__global__ void merge_kernel(T* values, int64_t* indices, const T* run_values, const int64_t* run_indices, int64_t span,
                             int64_t candidates, int64_t k, const __grid_constant__ Rows<2> rows) {
  const int64_t thread = int64_t(blockIdx.x) * kThreads + threadIdx.x, row = quotient(thread, rows.length);
  if (row >= rows.kept.count) return;
  const auto at = rows.kept.locate(row);
  const int64_t entry = thread - row * rows.length, kept = lesser(k, span), run = quotient(entry, kept);
  const auto entries_of = [&](int64_t number) { return lesser(kept, candidates - number * span); };
  int64_t rank = entry - run * kept;
  if (rank >= entries_of(run)) return;
  run_values += at.of[0];
  run_indices += at.of[0];
  const T value = run_values[entry];
  const auto key = key_of(widen(value));
  const int64_t index = run_indices[entry], merged = run / kMerged;
  for (int64_t other = merged * kMerged; other < (merged + 1) * kMerged && other * span < candidates; ++other) {
    int64_t low = 0, high = other == run ? 0 : entries_of(other);
    while (low < high) {
      const int64_t middle = (low + high) / 2, rival = other * kept + middle;
      const auto theirs = key_of(widen(run_values[rival]));
      if (theirs > key || (theirs == key && run_indices[rival] < index)) low = middle + 1;
      else high = middle;
    }
    if ((rank += low) >= k) return;
  }
  const int64_t to = at.of[1] + (merged * lesser(k, span * kMerged) + rank) * rows.steps[1];
  values[to] = value;
  indices[to] = index;
}

static void topk_merge(void* values, int64_t* indices, const void* run_values, const int64_t* run_indices, int64_t span,
                       int64_t candidates, int64_t k, DType dtype, Rows<2> rows, cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    merge_kernel<<<unsigned(ceil_div(rows.kept.count * rows.length, kThreads)), kThreads, 0, stream>>>(
        static_cast<T*>(values), indices, static_cast<const T*>(run_values), run_indices, span, candidates, k, rows);
  });
}
KV_EXPORT(topk_merge)

template <class T>
__global__ void scatter_kernel(T* dx, const T* grad, const int64_t* indices, const __grid_constant__ Rows<3> rows) {
  const int64_t thread = int64_t(blockIdx.x) * kThreads + threadIdx.x, row = quotient(thread, rows.length);
  if (row >= rows.kept.count) return;
  const auto at = rows.kept.locate(row);
  const int64_t pick = thread - row * rows.length;
  dx[at.of[0] + indices[at.of[2] + pick * rows.steps[2]] * rows.steps[0]] = grad[at.of[1] + pick * rows.steps[1]];
}

static void topk_scatter(void* dx, const void* grad, const int64_t* indices, DType dtype, Rows<3> rows,
                         cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    scatter_kernel<<<unsigned(ceil_div(rows.kept.count * rows.length, kThreads)), kThreads, 0, stream>>>(
        static_cast<T*>(dx), static_cast<const T*>(grad), indices, rows);
  });
}
KV_EXPORT(topk_scatter)

template <class T>
constexpr int kFilled = kThreads * kFilledPacks * kWidth<T>;

template <class T>
__global__ void fill_kernel(T* dx, const T* grad, const int64_t* indices, int64_t width,
                            const __grid_constant__ Rows<3> rows) {
  const int64_t begin = int64_t(blockIdx.x) * kFilled<T>, end = lesser(begin + kFilled<T>, rows.kept.count * width);
  if (end - begin == kFilled<T> && is_aligned(dx)) {
#pragma unroll
    for (int i = 0; i < kFilledPacks; ++i)
      store_aligned(dx + begin + (i * kThreads + threadIdx.x) * kWidth<T>, Pack<T>{});
  } else {
    for (int64_t place = begin + threadIdx.x; place < end; place += kThreads) dx[place] = T{};
  }
  __syncthreads();
  const int64_t first = quotient(begin, width);
  const unsigned k = unsigned(rows.length), picks = unsigned(quotient(end - 1, width) - first + 1) * k;
  for (unsigned i = threadIdx.x; i < picks; i += kThreads) {
    const auto at = rows.kept.locate(first + i / k);
    const int64_t place = at.of[0] + indices[at.of[2] + i % k * rows.steps[2]];
    const T upstream = grad[at.of[1] + i % k * rows.steps[1]];
    if (place >= begin && place < end) dx[place] = upstream;
  }
}

static void topk_fill(void* dx, const void* grad, const int64_t* indices, int64_t width, DType dtype, Rows<3> rows,
                      cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    fill_kernel<<<unsigned(ceil_div(rows.kept.count * width, kFilled<T>)), kThreads, 0, stream>>>(
        static_cast<T*>(dx), static_cast<const T*>(grad), indices, width, rows);
  });
}
KV_EXPORT(topk_fill)
