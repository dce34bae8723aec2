// What came with Hopper: wgmma, TMA, mbarriers, named barriers, clusters, cooperative grids and libcu++'s own.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cudaTypedefs.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/ptx>

#include "probe.cuh"

namespace cg = cooperative_groups;
namespace tma = cuda::device::experimental;
using Barrier = cuda::barrier<cuda::thread_scope_block>;

__device__ unsigned address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

struct Product {
  int bytes;  // of each operand's image of shared memory
  int kind, holds_a;
  uint64_t a, b;  // descriptors, but for their start
};

#define SUMS "{%0, %1, %2, %3, %4, %5, %6, %7}"
#define MULTIPLY(types, rest_shared, rest_held)                                                                             \
  if (p.holds_a) asm volatile("wgmma.mma_async.sync.aligned.m64n16" types " " SUMS ", {%10, %11, %12, %13}, %9, 1" rest_held ";" OPERANDS); \
  else asm volatile("wgmma.mma_async.sync.aligned.m64n16" types " " SUMS ", %8, %9, 1" rest_shared ";" OPERANDS)
#define OPERANDS                                                                                           \
  : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]), "+r"(d[4]), "+r"(d[5]), "+r"(d[6]), "+r"(d[7])         \
  : "l"(a), "l"(b), "r"(held.x), "r"(held.y), "r"(held.z), "r"(held.w)

// One 64 x 16 product of what the test has laid out. Each thread's registers go in and come out as they are.
__global__ void product_kernel(uint32_t* sums, const uint4* images, Product p) {
  extern __shared__ __align__(1024) uint4 image[];
  for (int at = t; at < 2 * p.bytes / 16; at += 128) image[at] = images[at];
  asm volatile("fence.proxy.async;");
  __syncthreads();
  const uint64_t a = p.a | address(image) >> 4, b = p.b | (address(image) + p.bytes) >> 4;
  const uint4 held = image[t];
  uint32_t d[8];
  for (int at = 0; at < 8; ++at) d[at] = sums[8 * t + at];
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  switch (p.kind) {
    case 0: MULTIPLY("k16.f32.f16.f16", ", 1, 1, 0, 0", ", 1, 1, 0"); break;
    case 1: MULTIPLY("k16.f32.bf16.bf16", ", 1, 1, 1, 1", ", 1, 1, 1"); break;
    case 2: MULTIPLY("k8.f32.tf32.tf32", ", 1, -1", ", -1, 1"); break;
    case 3: MULTIPLY("k32.f32.e4m3.e4m3", ", 1, 1", ", 1, 1"); break;
    case 4: MULTIPLY("k32.s32.s8.s8", "", ""); break;
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  for (int at = 0; at < 8; ++at) asm volatile("" : "+r"(d[at])::"memory");
  for (int at = 0; at < 8; ++at) sums[8 * t + at] = d[at];
}

static void product(uint32_t* sums, const uint4* images, int bytes, int kind, int holds_a, uint64_t a, uint64_t b) {
  product_kernel<<<1, 128, 2 * bytes>>>(sums, images, Product{bytes, kind, holds_a, a, b});
}
KV_EXPORT(product)

enum Way { kLoad, kStore, kAdd };

// A box of 8 rows goes between the tensor and `image`, which is shared memory as it lies.
__global__ void box_kernel(const __grid_constant__ CUtensorMap map, float* image, int count, int column, int row, int way) {
  __shared__ __align__(1024) float box[256];
  __shared__ Barrier landed;
  if (t == 0) init(&landed, 32);
  for (int at = t; at < count; at += 32) box[at] = image[at];
  tma::fence_proxy_async_shared_cta();
  __syncthreads();
  if (t == 0 && way == kLoad) {
    cuda::device::barrier_expect_tx(landed, 4 * count);
    tma::cp_async_bulk_tensor_2d_global_to_shared(box, &map, column, row, landed);
  }
  if (t == 0 && way == kStore) tma::cp_async_bulk_tensor_2d_shared_to_global(&map, column, row, box);
  if (t == 0 && way == kAdd)
    asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(column), "r"(row), "r"(address(box)));
  tma::cp_async_bulk_commit_group();
  tma::cp_async_bulk_wait_group_read<0>();
  landed.arrive_and_wait();
  for (int at = t; at < count; at += 32) image[at] = box[at];
}

