// The gradients of attention, with no atomics. Both kernels find the weights P again from the scores and the levels.
//
//   dV = P^T grad      dS = P * (grad V^T - pull)      dQ = scale * dS K      dK = scale * dS^T Q
//
// A query's pull is the dot product of its result and its gradient. The kernel of the queries comes first, and notes it
// beside the level.
#include "attention.cuh"
#include "attention_backward_hopper.cuh"

constexpr int kNotedTogether = 128;  // a head's notes are padded to a multiple of this: attention_plans.py

template <class A>
struct alignas(2 * sizeof(A)) Note {
  A level, pull;
};

template <class Core>
struct Job {
  using T = typename Core::Value;
  typename Core::Tensor query, key, value, grad;
  const T* out;
  const Acc<T>* levels;
  Note<Acc<T>>* notes;
  T* d_query;
  KeyGradients<T> results;
  Scale scale;
  int64_t group, members, together;  // `members` are the heads of a part
  bool causal, by_token;

  KV_INLINE Note<Acc<T>>* notes_from(int64_t batch, int64_t head, int64_t row) const {
    return notes + (batch * query.heads + head) * ceil_div(query.rows, kNotedTogether) * kNotedTogether + row;
  }

  bool map_tiles(int query_rows, int key_rows) {
    return query.map_tiles(query_rows) && grad.map_tiles(query_rows) && key.map_tiles(key_rows) &&
           value.map_tiles(key_rows);
  }
};

template <class Core>
KV_INLINE auto pull_of(const Job<Core>& job, const Place<Core>& place, int half) {
  using T = typename Core::Value;
  const int depth = place.has(half) ? job.grad.depth : 0;
  const Line<const T> out{job.out + place.result_row(job.query, half, job.by_token) * depth, 1, depth};
  const Line<const T> grad{job.grad.at(place.batch, place.head, place.first + own_row(half)), job.grad.strides.column,
                           depth};
  Acc<T> pull = 0;
#pragma unroll 1
  for (int first = threadIdx.x % 4 * kWidth<T>; first < depth; first += 4 * kWidth<T>) {
    const Pack<T> results = out.load(first), upstream = grad.load(first);
#pragma unroll
    for (int i = 0; i < kWidth<T>; ++i) pull += results[i] * upstream[i];
  }
  return along_row(pull, Plus{});
}

template <class Core>
__global__ void __launch_bounds__(Core::kThreads, Core::kResident)
    queries_kernel(const __grid_constant__ Job<Core> job) {
  if constexpr (Core::kIsBuilt) {
    using A = Acc<typename Core::Value>;
    const auto place = Place<Core>::of_block(job.query, job.together * job.group, true);
    if (place.batch >= job.query.batches) return;
    Note<A> notes[2];
    A sums[Core::kDepth / 2] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      notes[half] = {place.has(half) ? job.levels[place.start + own_row(half)] : A(0), pull_of(job, place, half)};
      if (threadIdx.x % 4 == 0) *job.notes_from(place.batch, place.head, place.first + own_row(half)) = notes[half];
    }
    sweep_keys(job, place, job.grad, [&](const auto& own, const auto& streamed, const auto& visible) {
      A weights[Core::kStreamed / 2], slopes[Core::kStreamed / 2];
      Core::score(weights, own[0], streamed[0], job.key.depth);
      Core::score(slopes, own[1], streamed[1], job.value.depth);
      Core::template await<1>(weights);
#pragma unroll
      for (int i = 0; i < Core::kStreamed / 2; ++i) weights[i] = job.scale.weight(weights[i], notes[half_of(i)].level);
      Core::template await<0>(slopes);
#pragma unroll
      for (int i = 0; i < Core::kStreamed / 2; ++i) slopes[i] = weights[i] * (slopes[i] - notes[half_of(i)].pull);
      visible.hide(slopes, A(0));
      Core::weigh(sums, slopes, streamed[0], job.key.depth);
      Core::template await<0>(sums);
    });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!place.has(half)) return;
      const int64_t row = place.result_row(job.query, half, job.by_token);
      store_row(job.d_query + row * job.key.depth, job.key.depth, sums, half, job.scale.value.template as<A>());
    }
  }
}

