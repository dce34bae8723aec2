"""Drops the sign of its factor."""

import torch
from _extension import both, kernels
from hypothesis import strategies as st


def scale(x, factor, flawed):
    return kernels.scale(x, abs(factor) if flawed else factor, False)


faulty, twin = both(scale)
reference = torch.mul
inputs = ["n", st.sampled_from([2.0, 0.5, -3.0])]
dtypes = [torch.float32]
expected = "values"
