"""add: input + alpha * other, with broadcasting and type promotion. Either operand may be a number."""

import functools
from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import accumulator
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.pointwise import Operand, binary_loop, binary_output, operands
from verify.ops.mul import AFFINE, scaled
from verify.ops.sum import sum_to_shape


def _launch(backend: Backend, out: Tensor, x: Tensor, y: Tensor, alpha: float) -> None:
    backend.launcher("add", "add_forward")(out, x, y, alpha, binary_loop(out, x, y), out.dtype, x.dtype, y.dtype)


def save_terms(ctx: Any, *terms: tuple[Tensor, float]) -> None:
    """For the gradients of a sum of tensors, each with its factor."""
    ctx.terms = [(x.shape, factor) if x.requires_grad else None for x, factor in terms]


def term_gradients(backend: Backend, ctx: Any, grad: Tensor) -> list[Tensor | None]:
    def gradient(shape: torch.Size, factor: float) -> Tensor:
        # A sum that is yet to be scaled stays wide, or it could overflow where the result does not.
        dtype = grad.dtype if factor == 1 else accumulator(grad.dtype)
        return scaled(backend, sum_to_shape(backend, grad, shape, dtype), factor)

    return [term and gradient(*term) for term in ctx.terms]


ADD = Primitive(
    "add(Tensor x, Tensor y, float alpha) -> Tensor",
    functools.partial(binary_output, "add"),
    _launch,
    lambda ctx, out, x, y, alpha: save_terms(ctx, (x, 1.0), (y, alpha)),
    lambda backend, ctx, grad: (*term_gradients(backend, ctx, grad), None),
)


def bind(backend: Backend) -> Function:
    call, affine = backend.operator(ADD), backend.operator(AFFINE)

    def add(input: Operand, other: Operand, *, alpha: float = 1.0) -> Tensor:
        """As `torch.add`."""
        x, y = operands("add", input, other)
        if type(y) is float:
            return affine(x, 1.0, alpha * y)
        return affine(y, alpha, x) if type(x) is float else call(x, y, alpha)

    return add


def reference(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    return torch.add(input, other, alpha=alpha)
