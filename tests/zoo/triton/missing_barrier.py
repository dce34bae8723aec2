"""Reads back what other warps of the same program stored, with no barrier between."""

import torch
import triton
import triton.language as tl
from _pieces import fresh, pair, row_start


@triton.jit
def kernel(out, scratch, x, FLAWED: tl.constexpr):
    start, i = row_start(1024), tl.arange(0, 1024)
    tl.store(scratch + start + i, tl.load(x + start + i))
    if not FLAWED:
        tl.debug_barrier()
    tl.store(out + start + i, tl.load(scratch + start + (i + 768) % 1024))


def rotate(x, flawed):
    out = fresh(x)
    kernel[(len(x),)](out, fresh(x), x.contiguous(), flawed)
    return out


def reference(x):
    return x.roll(256, 1)


faulty, twin = pair(rotate)
inputs = ["m 1024"]
dtypes = [torch.float32]
expected = "races"
