// What fast kernels use: tensor cores, asynchronous copies, CUB, and other ways to launch.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include <cub/cub.cuh>
#include <cuda/functional>

#include "probe.cuh"

namespace cg = cooperative_groups;
using namespace nvcuda;

__device__ unsigned address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// x holds A (M x K) and B (K x N), and out gets A B + 1.
template <int M, int N, int K, class T, class Stored, class Sum>
__device__ void by_wmma(float* out, const float* x, int pad) {
  __shared__ __align__(32) Stored a[M * (K + 8)], b[N * K];
  __shared__ __align__(32) Sum c[M * N];
  for (int at = t; at < M * K; at += 32) a[at / K * (K + pad) + at % K] = Stored(x[at]);
  for (int at = t; at < N * K; at += 32) b[at % N * K + at / N] = Stored(x[M * K + at]);
  __syncwarp();
  wmma::fragment<wmma::matrix_a, M, N, K, T, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, M, N, K, T, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, M, N, K, Sum> sum;
  wmma::fill_fragment(sum, Sum(1.0f));
  wmma::load_matrix_sync(left, a, K + pad);
  wmma::load_matrix_sync(right, b, K);
  wmma::mma_sync(sum, left, right, sum);
  wmma::store_matrix_sync(c, sum, M, wmma::mem_col_major);
  __syncwarp();
  for (int at = t; at < M * N; at += 32) out[at] = float(c[at % N * M + at / N]);
}

PROBE(warp_matrices) {
  if (variant == 0) by_wmma<16, 16, 16, __half, __half, float>(out, x, n);
  if (variant == 1) by_wmma<32, 8, 16, __half, __half, __half>(out, x, n);
  if (variant == 2) by_wmma<8, 32, 16, __nv_bfloat16, __nv_bfloat16, float>(out, x, n);
  if (variant == 3) by_wmma<16, 16, 8, wmma::precision::tf32, float, float>(out, x, n);
  if (variant == 4) by_wmma<16, 16, 16, signed char, signed char, int>(out, x, 0);
}

PROBE(accumulator_layout) {
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
  wmma::load_matrix_sync(sum, x, 16, wmma::mem_row_major);
  for (int at = 0; at < sum.num_elements; ++at) out[t * 8 + at] = sum.x[at];
}

// A is 16 rows of 32 bytes, and B has 8 columns.
template <class T>
__device__ void by_mma(float* out, const float* x) {
  constexpr int K = 32 / sizeof(T);
  __shared__ __align__(16) T a[16][K], b[8 * K];
  for (int at = t; at < 16 * K; at += 32) a[at / K][at % K] = T(x[at]);
  for (int at = t; at < 8 * K; at += 32) b[sizeof(T) == 2 ? at : at % 8 * K + at / 8] = T(x[16 * K + at]);
  __syncthreads();
  unsigned l[4], r[2];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(l[0]), "=r"(l[1]), "=r"(l[2]), "=r"(l[3]) : "r"(address(&a[t % 16][t / 16 * K / 2])));
  if (sizeof(T) == 2) asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(r[0]), "=r"(r[1]) : "r"(address(b + t % 16 * 8)));
  else asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(r[0]), "=r"(r[1]) : "r"(address(b + t % 8 * K + t / 8 % 2 * K / 2)));
  std::conditional_t<sizeof(T) == 1, int, float> d[4] = {1, 1, 1, 1};
#define MMA(shape_and_types, kind)                                                                          \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : kind(d[0]), kind(d[1]), kind(d[2]), kind(d[3]) : "r"(l[0]), "r"(l[1]), "r"(l[2]), "r"(l[3]), "r"(r[0]), "r"(r[1]))
  if constexpr (sizeof(T) == 1) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  else if constexpr (sizeof(T) == 4) MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  else MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  for (int at = 0; at < 4; ++at) out[(t / 4 + at / 2 * 8) * 8 + t % 4 * 2 + at % 2] = d[at];
}

PROBE(product) {
  if (variant == 0) by_mma<__half>(out, x);
  if (variant == 1) by_mma<float>(out, x);
  if (variant == 2) by_mma<signed char>(out, x);
}

// Reverses 256 numbers through shared memory. Only the first `n` bytes of each 16 are read.
PROBE(copy) {
  __shared__ __align__(16) float tile[256];
  if (variant == 4) {
    __pipeline_memcpy_async(tile + 4 * t, x + 4 * t, 16);
    __pipeline_commit(), __pipeline_wait_prior(0);
  } else if (variant == 5) {
    cg::memcpy_async(cg::this_thread_block(), tile, x, sizeof tile);
    cg::wait(cg::this_thread_block());
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], %2, %3;\n" ::"r"(address(tile + 4 * t)), "l"(x + 4 * t), "n"(16), "r"(int(n)));
    asm volatile("cp.async.commit_group;");
    if (variant == 1) asm volatile("cp.async.wait_group 1;");
    if (variant == 0) asm volatile("cp.async.wait_group 0;");
  }
  __syncthreads();
  if (variant == 3) asm volatile("cp.async.wait_all;" ::: "memory");
  for (int at = 4 * t; at < 4 * t + 4; ++at) out[at] = tile[255 - at];
}

