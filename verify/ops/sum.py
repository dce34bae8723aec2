"""sum over all, one or several dims."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.tensor import tensor
from verify.inputs.ranges import sizes
from verify.ops.common.arguments import accumulator, require_float, under_autocast
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.contract import Contract, Workload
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


CONTRACT = Contract(
    "sum",
    reference,
    forms=(
        form("... n"),
        form("m n", choice(1, 0)),
        form("... n", choice(-1, 0, -2), keepdim=choice(False, True)),
        form("a b c", choice((0, 2), (1, 2), (-2, 0), (0, 1, 2), 1), keepdim=choice(False, True)),
        form("a b c d", choice((0, 2, 3), (0, 2), (1, 3))),
        form("a 8*b 8*c", choice((0, 2), 0, 1)),
        # Rows that are split among blocks though strided, and rows in ragged segments.
        form(tensor("m n", layouts="stepped"), 1, sizes={"m": sizes(max=2), "n": sizes(min=40_000, max=70_000)}),
        form("a b c", choice((0, 2)), sizes={"b": sizes(max=3), "c": sizes(min=67)}),
        form("", choice(None, 0, -1, ())),
    ),
    workloads=(
        Workload("8192x8192-dim1", form("8192 8192", 1)),
        Workload("8192x8192-dim0", form("8192 8192", 0)),
        Workload("64x1001x1001-dim1", form("64 1001 1001", 1)),
    ),
)
