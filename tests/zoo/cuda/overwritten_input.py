"""Writes its result over the contiguous copy of x, which for a contiguous x is x."""

import torch
from _extension import both, times


def multiply(x, y, flawed):
    return times(x, y, out=x.contiguous() if flawed else None)


faulty, twin = both(multiply)
reference = torch.mul
inputs = ["n", "n"]
dtypes = [torch.float32]
expected = "mutation"
