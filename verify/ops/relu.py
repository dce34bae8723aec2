"""relu: max(x, 0), which keeps NaN. Its derivative at 0 is 0."""

from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import require_float, require_same_dtype
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.pointwise import binary_loop, unary_loop


def _allocate(x: Tensor) -> Tensor:
    require_float("relu", x.dtype)
    return torch.empty_like(x)


def _launch(backend: Backend, out: Tensor, x: Tensor) -> None:
    backend.launcher("relu", "relu_forward")(out, x, x.dtype, unary_loop(out, x))


def _allocate_gradient(grad: Tensor, out: Tensor) -> Tensor:
    require_same_dtype("relu_backward", grad, out)
    return torch.empty_like(out)


def _launch_gradient(backend: Backend, dx: Tensor, grad: Tensor, out: Tensor) -> None:
    backend.launcher("relu", "relu_backward")(dx, grad, out, dx.dtype, binary_loop(dx, grad, out))


def _backward(backend: Backend, ctx: Any, grad: Tensor) -> Tensor:
    return backend.operator(RELU_BACKWARD)(grad, *ctx.saved_tensors)


RELU = Primitive(
    "relu(Tensor x) -> Tensor", _allocate, _launch, lambda ctx, out, x: ctx.save_for_backward(out), _backward
)
RELU_BACKWARD = Primitive(
    "relu_backward(Tensor grad, Tensor out) -> Tensor",
    _allocate_gradient,
    _launch_gradient,
    lambda ctx, dx, grad, out: ctx.save_for_backward(out),
    lambda backend, ctx, grad: (_backward(backend, ctx, grad), None),
)


def bind(backend: Backend) -> Function:
    call = backend.operator(RELU)

    def relu(input: Tensor, inplace: bool = False) -> Tensor:
        """As `F.relu`."""
        return input.copy_(call(input)) if inplace else call(input)

    return relu


def reference(input: Tensor, inplace: bool = False) -> Tensor:
    return torch.nn.functional.relu(input, inplace)