static cudaError_t box(float* image, float* tensor, int rows, int columns, int pitch, int width, int swizzle, int row, int column, int way) {
  void* encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault);
  CUtensorMap map;
  const cuuint64_t sizes[] = {cuuint64_t(columns), cuuint64_t(rows)}, strides[] = {4ull * pitch};
  const cuuint32_t shape[] = {cuuint32_t(width), 8}, steps[] = {1, 1};
  if (PFN_cuTensorMapEncodeTiled_v12000(encode)(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, tensor, sizes, strides, shape, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                                CUtensorMapSwizzle(swizzle), CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE))
    return cudaErrorInvalidValue;
  box_kernel<<<1, 32>>>(map, image, 8 * width, column, row, way);
  return cudaSuccess;
}
KV_EXPORT(box)

// Each block gives the sum of its own and the next block's x. With a variant, one of the two barriers is left out.
PROBE(neighbours, __cluster_dims__(4, 1, 1)) {
  __shared__ float own[64];
  const auto cluster = cg::this_cluster();
  own[t] = x[i];
  if (variant != 1) cluster.sync();
  out[i] = own[t] + cluster.map_shared_rank(own, (cluster.block_rank() + 1) % cluster.num_blocks())[t];
  if (variant != 2) cluster.sync();
}

// The first block of a pair fetches for both.
PROBE(multicast, __cluster_dims__(2, 1, 1)) {
  __shared__ __align__(16) float row[32];
  __shared__ Barrier landed;
  if (t == 0) init(&landed, 1), (void)cuda::device::barrier_arrive_tx(landed, 1, sizeof row);
  cg::this_cluster().sync();
  if (t == 0 && blockIdx.x % 2 == 0)
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 128, [%2], %3;" ::"r"(address(row)),
                 "l"(x + i), "r"(address(&landed)), "h"(uint16_t(3)) : "memory");
  if (variant == 0 || blockIdx.x % 2 == 0) landed.wait_parity(0);
  out[i] = row[t];
  cg::this_cluster().sync();
}

// The first warp hands n rows to the second, through one buffer. The third has nothing to do with it.
PROBE(named) {
  __shared__ float row[32];
  for (int at = 0; at < n; ++at) {
    if (t < 32) {
      if (at && variant != 1) asm volatile("bar.sync 2, 64;" ::: "memory");
      row[t] = x[32 * at + t];
      asm volatile("bar.arrive 1, 64;" ::: "memory");
      if (variant == 1) asm volatile("bar.sync 3, 64;" ::: "memory");
    } else if (t < 64) {
      asm volatile("bar.sync 1, %0;" ::"r"(variant == 2 ? 96 : 64) : "memory");
      if (variant == 1) asm volatile("bar.sync 3, 64;" ::: "memory");
      out[32 * at + t - 32] = row[63 - t];
      if (at + 1 < n && variant == 0) asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
}

// Each stage is read by other threads than filled it.
PROBE(piped) {
  __shared__ float stages[2][64];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  const auto block = cg::this_thread_block();
  auto pipe = cuda::make_pipeline(block, &state);
  for (int used = 0, fetched = 0; used < n; ++used) {
    for (; fetched < n && fetched < used + 2; ++fetched) {
      pipe.producer_acquire();
      cuda::memcpy_async(block, stages[fetched % 2], x + 64 * fetched, sizeof stages[0], pipe);
      pipe.producer_commit();
    }
    if (variant != 1) pipe.consumer_wait();
    if (variant == 2) pipe.consumer_release();
    out[64 * used + t] = stages[used % 2][63 - t];
    if (variant != 2) pipe.consumer_release();
  }
}

// The block that draws the last ticket sums what all have left. The counter is out[0].
PROBE(ticket) {
  out[2 + i] = x[i];
  cuda::atomic_ref<int, cuda::thread_scope_device> counter(*reinterpret_cast<int*>(out));
  if (counter.fetch_add(1, variant ? cuda::memory_order_relaxed : cuda::memory_order_acq_rel) + 1 < gridDim.x) return;
  for (int at = 0; at < gridDim.x; ++at) out[1] += out[2 + at];
}

__global__ void mirror_kernel(float* out, const float* x, int64_t n, int variant) {
  out[i] = x[i];
  if (variant != 1) cg::this_grid().sync();
  out[n + i] = out[n - 1 - i];
}

static cudaError_t mirror(float* out, const float* x, int64_t n, int variant, Shape s, cudaStream_t stream) {
  void* arguments[] = {&out, &x, &n, &variant};
  if (variant == 2) return cudaLaunchKernel((void*)mirror_kernel, s.grid[0], s.block[0], arguments, 0, stream);
  return cudaLaunchCooperativeKernel((void*)mirror_kernel, s.grid[0], s.block[0], arguments, 0, stream);
}
KV_EXPORT(mirror)

__global__ void rank_kernel(float* out) { out[blockIdx.x] = cg::this_cluster().block_rank(); }

// In clusters of n. Variant 1 allows large ones, and variant 2 adds an attribute that the emulator does not know.
static cudaError_t clustered(float* out, const float*, int64_t n, int variant, Shape s, cudaStream_t stream) {
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeClusterDimension}, {cudaLaunchAttributeID(10)}};
  attributes[0].val.clusterDim = {unsigned(n), 1, 1};
  const cudaLaunchConfig_t config{s.grid[0], 1, 0, stream, attributes, variant == 2 ? 2u : 1u};
  cudaFuncSetAttribute(rank_kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, variant == 1);
  return cudaLaunchKernelEx(&config, rank_kernel, out);
}
KV_EXPORT(clustered)

