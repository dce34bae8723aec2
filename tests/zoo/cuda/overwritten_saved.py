"""The backward pass writes a gradient over the tensor that it saved."""

import torch
from _extension import both, product_with, times


def backward(grad, x, y, needed, flawed):
    return times(grad, y), times(grad, x, out=x.detach().contiguous() if flawed else None)


faulty, twin = both(product_with(backward))
reference = torch.mul
inputs = ["n", "n"]
dtypes = [torch.float32]
expected = "mutation"
