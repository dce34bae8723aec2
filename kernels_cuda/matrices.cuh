// Products of plain matrices, for matmul and linear: by wgmma where Hopper's TMA can read them.
#pragma once
#include "product_launch.cuh"
#include "product_thin.cuh"
#include "product_mapped_launch.cuh"

template <class T>
void multiply_matrices(const Operands<T>& t, const Product& p, bool tf32, cudaStream_t stream) {
  if constexpr (kBuiltFor[0] == 900 && sizeof(T) == 2) {
    if (hopper::is_current() && hopper::launch_mapped(t, p, stream)) return;
  }
  if (!launch_thin(t, p, stream)) launch_tiled<Source::kMatrices>(t, p, tf32, stream);
}