__global__ void first_kernel(float* out, const float* x, bool triggers) {
  if (triggers) cudaTriggerProgrammaticLaunchCompletion();
  out[t] = x[t];
}

__global__ void second_kernel(float* out, float* x, int variant) {
  if (variant == 0 || (variant == 5 && t == 0)) cudaGridDependencySynchronize();
  if (variant == 5) __syncthreads();
  if (variant == 2) x[t] = 0;
  else out[64 + t] = out[t] + x[t];
}

static cudaError_t dependent(float* out, const float* x, int64_t, int variant, Shape, cudaStream_t stream) {
  first_kernel<<<1, 64, 0, stream>>>(out, x, variant != 3);
  if (variant == 4) cudaMemsetAsync(out + 64, 0, 4, stream);
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{1, 64, 0, stream, &early, 1};
  return cudaLaunchKernelEx(&config, second_kernel, out, const_cast<float*>(x), variant);
}
KV_EXPORT(dependent)

// Rows pass from a warp that fetches to one that stores, by libcu++'s wrappers. A third doubles them.
PROBE(wrapped) {
  namespace ptx = cuda::ptx;
  __shared__ __align__(16) float rows[32], doubled[32];
  __shared__ uint64_t full, empty, ready;
  if (t == 0) ptx::mbarrier_init(&full, 1), ptx::mbarrier_init(&empty, 32), ptx::mbarrier_init(&ready, 32);
  __syncthreads();
  const auto wait = [](uint64_t* barrier, int parity) { while (!ptx::mbarrier_try_wait_parity(barrier, parity)) {} };
  const auto expect = [&] { ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full, sizeof rows); };
  for (int step = 0; step < n; ++step) {
    if (t == 32) {
      if (variant == 1) expect();
      wait(&empty, step % 2 ^ 1);
      if (variant != 1) expect();
      ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, rows, x + 32 * step, sizeof rows, &full);
    } else if (t == 64) {
      wait(&ready, step % 2);
      ptx::cp_reduce_async_bulk(ptx::space_global, ptx::space_shared, ptx::op_add, out + 32 * step, doubled, sizeof doubled);
      ptx::cp_async_bulk_commit_group();
      ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
      (void)ptx::mbarrier_arrive(&empty, 32);
    } else if (t < 32) {
      wait(&full, step % 2);
      doubled[t] = 2 * rows[t];
      if (variant != 2) ptx::fence_proxy_async(ptx::space_shared);
      (void)ptx::mbarrier_arrive(&ready);
      if (variant == 2) ptx::fence_proxy_async(ptx::space_shared);
    }
  }
}

// Two products into the same sums, which are cleared between them: before the fence, or with a variant after it.
PROBE(cleared) {
  __shared__ __align__(128) uint4 zeros[128];
  zeros[t] = {};
  asm volatile("fence.proxy.async;");
  __syncthreads();
  const uint64_t matrix = address(zeros) >> 4 | 8 << 16 | 16ull << 32;
  float d[4] = {};
  for (int step = 0; step < 2; ++step) {
    if (variant == 1) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    for (float& sum : d) sum = x[step];
    if (variant != 1) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(matrix) : "memory");
  }
  out[t] = d[0];
}
