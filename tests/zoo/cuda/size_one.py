"""Squeezes its result, which loses the axis of a single row."""

import torch
from _extension import both, kernels


def row_sums(x, flawed):
    column = kernels.sum(x, False)[:, None]
    return column.squeeze() if flawed else column.squeeze(1)


def reference(x):
    return x.sum(1)


faulty, twin = both(row_sums)
inputs = ["m n"]
dtypes = [torch.float32]
expected = "metadata"
