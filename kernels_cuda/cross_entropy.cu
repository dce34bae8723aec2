// verify/ops/cross_entropy.py describes `saved`.
#include "rows.cuh"

constexpr int kMostThreads = 512;  // backward on an H200: 91% of copy bandwidth, against 88% with 256 and 83% with 128
constexpr int kReduceThreads = 1024;

// The labels, and what each class weighs. The weights, the loss and its gradient share `dtype`.
struct Labels {
  const int64_t* target;
  const void* weight;
  int64_t weight_step, ignored, classes;
  double smoothing;
  DType dtype;

  KV_INLINE bool is_class(int64_t label) const { return uint64_t(label) < uint64_t(classes); }

  template <class A>
  KV_INLINE A weigh(int64_t label) const { return weight ? load_any<A>(weight, dtype, label * weight_step) : A(1); }
};

template <class T>
__global__ void __launch_bounds__(kMostThreads, 2)
    forward_kernel(void* losses, Acc<T>* saved, const T* x, Labels labels, const __grid_constant__ Rows<3> rows,
                   Team team) {
  using A = Acc<T>;
  const Row<3> row(rows, team);
  const auto in = row.line(x, 0);
  const int64_t label = labels.target[row.at.of[1]];
  auto mine = Normaliser<A>::empty();
  walk_line<true>(team, in, body_of(in), [&](auto pack, int64_t) { mine.take(pack); });
  const bool counts = row.exists && label != labels.ignored && labels.is_class(label);
  const T chosen = counts ? in.data[label * in.stride] : T{};  // under way while the team combines
  const auto all = mine.of_team(team);
  const A log_sum = logarithm(all.sum);
  const auto surprise = [&](T logit) { return all.top - widen(logit) + log_sum; };

  // A pass of its own, from cache: a sum of raw logits would cancel against the maximum.
  Pair<A> spread{0, 0};
  if (labels.smoothing > 0) {
#pragma unroll 2
    for (int64_t c = team.member(); c < in.length; c += team.size()) {
      const A weight = labels.weigh<A>(c);
      spread = spread + Pair<A>{weight * surprise(in.data[c * in.stride]), weight};
    }
    spread = team.combine(spread, Pair<A>{0, 0}, Plus{});
  }
  if (!row.exists || team.member() != 0) return;

  A value = label == labels.ignored ? 0 : NAN, share = 0;
  if (counts) {
    share = labels.weigh<A>(label);
    value = A(1 - labels.smoothing) * (share * surprise(chosen));
    if (labels.smoothing > 0) value += A(labels.smoothing) / A(rows.length) * spread.first;
  }
  const int64_t number = row.at.of[2], count = rows.kept.count;
  saved[number] = value;
  saved[count + number] = share;
  saved[2 * count + number] = all.top;
  saved[3 * count + number] = log_sum;
  if (number == 0) saved[4 * count] = 1, saved[4 * count + 1] = spread.second;
  if (losses) store_any(losses, labels.dtype, number, value);
}

static void cross_entropy_forward(void* loss, void* saved, const void* x, const int64_t* target, const void* weight,
                                  int64_t weight_step, int64_t ignored, double smoothing, bool per_row,
                                  DType dtype, DType loss_dtype, Rows<3> rows, cudaStream_t stream) {
  if (rows.kept.count == 0) return;
  const Labels labels{target, weight, weight_step, ignored, rows.length, smoothing, loss_dtype};
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const T* in = static_cast<const T*>(x);
    // Twice the usual team. On an H200, 4096 rows reach 89% of copy bandwidth with 128 and 84% with 64, and 16384
    // rows reach 93% with 64 and 90% with 32.
    const Team team = rows.team<T>(busy_team(ceil_div(rows.kept.count, 2), 64, kMostThreads));
    forward_kernel<<<team.blocks(rows.kept.count), team.threads(), 0, stream>>>(
        per_row ? loss : nullptr, static_cast<Acc<T>*>(saved), in, labels, rows, team);
  });
}
KV_EXPORT(cross_entropy_forward)