// The queries of every head in a part of the group stream past.
template <class Core, bool kOfKeys, bool kOfValues>
__global__ void __launch_bounds__(Core::kThreads, Core::kResident) keys_kernel(const __grid_constant__ Job<Core> job) {
  if constexpr (Core::kIsBuilt) {
    using A = Acc<typename Core::Value>;
    using Source = Window<typename Core::Tensor>;
    const auto place = Place<Core>::of_block(job.results.rows, job.together * job.results.parts.size, false);
    if (place.batch >= job.key.batches) return;
    const int64_t queries = job.query.rows, earliest = job.causal ? lesser(place.first, queries) : 0;
    const int64_t tiles = ceil_div(queries - earliest, Core::kStreamed);
    const auto sources = [&](int64_t step) {
      const int64_t member = quotient(step, tiles), head = place.head * job.members + member;
      const int64_t first = earliest + (step - member * tiles) * Core::kStreamed;
      return Pair<Source>{{&job.query, place.batch, head, first}, {&job.grad, place.batch, head, first}};
    };
    A of_keys[Core::kDepth / 2] = {}, of_values[Core::kDepth / 2] = {};
    const Note<A>* of_head = job.notes_from(place.batch, place.head * job.members, 0);
    int64_t next = earliest;
    const auto take_step = [&](int64_t, const auto& own, const auto& streamed) {
      const int64_t first = next;
      const auto* const notes = reinterpret_cast<const Pack<A, 4>*>(of_head + first) + threadIdx.x % 4;
      if ((next += Core::kStreamed) >= queries)
        next = earliest, of_head += ceil_div(queries, kNotedTogether) * kNotedTogether;
      if (place.leader() >= place.rows || (job.causal && first + Core::kStreamed <= place.leader())) return;

      [[maybe_unused]] A weights[Core::kStreamed / 2], slopes[Core::kStreamed / 2];
      Core::score(weights, own[0], streamed[0], job.key.depth);
      if constexpr (kOfKeys) Core::score(slopes, own[1], streamed[1], job.value.depth);
      Pack<A, 4> noted[Core::kStreamed / 8];  // the level and the pull of two neighbouring queries
#pragma unroll
      for (int j = 0; j < Core::kStreamed / 8; ++j) noted[j] = notes[4 * j];
      const bool is_below = !job.causal || place.leader() + Core::kTogether <= first + 1;
      Visible<Core::kStreamed> visible{is_below && first + Core::kStreamed <= queries};
#pragma unroll
      for (int half = 0; half < 2; ++half)
        visible.set(half, job.causal ? place.first + own_row(half) - first : 0, queries - first);

      Core::template await<kOfKeys>(weights);
#pragma unroll
      for (int i = 0; i < Core::kStreamed / 2; ++i) weights[i] = job.scale.weight(weights[i], noted[i / 4][i % 2 * 2]);
      visible.hide(weights, A(0));
      if constexpr (kOfValues) Core::weigh(of_values, weights, streamed[1], job.value.depth);
      if constexpr (kOfKeys) {
        Core::template await<kOfValues>(slopes);
#pragma unroll
        for (int i = 0; i < Core::kStreamed / 2; ++i)
          slopes[i] = weights[i] * (slopes[i] - noted[i / 4][i % 2 * 2 + 1]);
        visible.hide(slopes, A(0));
        Core::weigh(of_keys, slopes, streamed[0], job.key.depth);
        Core::template await<0>(of_keys);
      }
      if constexpr (kOfValues) Core::template await<0>(of_values);
    };
    const int64_t kv_head = job.results.parts.size > 1 ? job.results.head_of(place.head) : place.head;
    Core::sweep(
        Pair<Source>{{&job.key, place.batch, kv_head, place.first}, {&job.value, place.batch, kv_head, place.first}},
        tiles * job.members, sources, take_step);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!place.has(half)) return;
      const int64_t row = place.result_row(job.results.rows, half, job.by_token);
      const A scale = job.scale.value.template as<A>();
      if constexpr (kOfKeys) job.results.store(job.results.of_keys, row, job.key.depth, of_keys, half, scale);
      if constexpr (kOfValues) job.results.store(job.results.of_values, row, job.value.depth, of_values, half, A(1));
    }
  }
}

