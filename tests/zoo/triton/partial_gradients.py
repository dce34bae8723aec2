"""The weight gets a gradient only if the input needs one too."""

import torch
from _pieces import multiply, pair


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, flawed):
        ctx.save_for_backward(x, weight)
        ctx.flawed = flawed
        return multiply(x, weight)

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        wanted = ctx.needs_input_grad[0 if ctx.flawed else 1]
        return multiply(grad, weight), multiply(grad, x) if wanted else None, None


def scale(x, weight, flawed):
    return Product.apply(x, weight, flawed)


faulty, twin = pair(scale)
reference = torch.mul
inputs = ["n", "n"]
dtypes = [torch.float32]
expected = "gradients"
