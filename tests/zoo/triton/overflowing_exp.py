"""Divides one exponential by another, which is inf / inf for large inputs."""

import torch
import triton
import triton.language as tl
from _pieces import elementwise, lanes, pair


@triton.jit
def kernel(out, source, n, FLAWED: tl.constexpr):
    i = lanes()
    x = tl.load(source + i, i < n, 0)
    tl.store(out + i, tl.exp(x) / (1 + tl.exp(x)) if FLAWED else 1 / (1 + tl.exp(-x)), i < n)


faulty, twin = pair(elementwise(kernel))
reference = torch.sigmoid
inputs = ["n"]
dtypes = [torch.float32]
expected = "values"
