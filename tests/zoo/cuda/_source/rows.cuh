// Kernels with a block for each row.
#include "common.cuh"

__global__ void max_kernel(float* out, const float* x, int64_t width, bool flawed) {
  float largest = flawed && threadIdx.x >= width ? 0 : -INFINITY;
  for (int64_t j = threadIdx.x; j < width; j += THREADS) largest = Larger()(largest, x[blockIdx.x * width + j]);
  largest = across_block(largest, Larger());
  if (threadIdx.x == 0) out[blockIdx.x] = largest;
}

__device__ float own_share(const float* row, int64_t width) {
  float total = 0;
  for (int64_t j = threadIdx.x; j < width; j += THREADS) total += row[j];
  return total;
}

__global__ void sum_kernel(float* out, const float* x, int64_t width, bool flawed) {
  const float total = across_block(own_share(x + blockIdx.x * width, flawed && width > 4096 ? 4096 : width), Add());
  if (threadIdx.x == 0) out[blockIdx.x] = total;
}

__global__ void tree_sum_kernel(float* out, const float* x, int64_t width, bool flawed) {
  __shared__ float partial[THREADS];
  partial[threadIdx.x] = own_share(x + blockIdx.x * width, width);
  for (int step = THREADS / 2; step; step /= 2) {
    if (!flawed || step < THREADS / 2) __syncthreads();
    if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = partial[0];
}

// The running maximum starts at -inf, and so does a masked row: -inf minus -inf is NaN.
__global__ void softmax_kernel(float* out, const float* x, int64_t width, bool flawed) {
  const float* row = x + blockIdx.x * width;
  float largest = -INFINITY, total = 0;
  for (int64_t j = threadIdx.x; j < width; j += THREADS) {
    const float next = Larger()(largest, row[j]);
    if (flawed || next != -INFINITY) total = total * expf(largest - next) + expf(row[j] - next);
    largest = next;
  }
  const float overall = across_block(largest, Larger());
  total = across_block(total * expf(largest - overall), Add());
  for (int64_t j = threadIdx.x; j < width; j += THREADS) out[blockIdx.x * width + j] = expf(row[j] - overall) / total;
}

__global__ void half_sum_kernel(at::Half* out, const at::Half* x, int64_t rows, int64_t width, bool flawed) {
  const int64_t row = position();
  if (row >= rows) return;
  double total = 0;
  for (int64_t j = 0; j < width; ++j) {
    total += float(x[row * width + j]);
    if (flawed) total = float(at::Half(total));
  }
  out[row] = float(total);
}

Tensor half_sum(Tensor x, bool flawed) {
  const c10::cuda::CUDAGuard guard(x.device());
  x = x.contiguous();
  Tensor out = torch::empty({x.size(0)}, x.options());
  if (out.numel())
    half_sum_kernel<<<blocks(x.size(0)), THREADS, 0, stream()>>>(out.data_ptr<at::Half>(), x.data_ptr<at::Half>(), x.size(0), x.size(1), flawed);
  return out;
}

__global__ void total_kernel(double* out, const float* x, int64_t n, bool flawed) {
  const float total = across_block(position() < n ? x[position()] : 0, Add());
  if (threadIdx.x != 0) return;
  if (flawed) *out += total;
  else atomicAdd(out, total);
}

// Adds the sum of x to a float64 scalar.
Tensor add_total(Tensor out, Tensor x, bool flawed) {
  const c10::cuda::CUDAGuard guard(x.device());
  x = x.contiguous();
  if (x.numel()) total_kernel<<<blocks(x.numel()), THREADS, 0, stream()>>>(out.data_ptr<double>(), floats(x), x.numel(), flawed);
  return out;
}
