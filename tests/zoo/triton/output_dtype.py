"""Returns float32 whatever it is given."""

import torch
from _pieces import multiply_dense, pair


def product(x, y, flawed):
    out = torch.empty(x.shape, dtype=torch.float32 if flawed else x.dtype, device=x.device)
    return multiply_dense(x.contiguous(), y.contiguous(), out)


faulty, twin = pair(product)
reference = torch.mul
inputs = ["n", "n"]
dtypes = [torch.float16, torch.float32]
expected = "metadata"
