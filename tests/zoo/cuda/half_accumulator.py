"""Rounds its running sum to float16 at each step."""

import torch
from _extension import both, kernels


def reference(x):
    return x.sum(1)


faulty, twin = both(kernels.half_sum)
inputs = ["m n"]
dtypes = [torch.float16]
expected = "values"
