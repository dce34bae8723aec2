"""Loads a whole block past the end, and stores only the lanes that exist."""

import torch
import triton
import triton.language as tl
from _pieces import elementwise, lanes, pair


@triton.jit
def kernel(out, source, n, FLAWED: tl.constexpr):
    i = lanes()
    x = tl.load(source + i, i < n, 0)
    if FLAWED:
        x = tl.load(source + i)
    tl.store(out + i, tl.floor(x), i < n)


faulty, twin = pair(elementwise(kernel))
reference = torch.floor
inputs = ["n"]
dtypes = [torch.float32]
expected = "memory"
