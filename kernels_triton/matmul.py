"""matmul. One launcher serves the forward pass and both gradients."""

from kernels_triton._matrices import multiply_matrices

matmul_product = multiply_matrices
