"""The backward pass takes the upstream gradient for a contiguous one."""

import torch
from _pieces import fresh, multiply, multiply_dense, pair


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, flawed):
        ctx.save_for_backward(x)
        ctx.flawed = flawed
        return multiply(x, x)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        # `clone` keeps the strides of a transposed tensor.
        grad = grad.clone() if ctx.flawed else grad.contiguous()
        return multiply_dense(grad, (2 * x).contiguous(), fresh(x)), None


def square(x, flawed):
    return Square.apply(x, flawed)


faulty, twin = pair(square)
reference = torch.square
inputs = ["m n"]
dtypes = [torch.float32]
expected = "gradients"
