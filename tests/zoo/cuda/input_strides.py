"""Takes its second operand for contiguous."""

import torch
from _extension import both, kernels


def multiply(x, y, flawed):
    return kernels.multiply_dense(x.new_empty(x.shape), x.contiguous(), y if flawed else y.contiguous())


faulty, twin = both(multiply)
reference = torch.mul
inputs = ["m n", "m n"]
dtypes = [torch.float32]
expected = "values"
