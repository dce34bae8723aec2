// The matrix products of cuBLAS. Sums are exact whatever the compute type, and factors are rounded to tf32 on request.
#pragma once
#include <cuda_bf16.h>
#include <kv/library.h>

#include <vector>

typedef enum { CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_NOT_INITIALIZED, CUBLAS_STATUS_ALLOC_FAILED = 3, CUBLAS_STATUS_INVALID_VALUE = 7,
               CUBLAS_STATUS_ARCH_MISMATCH, CUBLAS_STATUS_MAPPING_ERROR = 11, CUBLAS_STATUS_EXECUTION_FAILED = 13,
               CUBLAS_STATUS_INTERNAL_ERROR, CUBLAS_STATUS_NOT_SUPPORTED, CUBLAS_STATUS_LICENSE_ERROR } cublasStatus_t;
typedef enum { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C } cublasOperation_t;
typedef enum { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE } cublasPointerMode_t;
typedef enum { CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH,
               CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16 } cublasMath_t;
typedef enum { CUBLAS_GEMM_DFALT = -1, CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DFALT_TENSOR_OP = 99, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 } cublasGemmAlgo_t;
typedef enum cudaDataType_t { CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_8I, CUDA_R_32I = 10, CUDA_R_16BF = 14 } cudaDataType;
typedef enum { CUBLAS_COMPUTE_16F = 64, CUBLAS_COMPUTE_16F_PEDANTIC, CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_32F_PEDANTIC,
               CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F_PEDANTIC, CUBLAS_COMPUTE_32I, CUBLAS_COMPUTE_32I_PEDANTIC,
               CUBLAS_COMPUTE_32F_FAST_16F, CUBLAS_COMPUTE_32F_FAST_16BF, CUBLAS_COMPUTE_32F_FAST_TF32 } cublasComputeType_t;

typedef struct cublasContext {
  cudaStream_t stream;
  cublasMath_t math;
}* cublasHandle_t;

namespace kv::blas {

template <class Function>
auto with_format(int type, Function function) {
  switch (type) {
    case CUDA_R_64F: return function(ptx::f64(), uint64_t());
    case CUDA_R_16F: return function(ptx::f16(), uint16_t());
    case CUDA_R_16BF: return function(ptx::bf16(), uint16_t());
    case CUDA_R_8I: return function(ptx::s8(), uint8_t());
    case CUDA_R_32I: return function(ptx::s32(), uint32_t());
    default: return function(ptx::f32(), uint32_t());
  }
}

constexpr int64_t listed = INT64_MIN;  // as a stride: `data` is a table of the batch's matrices

// In columns.
struct Matrix {
  const void* data;
  int type;
  int64_t leading, stride;

  size_t width() const { return with_format(type, [](auto, auto bits) { return sizeof bits; }); }

  Matrix of_batch(int64_t index) const {
    return {stride == listed ? static_cast<const void* const*>(data)[index] : (const char*)data + index * stride * width(), type, leading};
  }

  bool may_touch(int64_t rows, int64_t columns, bool writes) const {
    if (leading == rows) rows *= columns, columns = 1;
    for (int64_t column = 0; column < columns; ++column)
      if (!is_within_bounds((const char*)data + column * leading * width(), rows * width(), writes)) return false;
    return true;
  }

  double get(int64_t row, int64_t column) const {
    return with_format(type, [&](auto format, auto bits) { return format.decode(static_cast<const decltype(bits)*>(data)[column * leading + row]); });
  }

  void set(int64_t row, int64_t column, double value) const {
    with_format(type, [&](auto format, auto bits) { ((decltype(bits)*)data)[column * leading + row] = format.encode(value); });
  }
};

struct Product {
  bool turn_a, turn_b;
  int64_t m, n, k;
  Matrix a, b, c;
  int64_t batches;
  double alpha, beta;
  bool in_tf32;

  std::vector<double> lines(const Matrix& matrix, int64_t count, bool are_columns) const {
    std::vector<double> all(count * k);
    for (int64_t at = 0; at < count * k; ++at) {
      const double value = are_columns ? matrix.get(at % k, at / k) : matrix.get(at / k, at % k);
      all[at] = in_tf32 ? ptx::tf32::decode(ptx::tf32::encode(value)) : value;
    }
    return all;
  }

