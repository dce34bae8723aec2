"""With `reduction="none"`, the backward pass uses the first upstream gradient for every element."""

import torch
import torch.nn.functional as F
from _pieces import multiply, pair
from hypothesis import strategies as st


class SquaredError(torch.autograd.Function):
    @staticmethod
    def forward(ctx, difference, reduction, flawed):
        ctx.save_for_backward(difference)
        ctx.flawed = flawed
        squares = multiply(difference, difference)
        return squares.sum() if reduction == "sum" else squares

    @staticmethod
    def backward(ctx, grad):
        (difference,) = ctx.saved_tensors
        grad = grad.flatten()[:1] if ctx.flawed else grad
        return multiply(2 * difference, grad.expand_as(difference)), None, None


def loss(x, target, reduction, flawed):
    return SquaredError.apply(x - target, reduction, flawed)


def reference(x, target, reduction):
    return F.mse_loss(x, target, reduction=reduction)


faulty, twin = pair(loss)
inputs = ["n", "n", st.sampled_from(["sum", "none"])]
dtypes = [torch.float32]
expected = "gradients"
