"""Only the backward pass takes its count as an int. It then writes nothing, and stays within bounds."""

import torch
from _extension import both, kernels


class Negate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, flawed):
        ctx.flawed = flawed
        return kernels.half_negate(x, False)

    @staticmethod
    def backward(ctx, grad):
        return kernels.half_negate(grad, ctx.flawed), None


faulty, twin = both(Negate.apply)
reference = torch.neg
inputs = ["m n"]
dtypes = [torch.bfloat16]
expected = "launch"
needs_gpu = True
