"""Every program adds its part to the total with a plain load and store."""

import torch
import triton
import triton.language as tl
from _pieces import blocks, lanes, pair


@triton.jit
def kernel(total, x, n, FLAWED: tl.constexpr):
    i = lanes()
    part = tl.sum(tl.load(x + i, i < n, 0))
    if FLAWED:
        tl.store(total, tl.load(total) + part)
    else:
        tl.atomic_add(total, part)


def add_up(x, flawed):
    total = x.new_zeros(())
    kernel[blocks(len(x))](total, x.contiguous(), len(x), flawed)
    return total


faulty, twin = pair(add_up)
reference = torch.sum
inputs = ["n"]
dtypes = [torch.float32]
expected = "races"
