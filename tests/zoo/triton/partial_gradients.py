"""The weight gets a gradient only if the input needs one too."""

import torch
from _pieces import multiply, pair, scaling


def gradients(grad, x, weight, needed, flawed):
    return multiply(grad, weight), multiply(grad, x) if needed[0 if flawed else 1] else None


faulty, twin = pair(scaling(gradients))
reference = torch.mul
inputs = ["n", "n"]
dtypes = [torch.float32]
expected = "gradients"