PROBE(memory_in_ptx) {
  float a, b, c, d, old = -1;
  asm volatile("ld.global.nc.L1::no_allocate.v4.f32 {%0, %1, %2, %3}, [%4 + 16];" : "=f"(a), "=f"(b), "=f"(c), "=f"(d) : "l"(x + 4 * t + n));
  asm volatile("shfl.sync.bfly.b32 %0, %0, 1, 0x1f, 0xffffffff;" : "+f"(a));
  asm volatile("{\n\t.reg .pred odd;\n\tsetp.ne.u32 odd, %2, 0;\n\t@odd atom.global.add.f32 %0, [%1], 0f3f800000;\n\t}" : "+f"(old) : "l"(out + 64), "r"(t % 2));
  asm volatile("st.global.v2.f32 [%0], {%1, %2};" ::"l"(out + 2 * t), "f"(a), "f"(old < 0 ? b + c : d) : "memory");
}

PROBE(block_primitives) {
  using Reduce = cub::BlockReduce<float, 96>;
  using Scan = cub::BlockScan<float, 96>;
  using Sort = cub::BlockRadixSort<float, 96, 2, int>;
  __shared__ typename Reduce::TempStorage reducing;
  __shared__ typename Scan::TempStorage scanning;
  __shared__ typename Sort::TempStorage sorting;
  __shared__ typename cub::WarpReduce<float, 8>::TempStorage of_tiles[12];
  __shared__ typename cub::WarpScan<float>::TempStorage of_warps[3];
  float items[2], total = 0;
  int places[2] = {2 * t, 2 * t + 1};
  cub::BlockLoad<float, 96, 2>().Load(x, items, int(n), 0.0f);
  if (variant == 0 || variant == 1) {
    const float sum = Reduce(reducing).Sum(items);
    if (variant == 0) __syncthreads();
    const float most = Reduce(reducing).Reduce(items[0], cuda::maximum<>(), 70);
    items[0] = t ? 0 : sum, items[1] = t ? 0 : most;
  }
  if (variant == 2) Scan(scanning).InclusiveSum(items, items);
  if (variant == 3) Scan(scanning).ExclusiveSum(items, items, total), items[1] -= total;
  if (variant == 4) Sort(sorting).SortDescending(items, places), items[0] = places[0], items[1] = places[1];
  if (variant == 5) {
    const float sum = cub::WarpReduce<float, 8>(of_tiles[t / 8]).Sum(items[0]);
    items[0] = t % 8 ? 0 : sum;
    cub::WarpScan<float>(of_warps[t / 32]).ExclusiveSum(items[1], items[1]);
  }
  if (variant == 6) {
    const auto tile = cg::tiled_partition<16>(cg::this_thread_block());
    items[0] = cg::inclusive_scan(tile, items[0]), items[1] = cg::exclusive_scan(tile, items[1]);
  }
  if (variant == 7) {
    auto after_five = [](float) { return 5.0f; };
    Scan(scanning).InclusiveScan(items, items, cuda::maximum<>(), after_five);
  }
  cub::BlockStore<float, 96, 2>().Store(out, items, int(n));
}

static void whole_arrays(float* out, const float* x, int64_t n, int variant, Shape, cudaStream_t stream) {
  void* scratch = nullptr;
  for (size_t bytes = 0, turn = 0; turn < 2; ++turn) {
    if (turn) cudaMalloc(&scratch, bytes);
    if (variant == 0) cub::DeviceReduce::Sum(scratch, bytes, x, out, n, stream);
    if (variant == 1) cub::DeviceReduce::Max(scratch, bytes, x, out, n, stream);
    if (variant == 2) cub::DeviceScan::InclusiveSum(scratch, bytes, x, out, n, stream);
    if (variant == 3) cub::DeviceScan::ExclusiveSum(scratch, bytes, x, out, n, stream);
    if (variant == 4) cub::DeviceRadixSort::SortKeysDescending(scratch, bytes, x, out, n, 0, 32, stream);
  }
  cudaFree(scratch);
}
KV_EXPORT(whole_arrays)

// CUB is asked about one item, and then given `n`. The buffer has `variant` bytes more than it said.
static void stale_scratch(float* out, const float* x, int64_t n, int variant, Shape, cudaStream_t stream) {
  void* scratch;
  size_t bytes;
  cub::DeviceScan::InclusiveSum(nullptr, bytes, x, out, 1, stream);
  cudaMalloc(&scratch, bytes += variant);
  cub::DeviceScan::InclusiveSum(scratch, bytes, x, out, n, stream);
  cudaFree(scratch);
}
KV_EXPORT(stale_scratch)

__global__ void scaled(float* __restrict__ out, const float* x, int factor) { out[i] = factor * x[i]; }

static void by_function(float* out, const float* x, int64_t n, int variant, Shape, cudaStream_t stream) {
  int factor = n;
  void* arguments[] = {&out, &x, &factor};
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(2), config.blockDim = dim3(32), config.stream = stream;
  if (variant == 0) cudaLaunchKernel((const void*)scaled, config.gridDim, config.blockDim, arguments, 0, stream);
  else cudaLaunchKernelEx(&config, scaled, out, x, n);
}
KV_EXPORT(by_function)
