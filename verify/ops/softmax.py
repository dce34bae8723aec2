"""softmax over any dim."""

from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import (
    contiguous_like,
    require_float,
    require_same_dtype,
    under_autocast,
    wrap_dim,
)
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.rows import rows_along


def _allocate(x: Tensor, dim: int) -> Tensor:
    require_float("softmax", x.dtype)
    wrap_dim(dim, x.dim())
    return contiguous_like(x)


def _launch(backend: Backend, out: Tensor, x: Tensor, dim: int) -> None:
    backend.launcher("softmax", "softmax_forward")(out, x, x.dtype, rows_along(x.shape, dim, x.stride(), out.stride()))


def _save(ctx: Any, out: Tensor, _x: Tensor, dim: int) -> None:
    ctx.dim = dim
    ctx.save_for_backward(out)


def _allocate_gradient(grad: Tensor, out: Tensor, dim: int) -> Tensor:
    require_same_dtype("softmax_backward", grad, out)
    return _allocate(out, dim)


def _launch_gradient(backend: Backend, dx: Tensor, grad: Tensor, out: Tensor, dim: int) -> None:
    rows = rows_along(out.shape, dim, out.stride(), grad.stride(), dx.stride())
    backend.launcher("softmax", "softmax_backward")(dx, grad, out, dx.dtype, rows)


def _backward(backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
    return backend.operator(SOFTMAX_BACKWARD)(grad, *ctx.saved_tensors, ctx.dim), None


SOFTMAX = Primitive("softmax(Tensor x, int dim) -> Tensor", _allocate, _launch, _save, _backward)
SOFTMAX_BACKWARD = Primitive(
    "softmax_backward(Tensor grad, Tensor out, int dim) -> Tensor", _allocate_gradient, _launch_gradient
)


def bind(backend: Backend) -> Function:
    call = backend.operator(SOFTMAX)

    def softmax(input: Tensor, dim: int = -1, dtype: torch.dtype | None = None) -> Tensor:
        """As `torch.softmax`, over the last dim by default."""
        if dtype is None and input.is_cuda and under_autocast(input):
            dtype = torch.float32
        return call(input if dtype is None else input.to(dtype), dim)

    return softmax


def reference(input: Tensor, dim: int = -1, dtype: torch.dtype | None = None) -> Tensor:
    return torch.softmax(input, dim, dtype)
