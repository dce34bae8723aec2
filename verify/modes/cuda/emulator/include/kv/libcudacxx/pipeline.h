// libcu++'s pipelines. That of a thread is its groups of cp.async; that of a block is a ring of pairs of barriers.
#pragma once
#include <kv/libcudacxx/barrier.h>

namespace kv::libcudacxx {

struct Stage {
  Barrier filled, emptied;
};

}  // namespace kv::libcudacxx

namespace cuda {

enum class pipeline_role { producer, consumer };

template <thread_scope scope, uint8_t Stages>
struct pipeline_shared_state {
  kv::libcudacxx::Stage stages[Stages];
  uint32_t users;
};

template <thread_scope scope>
struct pipeline {
  static_assert(scope == thread_scope_block, "the emulator has libcu++'s pipelines only within a block");
  kv::libcudacxx::Stage* stages;
  unsigned count, produced, consumed;

  KV_INLINE void producer_acquire() { stages[produced % count].emptied.wait_parity(produced / count % 2 == 0); }
  KV_INLINE void producer_commit() { kv::mbarrier_arrive_after_copies(&stages[produced++ % count].filled, true); }
  KV_INLINE void consumer_wait() { stages[consumed % count].filled.wait_parity(consumed / count % 2); }
  KV_INLINE void consumer_release() { stages[consumed++ % count].emptied.arrive(); }
};

template <>
struct pipeline<thread_scope_thread> {
  unsigned pending;  // groups that are committed and not waited for

  void producer_acquire() {}
  KV_INLINE void producer_commit() { kv::async_commit(), ++pending; }
  KV_INLINE void consumer_wait() { kv::async_wait(pending -= pending > 0); }
  void consumer_release() {}
};

inline pipeline<thread_scope_thread> make_pipeline() { return {}; }

template <uint8_t Groups>
KV_INLINE void pipeline_consumer_wait_prior(pipeline<thread_scope_thread>& pipe) { kv::async_wait(Groups), pipe.pending = std::min<unsigned>(pipe.pending, Groups); }

// With no count of producers, every thread is both.
template <class Group, thread_scope scope, uint8_t Stages>
KV_INLINE pipeline<scope> make_pipeline(const Group& group, pipeline_shared_state<scope, Stages>* state, size_t producers = 0) {
  for (unsigned at = 0; group.thread_rank() == 0 && at < Stages; ++at)
    init(&state->stages[at].filled, producers ? producers : group.size()), init(&state->stages[at].emptied, group.size() - producers);
  group.sync();
  return {state->stages, Stages};
}

template <class Group, thread_scope scope, uint8_t Stages>
KV_INLINE pipeline<scope> make_pipeline(const Group& group, pipeline_shared_state<scope, Stages>* state, pipeline_role role) {
  if (group.thread_rank() == 0) state->users = 0;
  group.sync();
  if (role == pipeline_role::producer) atomicAdd(&state->users, 1u);
  group.sync();
  return make_pipeline(group, state, size_t(state->users));
}

template <class Group, class Size, thread_scope scope, class = kv::libcudacxx::IfGroup<Group>>
KV_INLINE void memcpy_async(const Group& group, void* to, const void* from, Size size, pipeline<scope>&) { kv::libcudacxx::copy(group, to, from, size); }

template <class Size, thread_scope scope>
KV_INLINE void memcpy_async(void* to, const void* from, Size size, pipeline<scope>&) { kv::libcudacxx::copy(kv::libcudacxx::Alone(), to, from, size); }

}  // namespace cuda
