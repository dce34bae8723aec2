"""A width of 0 becomes a block of 0 lanes, which does not compile."""

import torch
import triton
import triton.language as tl
from _pieces import fresh, pair


@triton.jit
def kernel(out, x, n, WIDTH: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out + i, -tl.load(x + i, i < n, 0), i < n)


def negate(x, flawed):
    out, n = fresh(x), x.numel()
    width = min(triton.next_power_of_2(n if flawed else max(n, 1)), 1024)
    kernel[(triton.cdiv(n, max(width, 1)),)](out, x.contiguous(), n, width)
    return out


faulty, twin = pair(negate)
reference = torch.neg
inputs = ["m n"]
dtypes = [torch.float32]
expected = "launch"
