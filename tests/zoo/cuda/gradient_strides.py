"""The backward pass takes the upstream gradient for contiguous."""

import torch
from _extension import both, kernels, product_with


def backward(grad, x, y, needed, flawed):
    dense = grad if flawed else grad.contiguous()
    return [kernels.multiply_dense(x.new_empty(x.shape), dense, other.contiguous()) for other in (y, x)]


faulty, twin = both(product_with(backward))
reference = torch.mul
inputs = ["m n", "m n"]
dtypes = [torch.float32]
expected = "gradients"
