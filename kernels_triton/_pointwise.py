"""out = function(x, y, a, b) elementwise, for tensors x and y and numbers a and b. Unary ops pass None for y."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import (
    axes_of,
    coordinates,
    hidden,
    holds_packs,
    multiple,
    offset_of,
    pack_width,
    shown,
    store,
)
from kernels_triton._launch import Launch, all_aligned, kernel, planned
from verify.ops.common.pointwise import Loop

# What a program of 4 warps takes. On an H200, relu reaches 100% of copy bandwidth with 256 packs and 97% with 512, and
# a transposed add reaches 98% with 4 warps to a square and 76% with 8.
FLAT_PACKS = 256
PACKS = 512
ELEMENTS = 1024
_LEAST_TUNED = 2**17  # elements. With fewer, one compiled kernel serves every layout that is not in packs
TILE_SIDE = tl.constexpr(64)


@triton.jit
def _compute(
    out: tl.tensor, x: tl.tensor, y: tl.tensor, a: tl.tensor, b: tl.tensor, mask: tl.tensor, FUNCTION: tl.constexpr
) -> None:
    wide: tl.constexpr = tl.float64 if out.dtype.element_ty == tl.float64 else tl.float32
    first = tl.load(x, mask, other=0).to(wide)
    second = first if y is None else tl.load(y, mask, other=0).to(wide)
    store(out, FUNCTION(first, second, a, b), mask)


@kernel("out", "x", "y")
def _flat_kernel(
    out: tl.tensor, x: tl.tensor, y: tl.tensor, a: tl.float64, b: tl.float64, count: tl.int64, FUNCTION: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    first = tl.program_id(0).to(tl.int64) * BLOCK
    at = first + tl.arange(0, BLOCK)
    # A mask of unknown length would split the 16-byte accesses, so only the last program has one.
    if first + BLOCK <= count:
        _compute(out + at, x + at, None if y is None else y + at, a, b, tl.full([BLOCK], True, tl.int1), FUNCTION)
    else:
        _compute(out + at, x + at, None if y is None else y + at, a, b, at < count, FUNCTION)


@triton.jit
def _address(
    data: tl.tensor, plane: tl.tuple, row: tl.tensor, column: tl.tensor, across: tl.tuple, down: tl.tuple,
    outer: tl.tuple, TENSOR: tl.constexpr, KIND: tl.constexpr, PACK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    start = offset_of(plane, outer, TENSOR)
    if KIND == "rows":
        return data + multiple(start, PACK) + row * multiple(shown(down[TENSOR]), PACK) + column
    elif KIND == "columns":
        return data + multiple(start, PACK) + column * multiple(shown(across[TENSOR]), PACK) + row
    elif KIND == "repeated":
        return data + start + row * shown(down[TENSOR]) + column * 0
    else:
        return data + start + row * shown(down[TENSOR]) + column * shown(across[TENSOR])


@kernel("out", "x", "y")
def _tile_kernel(
    out: tl.tensor, x: tl.tensor, y: tl.tensor, a: tl.float64, b: tl.float64, width: tl.int64, height: tl.int64,
    across: tl.tuple, down: tl.tuple, outer: tl.tuple, tiles_wide: tl.int32, tiles_high: tl.int32, shift: tl.int32,
    FUNCTION: tl.constexpr, OUT: tl.constexpr, X: tl.constexpr, Y: tl.constexpr, PACK: tl.constexpr,
    PACKS: tl.constexpr, ONE_ROW: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes a tile of two axes, 2**shift packs wide. OUT, X and Y tell how each tensor lies in it."""
    tile = tl.program_id(0)
    left = (tile % tiles_wide).to(tl.int64) * (PACK << shift)
    top = (tile // tiles_wide % tiles_high).to(tl.int64) * (PACKS >> shift)
    plane = coordinates((tile // tiles_wide // tiles_high).to(tl.int64), outer)
    if X == "columns" or Y == "columns":
        row = multiple(top, TILE_SIDE) + tl.arange(0, TILE_SIDE)[:, None]
        column = multiple(left, TILE_SIDE) + tl.arange(0, TILE_SIDE)[None, :]
        height = multiple(height, PACK)
    elif ONE_ROW:  # the row's address is then found once, and not for each element
        row = top
        column = multiple(left, PACK) + tl.arange(0, PACKS)[:, None] * PACK + tl.arange(0, PACK)[None, :]
    else:
        pack = tl.arange(0, PACKS)[:, None]
        row = top + (pack >> shift)
        column = multiple(left, PACK) + (pack & (1 << shift) - 1) * PACK + tl.arange(0, PACK)[None, :]
    mask = (row < height) & (column < multiple(width, PACK))
    out = _address(out, plane, row, column, across, down, outer, 0, OUT, PACK)
    x = _address(x, plane, row, column, across, down, outer, 1, X, PACK)
    if y is not None:
        y = _address(y, plane, row, column, across, down, outer, 2, Y, PACK)
    _compute(out, x, y, a, b, mask, FUNCTION)


def _kind(loop: Loop, tensor: int, pack: int) -> str:
    if tensor and not loop.strides[tensor][0]:
        return "repeated"
    axis = int(0 < tensor == loop.transposed)
    return ("rows", "columns")[axis] if holds_packs(loop, tensor, pack, axis) else "any"


def _tiled(function: Any, loop: Loop, pack: int) -> Launch:
    kinds = [_kind(loop, tensor, pack) for tensor in range(len(loop.strides))]
    if pack == 1 or kinds[0] == "any":
        tuned = loop.count >= _LEAST_TUNED and not loop.transposed
        pack, kinds = 1, ["rows" if tuned and strides[0] == 1 else "any" for strides in loop.strides]
    # The longest of the other axes fills a tile best.
    others = sorted(range(1, len(loop.sizes)), key=lambda axis: -loop.sizes[axis])
    second = 1 if loop.transposed else others[0] if others else 0
    width, height = loop.sizes[0], loop.sizes[second] if second else 1
    if loop.transposed:
        packs, packs_wide = TILE_SIDE.value**2 // pack, TILE_SIDE.value // pack
    else:
        packs = PACKS if pack > 1 else ELEMENTS
        packs_wide = min(packs, triton.next_power_of_2(width // pack))
    wide, high = triton.cdiv(width, packs_wide * pack), triton.cdiv(height, packs // packs_wide)
    return Launch(
        _tile_kernel.aligned if pack > 1 else _tile_kernel.general,
        wide * high * (loop.count // (width * height)),
        width,
        height,
        hidden(strides[0] for strides in loop.strides),
        hidden(strides[second] for strides in loop.strides),
        axes_of(loop, sorted(set(others) - {second})),
        wide,
        high,
        packs_wide.bit_length() - 1,
        function.jitted,
        kinds[0],
        kinds[1],
        kinds[-1],
        pack,
        packs,
        packs == packs_wide,
    )


class Pointwise:
    """Decorates the function of one element, and launches it."""

    def __init__(self, function: Any) -> None:
        self.jitted = triton.jit(function)

    def __call__(self, out: Tensor, x: Tensor, y: Tensor | None, loop: Loop, a: float = 0.0, b: float = 0.0) -> None:
        _plan(self, loop, all_aligned(out, x, y), out.dtype, x.dtype, y is None or y.dtype)(out, x, y, a, b)


@planned
def _plan(function: Pointwise, loop: Loop, aligned: bool, dtype: torch.dtype, *_input_dtypes: object) -> Launch:
    pack = pack_width(dtype)
    if not loop.count or (aligned and set(loop.strides) == {(1,)}):
        block = FLAT_PACKS * pack
        return Launch(_flat_kernel.aligned, triton.cdiv(loop.count, block), loop.count, function.jitted, block)
    return _tiled(function, loop, pack if aligned else 1)