// One block, so that the order of the sum is fixed.
template <class A>
__global__ void __launch_bounds__(kReduceThreads)
    reduce_kernel(void* loss, A* divisor, const A* terms, int64_t count, bool mean, DType dtype, Team team) {
  Pair<A> total{0, 0};
#pragma unroll 8
  for (int i = team.member(); i < count; i += team.size()) total = total + Pair<A>{terms[i], terms[count + i]};
  total = team.combine(total, Pair<A>{0, 0}, Plus{});
  if (threadIdx.x != 0) return;
  *divisor = mean ? total.second : 1;
  // With no weight on any label torch's mean is 0 / 0, whatever smoothing adds to it.
  store_any(loss, dtype, 0, (*divisor == 0 ? A(0) : total.first) / *divisor);
}

static void cross_entropy_reduce(void* loss, void* saved, const void* terms, int64_t count, int64_t rows, bool mean,
                                 DType dtype, cudaStream_t stream) {
  const Team team = Team::along(count + kLeastBlock * kUnroll, kReduceThreads);  // never less than the block
  const auto launch = [&](auto zero) {
    using A = decltype(zero);
    reduce_kernel<<<1, team.threads(), 0, stream>>>(loss, static_cast<A*>(saved) + 4 * rows,
                                                    static_cast<const A*>(terms), count, mean, dtype, team);
  };
  dtype == DType::Float64 ? launch(double{}) : launch(float{});
}
KV_EXPORT(cross_entropy_reduce)

// dx = softmax(x) * sum(pull) - pull, where pull is the gradient that each class's log-probability receives.
template <class T>
__global__ void __launch_bounds__(kMostThreads, 2)
    backward_kernel(T* dx, const void* grad, const Acc<T>* saved, const T* x, Labels labels,
                    const __grid_constant__ Rows<5> rows, Team team) {
  using A = Acc<T>;
  const Row<5> row(rows, team);
  const auto in = row.line(x, 0);
  const auto result = row.line(dx, 1);
  const int64_t label = labels.target[row.at.of[2]], number = row.at.of[4], count = rows.kept.count;
  const A top = saved[2 * count + number], log_sum = saved[3 * count + number];
  A on_label = 0, on_each = 0;
  if (label != labels.ignored) {
    const A upstream = load_any<A>(grad, labels.dtype, row.at.of[3]) / saved[4 * count];
    on_label = labels.is_class(label) ? upstream * A(1 - labels.smoothing) * labels.weigh<A>(label) : NAN;
    if (labels.smoothing > 0) on_each = upstream * (A(labels.smoothing) / A(rows.length));
  }
  const A total = on_label + on_each * saved[4 * count + 1];
  const auto share = [&](A logit) { return exponential(logit - top - log_sum) * total; };

  if (labels.weight && labels.smoothing > 0) {
    for (int64_t c = team.member(); c < in.length; c += team.size()) {
      const A pull = (label == labels.ignored ? 0 : on_each * labels.weigh<A>(c)) + (c == label ? on_label : 0);
      result.data[c * result.stride] = narrow<T>(share(widen(in.data[c * in.stride])) - pull);
    }
    return;
  }
  walk_line<false>(team, in, body_of(in, lines_up(in, result)), [&](auto pack, int64_t first) {
    const int place = uint64_t(label) - uint64_t(first) < kWidth<T> ? int(label - first) : -1;
    const auto gradient = [&](int i) { return share(pack[i]) - (i == place ? on_each + on_label : on_each); };
    result.template put<decltype(pack)::kCount>(first, gradient);
  });
}

static void cross_entropy_backward(void* dx, const void* grad, const void* saved, const void* x, const int64_t* target,
                                   const void* weight, int64_t weight_step, int64_t ignored, double smoothing,
                                   DType dtype, DType loss_dtype, Rows<5> rows, cudaStream_t stream) {
  if (rows.kept.count == 0 || rows.length == 0) return;
  const Labels labels{target, weight, weight_step, ignored, rows.length, smoothing, loss_dtype};
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const T* in = static_cast<const T*>(x);
    const Team team = rows.team<T>(kMostThreads);
    backward_kernel<<<team.blocks(rows.kept.count), team.threads(), 0, stream>>>(
        static_cast<T*>(dx), grad, static_cast<const Acc<T>*>(saved), in, labels, rows, team);
  });
}
KV_EXPORT(cross_entropy_backward)