  void run() const {
    for (const Matrix& table : {a, b, c})
      if (table.stride == listed && !is_within_bounds(table.data, batches * sizeof(void*), false)) return;
    const bool is_affordable = afford(batches * (m * n * (k / 2 + 20) + 20 * k * (m + n)));
    for (int64_t batch = 0; batch < batches; ++batch) {
      const Matrix left = a.of_batch(batch), right = b.of_batch(batch), out = c.of_batch(batch);
      if (!left.may_touch(turn_a ? k : m, turn_a ? m : k, false) || !right.may_touch(turn_b ? n : k, turn_b ? k : n, false) || !out.may_touch(m, n, true)) return;
      if (!is_affordable) continue;
      const std::vector<double> rows = lines(left, m, turn_a), columns = lines(right, n, !turn_b);
      for (int64_t column = 0; column < n; ++column)
        for (int64_t row = 0; row < m; ++row)
          out.set(row, column, alpha * dot(rows.data() + row * k, columns.data() + column * k, k) + (beta ? beta * out.get(row, column) : 0));
    }
  }
};

// The type of alpha and beta. An old way to name the compute type is by a data type.
inline int scalar_type(int compute) {
  if (compute < CUBLAS_COMPUTE_16F) return compute;
  if (compute < CUBLAS_COMPUTE_32F) return CUDA_R_16F;
  if (compute < CUBLAS_COMPUTE_64F || compute >= CUBLAS_COMPUTE_32F_FAST_16F) return CUDA_R_32F;
  return compute < CUBLAS_COMPUTE_32I ? CUDA_R_64F : CUDA_R_32I;
}

// The types that cublasGemmEx takes together.
inline bool is_supported(const Matrix& a, const Matrix& b, const Matrix& c, int scalar) {
  if (a.type != b.type) return false;
  if (scalar == CUDA_R_32I) return a.type == CUDA_R_8I && c.type == CUDA_R_32I;
  if (scalar != CUDA_R_32F) return a.type == scalar && c.type == scalar;
  if (a.type == CUDA_R_16F || a.type == CUDA_R_16BF) return c.type == a.type || c.type == CUDA_R_32F;
  return (a.type == CUDA_R_32F || a.type == CUDA_R_8I) && c.type == CUDA_R_32F;
}

KV_INLINE cublasStatus_t multiply(const char* name, cublasHandle_t handle, bool turn_a, bool turn_b, int m, int n, int k, const void* alpha,
                                  Matrix a, Matrix b, const void* beta, Matrix c, int batches, int compute) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (m < 0 || n < 0 || k < 0 || batches < 0 || a.leading < max(1, turn_a ? k : m) || b.leading < max(1, turn_b ? n : k) || c.leading < max(1, m))
    return CUBLAS_STATUS_INVALID_VALUE;
  const int scalar = scalar_type(compute);
  if (m && n && batches && !is_supported(a, b, c, scalar)) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (m && n && scalar == CUDA_R_32I && (a.leading | b.leading) % 4) lacks("an integer GEMM whose leading dimensions are no multiples of 4");
  const bool is_fast = compute >= CUBLAS_COMPUTE_32F_FAST_16F || (handle->math & 15) == CUBLAS_TF32_TENSOR_OP_MATH;
  const Product product{turn_a, turn_b, m, n, k, a, b, c, batches, Matrix{alpha, scalar}.get(0, 0), Matrix{beta, scalar}.get(0, 0),
                        is_fast && a.type == CUDA_R_32F};
  if (m && n && batches) library_call(name, handle->stream, [product] { product.run(); });
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t done(bool had_a_handle) { return had_a_handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED; }

}  // namespace kv::blas

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) { return kv::blas::done(*handle = new cublasContext()); }
inline cublasStatus_t cublasDestroy(cublasHandle_t handle) { return kv::blas::done(handle); }
inline cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) { return kv::blas::done(handle && (handle->stream = stream, true)); }
inline cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) { return kv::blas::done(handle && (*stream = handle->stream, true)); }
inline cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) { return kv::blas::done(handle && (handle->math = math, true)); }
inline cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* math) { return kv::blas::done(handle && (*math = handle->math, true)); }
inline cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t) { return kv::blas::done(handle); }
inline cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void*, size_t) { return kv::blas::done(handle); }
inline const char* cublasGetStatusString(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return "this combination of types is not supported";
  return status ? "an invalid value or handle was given" : "success";
}
inline const char* cublasGetStatusName(cublasStatus_t status) { return cublasGetStatusString(status); }

#define KV_GEMM(name, ...) \
  KV_INLINE cublasStatus_t name(cublasHandle_t handle, cublasOperation_t turn_a, cublasOperation_t turn_b, int m, int n, int k, __VA_ARGS__)
