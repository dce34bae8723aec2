"""sum over all, one or several dims."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import accumulator, require_float, under_autocast
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.rows import reduced_shape, reduction_over

Dims = int | Sequence[int] | None


def _allocate(x: Tensor, dims: Sequence[int], keepdim: bool, dtype: torch.dtype) -> Tensor:
    require_float("sum", x.dtype)
    require_float("sum", dtype)
    return x.new_empty(size=reduced_shape(x.shape, tuple(dims), keepdim), dtype=dtype)


def sum_into(backend: Backend, out: Tensor, x: Tensor, dims: Sequence[int], *_: object) -> None:
    reduction = reduction_over(x.shape, x.stride(), tuple(dims), False)
    split = reduction.splits > 1
    sums = x.new_empty((reduction.splits, out.numel()), dtype=accumulator(x.dtype)) if split else out
    backend.launcher("sum", "sum_forward")(sums, x, sums.dtype, x.dtype, reduction)
    if split:
        sum_into(backend, out, sums, (0,))


def _save(ctx: Any, _out: Tensor, x: Tensor, dims: Sequence[int], *_: object) -> None:
    ctx.shape, ctx.dtype, ctx.dims = x.shape, x.dtype, tuple(dims)


def _backward(_backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return grad.to(ctx.dtype).view(reduced_shape(ctx.shape, ctx.dims, True)).expand(ctx.shape), None, None, None


SUM = Primitive(
    "sum(Tensor x, int[] dims, bool keepdim, ScalarType dtype) -> Tensor", _allocate, sum_into, _save, _backward
)


def sum_to_shape(backend: Backend, grad: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """Undoes a broadcast from `shape`. `dtype` is that of the sums, if any are taken."""
    leading = grad.dim() - len(shape)
    dims = [
        axis for axis in range(grad.dim()) if (axis < leading or shape[axis - leading] == 1) and grad.shape[axis] != 1
    ]
    if dims:
        grad = backend.operator(SUM)(grad, dims, True, dtype or grad.dtype)
    return grad.view(shape) if leading else grad


def bind(backend: Backend) -> Function:
    call = backend.operator(SUM)

    def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
        """As `torch.sum`."""
        dims = tuple(dim or range(input.dim())) if dim is None or isinstance(dim, (tuple, list)) else (dim,)
        if dtype is None:
            dtype = torch.float32 if input.is_cuda and under_autocast(input) else input.dtype
        elif dtype is not accumulator(input.dtype) or not input.is_floating_point():
            input = input.to(dtype)
        return call(input, dims, keepdim, dtype)

    return sum


def reference(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Tensor:
    return torch.sum(input, dim, keepdim, dtype=dtype)  # type: ignore[arg-type]
