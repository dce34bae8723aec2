"""Gives 0 for small values, which any absolute tolerance forgives."""

import torch
from _extension import both, kernels


def reference(x):
    return x / 2


faulty, twin = both(kernels.halve)
inputs = ["n"]
dtypes = [torch.float32]
expected = "values"
