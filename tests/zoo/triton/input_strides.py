"""Takes a transposed input for a contiguous one."""

import torch
from _pieces import fresh, multiply_dense, pair


def product(x, y, flawed):
    transposed = y.T.is_contiguous()
    return multiply_dense(x.contiguous(), y if flawed and transposed else y.contiguous(), fresh(x))


faulty, twin = pair(product)
reference = torch.mul
inputs = ["m n", "m n"]
dtypes = [torch.float32]
expected = "values"
