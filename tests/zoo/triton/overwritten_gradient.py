"""The backward pass saves memory by writing its result over the upstream gradient."""

import torch
from _pieces import fresh, multiply, multiply_dense, pair


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, flawed):
        ctx.save_for_backward(x, weight)
        ctx.flawed = flawed
        return multiply(x, weight)

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        grad, for_weight = grad.contiguous(), multiply(grad, x)
        return multiply_dense(grad, weight.contiguous(), grad if ctx.flawed else fresh(x)), for_weight, None


def scale(x, weight, flawed):
    return Product.apply(x, weight, flawed)


faulty, twin = pair(scale)
reference = torch.mul
inputs = ["n", "n"]
dtypes = [torch.float32]
expected = "mutation"
