"""max_pool2d: any window, one output a lane, and 2x2 windows side by side, 16 bytes a lane."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import axes_of, hidden, locate, multiple, pack_width, shown, widen
from kernels_triton._launch import Launch, kernel, planned
from verify.ops.layout import Layout
from verify.ops.pooling import Side

PIXELS, WINDOWS, TAPS, STRIDE, PADDING, DILATION, STEP, INDEX_STEP = (tl.constexpr(i) for i in range(len(Side._fields)))

BLOCK = 256
WARPS = 4


@triton.jit
def _items(BLOCK: tl.constexpr):
    return tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def _beats(value, best):
    return (value > best) | (value != value)


@triton.jit
def _first_pixel(window, side):
    """Of those of a window that are not in the padding before the image."""
    first, dilation = window * shown(side[STRIDE]) - shown(side[PADDING]), shown(side[DILATION])
    end = tl.minimum(first + shown(side[TAPS]) * dilation, shown(side[PIXELS]))
    return first + tl.cdiv(tl.maximum(-first, 0), dilation) * dilation, end


@kernel()
def _search_kernel(x, out, indices, count: tl.int64, axes, down, across, BLOCK: tl.constexpr):
    item = _items(BLOCK)
    top, bottom = _first_pixel(locate(item, axes, 2), down)
    left, right = _first_pixel(locate(item, axes, 3), across)
    plane, width = x + locate(item, axes, 0), shown(across[PIXELS])
    best, index = widen(tl.full([BLOCK], -float("inf"), x.dtype.element_ty)), top * width + left
    for i in range(shown(down[TAPS])):
        row = top + i * shown(down[DILATION])
        for j in range(shown(across[TAPS])):
            column = left + j * shown(across[DILATION])
            inside = (item < count) & (row < bottom) & (column < right)
            pixel = plane + row * shown(down[STEP]) + column * shown(across[STEP])
            value = widen(tl.load(pixel, inside, other=-float("inf")))
            index = tl.where(_beats(value, best), row * width + column, index)
            best = tl.where(_beats(value, best), value, best)
    if out is not None:
        tl.store(out + item, best.to(x.dtype.element_ty), item < count)
    if indices is not None:
        tl.store(indices + item, index, item < count)


@triton.jit
def _covering(pixel, side):
    """The first window whose extent covers a pixel, the end of such windows, and the most that any pixel has."""
    padded, stride = pixel + shown(side[PADDING]), shown(side[STRIDE])
    reach = (shown(side[TAPS]) - 1) * shown(side[DILATION])
    first, end = tl.cdiv(tl.maximum(padded - reach, 0), stride), tl.minimum(padded // stride + 1, shown(side[WINDOWS]))
    return first, end, tl.minimum(reach // stride + 1, shown(side[WINDOWS]))


@kernel()
def _gather_kernel(dx, grad, indices, count: tl.int64, axes, down, across, BLOCK: tl.constexpr):
    """Each pixel sums the gradients of the windows that it won. No atomics, so it repeats exactly."""
    item = _items(BLOCK)
    y, x = locate(item, axes, 2), locate(item, axes, 3)
    top, bottom, rows = _covering(y, down)
    left, right, columns = _covering(x, across)
    gradients, winners = grad + locate(item, axes, 0), indices + locate(item, axes, 1)
    sums = widen(tl.zeros([BLOCK], dx.dtype.element_ty))
    for i in range(rows):
        for j in range(columns):
            row, column = top + i, left + j
            inside = (item < count) & (row < bottom) & (column < right)
            winner = tl.load(
                winners + row * shown(down[INDEX_STEP]) + column * shown(across[INDEX_STEP]), inside, other=-1
            )
            won = winner == y * shown(across[PIXELS]) + x
            sums += widen(tl.load(gradients + row * shown(down[STEP]) + column * shown(across[STEP]), won, other=0))
    tl.store(dx + item, sums.to(dx.dtype.element_ty), item < count)


@triton.jit
def _packs(data, item, axes, skip, TENSOR: tl.constexpr, PACK: tl.constexpr):
    return data + multiple(locate(item, axes, TENSOR) + skip, PACK)[:, None] + tl.arange(0, PACK)[None, :]


@triton.jit
def _winners(x, item, mask, axes, row_step, BLOCK: tl.constexpr, PACK: tl.constexpr):
    """The maximum of each window, and its corner, counted in reading order."""
    best, corner = (
        widen(tl.full([BLOCK, PACK // 2], -float("inf"), x.dtype.element_ty)),
        tl.zeros([BLOCK, PACK // 2], tl.int32),
    )
    for row in tl.static_range(2):
        values = widen(tl.load(_packs(x, item, axes, row * row_step, 0, PACK), mask, other=0))
        pixels = values.reshape(BLOCK, PACK // 2, 2).split()
        for column in tl.static_range(2):
            corner = tl.where(_beats(pixels[column], best), 2 * row + column, corner)
            best = tl.where(_beats(pixels[column], best), pixels[column], best)
    return best, corner


@kernel("out", "x")
def _halve_kernel(out, x, count: tl.int64, axes, steps, BLOCK: tl.constexpr, PACK: tl.constexpr):
    item = _items(BLOCK)
    mask = (item < count)[:, None]
    best, _ = _winners(x, item, mask, axes, shown(steps[0]), BLOCK, PACK)
    tl.store(out + item[:, None] * (PACK // 2) + tl.arange(0, PACK // 2)[None, :], best.to(x.dtype.element_ty), mask)


@kernel("dx", "x")
def _halve_backward_kernel(dx, grad, x, count: tl.int64, axes, steps, BLOCK: tl.constexpr, PACK: tl.constexpr):
    item = _items(BLOCK)
    mask = (item < count)[:, None]
    _, corner = _winners(x, item, mask, axes, shown(steps[0]), BLOCK, PACK)
    windows = locate(item, axes, 1)[:, None] + tl.arange(0, PACK // 2)[None, :] * shown(steps[1])
    upstream = tl.load(grad + windows, mask, other=0)
    for row in tl.static_range(2):
        pixels = tl.join(tl.where(corner == 2 * row, upstream, 0), tl.where(corner == 2 * row + 1, upstream, 0))
        tl.store(_packs(dx, item, axes, row * shown(steps[2]), 2, PACK), pixels.reshape(BLOCK, PACK), mask)


@planned
def _plan(
    function: Any, loop: Layout, numbers: tuple[tuple[int, ...], ...], pack: tuple[int, ...], *_key: Any
) -> Launch:
    settled = loop.count, axes_of(loop), *map(hidden, numbers), BLOCK, *pack
    return Launch(function, triton.cdiv(loop.count, BLOCK), *settled, num_warps=WARPS)


def search_windows(
    x: Tensor, out: Tensor | None, indices: Tensor | None, dtype: torch.dtype, loop: Layout, *sides: Side
) -> None:
    _plan(_search_kernel.general, loop, sides, (), dtype, out is None, indices is None)(x, out, indices)


def gather_gradients(dx: Tensor, grad: Tensor, indices: Tensor, dtype: torch.dtype, loop: Layout, *sides: Side) -> None:
    _plan(_gather_kernel.general, loop, sides, (), dtype)(dx, grad, indices)


def halve(out: Tensor, x: Tensor, dtype: torch.dtype, loop: Layout, *steps: int) -> None:
    _plan(_halve_kernel.aligned, loop, (steps,), (pack_width(dtype),), dtype)(out, x)


def halve_backward(dx: Tensor, grad: Tensor, x: Tensor, dtype: torch.dtype, loop: Layout, *steps: int) -> None:
    _plan(_halve_backward_kernel.aligned, loop, (steps,), (pack_width(dtype),), dtype)(dx, grad, x)
