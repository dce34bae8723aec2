// A product of half matrices in the style of Hopper, with a switch for each fault of protocol. A pair of blocks shares
// the columns; in each, one thread fetches with TMA and a warpgroup multiplies. A second kernel then doubles the result.
#include <cuda.h>
#include <cuda_fp16.h>
#include <kernel_verify/launcher.h>

enum Fault {
  kNone, kEarlyRead, kEarlyRefill, kWrongPhase, kWrongByteCount, kMissingProxyFence, kMissingWgmmaFence,
  kEarlyAccumulator, kEarlyExit, kEarlyLoad, kLostArrival,
};

constexpr int kRows = 64, kColumns = 16, kDepth = 64, kStages = 2;

struct Shared {
  alignas(1024) __half a[kStages][kRows][kDepth], b[kStages][kColumns][kDepth];
  float out[kRows][kColumns];
  uint64_t full[kStages], empty[kStages];
};

#define INLINE __device__ __forceinline__

INLINE unsigned address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

INLINE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

INLINE void wait(uint64_t& barrier, int parity) {
  asm volatile("{ .reg .pred done; retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra retry; }" ::"r"(address(&barrier)),
               "r"(parity) : "memory");
}

INLINE void arrive_in(int block, uint64_t& barrier) {
  asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(address(&barrier)),
               "r"(block) : "memory");
}

INLINE void fetch(void* to, const CUtensorMap& map, int depth, int line, uint64_t& barrier, uint16_t blocks) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
               ::"r"(address(to)), "l"(&map), "r"(depth), "r"(line), "r"(address(&barrier)), "h"(blocks) : "memory");
}

INLINE uint64_t descriptor(const void* matrix) { return address(matrix) >> 4 & 0x3fff | 64ull << 32 | 1ull << 62; }

INLINE void produce(Shared& shared, const CUtensorMap& a, const CUtensorMap& b, int steps, int fault) {
  for (int step = 0; step < steps; ++step) {
    const int stage = step % kStages, bytes = sizeof shared.a[0] + sizeof shared.b[0] * (fault == kWrongByteCount ? 2 : 1);
    wait(shared.empty[stage], step / kStages % 2 ^ 1);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address(&shared.full[stage])), "r"(bytes) : "memory");
    fetch(shared.a[stage], a, step * kDepth, blockIdx.x * kRows, shared.full[stage], 1 << blockIdx.x);
    if (blockIdx.x == 0) fetch(shared.b[stage], b, step * kDepth, 0, shared.full[stage], 3);
  }
}

INLINE void consume(Shared& shared, const CUtensorMap& out, int steps, int fault) {
  float d[8] = {};
  for (int step = 0; step < steps; ++step) {
    const int stage = step % kStages;
    if (fault != kEarlyRead) wait(shared.full[stage], (step / kStages + (fault == kWrongPhase)) % 2);
    if (fault != kMissingWgmmaFence) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    for (int k = 0; k < kDepth / 16; ++k)
      asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, 1, 1, 1, 0, 0;"
                   : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
                   : "l"(descriptor(shared.a[stage]) + 2 * k), "l"(descriptor(shared.b[stage]) + 2 * k));
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    if (threadIdx.x < 2 && fault == kEarlyRefill) arrive_in(threadIdx.x, shared.empty[stage]);
    if (fault != kEarlyAccumulator || step + 1 < steps) asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    if (threadIdx.x < (fault == kLostArrival ? 1 : 2) && fault != kEarlyRefill) arrive_in(threadIdx.x, shared.empty[stage]);
  }
  const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  for (int at = 0; at < 8; ++at) {
    asm volatile("" : "+f"(d[at])::"memory");
    shared.out[row + at / 2 % 2 * 8][column + at / 4 * 8 + at % 2] = d[at];
  }
  if (fault != kMissingProxyFence) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  asm volatile("bar.sync 1, 128;" ::: "memory");
  if (threadIdx.x) return;
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&out), "r"(0), "r"(blockIdx.x * kRows),
               "r"(address(shared.out)) : "memory");
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

__global__ void __cluster_dims__(2, 1, 1) product_kernel(const __grid_constant__ CUtensorMap out, const __grid_constant__ CUtensorMap a,
                                                        const __grid_constant__ CUtensorMap b, int steps, int fault) {
  __shared__ Shared shared;
  cudaTriggerProgrammaticLaunchCompletion();
  for (int stage = 0; threadIdx.x == 0 && stage < kStages; ++stage)
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.init.shared::cta.b64 [%1], 2;" ::"r"(address(&shared.full[stage])),
                 "r"(address(&shared.empty[stage])) : "memory");
  sync_cluster();
  if (threadIdx.x < 128) consume(shared, out, steps, fault);
  else if (threadIdx.x == 128) produce(shared, a, b, steps, fault);
  __syncwarp();
  if (fault != kEarlyExit) sync_cluster();
}

__global__ void double_kernel(float* out, int fault) {
  if (fault != kEarlyLoad) cudaGridDependencySynchronize();
  out[blockIdx.x * blockDim.x + threadIdx.x] *= 2;
}

static CUtensorMap mapped(void* data, bool is_half, cuuint64_t lines, cuuint64_t width, cuuint32_t box_lines) {
  void* encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault);
  const cuuint64_t sizes[] = {width, lines}, strides[] = {width * (is_half ? 2 : 4)};
  const cuuint32_t box[] = {cuuint32_t(is_half ? kDepth : kColumns), box_lines}, steps[] = {1, 1};
  CUtensorMap map;
  reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
      &map, is_half ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, data, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      is_half ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

// out (128 x 16) = 2 a b', where a and b have `depth` columns.
static void product(float* out, __half* a, __half* b, int depth, int fault, cudaStream_t stream) {
  product_kernel<<<2, 160, 0, stream>>>(mapped(out, false, 2 * kRows, kColumns, kRows), mapped(a, true, 2 * kRows, depth, kRows),
                                        mapped(b, true, kColumns, depth, kColumns), (depth + kDepth - 1) / kDepth, fault);
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{kColumns, 2 * kRows, 0, stream, &early, 1};
  cudaLaunchKernelEx(&config, double_kernel, out, fault);
}
KV_EXPORT(product)
