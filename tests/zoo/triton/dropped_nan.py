"""`tl.maximum` turns NaN into 0."""

import torch
import triton
import triton.language as tl
from _pieces import elementwise, lanes, pair


@triton.jit
def kernel(out, source, n, FLAWED: tl.constexpr):
    i = lanes()
    x = tl.load(source + i, i < n, 0)
    tl.store(out + i, tl.maximum(x, 0.0) if FLAWED else tl.where(x < 0, 0.0, x), i < n)


faulty, twin = pair(elementwise(kernel))
reference = torch.relu
inputs = ["n"]
dtypes = [torch.float32]
expected = "special-values"
