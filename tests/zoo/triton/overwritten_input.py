"""Uses its input as scratch space."""

import torch
import triton
import triton.language as tl
from _pieces import elementwise, lanes, pair


@triton.jit
def kernel(out, source, n, FLAWED: tl.constexpr):
    i = lanes()
    x = tl.load(source + i, i < n, 0)
    if FLAWED:
        tl.store(source + i, x + x, i < n)
    tl.store(out + i, -x, i < n)


faulty, twin = pair(elementwise(kernel))
reference = torch.neg
inputs = ["n"]
dtypes = [torch.float32]
expected = "mutation"
