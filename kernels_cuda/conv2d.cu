#include "product_launch.cuh"

// Any of the three passes. `a` is an image, whose windows are gathered tile by tile and never stored.
static void conv2d_product(void* out, void* parts, const void* a, const void* b, const void* bias, DType dtype,
                           Product product, bool tf32, cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    launch_tiled<Source::kWindows>(Operands<decltype(zero)>(out, parts, a, b, bias), product, tf32, stream);
  });
}
KV_EXPORT(conv2d_product)
