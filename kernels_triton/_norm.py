"""rms_norm, and if `centred` layer_norm. A row's first block stays in registers, and any others are read again."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import (
    axes_of,
    coordinates,
    exact_quotient,
    hidden,
    multiple,
    offset_of,
    pack_width,
    store,
    widen,
)
from kernels_triton._launch import Kernel, Launch, all_aligned, kernel, planned
from kernels_triton._lines import along, rows_in_packs, tile_rows
from verify.ops.common.rows import Rows

_BLOCKS = (32, 128, 512, 1024, 2048, 4096, 8192)
# Rows that would leave much of a block empty come in pieces: their count, and the block of each.
_CUTS = ((3, 256), (3, 512), (5, 512), (3, 1024), (5, 1024), (3, 2048), (5, 2048), (3, 4096), (4, 4096))
_LONGEST_SCATTERED = 512  # of a block. An element with an address of its own takes the registers of a whole pack
_LONGEST_NARROW = 2048  # in the forward pass, with less than whole packs: 110 us on an H200, against 182 with 8192
_LEAST_TILE = 2048  # elements
_STAGED_BYTES = 48 * 1024  # of a row, its gradient and the weight. Any card from sm_80 on holds two such


@triton.jit
def _load(line: tl.tuple, column: tl.tensor, PACK: tl.constexpr) -> tl.tensor:
    data, start, step, length = line
    return widen(tl.load(along(data, start, column, step, PACK), column < length, other=0))


@triton.jit
def _squares(values: tl.tensor, mean: tl.tensor, inside: tl.tensor) -> tl.tensor:
    centred = tl.where(inside, values - mean, 0)
    return centred * centred


@triton.jit
def _affine(
    y: tl.tensor, weight: tl.tensor, bias: tl.tensor, column: tl.tensor, length: tl.tensor, steps: tl.tuple,
    PACK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    if weight is not None:
        y *= _load((weight, 0, steps[0], length), column, PACK)
    if bias is not None:
        y += _load((bias, 0, steps[1], length), column, PACK)
    return y


@kernel("out", "x", "weight", "bias")
def _forward_kernel(
    out: tl.tensor, moments: tl.tensor, x: tl.tensor, weight: tl.tensor, bias: tl.tensor, eps: tl.float64,
    count: tl.int64, length: tl.int64, parameter_steps: tl.tuple, steps: tl.tuple, kept: tl.tuple,
    CENTRED: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, PACK: tl.constexpr, LONG: tl.constexpr,
    PIECES: tl.constexpr,
) -> None:  # fmt: skip
    """PIECES blocks are held, so that a row of 3 or 5 times a power of two leaves no registers idle."""
    row, column = tile_rows(ROWS), tl.arange(0, BLOCK)[None, :]
    at, length = coordinates(row, kept), multiple(length, PACK)
    own_length = multiple(tl.where(row < count, length, 0), PACK)
    source = x, offset_of(at, kept, 0), steps[0], own_length
    held = (_load(source, column, PACK),)
    for piece in tl.static_range(1, PIECES):
        held += (_load(source, piece * BLOCK + column, PACK),)  # type: ignore[assignment]
    mean = tl.zeros([ROWS, 1], held[0].dtype)
    if CENTRED:
        terms = held[0]
        for piece in tl.static_range(1, PIECES):
            terms += held[piece]
        mean = tl.sum(terms, 1, keep_dims=True)
        if LONG:
            for first in range(BLOCK, length, BLOCK):
                mean += tl.sum(_load(source, first + column, PACK), 1, keep_dims=True)
        mean = exact_quotient(mean, length.to(mean.dtype))
    terms = _squares(held[0], mean, column < length)
    for piece in tl.static_range(1, PIECES):
        terms += _squares(held[piece], mean, piece * BLOCK + column < length)
    squares = tl.sum(terms, 1, keep_dims=True)
    if LONG:
        for first in range(BLOCK, length, BLOCK):
            later = first + column
            squares += tl.sum(_squares(_load(source, later, PACK), mean, later < length), 1, keep_dims=True)
    scale = 1 / tl.sqrt(squares / length.to(mean.dtype) + tl.cast(eps, mean.dtype))
    tl.store(moments + 2 * offset_of(at, kept, 2), mean, row < count)
    tl.store(moments + 2 * offset_of(at, kept, 2) + 1, scale, row < count)

    start = offset_of(at, kept, 1)
    for piece in tl.static_range(PIECES):
        own = piece * BLOCK + column
        results = _affine((held[piece] - mean) * scale, weight, bias, own, length, parameter_steps, PACK)
        store(along(out, start, own, steps[1], PACK), results, own < own_length)
    if LONG:
        for first in range(BLOCK, length, BLOCK):
            later = first + column
            y = (_load(source, later, PACK) - mean) * scale
            results = _affine(y, weight, bias, later, length, parameter_steps, PACK)
            store(along(out, start, later, steps[1], PACK), results, later < own_length)


@triton.jit
def _terms(
    lines: tl.tuple, weight: tl.tensor, weight_line: tl.tuple, mean: tl.tensor, scale: tl.tensor, column: tl.tensor,
    PACK: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The normalised row, the upstream gradient, and that times the weight. All are 0 past the end."""
    y = tl.where(column < lines[0][3], (_load(lines[0], column, PACK) - mean) * scale, 0)
    upstream = _load(lines[1], column, PACK)
    weighted = upstream
    if weight is not None:
        weighted = upstream * _load((weight, 0, weight_line[0], weight_line[1]), column, PACK)
    return y, upstream, weighted


