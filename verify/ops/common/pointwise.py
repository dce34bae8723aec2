"""What the elementwise ops share: their outputs and their loops."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import FLOATS, UnsupportedDtype, remembered, require_float, require_tensors
from verify.ops.common.layout import Layout, Shape, Strides, broadcast_strides, memory_order, merged

Operand = Tensor | float

_OPERANDS = FLOATS | {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_LEAST_TILE_SIDE = 16  # a thinner transpose leaves most of a tile empty


@dataclass(frozen=True, eq=False)
class Loop(Layout):
    """A layout of an output and then its inputs, in the output's memory order."""

    transposed: int = 0  # the tensor that is contiguous along axis 1 instead of axis 0; 0 for none

    @functools.cached_property
    def packed(self) -> bytes:
        """As `Loop<inputs>` in pointwise.cuh."""
        return super().packed + self.transposed.to_bytes(8, "little")


@functools.lru_cache(maxsize=4096)
def loop(*geometry: Any) -> Loop:
    """From the shape and the strides of the output, then those of each input."""
    shape = geometry[0]
    strides = [broadcast_strides(*pair, len(shape)) for pair in zip(geometry[::2], geometry[1::2], strict=True)]
    layout = merged(shape, strides, memory_order(strides[0], range(len(shape))))
    for position, steps in enumerate(layout.strides[1:], start=1):
        if steps[0] > 1 and 1 in steps and min(layout.sizes[0], layout.sizes[steps.index(1)]) >= _LEAST_TILE_SIDE:
            order = dict.fromkeys((0, steps.index(1), *range(len(steps))))
            sizes, *moved = (tuple(row[axis] for axis in order) for row in (layout.sizes, *layout.strides))
            return Loop(sizes, tuple(moved), position)
    return Loop(layout.sizes, layout.strides)


@functools.lru_cache(maxsize=4096)
def dense_loop(shape: Shape, *strides: Strides) -> Layout:
    """For an output without gaps: position i of the layout is element i of its memory."""
    return merged(shape, strides, memory_order(strides[0], range(len(shape))))


def unary_loop(out: Tensor, x: Tensor) -> Loop:
    shape = out.shape
    return loop(shape, out.stride(), shape, x.stride())


def binary_loop(out: Tensor, x: Tensor, y: Tensor) -> Loop:
    return loop(out.shape, out.stride(), x.shape, x.stride(), y.shape, y.stride())


def gradients_loop(dx: Tensor, grad: Tensor, x: Tensor, y: Tensor) -> Loop:
    """For both gradients in one pass, where `dy` lies as `dx` does."""
    return loop(*(each for tensor in (dx, grad, x, y) for each in (tensor.shape, tensor.stride())))


def operands(op: str, x: Any, y: Any) -> tuple[Any, Any]:
    """Two tensors, or a tensor and a float. As in torch, a CPU tensor of rank 0 goes with a tensor on any device."""
    if not isinstance(y, Tensor):
        require_tensors(op, x)
        return x, y
    if not isinstance(x, Tensor):
        return x, y
    if x.is_cpu is y.is_cpu:
        return x, y
    return _beside(x, y), _beside(y, x)


def _beside(x: Tensor, other: Tensor) -> Operand:
    if x.dim() or not x.is_cpu:
        return x
    if x.requires_grad or torch.compiler.is_compiling() or not (other.dim() and other.is_floating_point()):
        return x.to(other.device, non_blocking=True)
    return float(x)


def _promoted(op: str, x: torch.dtype, x_rank: int, y: torch.dtype, y_rank: int) -> torch.dtype:
    """As `torch.result_type`, which wants the tensors."""
    if x not in _OPERANDS or y not in _OPERANDS:
        raise UnsupportedDtype(f'"{op}" not implemented for {x} with {y}')
    ranked = [dtype for dtype, rank in ((x, x_rank), (y, y_rank)) if rank and dtype in FLOATS]
    dtype = ranked[0] if ranked and not (x_rank and y_rank) else torch.promote_types(x, y)
    require_float(op, dtype)
    return dtype


def broadcast_shape(x: Shape, y: Shape) -> Shape:
    rank = max(len(x), len(y))
    shape = []
    for axis, (a, b) in enumerate(zip(*((1,) * (rank - len(each)) + tuple(each) for each in (x, y)), strict=True)):
        if a != 1 and b != 1 and a != b:
            raise RuntimeError(
                f"The size of tensor a ({a}) must match the size of tensor b ({b}) at non-singleton dimension {axis}"
            )
        shape.append(b if a == 1 else a)
    return tuple(shape)


@remembered
def binary_result(
    op: str, x: Shape, x_dtype: torch.dtype, y: Shape, y_dtype: torch.dtype
) -> tuple[Shape, torch.dtype, int | None]:
    """The result's shape and dtype, and the first operand that has that shape."""
    shape = broadcast_shape(x, y)
    whole = (position for position, each in enumerate((x, y)) if len(each) == len(shape) and each == shape)
    return shape, _promoted(op, x_dtype, len(x), y_dtype, len(y)), next(whole, None)


def binary_output(op: str, x: Tensor, y: Tensor, *_numbers: float) -> Tensor:
    """In the memory order of the first operand that has the whole shape."""
    x_dtype = x.dtype
    shape, dtype, like = binary_result(op, x.shape, x_dtype, y.shape, y.dtype)
    if like == 0 and dtype is x_dtype:
        return torch.empty_like(x)
    return x.new_empty(size=shape, dtype=dtype) if like is None else torch.empty_like((x, y)[like], dtype=dtype)
