"""Writes one element past the end."""

import torch
from _extension import both, kernels


def reference(x):
    return 2 * x


faulty, twin = both(kernels.double)
inputs = ["n"]
dtypes = [torch.float32]
expected = "memory"
