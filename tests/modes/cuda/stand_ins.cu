// Where a stand-in must be as strict as the real thing.
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>

#include <cub/cub.cuh>

#include "probe.cuh"

using namespace cub;

// nvcc holds these to CUB's own headers.
#define STORAGE(bytes, alignment, ...) static_assert(sizeof(__VA_ARGS__::TempStorage) == bytes && alignof(__VA_ARGS__::TempStorage) == alignment)
STORAGE(1, 1, WarpReduce<float>);
STORAGE(360, 8, WarpReduce<double, 24>);
STORAGE(320, 8, WarpScan<double, 24>);
STORAGE(24, 4, BlockReduce<float, 128>);
STORAGE(640, 16, BlockReduce<float, 128, BLOCK_REDUCE_RAKING>);
STORAGE(672, 16, BlockScan<float, 128>);
STORAGE(32, 16, BlockScan<float, 128, BLOCK_SCAN_WARP_SCANS>);
STORAGE(528, 16, BlockScan<double, 24, BLOCK_SCAN_WARP_SCANS>);
STORAGE(1, 1, BlockLoad<float, 128, 4>);
STORAGE(4224, 16, BlockLoad<float, 128, 8, BLOCK_LOAD_TRANSPOSE>);
STORAGE(1056, 16, BlockLoad<float, 128, 8, BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED>);
STORAGE(2064, 16, BlockStore<float, 128, 4, BLOCK_STORE_WARP_TRANSPOSE>);
STORAGE(4640, 16, BlockRadixSort<float, 128, 4>);

// Two tiles, each item plus its thread's number. Storage is reused with no barrier unless `is_careful`.
template <int Algorithm>
__device__ void through(float* out, const float* x, int n, bool is_careful) {
  using Load = BlockLoad<float, 64, 8, BlockLoadAlgorithm(Algorithm)>;
  __shared__ typename Load::TempStorage storage;
  for (int first = 0; first < n; first += 512) {
    float items[8];
    Load(storage).Load(x + first, items, n - first, 0.0f);
    for (float& item : items) item += t;
    if (!is_careful) out[first + t] = items[0];
    if (is_careful) BlockStore<float, 64, 8, BlockStoreAlgorithm(Algorithm)>().Store(out + first, items, n - first), __syncthreads();
  }
}

PROBE(tiles) {
  if (variant == 0 || variant == 3) through<BLOCK_LOAD_TRANSPOSE>(out, x, n, variant == 0);
  if (variant == 1) through<BLOCK_LOAD_WARP_TRANSPOSE>(out, x, n, true);
  if (variant == 2) through<BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED>(out, x, n, true);
}

PROBE(fragment_rows) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> rows;
  load_matrix_sync(rows, reinterpret_cast<const half*>(x), n);
  out[t] = __half2float(rows.x[0]);
}

PROBE(both_kinds) {
  extern __shared__ float dynamic[];
  __shared__ float fixed[32];
  dynamic[t] = fixed[t] = x[t];
  __syncthreads();
  out[t] = dynamic[31 - t] + fixed[31 - t];
}

PROBE(scales) { out[t] = __nv_cvt_float_to_e8m0(x[t], __NV_SATFINITE, variant ? cudaRoundPosInf : cudaRoundZero); }

PROBE(bounded, __launch_bounds__(256)) {}

static void occupancy(float* out, const float*, int64_t n, int, Shape, cudaStream_t) {
  int numbers[4], grid;
  cudaOccupancyMaxPotentialBlockSize(&grid, &numbers[0], bounded_kernel);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&numbers[1], bounded_kernel, 256, 0);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&numbers[2], bounded_kernel, 256, 64 << 10);
  cudaDeviceGetAttribute(&numbers[3], cudaDevAttrMultiProcessorCount, 0);
  cudaMemcpy(out, numbers, sizeof numbers, cudaMemcpyHostToDevice);
}
KV_EXPORT(occupancy)

__device__ unsigned finished;

// The last block says so in out[0], and resets the counter for the next launch.
PROBE(counted) {
  if (t == 0 && atomicAdd(&finished, 1) == gridDim.x - 1) out[0] = 1, atomicExch(&finished, 0);
}
