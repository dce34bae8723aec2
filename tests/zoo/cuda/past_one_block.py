"""Sums the first 4,096 columns only."""

import torch
from _extension import both, kernels


def reference(x):
    return x.sum(1)


faulty, twin = both(kernels.sum)
inputs = ["m n"]
dtypes = [torch.float32]
expected = "values"
