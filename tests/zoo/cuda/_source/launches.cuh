// One copy, launched in ways that a device turns down, or that reach the wrong memory.
#include "common.cuh"

struct Matrix {
  const float* data;
  int64_t rows, width, row_stride, column_stride;
};

template <class Offset>
__global__ void copy_kernel(float* out, Matrix x, bool staged) {
  extern __shared__ float staging[];
  const int64_t row = int64_t(blockIdx.y) * gridDim.x + blockIdx.x;
  for (int64_t j = threadIdx.x; j < x.width; j += blockDim.x) {
    const float value = x.data[Offset(row * x.row_stride + j * x.column_stride)];
    if (staged) staging[j] = value;
    out[row * x.width + j] = staged ? staging[j] : value;
  }
}

Tensor copy_rows(Tensor x, const std::string& flaw) {
  TORCH_CHECK(x.is_cuda() && x.dim() == 2, "x must be a CUDA matrix");
  const c10::cuda::CUDAGuard guard(x.device());
  Tensor out = fresh(x);
  if (x.numel() == 0 && flaw != "empty grid") return out;
  const Matrix matrix{floats(x), x.size(0), x.size(1), x.stride(0), x.stride(1)};
  const dim3 grid = flaw == "rows on y" ? dim3(1, matrix.rows) : dim3(matrix.rows);
  const unsigned threads = flaw == "a thread a column" ? matrix.width : 32;
  const size_t staging_bytes = flaw == "staged row" ? matrix.width * sizeof(float) : 0;
  const cudaStream_t queue = flaw == "default stream" ? nullptr : stream();
  if (flaw == "32-bit offsets") copy_kernel<int><<<grid, threads, 0, queue>>>(floats(out), matrix, false);
  else copy_kernel<int64_t><<<grid, threads, staging_bytes, queue>>>(floats(out), matrix, staging_bytes != 0);
  return out;
}
