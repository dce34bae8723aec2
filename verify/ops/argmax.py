"""argmax: the position of the first maximum, or of the first NaN if there is one."""

import torch
from torch import Tensor

from verify.ops.common.arguments import accumulator, require_float
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.rows import reduced_shape, reduction_over


def _dims(x: Tensor, dim: int | None) -> tuple[int, ...]:
    return tuple(range(x.dim())) if dim is None else (dim,)


def _allocate(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    require_float("argmax", x.dtype)
    shape = reduced_shape(x.shape, _dims(x, dim), keepdim)
    if x.numel() == 0:
        if dim is None:
            raise IndexError("argmax(): Expected reduction dim to be specified for input.numel() == 0.")
        if x.shape[dim] == 0:
            raise IndexError(f"argmax(): Expected reduction dim {dim} to have non-zero size.")
    return x.new_empty(size=shape, dtype=torch.int64)


def _search(backend: Backend, out: Tensor, x: Tensor, dims: tuple[int, ...], positions: Tensor | None) -> None:
    """`positions` says where each element of x came from, when x holds the maxima of an earlier search."""
    reduction = reduction_over(x.shape, x.stride(), dims, True)
    launcher = backend.launcher("argmax", "argmax_forward")
    if reduction.splits == 1:
        launcher(out, None, x, positions, x.dtype, reduction)
        return
    found = out.new_empty((reduction.splits, out.numel()))
    maxima = torch.empty_like(found, dtype=accumulator(x.dtype))
    launcher(found, maxima, x, positions, x.dtype, reduction)
    _search(backend, out, maxima, (0,), found)


def _launch(backend: Backend, out: Tensor, x: Tensor, dim: int | None, _keepdim: bool) -> None:
    _search(backend, out, x, _dims(x, dim), None)


ARGMAX = Primitive("argmax(Tensor x, int? dim, bool keepdim) -> Tensor", _allocate, _launch)


def bind(backend: Backend) -> Function:
    call = backend.operator(ARGMAX)

    def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        """As `torch.argmax`."""
        return call(input.detach() if input.requires_grad else input, dim, keepdim)

    return argmax


def reference(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return torch.argmax(input, dim, keepdim)
