"""Multiplies an index by a stride in 32 bits."""

import torch
import triton
import triton.language as tl
from _pieces import blocks, fresh, lanes, pair


@triton.jit
def kernel(out, x, n, columns, row_step, column_step, FLAWED: tl.constexpr):
    i = lanes()
    row, column = i // columns, i % columns
    if FLAWED:
        row, column = row.to(tl.int32), column.to(tl.int32)
    tl.store(out + i, 2 * tl.load(x + row * row_step + column * column_step, i < n, 0), i < n)


def double(x, flawed):
    out = fresh(x)
    kernel[blocks(x.numel())](out, x, x.numel(), x.shape[1], *x.stride(), flawed)
    return out


def reference(x):
    return 2 * x


faulty, twin = pair(double)
inputs = ["m n"]
dtypes = [torch.float32]
expected = "launch"
