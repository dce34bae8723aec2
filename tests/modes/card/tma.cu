// One copy between global memory and a buffer in shared memory. The buffer goes in and comes out as it lies.
#include <cuda.h>
#include <cudaTypedefs.h>
#include <kernel_verify/launcher.h>

constexpr int kWords = 1024;

struct Copy {
  int64_t type, rank, swizzle, fills_with_nan, way, bytes, start;
  uint64_t sizes[5], strides[5], box[5], steps[5];
  int64_t at[5];
};

__device__ unsigned address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// The word after the buffer says whether the mbarrier got as many bytes as it expected.
template <class Work>
__device__ void with_buffer(uint32_t* image, int bytes, Work work) {
  __shared__ __align__(1024) uint32_t buffer[kWords];
  __shared__ uint64_t landed;
  for (int at = threadIdx.x; at < kWords; at += 32) buffer[at] = image[at];
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(address(&landed)) : "memory");
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address(&landed)), "r"(bytes) : "memory");
    work(address(buffer), address(&landed));
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
    unsigned is_done = 0;
    for (int tries = 0; tries < 40 && !is_done; ++tries) {
      __nanosleep(100000);
      asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                   : "=r"(is_done) : "r"(address(&landed)) : "memory");
    }
    image[kWords] = is_done;
  }
  __syncthreads();
  for (int at = threadIdx.x; at < kWords; at += 32) image[at] = buffer[at];
}

#define TENSOR(text) \
  asm volatile(text ::"r"(buffer), "l"(map), "r"(landed), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(x[4]) : "memory")
#define RANK(n, list)                                                                                                         \
  if (rank == n && way == 0) TENSOR("cp.async.bulk.tensor." #n "d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {" list "}], [%2];"); \
  if (rank == n && way == 1) TENSOR("cp.async.bulk.tensor." #n "d.global.shared::cta.bulk_group [%1, {" list "}], [%0];")
#define REDUCE(n, how) \
  if (way == n) TENSOR("cp.reduce.async.bulk.tensor.2d.global.shared::cta." how ".bulk_group [%1, {%3, %4}], [%0];")

__device__ void copy_box(const CUtensorMap* map, const Copy& copy, unsigned buffer, unsigned landed) {
  const int rank = copy.rank, way = copy.way;
  const int x[] = {int(copy.at[0]), int(copy.at[1]), int(copy.at[2]), int(copy.at[3]), int(copy.at[4])};
  RANK(1, "%3"); RANK(2, "%3, %4"); RANK(3, "%3, %4, %5"); RANK(4, "%3, %4, %5, %6"); RANK(5, "%3, %4, %5, %6, %7");
  REDUCE(2, "add"); REDUCE(3, "min"); REDUCE(4, "max"); REDUCE(5, "inc"); REDUCE(6, "dec");
  REDUCE(7, "and"); REDUCE(8, "or"); REDUCE(9, "xor");
}

__global__ void box_kernel(const __grid_constant__ CUtensorMap map, uint32_t* image, Copy copy) {
  with_buffer(image, copy.bytes, [&](unsigned buffer, unsigned landed) { copy_box(&map, copy, buffer + copy.start, landed); });
}

static int encode(CUtensorMap& map, void* tensor, const Copy& copy) {
  void* function;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
  cuuint32_t box[5], steps[5];
  for (int axis = 0; axis < 5; ++axis) box[axis] = copy.box[axis], steps[axis] = copy.steps[axis];
  return PFN_cuTensorMapEncodeTiled_v12000(function)(&map, CUtensorMapDataType(copy.type), copy.rank, tensor, copy.sizes, copy.strides + 1, box, steps,
                                                     CU_TENSOR_MAP_INTERLEAVE_NONE, CUtensorMapSwizzle(copy.swizzle),
                                                     CU_TENSOR_MAP_L2_PROMOTION_NONE, CUtensorMapFloatOOBfill(copy.fills_with_nan));
}

static void encoding(int* result, void* tensor, Copy copy) {
  CUtensorMap map;
  *result = encode(map, tensor, copy);
}
KV_EXPORT(encoding)

static cudaError_t box(uint32_t* image, void* tensor, Copy copy) {
  CUtensorMap map;
  if (encode(map, tensor, copy)) return cudaErrorInvalidValue;
  box_kernel<<<1, 32>>>(map, image, copy);
  return cudaSuccess;
}
KV_EXPORT(box)

#define REPLACE(field, ...) asm volatile("tensormap.replace.tile." field ::"r"(address(&edited)), __VA_ARGS__ : "memory")

// It turns a map of another tensor into the one that `copy` describes, but for its type and swizzle.
__global__ void replacing_kernel(const __grid_constant__ CUtensorMap other, CUtensorMap* map, void* tensor, uint32_t* image, Copy copy) {
  __shared__ __align__(128) CUtensorMap edited;
  if (threadIdx.x == 0) {
    edited = other;
    REPLACE("global_address.shared::cta.b1024.b64 [%0], %1;", "l"(tensor));
    REPLACE("global_dim.shared::cta.b1024.b32 [%0], 0, %1;", "r"(int(copy.sizes[0])));
    REPLACE("global_dim.shared::cta.b1024.b32 [%0], 1, %1;", "r"(int(copy.sizes[1])));
    REPLACE("global_stride.shared::cta.b1024.b64 [%0], 0, %1;", "l"(copy.strides[1]));
    REPLACE("box_dim.shared::cta.b1024.b32 [%0], 1, %1;", "r"(int(copy.box[1])));
  }
  __syncwarp();
  asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;" ::"l"(map), "r"(address(&edited)) : "memory");
  __syncwarp();
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map) : "memory");
  with_buffer(image, copy.bytes, [&](unsigned buffer, unsigned landed) { copy_box(map, copy, buffer, landed); });
}

static cudaError_t replacing(uint32_t* image, void* tensor, Copy copy) {
  Copy first = copy;
  first.sizes[0] = first.sizes[1] = first.box[1] = 2, first.strides[1] = 16;
  CUtensorMap other, *map;
  if (encode(other, image, first) || cudaMalloc(&map, sizeof *map)) return cudaErrorInvalidValue;
  replacing_kernel<<<1, 32>>>(other, map, tensor, image, copy);
  return cudaFree(map);
}
KV_EXPORT(replacing)

#define BULK(how) \
  if (way == number++) asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group." how " [%0], [%1], %2;" ::"l"(tensor), "r"(buffer), "r"(bytes) : "memory");

__global__ void stretch_kernel(uint32_t* image, void* tensor, int way, int bytes) {
  with_buffer(image, 0, [&](unsigned buffer, unsigned) {
    int number = 0;
    BULK("add.noftz.f16") BULK("min.f16") BULK("max.f16") BULK("add.noftz.bf16") BULK("min.bf16") BULK("max.bf16") BULK("add.f32") BULK("add.f64")
    BULK("add.u32") BULK("min.u32") BULK("max.u32") BULK("inc.u32") BULK("dec.u32") BULK("add.s32") BULK("min.s32") BULK("max.s32")
    BULK("add.u64") BULK("min.u64") BULK("max.u64") BULK("min.s64") BULK("max.s64") BULK("and.b32") BULK("or.b32") BULK("xor.b64")
  });
}

static void stretch(uint32_t* image, void* tensor, int way, int bytes) { stretch_kernel<<<1, 32>>>(image, tensor, way, bytes); }
KV_EXPORT(stretch)
