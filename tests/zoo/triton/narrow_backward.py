"""Only the backward pass counts its elements in 32 bits. The wrapper takes no strides, so it needs a real size."""

import torch
import triton
import triton.language as tl
from _pieces import elementwise, lanes, pair


@triton.jit
def kernel(out, x, n, FLAWED: tl.constexpr):
    i = lanes()
    if FLAWED:
        i = i.to(tl.int32)
    tl.store(out + i, -tl.load(x + i, i < n, 0), i < n)


class Negate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, flawed):
        ctx.flawed = flawed
        return elementwise(kernel)(x, False)

    @staticmethod
    def backward(ctx, grad):
        return elementwise(kernel)(grad, ctx.flawed), None


faulty, twin = pair(lambda x, flawed: Negate.apply(x, flawed))
reference = torch.neg
inputs = ["m n"]
dtypes = [torch.bfloat16]
expected = "launch"
needs_gpu = True
