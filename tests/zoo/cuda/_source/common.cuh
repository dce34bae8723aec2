#pragma once
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

using torch::Tensor;

constexpr int THREADS = 128;

inline cudaStream_t stream() { return at::cuda::getCurrentCUDAStream(); }
inline unsigned blocks(int64_t n) { return (n + THREADS - 1) / THREADS; }
inline float* floats(const Tensor& x) { return x.data_ptr<float>(); }
inline Tensor fresh(const Tensor& x) { return torch::empty(x.sizes(), x.options()); }

__device__ inline int64_t position() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

struct Add {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Larger {
  __device__ float operator()(float a, float b) const { return a > b || a != a ? a : b; }
};

// Every thread gets the result.
template <class Combine>
__device__ float across_block(float value, Combine combine) {
  __shared__ float of_warp[THREADS / 32];
  for (int flip = 16; flip; flip /= 2) value = combine(value, __shfl_xor_sync(~0u, value, flip));
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < THREADS / 32; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

// Launches `kernel(out, x, n, flawed)` with a thread for each element.
template <class Kernel>
Tensor over_elements(Kernel kernel, Tensor x, bool flawed) {
  const c10::cuda::CUDAGuard guard(x.device());
  x = x.contiguous();
  Tensor out = fresh(x);
  if (x.numel()) kernel<<<blocks(x.numel()), THREADS, 0, stream()>>>(floats(out), floats(x), x.numel(), flawed);
  return out;
}

// Launches `kernel(out, x, width, flawed)` with a block for each row.
template <class Kernel>
Tensor over_rows(Kernel kernel, Tensor x, bool reduces, bool flawed) {
  const c10::cuda::CUDAGuard guard(x.device());
  x = x.contiguous();
  Tensor out = reduces ? torch::empty({x.size(0)}, x.options()) : fresh(x);
  if (out.numel()) kernel<<<x.size(0), THREADS, 0, stream()>>>(floats(out), floats(x), x.size(1), flawed);
  return out;
}
