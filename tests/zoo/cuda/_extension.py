"""The CUDA zoo's kernels, from _source/. Each has its fault behind a switch."""

from pathlib import Path

import torch
from torch.utils.cpp_extension import load

kernels = load("zoo", [str(Path(__file__).parent / "_source" / "zoo.cu")])


def both(function, on=True, off=False):
    """The faulty form of a function whose last argument is the switch, and its twin."""
    return (lambda *inputs: function(*inputs, on)), (lambda *inputs: function(*inputs, off))


def times(x, y, out=None):
    out = x.new_empty(x.shape) if out is None else out
    return kernels.multiply_dense(out, x.contiguous(), y.contiguous())


def product_with(backward):
    """A differentiable x * y whose gradients come from `backward(grad, x, y, needed, flawed)`."""

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y, flawed):
            ctx.flawed = flawed
            ctx.save_for_backward(x, y)
            return times(x, y)

        @staticmethod
        def backward(ctx, grad):
            return *backward(grad, *ctx.saved_tensors, ctx.needs_input_grad, ctx.flawed), None

    return Product.apply
