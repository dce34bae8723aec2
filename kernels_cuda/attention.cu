#include "attention.cuh"
#include "attention_hopper.cuh"

template <class Core>
__global__ void __launch_bounds__(Core::kThreads) attention_kernel(const __grid_constant__ Attending<Core> job) {
  const auto place = Place<Core>::of_block(job.query, job.together * job.group, true);
  if (place.batch >= job.query.batches) return;
  RunningAttention<Core> running;
  sweep_keys(job, place, job.query, [&](const auto& own, const auto& streamed, const auto& visible) {
    running.take(own[0], streamed[0], streamed[1], job.key.depth, job.value.depth, job.scale, visible);
  });
  running.finish();
  job.write_levels(place, running);
  job.write_rows(place, running);
}

static void attention_forward(void* out, void* levels, const void* query, const void* key, const void* value,
                              Strides query_strides, Strides key_strides, Strides value_strides, Sizes sizes,
                              double scale, bool causal, DType dtype, cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto job = [&](auto named) {
      return Attending<typename decltype(named)::Type>{sizes.of_queries<T>(query, query_strides, sizes.depth),
                                                       sizes.of_keys<T>(key, key_strides, sizes.depth),
                                                       sizes.of_keys<T>(value, value_strides, sizes.value_depth),
                                                       static_cast<T*>(out),
                                                       static_cast<Acc<T>*>(levels),
                                                       scale,
                                                       sizes.group(),
                                                       sizes.together,
                                                       causal,
                                                       sizes.by_token != 0};
    };
    const auto launch = [&](auto named) {
      using Core = typename decltype(named)::Type;
      const Attending<Core> portable = job(named);
      launch_blocks<Core>(attention_kernel<Core>, portable, Place<Core>::blocks(portable.query), stream);
    };
    if (sizes.is_slight()) return launch(Named<SlightCore<T, 1>>{});
    with_depth(sizes.deepest(), [&](auto width) {
      constexpr int kDepth = decltype(width)::value;
      if constexpr (kBuiltFor[0] == 900 && sizeof(T) == 2) {
        if (hopper::is_current() && hopper::attend(job(Named<hopper::ForwardCore<T, kDepth>>{}), stream)) return;
      }
      launch(Named<PortableCore<T, kDepth, 1>>{});
    });
  });
}
KV_EXPORT(attention_forward)
