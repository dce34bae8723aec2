"""Puts the rows on the second axis of the grid, which ends at 65,535."""

import torch
import triton
import triton.language as tl
from _pieces import fresh, pair


@triton.jit
def kernel(out, x, n, AXIS: tl.constexpr):
    row = tl.program_id(AXIS).to(tl.int64) * n
    for start in range(0, n, 256):
        i = start + tl.arange(0, 256)
        tl.store(out + row + i, tl.load(x + row + n - 1 - i, i < n, 0), i < n)


def mirror(x, flawed):
    out = fresh(x)
    kernel[(1, len(x)) if flawed else (len(x),)](out, x.contiguous(), x.shape[1], int(flawed))
    return out


faulty, twin = pair(mirror)
reference = torch.fliplr
inputs = ["m n"]
dtypes = [torch.float32]
expected = "launch"
