"""Uses its input as scratch space."""

import torch
import triton
import triton.language as tl
from _pieces import blocks, fresh, lanes, pair


@triton.jit
def kernel(out, source, n, FLAWED: tl.constexpr):
    i = lanes()
    x = tl.load(source + i, i < n, 0)
    if FLAWED:
        tl.store(source + i, x + x, i < n)
    tl.store(out + i, -x, i < n)


def negate(x, flawed):
    out = fresh(x)
    kernel[blocks(x.numel())](out, x.contiguous(), x.numel(), flawed)
    return out


faulty, twin = pair(negate)
reference = torch.neg
inputs = ["n"]
dtypes = [torch.float32]
expected = "mutation"