#define KV_MULTIPLY(...) { return kv::blas::multiply(__func__, handle, turn_a, turn_b, m, n, k, alpha, __VA_ARGS__); }

KV_GEMM(cublasGemmEx, const void* alpha, const void* a, cudaDataType ta, int lda, const void* b, cudaDataType tb, int ldb, const void* beta,
        void* c, cudaDataType tc, int ldc, int compute, cublasGemmAlgo_t)
KV_MULTIPLY({a, ta, lda}, {b, tb, ldb}, beta, {c, tc, ldc}, 1, compute)
KV_GEMM(cublasSgemmEx, const float* alpha, const void* a, cudaDataType ta, int lda, const void* b, cudaDataType tb, int ldb, const float* beta,
        void* c, cudaDataType tc, int ldc)
KV_MULTIPLY({a, ta, lda}, {b, tb, ldb}, beta, {c, tc, ldc}, 1, CUDA_R_32F)
KV_GEMM(cublasGemmStridedBatchedEx, const void* alpha, const void* a, cudaDataType ta, int lda, long long sa, const void* b, cudaDataType tb,
        int ldb, long long sb, const void* beta, void* c, cudaDataType tc, int ldc, long long sc, int batches, int compute, cublasGemmAlgo_t)
KV_MULTIPLY({a, ta, lda, sa}, {b, tb, ldb, sb}, beta, {c, tc, ldc, sc}, batches, compute)
KV_GEMM(cublasGemmBatchedEx, const void* alpha, const void* const* a, cudaDataType ta, int lda, const void* const* b, cudaDataType tb, int ldb,
        const void* beta, void* const* c, cudaDataType tc, int ldc, int batches, int compute, cublasGemmAlgo_t)
KV_MULTIPLY({a, ta, lda, kv::blas::listed}, {b, tb, ldb, kv::blas::listed}, beta, {c, tc, ldc, kv::blas::listed}, batches, compute)

#define KV_TYPED_GEMMS(name, T, type)                                                                                                     \
  KV_GEMM(name, const T* alpha, const T* a, int lda, const T* b, int ldb, const T* beta, T* c, int ldc)                                   \
  KV_MULTIPLY({a, type, lda}, {b, type, ldb}, beta, {c, type, ldc}, 1, type)                                                              \
  KV_GEMM(name##StridedBatched, const T* alpha, const T* a, int lda, long long sa, const T* b, int ldb, long long sb, const T* beta, T* c, \
          int ldc, long long sc, int batches)                                                                                             \
  KV_MULTIPLY({a, type, lda, sa}, {b, type, ldb, sb}, beta, {c, type, ldc, sc}, batches, type)                                            \
  KV_GEMM(name##Batched, const T* alpha, const T* const* a, int lda, const T* const* b, int ldb, const T* beta, T* const* c, int ldc, int batches) \
  KV_MULTIPLY({a, type, lda, kv::blas::listed}, {b, type, ldb, kv::blas::listed}, beta, {c, type, ldc, kv::blas::listed}, batches, type)
KV_TYPED_GEMMS(cublasSgemm, float, CUDA_R_32F)
KV_TYPED_GEMMS(cublasDgemm, double, CUDA_R_64F)
KV_TYPED_GEMMS(cublasHgemm, __half, CUDA_R_16F)

// The vectors are matrices of one row.
#define KV_GEMV(name, T, type)                                                                                                       \
  KV_INLINE cublasStatus_t name(cublasHandle_t handle, cublasOperation_t turn, int m, int n, const T* alpha, const T* a, int lda,    \
                                const T* x, int step_x, const T* beta, T* y, int step_y) {                                           \
    if (step_x < 0 || step_y < 0) kv::lacks("GEMV with a negative step");                                                            \
    if (handle && (m == 0 || n == 0)) return CUBLAS_STATUS_SUCCESS;                                                                  \
    return kv::blas::multiply(__func__, handle, false, !turn, 1, turn ? n : m, turn ? m : n, alpha, {x, type, step_x}, {a, type, lda}, \
                              beta, {y, type, step_y}, 1, type);                                                                     \
  }
KV_GEMV(cublasSgemv, float, CUDA_R_32F)
KV_GEMV(cublasDgemv, double, CUDA_R_64F)

#undef KV_GEMV
#undef KV_TYPED_GEMMS
#undef KV_MULTIPLY
#undef KV_GEMM
