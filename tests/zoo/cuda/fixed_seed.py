"""Drops the same elements on every call."""

import torch
from _extension import both, kernels


def dropout(x, flawed):
    return kernels.dropout(x, 1234 if flawed else int(torch.randint(2**62, ())))


def reference(x):
    return torch.nn.functional.dropout(x, 0.5)


faulty, twin = both(dropout)
inputs = ["n"]
dtypes = [torch.float32]
expected = "random"
