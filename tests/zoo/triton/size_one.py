"""Triton turns an argument that is 1 into a constant, which has no `to`."""

import torch
import triton
import triton.language as tl
from _pieces import blocks, fresh, lanes, pair


@triton.jit
def kernel(out, x, rows, columns, FLAWED: tl.constexpr):
    i, n = lanes(), (rows.to(tl.int64) if FLAWED else tl.cast(rows, tl.int64)) * columns
    tl.store(out + i, tl.abs(tl.load(x + i, i < n, 0)), i < n)


def magnitude(x, flawed):
    out = fresh(x)
    kernel[blocks(x.numel())](out, x.contiguous(), *x.shape, flawed)
    return out


faulty, twin = pair(magnitude)
reference = torch.abs
inputs = ["m n"]
dtypes = [torch.float32]
expected = "launch"
