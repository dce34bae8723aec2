#include "matrices.cuh"

// The forward pass, which adds the bias as it writes, and the gradients of input and weight.
static void linear_product(void* out, void* parts, const void* a, const void* b, const void* bias, DType dtype,
                           Product product, bool tf32, cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    multiply_matrices(Operands<decltype(zero)>(out, parts, a, b, bias), product, tf32, stream);
  });
}
KV_EXPORT(linear_product)
