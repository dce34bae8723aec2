"""Computes in float32 and forgets to convert back."""

import torch
from _extension import both, kernels


def halve(x, flawed):
    wide = kernels.halve(x.float(), False)
    return wide if flawed else wide.to(x.dtype)


def reference(x):
    return x / 2


faulty, twin = both(halve)
inputs = ["n"]
dtypes = [torch.float16]
expected = "metadata"