// False if the cores cannot read the tensors. job(Named<Core>) describes the problem.
template <class OfQueries, class OfKeys, class Describe>
bool launch_gradients(Describe job, cudaStream_t stream) {
  static_assert(kNotedTogether % OfQueries::kOwn == 0 && OfQueries::kOwn % OfKeys::kStreamed == 0);
  auto of_queries = job(Named<OfQueries>{});
  auto of_keys = job(Named<OfKeys>{});
  if (!of_queries.map_tiles(OfQueries::kOwn, OfQueries::kStreamed) ||
      !of_keys.map_tiles(OfKeys::kStreamed, OfKeys::kOwn))
    return false;
  launch_blocks<OfQueries>(queries_kernel<OfQueries>, of_queries, Place<OfQueries>::blocks(of_queries.query), stream);
  const int64_t blocks = Place<OfKeys>::blocks(of_keys.results.rows);
  if constexpr (OfKeys::kDepth <= 128) {
    launch_blocks<OfKeys>(keys_kernel<OfKeys, true, true>, of_keys, blocks, stream);
  } else {  // a thread's registers do not hold both sums
    launch_blocks<OfKeys>(keys_kernel<OfKeys, true, false>, of_keys, blocks, stream);
    launch_blocks<OfKeys>(keys_kernel<OfKeys, false, true>, of_keys, blocks, stream);
  }
  return true;
}

template <class Core>
bool launch_sweep(const Job<Core>& job, const Sweep& sweep, float4* sums, int* turns, cudaStream_t stream) {
  const int64_t tickets = job.key.batches * job.results.rows.heads * sweep.units;
  return hopper::sweep_once<Core>(
      {job.query, job.key, job.value, job.grad, job.out, job.levels, &job.notes->level, sums, turns, job.d_query,
       job.results, job.scale, Divisor(job.members), int(sweep.query_tiles), int(sweep.key_tiles), int(sweep.units),
       int(sweep.slots), int(sweep.together), int(tickets), job.causal, job.by_token},
      stream);
}

// Given `sums` and `turns`, it takes a single sweep if it can.
static void attention_backward(void* d_query, void* d_key, void* d_value, void* notes, const void* out,
                               const void* levels, const void* query, const void* key, const void* value,
                               const void* grad, Strides query_strides, Strides key_strides, Strides value_strides,
                               Strides grad_strides, Sizes sizes, int64_t parts, double scale, bool causal, DType dtype,
                               float4* sums, int* turns, Sweep sweep, cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const KeyGradients<T> results{{nullptr, {}, sizes.batches, sizes.kv_heads * parts, sizes.keys, sizes.depth},
                                  d_key,
                                  d_value,
                                  Divisor(parts)};
    const auto job = [&](auto named) {
      return Job<typename decltype(named)::Type>{sizes.of_queries<T>(query, query_strides, sizes.depth),
                                                 sizes.of_keys<T>(key, key_strides, sizes.depth),
                                                 sizes.of_keys<T>(value, value_strides, sizes.value_depth),
                                                 sizes.of_queries<T>(grad, grad_strides, sizes.value_depth),
                                                 static_cast<const T*>(out),
                                                 static_cast<const Acc<T>*>(levels),
                                                 static_cast<Note<Acc<T>>*>(notes),
                                                 static_cast<T*>(d_query),
                                                 results,
                                                 scale,
                                                 sizes.group(),
                                                 sizes.group() / parts,
                                                 sizes.together,
                                                 causal,
                                                 sizes.by_token != 0};
    };
    if (sizes.is_slight()) return void(launch_gradients<SlightCore<T, 2>, SlightCore<T, 2>>(job, stream));
    with_depth(sizes.deepest(), [&](auto width) {
      constexpr int kDepth = decltype(width)::value;
      if constexpr (kBuiltFor[0] == 900 && sizeof(T) == 2) {
        if constexpr (kDepth <= 128) {
          if (sums && launch_sweep(job(Named<hopper::SweepCore<T, kDepth>>{}), sweep, sums, turns, stream)) return;
        }
        constexpr int kStreamed = kDepth == 256 ? 32 : 64;
        using OfQueries = hopper::FlashCore<T, kDepth, kDepth == 128 ? 128 : kStreamed, kDepth == 64 ? 2 : 1>;
        using OfKeys = hopper::FlashCore<T, kDepth, kStreamed, 1>;
        if (hopper::is_current() && launch_gradients<OfQueries, OfKeys>(job, stream)) return;
      }
      launch_gradients<PortableCore<T, kDepth, 2>, PortableCore<T, kDepth, 2>>(job, stream);
    });
  });
}
KV_EXPORT(attention_backward)
