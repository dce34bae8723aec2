"""linear. One launcher serves the forward pass, which adds the bias as it writes, and the two matrix gradients."""

from kernels_triton._matrices import multiply_matrices

linear_product = multiply_matrices
