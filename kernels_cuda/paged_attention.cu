// A warp takes up to 16 query heads that share a KV head, as the rows of its tile, and one split of their sequence.
#include <algorithm>

#include "flash_cores.cuh"

constexpr int kJoinThreads = 128;

// verify/ops/paged_attention.py
struct Paging {
  int64_t batches, heads, kv_heads, depth, value_depth, pages, page_size, table_width, splits;
};

struct Integers {
  const void* data;
  bool is_wide;

  KV_INLINE int64_t operator[](int64_t at) const {
    return is_wide ? static_cast<const int64_t*>(data)[at] : static_cast<const int32_t*>(data)[at];
  }
};

struct IndexStrides {
  int64_t table_row, table_column, lengths;
};

template <class T>
struct Job {
  Operand<T> query, key, value;  // the caches' batches are pages
  Integers table, lengths;
  IndexStrides steps;
  Paging sizes;
  Scale scale;
  T* out;
  Acc<T>* parts;
};

// Tokens that lie anywhere. Each lane knows where one is.
template <class T>
struct Gathered {
  const Operand<T>* tensor;
  const T* mine;

  KV_INLINE const T* row(int offset) const {
    return reinterpret_cast<const T*>(__shfl_sync(~0u, reinterpret_cast<unsigned long long>(mine), offset));
  }
};

template <class T, int Depth>
constexpr bool kIsLong = Depth * sizeof(T) > 128;

// A lane finds one token of each step. On an H200, heads of 128 are about 5% faster with 16 than with 32.
template <class T, int Depth>
using PagedCore =
    WarpCore<T, Depth, 1, 1, std::min(streamed_rows<T>(Depth, 2), kIsLong<T, Depth> ? 16 : 32), kIsLong<T, Depth>>;

template <class Core, class T>
__global__ void __launch_bounds__(Core::kThreads) paged_kernel(const __grid_constant__ Job<T> job) {
  using A = Acc<T>;
  const Paging& sizes = job.sizes;
  int64_t rest = block_number();
  const auto digit = [&](int64_t base) {
    const int64_t whole = rest;
    rest = quotient(whole, base);
    return whole - rest * base;
  };
  const int64_t member = digit(ceil_div(job.query.rows, Core::kOwn)) * Core::kOwn, kv_head = digit(sizes.kv_heads);
  const int64_t split = digit(sizes.splits), batch = rest;
  if (batch >= sizes.batches) return;
  const int64_t given = job.lengths[batch * job.steps.lengths];
  const int64_t length = given < 0 ? 0 : lesser(given, sizes.table_width * sizes.page_size);
  const int64_t share = ceil_div(length, sizes.splits * Core::kStreamed) * Core::kStreamed;
  const int64_t begin = lesser(split * share, length), end = lesser(begin + share, length);

  bool is_lost = false;  // a page that does not exist
  const Window<Operand<T>> queries{&job.query, batch, kv_head, member};
  RunningAttention<Core> running;
  Core::sweep(
      Pair<Window<Operand<T>>>{queries, queries}, ceil_div(end - begin, Core::kStreamed),
      [&](int64_t step) {
        Pair<Gathered<T>> sources{{&job.key, nullptr}, {&job.value, nullptr}};
        const int64_t token = begin + step * Core::kStreamed + threadIdx.x;
        if (threadIdx.x >= Core::kStreamed || token >= end) return sources;
        const int64_t column = quotient(token, sizes.page_size), slot = token - column * sizes.page_size;
        const int64_t page = job.table[batch * job.steps.table_row + column * job.steps.table_column];
        if (page < 0 || page >= sizes.pages) is_lost = true;
        else
          sources.first.mine = job.key.at(page, kv_head, slot), sources.second.mine = job.value.at(page, kv_head, slot);
        return sources;
      },
      [&](int64_t step, const auto& own, const auto& streamed) {
        Visible<Core::kStreamed> visible{begin + (step + 1) * Core::kStreamed <= end};
#pragma unroll
        for (int half = 0; half < 2; ++half) visible.set(half, 0, end - begin - step * Core::kStreamed);
        running.take(own[0], streamed[0], streamed[1], job.key.depth, job.value.depth, job.scale, visible);
      });
  running.finish();
  is_lost = __any_sync(~0u, is_lost);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (member + own_row(half) >= job.query.rows) return;
    const int64_t row = batch * sizes.heads + kv_head * job.query.rows + member + own_row(half);
    const int depth = job.value.depth;
    const A total = is_lost ? A(NAN) : running.total[half];
    if (!job.parts) {
      store_row(job.out + row * depth, depth, running.sums, half, reciprocal_or_zero(total));
      continue;
    }
    A* const part = job.parts + (row * sizes.splits + split) * (depth + 2);
    store_row(part, depth, running.sums, half, A(1));
    if (threadIdx.x % 4 == 0) part[depth] = running.top[half], part[depth + 1] = total;
  }
}

// A thread joins the splits of one element of the result.
template <class T>
__global__ void join_kernel(T* out, const Acc<T>* parts, int64_t count, int depth, int splits, Scale scale) {
  using A = Acc<T>;
  const int64_t index = int64_t(blockIdx.x) * kJoinThreads + threadIdx.x, row = quotient(index, depth);
  if (index >= count) return;
  parts += row * splits * (depth + 2);
  A top = kLowest<A>, total = 0, sum = 0;
#pragma unroll 8
  for (int split = 0; split < splits; ++split) top = larger(top, parts[split * (depth + 2) + depth]);
#pragma unroll 8
  for (int split = 0; split < splits; ++split) {
    const A* const part = parts + split * (depth + 2);
    const A weight = scale.weight(part[depth] - top);
    total += weight * part[depth + 1];
    sum += weight * part[index - row * depth];
  }
  out[index] = narrow<T>(sum * reciprocal_or_zero(total));
}

static void paged_attention_forward(void* out, void* parts, const void* query, const void* key, const void* value,
                                    const void* table, const void* lengths, Strides query_strides, Strides key_strides,
                                    Strides value_strides, IndexStrides steps, Paging sizes, double scale, DType dtype,
                                    DType table_dtype, DType lengths_dtype, cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const int64_t group = sizes.heads / sizes.kv_heads;
    const Job<T> job{{query, query_strides, sizes.batches, sizes.kv_heads, group, sizes.depth},
                     {key, key_strides, sizes.pages, sizes.kv_heads, sizes.page_size, sizes.depth},
                     {value, value_strides, sizes.pages, sizes.kv_heads, sizes.page_size, sizes.value_depth},
                     {table, table_dtype == DType::Int64},
                     {lengths, lengths_dtype == DType::Int64},
                     steps,
                     sizes,
                     scale,
                     static_cast<T*>(out),
                     static_cast<Acc<T>*>(parts)};
    with_depth(sizes.depth > sizes.value_depth ? sizes.depth : sizes.value_depth, [&](auto width) {
      using Core = PagedCore<T, decltype(width)::value>;
      const int64_t blocks = sizes.batches * sizes.splits * sizes.kv_heads * ceil_div(group, Core::kOwn);
      launch_blocks<Core>(paged_kernel<Core, T>, job, blocks, stream);
    });
    if (!parts) return;
    const int64_t count = sizes.batches * sizes.heads * sizes.value_depth;
    join_kernel<<<unsigned(ceil_div(count, kJoinThreads)), kJoinThreads, 0, stream>>>(
        job.out, job.parts, count, int(sizes.value_depth), int(sizes.splits), job.scale);
  });
}
KV_EXPORT(paged_attention_forward)
