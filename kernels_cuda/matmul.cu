#include "matrices.cuh"

// The forward pass and both gradients.
static void matmul_product(void* out, void* parts, const void* a, const void* b, const void* bias, DType dtype,
                           Product product, bool tf32, cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    multiply_matrices(Operands<decltype(zero)>(out, parts, a, b, bias), product, tf32, stream);
  });
}
KV_EXPORT(matmul_product)
