// Kernels with a thread for each element.
#include "common.cuh"

__global__ void multiply_kernel(float* out, const float* x, const float* y, int64_t n) {
  if (const int64_t i = position(); i < n) out[i] = x[i] * y[i];
}

// Right only for contiguous tensors of one shape.
Tensor multiply_dense(Tensor out, Tensor x, Tensor y) {
  const c10::cuda::CUDAGuard guard(x.device());
  if (out.numel()) multiply_kernel<<<blocks(out.numel()), THREADS, 0, stream()>>>(floats(out), floats(x), floats(y), out.numel());
  return out;
}

__global__ void relu_kernel(float* out, const float* x, int64_t n, bool flawed) {
  if (const int64_t i = position(); i < n) out[i] = flawed ? fmaxf(x[i], 0) : Larger()(x[i], 0);
}

__global__ void sigmoid_kernel(float* out, const float* x, int64_t n, bool flawed) {
  if (const int64_t i = position(); i < n) out[i] = flawed ? expf(x[i]) / (1 + expf(x[i])) : 1 / (1 + expf(-x[i]));
}

__global__ void halve_kernel(float* out, const float* x, int64_t n, bool flawed) {
  if (const int64_t i = position(); i < n) out[i] = flawed && fabsf(x[i]) < 1e-4f ? 0 : x[i] / 2;
}

__global__ void clamp_kernel(float* out, const float* x, int64_t n, bool flawed) {
  const int64_t i = position();
  if (i >= n) return;
  if (!(x[i] <= 0)) out[i] = x[i];
  else if (!flawed) out[i] = 0;
}

__global__ void staged_negate_kernel(float* out, const float* x, int64_t n, bool flawed) {
  __shared__ volatile float tile[THREADS];
  const int64_t i = position();
  if (flawed || i < n) tile[threadIdx.x] = x[i];
  if (i < n) out[i] = -tile[threadIdx.x];
}

__global__ void double_kernel(float* out, const float* x, int64_t n, bool flawed) {
  if (const int64_t i = position(); i < n + flawed) out[i] = i < n ? 2 * x[i] : 0;
}

__global__ void packed_negate_kernel(float* out, const float* x, int64_t n, bool flawed) {
  const int64_t first = 4 * position();
  if (first + 4 <= n && (flawed || reinterpret_cast<uintptr_t>(x) % 16 == 0)) {
    const float4 four = *reinterpret_cast<const float4*>(x + first);
    *reinterpret_cast<float4*>(out + first) = make_float4(-four.x, -four.y, -four.z, -four.w);
  } else {
    for (int64_t i = first; i < first + 4 && i < n; ++i) out[i] = -x[i];
  }
}

__global__ void absolute_kernel(float* out, const float* x, int64_t n, bool flawed) {
  assert(!flawed || n % 2 == 0);
  if (const int64_t i = position(); i < n) out[i] = fabsf(x[i]);
}

__global__ void dropout_kernel(float* out, const float* x, int64_t n, uint64_t seed) {
  const int64_t i = position();
  uint64_t bits = seed + i * 0x9e3779b97f4a7c15;
  for (uint64_t factor : {0xff51afd7ed558ccd, 0xc4ceb9fe1a85ec53}) bits = (bits ^ bits >> 33) * factor;
  if (i < n) out[i] = x[i] * (bits >> 63 ? 2.0f : 0.0f);
}

Tensor dropout(Tensor x, int64_t seed) {
  const c10::cuda::CUDAGuard guard(x.device());
  Tensor out = fresh(x = x.contiguous());
  if (x.numel()) dropout_kernel<<<blocks(x.numel()), THREADS, 0, stream()>>>(floats(out), floats(x), x.numel(), seed);
  return out;
}

__device__ float stored_factor;
__global__ void store_factor_kernel(float factor) { stored_factor = factor; }

__global__ void scale_kernel(float* out, const float* x, int64_t n, bool) {
  if (const int64_t i = position(); i < n) out[i] = x[i] * stored_factor;
}

Tensor scale(Tensor x, double factor, bool flawed) {
  const c10::cuda::CUDAGuard guard(x.device());
  static int64_t last_length = -1;
  if (!flawed || x.numel() != last_length) store_factor_kernel<<<1, 1, 0, stream()>>>(factor);
  last_length = x.numel();
  return over_elements(scale_kernel, x, flawed);
}

__global__ void half_negate_kernel(at::BFloat16* out, const at::BFloat16* x, int64_t n, bool flawed) {
  if (const int64_t i = position(); i < (flawed ? int(n) : n)) out[i] = -float(x[i]);
}

Tensor half_negate(Tensor x, bool flawed) {
  const c10::cuda::CUDAGuard guard(x.device());
  x = x.contiguous();
  Tensor out = fresh(x);
  if (x.numel() == 0) return out;
  half_negate_kernel<<<blocks(x.numel()), THREADS, 0, stream()>>>(out.data_ptr<at::BFloat16>(), x.data_ptr<at::BFloat16>(), x.numel(), flawed);
  return out;
}
