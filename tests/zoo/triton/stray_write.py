"""Stores one element too many."""

import torch
import triton
import triton.language as tl
from _pieces import elementwise, lanes, pair


@triton.jit
def kernel(out, source, n, FLAWED: tl.constexpr):
    i = lanes()
    x = tl.load(source + i, i < n, 0)
    tl.store(out + i, tl.ceil(x), i <= n if FLAWED else i < n)


faulty, twin = pair(elementwise(kernel))
reference = torch.ceil
inputs = ["n"]
dtypes = [torch.float32]
expected = "memory"
