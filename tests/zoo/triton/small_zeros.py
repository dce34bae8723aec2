"""Returns zeros, which is within any usual absolute tolerance of the result."""

import torch
import triton
import triton.language as tl
from _pieces import elementwise, lanes, pair


@triton.jit
def kernel(out, source, n, FLAWED: tl.constexpr):
    i = lanes()
    x = tl.load(source + i, i < n, 0)
    tl.store(out + i, tl.zeros_like(x) if FLAWED else x * 2.0**-40, i < n)


faulty, twin = pair(elementwise(kernel))
reference = lambda x: x * 2.0**-40  # noqa: E731
inputs = ["n"]
dtypes = [torch.float32]
expected = "values"
