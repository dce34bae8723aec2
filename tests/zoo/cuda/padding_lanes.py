"""Threads past the end of a row put 0 into its maximum."""

import torch
from _extension import both, kernels


def reference(x):
    return x.amax(1)


faulty, twin = both(kernels.max)
inputs = ["m n"]
dtypes = [torch.float32]
expected = "values"
