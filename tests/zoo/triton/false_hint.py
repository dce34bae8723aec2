"""Promises that every row starts on a multiple of 16, so the compiler loads whole vectors."""

import torch
import triton
import triton.language as tl
from _pieces import fresh, pair, row_start


@triton.jit
def kernel(out, x, step, FLAWED: tl.constexpr):
    start, i = tl.program_id(0).to(tl.int64) * step, tl.arange(0, 512)
    if FLAWED:
        start = tl.multiple_of(start, 16)
    tl.store(out + row_start(512) + i, -tl.load(x + start + i))


def negate(x, flawed):
    out = fresh(x)
    x = x if x.stride(1) == 1 else x.contiguous()
    kernel[(len(x),)](out, x, x.stride(0), flawed)
    return out


faulty, twin = pair(negate)
reference = torch.neg
inputs = ["m 512"]
dtypes = [torch.float16]
expected = "memory"
