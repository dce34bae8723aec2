#include "product_launch.cuh"
#include "product_gathered_launch.cuh"

// Any of the three passes. `a` is an image, whose windows are gathered tile by tile and never stored.
static void conv2d_product(void* out, void* parts, const void* a, const void* b, const void* bias, DType dtype,
                           Product product, bool tf32, cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    const Operands<decltype(zero)> operands(out, parts, a, b, bias);
    if constexpr (kBuiltFor[0] == 900 && sizeof zero == 2) {
      if (hopper::is_current() && hopper::launch_gathered(operands, product, stream)) return;
    }
    launch_tiled<Source::kWindows>(operands, product, tf32, stream);
  });
}
KV_EXPORT(conv2d_product)
