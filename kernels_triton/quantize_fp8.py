"""quantize_fp8. Each row of a tile is one block of the input."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._card import card
from kernels_triton._common import axes_of, hidden, multiple, offset_of, pack_width, shown
from kernels_triton._lab import knob
from kernels_triton._launch import Launch, all_aligned, kernel, planned
from kernels_triton._lines import along, greatest, rows_in_packs, segment_of, tile_rows
from verify.ops.common.rows import Rows
from verify.ops.quantize_fp8 import LARGEST_CODE

_WIDTHS = (8, 32, 128, 512)
_PACKS = 512  # in a tile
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


@kernel("codes", "x")
def _quantize_kernel(
    codes: tl.tensor, scales: tl.tensor, x: tl.tensor, eps: tl.float32, count: tl.int64, length: tl.int64,
    block: tl.int64, steps: tl.tuple, kept: tl.tuple, NATIVE: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr,
    PACK: tl.constexpr, LONG: tl.constexpr,
) -> None:  # fmt: skip
    at, number, size = segment_of(tile_rows(ROWS), count, length, block, kept)
    column, size = tl.arange(0, WIDTH)[None, :], multiple(size, PACK)
    source = x, offset_of(at, kept, 0) + number * block * shown(steps[0]), steps[0], size
    held = _load(source, column, PACK)
    most = tl.maximum(greatest(tl.abs(held)), eps, propagate_nan=tl.PropagateNan.ALL)
    if LONG:
        for first in range(WIDTH, block, WIDTH):
            later = greatest(tl.abs(_load(source, first + column, PACK)))
            most = tl.maximum(most, later, propagate_nan=tl.PropagateNan.ALL)
    scale = tl.div_rn(most, _LARGEST_CODE)
    tl.store(scales + offset_of(at, kept, 2) + number, scale, size > 0)
    codes += multiple(offset_of(at, kept, 1) + number * block, PACK)
    tl.store(codes + column, _encoded(tl.div_rn(held, scale), NATIVE), column < size)
    if LONG:
        for first in range(WIDTH, block, WIDTH):
            scaled = tl.div_rn(_load(source, first + column, PACK), scale)
            tl.store(codes + first + column, _encoded(scaled, NATIVE), first + column < size)


@planned
def _plan(rows: Rows, block: int, aligned: bool, dtype: torch.dtype, native: bool) -> Launch:
    pack = pack_width(dtype)
    if not (aligned and block % pack == 0 and rows_in_packs(rows, pack, 0)):
        pack = 1
    width = next((width for width in _WIDTHS if block <= width), _WIDTHS[-1])
    height = knob("PACKS", _PACKS) * pack // width
    return Launch(
        _quantize_kernel.aligned if pack > 1 else _quantize_kernel.general,
        triton.cdiv(rows.kept.count * triton.cdiv(rows.length, block), height),
        *(rows.kept.count, rows.length, block, hidden(rows.steps), axes_of(rows.kept)),
        *(native, height, width, pack, block > width),
    )


def quantize_fp8_forward(
    codes: Tensor, scales: Tensor, x: Tensor, block: int, eps: float, dtype: torch.dtype, rows: Rows
) -> None:
    launch = _plan(rows, block, all_aligned(codes, x), dtype, card(x.get_device()).converts_fp8)
    launch(codes.view(torch.uint8), scales, x, eps)
