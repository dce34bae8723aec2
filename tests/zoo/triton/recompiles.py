"""Declares the length `constexpr`, so every new length is a new compile."""

import torch
import triton
import triton.language as tl
from _pieces import blocks, fresh, lanes, pair


@triton.jit
def kernel(out, x, n, LENGTH: tl.constexpr):
    i = lanes()
    inside = i < (n if LENGTH is None else LENGTH)
    tl.store(out + i, -tl.load(x + i, inside, 0), inside)


def negate(x, flawed):
    out = fresh(x)
    kernel[blocks(len(x))](out, x.contiguous(), len(x), len(x) if flawed else None)
    return out


faulty, twin = pair(negate)
reference = torch.neg
inputs = ["n"]
dtypes = [torch.float32]
expected = "note"
