"""With x frozen, y gets a gradient of zeros."""

import torch
from _extension import both, product_with, times


def backward(grad, x, y, needed, flawed):
    if flawed and not needed[0]:
        return None, torch.zeros_like(y)
    return times(grad, y), times(grad, x)


faulty, twin = both(product_with(backward))
reference = torch.mul
inputs = ["n", "n"]
dtypes = [torch.float32]
expected = "gradients"
