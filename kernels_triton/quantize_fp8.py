"""quantize_fp8. Each row of a tile is one block of the input."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import axes_of, hidden, multiple, offset_of, pack_width, shown
from kernels_triton._launch import Launch, all_aligned, kernel, planned
from kernels_triton._lines import along, greater, greatest, rows_in_packs, segment_of, tile_rows
from verify.ops.common.card import card
from verify.ops.common.rows import Rows
from verify.ops.quantize_fp8 import LARGEST_CODE

_WIDTHS = (8, 32, 128)
_PACKS = 128  # in a tile: one for each thread, so that each locates a single block
_HELD = tl.constexpr(4)  # tiles that stay in registers. Any others are read again
_LARGEST_CODE = tl.constexpr(float(LARGEST_CODE))


@triton.jit
def _encoded(values: tl.tensor, NATIVE: tl.constexpr) -> tl.tensor:
    """The nearest e4m3 codes, as bytes. Triton has that type only on cards that convert to it."""
    if NATIVE:
        return values.to(tl.float8e4nv).to(tl.uint8, bitcast=True)
    else:
        size = tl.minimum(tl.abs(values), _LARGEST_CODE)
        bits = size.to(tl.int32, bitcast=True)
        normal = ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3)
        # Beside 2^14 a float32 has the spacing of the subnormal codes, so the addition rounds to one.
        subnormal = (size + 16384.0).to(tl.int32, bitcast=True) & 0xF
        code = tl.where(values != values, 0x7F, tl.where(size < 2.0**-6, subnormal, normal))
        return (code | (values.to(tl.int32, bitcast=True) >> 24 & 0x80)).to(tl.uint8)


@triton.jit
def _load(source: tl.tuple, column: tl.tensor, PACK: tl.constexpr) -> tl.tensor:
    x, start, step, length = source
    return tl.load(along(x, start, column, step, PACK), column < length, other=0).to(tl.float32)


@triton.jit
def _quotients(values: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """Rounded as a division rounds them: a product with the reciprocal, which its exact remainder then corrects."""
    lift = tl.where(scale < 2.0**-60, 2.0**64, 1.0)
    reciprocal, divisor = tl.div_rn(1.0, scale * lift), tl.where(scale == float("inf"), 0, scale * lift)
    rough = values * lift * reciprocal
    return tl.fma(tl.fma(rough, divisor, values * lift * -1), reciprocal * -1, rough)


@kernel("codes", "x")
def _quantize_kernel(
    codes: tl.tensor, scales: tl.tensor, x: tl.tensor, eps: tl.float32, count: tl.int64, length: tl.int64,
    block: tl.int64, steps: tl.tuple, kept: tl.tuple, NATIVE: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr,
    PACK: tl.constexpr, LONG: tl.constexpr,
) -> None:  # fmt: skip
    at, number, size = segment_of(tile_rows(ROWS), count, length, block, kept)
    column, size = tl.arange(0, WIDTH)[None, :], multiple(size, PACK)
    source = x, offset_of(at, kept, 0) + number * block * shown(steps[0]), steps[0], size
    held: tl.tuple = ()
    largest = tl.full([ROWS, WIDTH], 0, tl.float32) + eps
    for i in tl.static_range(_HELD):
        held += (_load(source, i * WIDTH + column, PACK),)
        largest = greater(largest, tl.abs(held[i]))
    if LONG:
        for first in range(_HELD * WIDTH, block, WIDTH):
            largest = greater(largest, tl.abs(_load(source, first + column, PACK)))
    scale = tl.div_rn(greatest(largest), _LARGEST_CODE)
    tl.store(scales + offset_of(at, kept, 2) + number, scale, size > 0)
    codes += multiple(offset_of(at, kept, 1) + number * block, PACK)
    for i in tl.static_range(_HELD):
        tl.store(codes + i * WIDTH + column, _encoded(_quotients(held[i], scale), NATIVE), i * WIDTH + column < size)
    if LONG:
        for first in range(_HELD * WIDTH, block, WIDTH):
            scaled = _quotients(_load(source, first + column, PACK), scale)
            tl.store(codes + first + column, _encoded(scaled, NATIVE), first + column < size)


@planned
def _plan(rows: Rows, block: int, aligned: bool, dtype: torch.dtype, native: bool) -> Launch:
    pack = pack_width(dtype)
    if not (aligned and block % pack == 0 and rows_in_packs(rows, pack, 0)):
        pack = 1
    width = next((width for width in _WIDTHS if block <= _HELD.value * width), _WIDTHS[-1])
    height = _PACKS * pack // width
    return Launch(
        _quantize_kernel.aligned if pack > 1 else _quantize_kernel.general,
        triton.cdiv(rows.kept.count * triton.cdiv(rows.length, block), height),
        *(rows.kept.count, rows.length, block, hidden(rows.steps), axes_of(rows.kept)),
        *(native, height, width, pack, block > _HELD.value * width),
    )


def quantize_fp8_forward(
    codes: Tensor, scales: Tensor, x: Tensor, block: int, eps: float, dtype: torch.dtype, rows: Rows
) -> None:
    launch = _plan(rows, block, all_aligned(codes, x), dtype, card(x.get_device()).converts_fp8)
    launch(codes.view(torch.uint8), scales, x, eps)
