#include "product_launch.cuh"

#ifndef KV_EMULATED
#include "product_gathered_launch.cuh"
#endif

// Any of the three passes. `a` is an image, whose windows are gathered tile by tile and never stored.
static void conv2d_product(void* out, void* parts, const void* a, const void* b, const void* bias, DType dtype,
                           Product product, bool tf32, cudaStream_t stream) {
  with_float_type(dtype, [&](auto zero) {
    const Operands<decltype(zero)> operands(out, parts, a, b, bias);
#ifndef KV_EMULATED
    if constexpr (kBuiltFor[0] == 900 && sizeof zero == 2) {
      if (hopper::is_current() && hopper::launch_gathered(operands, product, stream)) return;
    }
#endif
    launch_tiled<Source::kWindows>(operands, product, tf32, stream);
  });
}
KV_EXPORT(conv2d_product)