@triton.jit
def _add_to(address: tl.tensor, terms: tl.tensor, inside: tl.tensor, is_started: tl.tensor) -> None:
    tl.store(address, terms + tl.load(address, inside & is_started, other=0), inside)


@kernel("dx", "parts", "grad", "x", "weight")
def _backward_kernel(
    dx: tl.tensor, parts: tl.tensor, grad: tl.tensor, moments: tl.tensor, x: tl.tensor, weight: tl.tensor,
    teams: tl.int64, count: tl.int64, length: tl.int64, parameter_steps: tl.tuple, steps: tl.tuple, kept: tl.tuple,
    CENTRED: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, PACK: tl.constexpr, LONG: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:  # fmt: skip
    """With y the normalised row and g = grad * weight: dx = scale * (g - mean(g) - y * mean(g * y)).

    Each row of the tile is a team. It takes every `teams`-th row, and sums grad * y and grad into `parts`.
    """
    team, column, length = tile_rows(ROWS), tl.arange(0, BLOCK)[None, :], multiple(length, PACK)
    own = multiple(team * (2 if CENTRED else 1) * length, PACK)
    weight_line = parameter_steps[0], length
    of_weight = tl.zeros([ROWS, BLOCK], moments.dtype.element_ty)
    of_bias = tl.zeros_like(of_weight)
    for first_row in tl.range(0, count, teams, num_stages=STAGES):
        exists = (team < teams) & (first_row + team < count)
        at, own_length = coordinates(first_row + team, kept), multiple(tl.where(exists, length, 0), PACK)
        lines = (x, offset_of(at, kept, 0), steps[0], own_length), (grad, offset_of(at, kept, 1), steps[1], own_length)
        mean = tl.load(moments + 2 * offset_of(at, kept, 3), exists, other=0)
        scale = tl.load(moments + 2 * offset_of(at, kept, 3) + 1, exists, other=0)
        y, upstream, g = _terms(lines, weight, weight_line, mean, scale, column, PACK)
        of_weight += upstream * y
        of_bias += upstream
        slope, level = tl.sum(g * y, 1, keep_dims=True), tl.sum(g, 1, keep_dims=True)
        if LONG:
            for first in range(BLOCK, length, BLOCK):
                later = first + column
                later_y, later_upstream, later_g = _terms(lines, weight, weight_line, mean, scale, later, PACK)
                slope += tl.sum(later_g * later_y, 1, keep_dims=True)
                level += tl.sum(later_g, 1, keep_dims=True)
                if parts is not None:
                    _add_to(parts + own + later, later_upstream * later_y, later < own_length, first_row > 0)
                    if CENTRED:
                        _add_to(parts + own + length + later, later_upstream, later < own_length, first_row > 0)
            tl.debug_barrier()  # the next row reads these sums
        slope = slope / length.to(slope.dtype)
        level = level / length.to(slope.dtype) if CENTRED else tl.zeros_like(slope)
        start = offset_of(at, kept, 2)
        store(along(dx, start, column, steps[2], PACK), scale * (g - level - y * slope), column < own_length)
        if LONG:
            for first in range(BLOCK, length, BLOCK):
                later = first + column
                later_y, later_upstream, later_g = _terms(lines, weight, weight_line, mean, scale, later, PACK)
                gradient = scale * (later_g - level - later_y * slope)
                store(along(dx, start, later, steps[2], PACK), gradient, later < own_length)
    if parts is not None:
        inside = (team < teams) & (column < length)
        tl.store(parts + own + column, of_weight, inside)
        if CENTRED:
            tl.store(parts + own + length + column, of_bias, inside)


@planned
def _plan(
    function: Kernel, rows: Rows, teams: int, steps: tuple[int, ...], centred: bool, aligned: bool, dtype: torch.dtype,
    parameter_dtype: torch.dtype, *_missing: bool,
) -> Launch:  # fmt: skip
    tensors, whole, is_backward = range(len(rows.steps) - 1), pack_width(dtype), function is _backward_kernel
    is_dense, is_long = set(steps) == {1} and rows_in_packs(rows, 1, *tensors), rows.length > _LONGEST_SCATTERED
    packs = (whole, whole // 2, whole // 4) if is_long else (whole,)
    pack = next((each for each in packs if each and aligned and is_dense and rows_in_packs(rows, each, *tensors)), 1)
    all_steps: tuple = hidden(steps), hidden(rows.steps)
    if is_long and is_dense and pack == 1:
        all_steps = (None,) * len(steps), (None,) * len(rows.steps)
    longest = _LONGEST_SCATTERED if not is_dense else _BLOCKS[-1] if pack == whole or is_backward else _LONGEST_NARROW
    blocks = [block for block in _BLOCKS if block <= longest]
    block = next((block for block in blocks if rows.length <= block), blocks[-1])
    height = triton.cdiv(_LEAST_TILE if pack > 1 else _LEAST_TILE // 4, block)
    # The backward pass fetches two rows ahead where shared memory holds them: 104 us on an H200, against 144.
    fits = rows.length <= block <= _STAGED_BYTES // (2 * dtype.itemsize + parameter_dtype.itemsize)
    stages = 3 if pack > 1 and fits else 1
    pieces, warps = 1, max(4, block // (512 if is_backward else 1024))
    cut = next((each for each in _CUTS if rows.length <= math.prod(each)), None)
    if cut and is_long and pack == whole and not is_backward and not rows.length <= block <= math.prod(cut):
        pieces, block = cut
        height, warps = triton.cdiv(1024, block), max(4, block // 256)
    return Launch(
        function.aligned if pack > 1 else function.general,
        triton.cdiv(teams, height),
        *(rows.kept.count, rows.length, *all_steps, axes_of(rows.kept)),
        *(centred, height, block, pack, rows.length > pieces * block, stages if is_backward else pieces),
        num_warps=warps,
    )


def norm_forward(
    centred: bool, out: Tensor, moments: Tensor, x: Tensor, weight: Tensor | None, bias: Tensor | None,
    weight_step: int, bias_step: int, eps: float, dtype: torch.dtype, parameter_dtype: torch.dtype, rows: Rows,
) -> None:  # fmt: skip
    aligned, given = all_aligned(out, x, weight, bias), (parameter_dtype, weight is None, bias is None)
    launch = _plan(_forward_kernel, rows, rows.kept.count, (weight_step, bias_step), centred, aligned, dtype, *given)
    launch(out, moments, x, weight, bias, eps)


def norm_backward(
    centred: bool, dx: Tensor, parts: Tensor | None, grad: Tensor, moments: Tensor, x: Tensor, weight: Tensor | None,
    weight_step: int, teams: int, dtype: torch.dtype, parameter_dtype: torch.dtype, rows: Rows,
) -> None:  # fmt: skip
    aligned, given = all_aligned(dx, parts, grad, x, weight), (parameter_dtype, weight is None, parts is None)
    launch = _plan(_backward_kernel, rows, teams, (weight_step,), centred, aligned, dtype, *given)
    launch(dx, parts, grad, moments, x, weight, teams)
