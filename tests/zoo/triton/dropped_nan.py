"""`tl.maximum` turns NaN into 0."""

import torch
import triton
import triton.language as tl
from _pieces import blocks, fresh, lanes, pair


@triton.jit
def kernel(out, source, n, FLAWED: tl.constexpr):
    i = lanes()
    x = tl.load(source + i, i < n, 0)
    tl.store(out + i, tl.maximum(x, 0.0) if FLAWED else tl.where(x < 0, 0.0, x), i < n)


def relu(x, flawed):
    out = fresh(x)
    kernel[blocks(x.numel())](out, x.contiguous(), x.numel(), flawed)
    return out


faulty, twin = pair(relu)
reference = torch.relu
inputs = ["n"]
dtypes = [torch.float32]
expected = "special-values"
