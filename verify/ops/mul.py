"""mul, with broadcasting and type promotion. Either operand may be a number."""

import functools
from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import require_float, require_same_dtype
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.pointwise import Operand, binary_loop, binary_output, gradients_loop, operands, unary_loop
from verify.ops.sum import sum_to_shape


def _launch(backend: Backend, out: Tensor, x: Tensor, y: Tensor) -> None:
    backend.launcher("mul", "mul_forward")(out, x, y, binary_loop(out, x, y), out.dtype, x.dtype, y.dtype)


def _save(ctx: Any, _out: Tensor, x: Tensor, y: Tensor) -> None:
    ctx.shapes = x.shape, y.shape
    ctx.save_for_backward(y if x.requires_grad else None, x if y.requires_grad else None)


def _allocate_gradients(grad: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    require_same_dtype("mul_backward", grad, x, y)
    return torch.empty_like(grad), torch.empty_like(grad)


def _launch_gradients(backend: Backend, outputs: tuple[Tensor, Tensor], grad: Tensor, x: Tensor, y: Tensor) -> None:
    loop = gradients_loop(outputs[0], grad, x, y)
    if all(strides[0] == 1 for strides in loop.strides) and loop.sizes[0] * grad.itemsize % 16 == 0:
        backend.launcher("mul", "mul_backward")(*outputs, grad, x, y, grad.dtype, loop)
    else:  # only the forward kernel is quick at transposed and ragged tensors
        _launch(backend, outputs[0], grad, y)
        _launch(backend, outputs[1], grad, x)


def _backward(backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    y, x = saved = ctx.saved_tensors
    is_plain = all(each is not None and each.dtype == grad.dtype and each.shape == grad.shape for each in saved)
    if is_plain and not torch.is_grad_enabled():  # one pass reads `grad` once, but has no derivative
        return backend.operator(MUL_BACKWARD)(grad, x, y)
    return tuple(
        None if other is None else sum_to_shape(backend, backend.operator(MUL)(grad, other), shape)
        for other, shape in zip(saved, ctx.shapes, strict=True)
    )


def _allocate_affine(x: Tensor, _factor: float, _shift: float) -> Tensor:
    require_float("arithmetic with a number", x.dtype)
    return torch.empty_like(x)


def _launch_affine(backend: Backend, out: Tensor, x: Tensor, factor: float, shift: float) -> None:
    backend.launcher("mul", "affine_forward")(out, x, factor, shift, x.dtype, unary_loop(out, x))


def scaled(backend: Backend, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else backend.operator(AFFINE)(x, factor, NO_SHIFT)


NO_SHIFT = -0.0  # adding +0.0 would turn -0.0 into +0.0
MUL = Primitive("mul(Tensor x, Tensor y) -> Tensor", functools.partial(binary_output, "mul"), _launch, _save, _backward)
MUL_BACKWARD = Primitive(
    "mul_backward(Tensor grad, Tensor x, Tensor y) -> (Tensor, Tensor)", _allocate_gradients, _launch_gradients
)
AFFINE = Primitive(
    "affine(Tensor x, float factor, float shift) -> Tensor",
    _allocate_affine,
    _launch_affine,
    lambda ctx, out, x, factor, shift: setattr(ctx, "factor", factor),
    lambda backend, ctx, grad: (scaled(backend, grad, ctx.factor), None, None),
)


def bind(backend: Backend) -> Function:
    call, affine = backend.operator(MUL), backend.operator(AFFINE)

    def mul(input: Operand, other: Operand) -> Tensor:
        """As `torch.mul`."""
        x, y = operands("mul", input, other)
        if type(y) is float:
            return affine(x, y, NO_SHIFT)
        return affine(y, x, NO_SHIFT) if type(x) is float else call(x, y)

    return mul


def reference(input: Operand, other: Operand) -> Tensor:
    return torch.mul(input, other)
