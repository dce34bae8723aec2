"""linear: input @ weight.T + bias, with the bias added before the one rounding."""

from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import autocast_lower, require_same_dtype
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.matrices import (
    launch_product,
    product_gradients,
    product_shape,
    save_operands,
    summed_product,
)
from verify.ops.sum import sum_to_shape


def _allocate(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    require_same_dtype("linear", x, weight, bias)
    if weight.dim() > 2:
        raise RuntimeError(f"linear() expects a weight with <= 2 dimensions, but it is {weight.dim()}D")
    shape = product_shape(x.shape, tuple(weight.shape)[::-1])
    if bias is not None:
        fits = (given == size or given == 1 for given, size in zip(reversed(bias.shape), reversed(shape), strict=False))
        if bias.dim() > len(shape) or not all(fits):
            raise RuntimeError(f"a bias of shape {list(bias.shape)} does not broadcast to the output's {list(shape)}")
    return x.new_empty(shape)


def _launch(backend: Backend, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    launch_product(backend, "linear", out, x, weight, bias, turned=True)


def _save(ctx: Any, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    save_operands(ctx, out, x, weight)
    ctx.bias_shape = None if bias is None else bias.shape


def _backward(backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight), (first, second) = ctx.saved_tensors, ctx.operands
    b = None if weight is None else weight.t()
    dx, dw = product_gradients(backend.operator(LINEAR_SUMMED), grad, x, b, first, second.transposed())
    dbias = sum_to_shape(backend, grad, ctx.bias_shape) if ctx.needs_input_grad[2] else None
    return dx, None if dw is None else dw.t(), dbias


LINEAR = Primitive("linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor", _allocate, _launch, _save, _backward)
LINEAR_SUMMED = summed_product("linear")


def bind(backend: Backend) -> Function:
    call = backend.operator(LINEAR)

    def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """As `torch.nn.functional.linear`."""
        return call(autocast_lower(input), autocast_lower(weight), None if bias is None else autocast_lower(bias))

    return linear


def reference(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.nn.functional.linear(input, weight, bias)
