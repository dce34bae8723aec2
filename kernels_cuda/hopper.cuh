// How Hopper's kernels move data and keep in step: barriers in shared memory, clusters and TMA.
#pragma once
#include <cuda.h>

#include "tensor_cores.cuh"

namespace hopper {

#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDA_ARCH__)
constexpr bool kIsBuilt = true;
#else
constexpr bool kIsBuilt = false;  // in the code for the machine's other cards
#endif

inline bool is_current() { return device_attribute(cudaDevAttrComputeCapabilityMajor) == 9; }

struct Barrier {
  uint64_t state;

  KV_INLINE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals));
  }
  KV_INLINE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }
  KV_INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  // Once the copies that this thread has started with `cp.async` are done.
  KV_INLINE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this)) : "memory");
  }
  // Arrives at this barrier's twin in the given block of the cluster.
  KV_INLINE void arrive_in(int block) {
    asm volatile(
        "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(shared_address(this)),
        "r"(block)
        : "memory");
  }
  KV_INLINE void wait(int parity) {
    asm volatile(
        "{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;"
        "@!over bra again; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

// A position in a ring of stages.
struct Turn {
  int stage = 0, parity = 0;

  KV_INLINE void advance(int stages) {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
};

// The same number in all threads of a warp, in a form that tells the compiler so.
KV_INLINE int uniform(int number) { return __shfl_sync(~0u, number, 0); }

// True in one thread of a warp, all of which must ask. The compiler then keeps that thread's work in uniform registers.
KV_INLINE bool is_elected() {
  int elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.b32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

KV_INLINE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Makes barriers that were just set up visible to TMA, and to the cluster.
KV_INLINE void fence_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// As `sync_cluster`, but it orders no writes other than those that set up barriers, and so need not wait for them.
KV_INLINE void meet_cluster() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

// A barrier of its own for some of a block's threads. They go on once so many have come.
KV_INLINE void wait_at(int name, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory"); }

// What another block of the cluster has at this place of its shared memory.
KV_INLINE float4 read_in(int block, const float4* place) {
  float4 four;
  asm volatile(
      "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %4, %5; ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [twin]; }"
      : "=f"(four.x), "=f"(four.y), "=f"(four.z), "=f"(four.w)
      : "r"(shared_address(place)), "r"(block)
      : "memory");
  return four;
}

// A kernel from `launch_early` may start before the one ahead of it has ended. It must call this before it touches
// global memory. The next such kernel may start from then on.
KV_INLINE void await_earlier_kernels() {
  asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
}

template <class Job>
void launch_early(void (*kernel)(Job), const Job& job, int64_t blocks, int threads, size_t bytes, int cluster,
                  cudaStream_t stream) {
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                       {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.clusterDim = {unsigned(cluster), 1, 1};
  const cudaLaunchConfig_t config{dim3(blocks), dim3(threads), bytes, stream, attributes, cluster > 1 ? 2u : 1u};
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 227 << 10);
  cudaLaunchKernelEx(&config, kernel, job);
}

// A warpgroup hands registers back, so that others of its block can take them.
template <int Count>
KV_INLINE void keep_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count)); }
template <int Count>
KV_INLINE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count)); }

KV_INLINE void prefetch(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Makes ordinary writes to shared memory visible to TMA.
KV_INLINE void fence_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

#define KV_LOAD(how, last, operand)                                                                             \
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" how                \
               " [%0], [%1, {%2, %3, %4, %5}], [%6]" last ";" ::"r"(shared_address(to)),                        \
               "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared_address(&arrived)), operand \
               : "memory")
// Copies a box into shared memory. What is read `once` is the first to leave L2. Any other takes no policy at all, as
// even the normal one slows a box that many blocks read by up to 40%.
KV_INLINE void load(void* to, const CUtensorMap& map, int4 at, Barrier& arrived, bool once = false) {
  if (once) {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    KV_LOAD(".L2::cache_hint", ", %7", "l"(policy));
  } else {
    KV_LOAD("", "", "n"(0));
  }
}

// The same into each block of the cluster that has a bit in `blocks`.
KV_INLINE void load(void* to, const CUtensorMap& map, int4 at, Barrier& arrived, uint16_t blocks) {
  KV_LOAD(".multicast::cluster", ", %7", "h"(blocks));
}
#undef KV_LOAD

// Asks L2 for a box that is to be loaded soon.
KV_INLINE void prefetch(const CUtensorMap& map, int4 at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map), "r"(at.x), "r"(at.y),
               "r"(at.z), "r"(at.w));
}

KV_INLINE void load_bytes(void* to, const void* from, int bytes, Barrier& arrived) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   shared_address(to)),
               "l"(from), "r"(bytes), "r"(shared_address(&arrived))
               : "memory");
}

// From shared memory. With `adds` they are added to what is there.
KV_INLINE void store_floats(void* to, const void* from, int bytes, bool adds) {
#define KV_STORE(instruction)                                                                                  \
  asm volatile(instruction " [%0], [%1], %2; cp.async.bulk.commit_group;" ::"l"(to), "r"(shared_address(from)), \
               "r"(bytes)                                                                                      \
               : "memory")
  if (adds) KV_STORE("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32");
  else KV_STORE("cp.async.bulk.global.shared::cta.bulk_group");
#undef KV_STORE
}

// Blocks store to the same memory by TMA in a fixed order, which `turns` counts.
KV_INLINE void await_turn(const int* turns, int mine) {
  int now;
  do asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(now) : "l"(turns) : "memory");
  while (now != mine);
  asm volatile("fence.proxy.async.global;" ::: "memory");
}
KV_INLINE void end_turn(int* turns, int mine) {
  asm volatile("cp.async.bulk.wait_group 0; fence.proxy.async.global; st.release.gpu.global.b32 [%0], %1;" ::"l"(turns),
               "r"(mine + 1)
               : "memory");
}

KV_INLINE void store(const CUtensorMap& map, int4 at, const void* from) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared_address(from))
      : "memory");
}

// Waits until all but the latest `Pending` stores of this thread have read their shared memory.
template <int Pending>
KV_INLINE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Maps a tensor of elements of `width` bytes, 1 or 2, its unit-stride axis first, in boxes of `lines` lines of 128
// bytes. False if the engine cannot.
inline bool map_tensor(CUtensorMap& map, const void* data, const int64_t (&sizes)[4], const int64_t (&strides)[4],
                       unsigned lines, unsigned width = 2) {
  static const auto encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  if (!encode || strides[0] != 1 || reinterpret_cast<uintptr_t>(data) % 16) return false;
  cuuint64_t extents[4], bytes[4];
  for (int i = 0; i < 4; ++i) {
    // Coordinates are 32-bit, and may run a tile past the end.
    if (sizes[i] > 1 << 30 || (i && sizes[i] > 1 && (strides[i] % (16 / width) || !strides[i]))) return false;
    extents[i] = sizes[i];
    bytes[i] = sizes[i] > 1 ? width * strides[i] : 16;
  }
  const cuuint32_t box[4] = {128 / width, lines, 1, 1}, dense[4] = {1, 1, 1, 1};
  const auto type = width == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  return encode(&map, type, 4, const_cast<void*>(data), extents, bytes + 1, box, dense,
                CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

}  // namespace hopper
