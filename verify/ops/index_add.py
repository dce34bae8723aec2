"""index_add by atomics. Indices may repeat; one that is out of range is skipped, and its gradient is zero."""

import functools
from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import (
    contiguous_like,
    remembered,
    require_same_dtype,
    wrap_dim,
)
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.layout import Layout, Shape, Strides, memory_order, merged


@remembered
def _check_shapes(x: Shape, dim: int, index: Shape, source: Shape) -> None:
    dim = wrap_dim(dim, len(x))
    if len(index) > 1:
        raise IndexError(f"index_add(): Index is supposed to be a vector, but got dim: {len(index)}")
    if len(x) != len(source) or any(x[axis] != source[axis] for axis in range(len(x)) if axis != dim):
        raise RuntimeError(
            "source tensor shape must match self tensor shape, excluding the specified dimension. "
            f"Got self.shape = {list(x)} source.shape = {list(source)}"
        )
    listed, slices = index[0] if index else 1, source[dim] if source else 1
    if listed != slices:
        raise RuntimeError(f"index_add(): Number of indices ({listed}) should be equal to source.size(dim): ({slices})")


def _allocate(x: Tensor, dim: int, index: Tensor, source: Tensor, _alpha: float) -> Tensor:
    _check_shapes(x.shape, dim, index.shape, source.shape)
    if index.dtype not in (torch.int64, torch.int32):
        raise RuntimeError(f"index_add(): Expected dtype int32/int64 for index but got: {index.dtype}")
    require_same_dtype("index_add", x, source)
    return x.clone(memory_format=torch.contiguous_format) if x.itemsize > 2 else contiguous_like(x)


@functools.lru_cache(maxsize=4096)
def _plan(
    dim: int, table: Shape, steps: Strides, listed: Shape, strides: Strides, index: Strides
) -> tuple[int, int, Layout]:
    """The table's size and stride along `dim`, and the layout of listed, of the rest of the table and of index."""
    dim, axes = wrap_dim(dim, len(table)), range(len(table))
    rest_of_table = tuple(0 if axis == dim else steps[axis] for axis in axes)
    along_index = tuple(index[0] if index and axis == dim else 0 for axis in axes)
    layout = merged(listed, (strides, rest_of_table, along_index), memory_order(strides, axes))
    return (table[dim], steps[dim], layout) if table else (1, 0, layout)


def _move(backend: Backend, name: str, table: Tensor, listed: Tensor, dim: int, index: Tensor, alpha: float) -> None:
    """Between slice i of `listed` and slice index[i] of `table`."""
    limit, step, layout = _plan(dim, table.shape, table.stride(), listed.shape, listed.stride(), index.stride())
    backend.launcher("index_add", name)(table, listed, index, limit, step, alpha, listed.dtype, index.dtype, layout)


def _launch(backend: Backend, out: Tensor, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float) -> None:
    if out.itemsize > 2:
        _move(backend, "index_add_forward", out, source, dim, index, alpha)
        return
    # Atomics on a half type would round at every step: 257 ones add up to 256 in bfloat16.
    totals = x.to(torch.float32, memory_format=torch.contiguous_format)
    _move(backend, "index_add_forward", totals, source, dim, index, alpha)
    out.copy_(totals)


def _save(ctx: Any, _out: Tensor, _x: Tensor, dim: int, index: Tensor, _source: Tensor, alpha: float) -> None:
    ctx.dim, ctx.alpha = dim, alpha
    ctx.save_for_backward(index)


def _allocate_gradient(grad: Tensor, dim: int, index: Tensor, _alpha: float) -> Tensor:
    dim = wrap_dim(dim, grad.dim())
    return grad.new_empty([index.numel() if axis == dim else size for axis, size in enumerate(grad.shape)])


def _backward(backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    gather = backend.operator(INDEX_ADD_BACKWARD)
    to_source = gather(grad, ctx.dim, *ctx.saved_tensors, ctx.alpha) if ctx.needs_input_grad[3] else None
    return grad, None, None, to_source, None


INDEX_ADD = Primitive(
    "index_add(Tensor x, int dim, Tensor index, Tensor source, float alpha) -> Tensor",
    _allocate,
    _launch,
    _save,
    _backward,
)
INDEX_ADD_BACKWARD = Primitive(
    "index_add_backward(Tensor grad, int dim, Tensor index, float alpha) -> Tensor",
    _allocate_gradient,
    lambda backend, out, grad, *rest: _move(backend, "index_add_backward", grad, out, *rest),
)


def bind(backend: Backend) -> Function:
    call = backend.operator(INDEX_ADD)

    def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1.0) -> Tensor:
        """As `torch.index_add`, but an index out of range is skipped."""
        return call(input, dim, index, source, alpha)

    return index_add


def reference(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    return torch.index_add(input, dim, index, source, alpha=alpha)
