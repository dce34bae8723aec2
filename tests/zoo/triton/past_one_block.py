"""Caps the block size, and forgets to loop over longer rows."""

import torch
import triton
import triton.language as tl
from _pieces import pair, row_start


@triton.jit
def kernel(out, x, n, end, WIDTH: tl.constexpr):
    total = tl.zeros((WIDTH,), tl.float32)
    for start in range(0, end, WIDTH):
        i = start + tl.arange(0, WIDTH)
        total += tl.load(x + row_start(n) + i, i < n, 0)
    tl.store(out + tl.program_id(0), tl.sum(total))


def row_sum(x, flawed):
    out, n = x.new_empty(len(x)), x.shape[1]
    width = 64 if n <= 64 else 4096
    kernel[(len(x),)](out, x.contiguous(), n, width if flawed else n, width)
    return out


def reference(x):
    return x.sum(1)


faulty, twin = pair(row_sum)
inputs = ["m n"]
dtypes = [torch.float32]
expected = "values"
