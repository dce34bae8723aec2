"""max_pool2d: any window, several planes a thread, and 2x2 windows side by side, 16 bytes a thread."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import axes_of, hidden, locate, multiple, pack_width, shown, widen
from kernels_triton._launch import Launch, kernel, planned
from kernels_triton._windows import index_type, place, typed
from verify.ops.common.layout import Layout
from verify.ops.common.pooling import Planes, Side

PIXELS, WINDOWS, TAPS, STRIDE, PADDING, DILATION, STEP, INDEX_STEP = (tl.constexpr(i) for i in range(len(Side._fields)))

BLOCK = 128  # one position or pack a thread. With 512, 64x64x112x112 in bfloat16 took 69 us on an H100, not 52


@triton.jit
def _items(BLOCK: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def _pixels(count: tl.tensor, axes: tl.tuple, planes: tl.tuple, PLANES: tl.constexpr, BLOCK: tl.constexpr) -> tl.tuple:
    """A thread's position, in the first of its planes: in the dense tensor, in the two others, and in the image."""
    item = _items(BLOCK).to(count.dtype)
    position, plane = item % count, item // count * PLANES
    start = place(position, axes, 1) + plane * planes[1]
    index_start = place(position, axes, 2) + plane * planes[2]
    left = tl.minimum(planes[0] - plane, PLANES).to(tl.int32)
    return plane * count + position, start, index_start, place(position, axes, 3), place(position, axes, 4), left


@triton.jit
def _planes(values: tl.tensor, step: tl.tensor, PLANES: tl.constexpr) -> tl.tensor:
    """`values`, and `step` more in each further plane. Flat, so that a thread keeps its position in every plane."""
    return (values[None, :] + tl.arange(0, PLANES)[:, None] * step).reshape(PLANES * values.shape[0])


@triton.jit
def _beats(value: tl.tensor, best: tl.tensor) -> tl.tensor:
    return (value > best) | (value != value)


@triton.jit
def _first_pixel(window: tl.tensor, side: tl.tuple) -> tl.tuple:
    """Of those of a window that are not in the padding before the image."""
    first, dilation = window * side[STRIDE] - side[PADDING], side[DILATION]
    end = tl.minimum(first + side[TAPS] * dilation, side[PIXELS])
    return first + tl.cdiv(tl.maximum(-first, 0), dilation) * dilation, end


@kernel()
def _search_kernel(
    x: tl.tensor, out: tl.tensor, indices: tl.tensor, count: tl.int64, axes: tl.tuple, planes: tl.tuple, down: tl.tuple,
    across: tl.tuple, INDEX: tl.constexpr, PLANES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    count, planes, down, across = count.to(INDEX), typed(planes, INDEX), typed(down, INDEX), typed(across, INDEX)
    item, start, _, window_row, window_column, left_over = _pixels(count, axes, planes, PLANES, BLOCK)
    top, bottom = _first_pixel(window_row, down)
    left, right = _first_pixel(window_column, across)
    width = across[PIXELS]
    index = _planes(top * width + left, 0, PLANES)
    best = widen(tl.full(index.shape, -float("inf"), x.dtype.element_ty))
    for i in range(down[TAPS]):
        row = top + i * down[DILATION]
        for j in range(across[TAPS]):
            column = left + j * across[DILATION]
            inside = _planes(tl.where((row < bottom) & (column < right), left_over, 0), -1, PLANES) > 0
            pixel = _planes(start + row * down[STEP] + column * across[STEP], planes[1], PLANES)
            value = widen(tl.load(x + pixel, inside, other=-float("inf")))
            index = tl.where(_beats(value, best), _planes(row * width + column, 0, PLANES), index)
            best = tl.where(_beats(value, best), value, best)
    if out is not None:
        tl.store(out + _planes(item, count, PLANES), best.to(x.dtype.element_ty), _planes(left_over, -1, PLANES) > 0)
    if indices is not None:
        tl.store(indices + _planes(item, count, PLANES), index, _planes(left_over, -1, PLANES) > 0)


@triton.jit
def _covering(pixel: tl.tensor, side: tl.tuple) -> tl.tuple:
    """The first window whose extent covers a pixel, the end of such windows, and the most that any pixel has."""
    padded, stride = pixel + side[PADDING], side[STRIDE]
    reach = (side[TAPS] - 1) * side[DILATION]
    first, end = tl.cdiv(tl.maximum(padded - reach, 0), stride), tl.minimum(padded // stride + 1, side[WINDOWS])
    return first, end, tl.minimum(reach // stride + 1, side[WINDOWS])


@kernel()
def _gather_kernel(
    dx: tl.tensor, grad: tl.tensor, indices: tl.tensor, count: tl.int64, axes: tl.tuple, planes: tl.tuple,
    down: tl.tuple, across: tl.tuple, INDEX: tl.constexpr, PLANES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Each pixel sums the gradients of the windows that it won. No atomics, so it repeats exactly."""
    count, planes, down, across = count.to(INDEX), typed(planes, INDEX), typed(down, INDEX), typed(across, INDEX)
    item, start, index_start, y, x, left_over = _pixels(count, axes, planes, PLANES, BLOCK)
    top, bottom, rows = _covering(y, down)
    left, right, columns = _covering(x, across)
    index = _planes(y * across[PIXELS] + x, 0, PLANES)
    sums = widen(tl.zeros(index.shape, dx.dtype.element_ty))
    for i in range(rows):
        for j in range(columns):
            row, column = top + i, left + j
            inside = _planes(tl.where((row < bottom) & (column < right), left_over, 0), -1, PLANES) > 0
            window = start + row * down[STEP] + column * across[STEP]
            upstream = tl.load(grad + _planes(window, planes[1], PLANES), inside, other=0)
            window = index_start + row * down[INDEX_STEP] + column * across[INDEX_STEP]
            winner = tl.load(indices + _planes(window, planes[2], PLANES), inside, other=0)
            sums += tl.where(winner == index, widen(upstream), 0)
    tl.store(dx + _planes(item, count, PLANES), sums.to(dx.dtype.element_ty), _planes(left_over, -1, PLANES) > 0)


@triton.jit
def _packs(
    data: tl.tensor, item: tl.tensor, axes: tl.tuple, skip: tl.tensor, TENSOR: tl.constexpr, PACK: tl.constexpr
) -> tl.tensor:
    return data + multiple(locate(item, axes, TENSOR) + skip, PACK)[:, None] + tl.arange(0, PACK)[None, :]


@triton.jit
def _winners(
    x: tl.tensor,
    item: tl.tensor,
    mask: tl.tensor,
    axes: tl.tuple,
    row_step: tl.tensor,
    BLOCK: tl.constexpr,
    PACK: tl.constexpr,
) -> tl.tuple:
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
def _halve_kernel(
    out: tl.tensor, x: tl.tensor, count: tl.int64, axes: tl.tuple, steps: tl.tuple, BLOCK: tl.constexpr,
    PACK: tl.constexpr,
) -> None:  # fmt: skip
    item = _items(BLOCK)
    mask = (item < count)[:, None]
    best, _ = _winners(x, item, mask, axes, shown(steps[0]), BLOCK, PACK)
    tl.store(out + item[:, None] * (PACK // 2) + tl.arange(0, PACK // 2)[None, :], best.to(x.dtype.element_ty), mask)


@kernel("dx", "x")
def _halve_backward_kernel(
    dx: tl.tensor, grad: tl.tensor, x: tl.tensor, count: tl.int64, axes: tl.tuple, steps: tl.tuple, BLOCK: tl.constexpr,
    PACK: tl.constexpr,
) -> None:  # fmt: skip
    item = _items(BLOCK)
    mask = (item < count)[:, None]
    _, corner = _winners(x, item, mask, axes, shown(steps[0]), BLOCK, PACK)
    windows = locate(item, axes, 1)[:, None] + tl.arange(0, PACK // 2)[None, :] * shown(steps[1])
    upstream = tl.load(grad + windows, mask, other=0)
    for row in tl.static_range(2):
        pixels = tl.join(tl.where(corner == 2 * row, upstream, 0), tl.where(corner == 2 * row + 1, upstream, 0))
        tl.store(_packs(dx, item, axes, row * shown(steps[2]), 2, PACK), pixels.reshape(BLOCK, PACK), mask)


@planned
def _over_pixels(function: Any, loop: Layout, planes: Planes, sides: tuple[Side, ...], *_key: Any) -> Launch:
    programs = triton.cdiv(loop.count * triton.cdiv(planes.size, planes.together), BLOCK)
    axes = [*zip(loop.sizes, *loop.strides, strict=True), *[(1, 0, 0, 0, 0)] * (3 - len(loop.sizes))]
    height, width = (side.pixels + side.taps * side.dilation + side.stride for side in sides)
    walks = [
        *axes,
        planes[:3],
        (height, sides[0].step, sides[0].index_step, width),
        (width, sides[1].step, sides[1].index_step),
    ]
    index = index_type(loop.count * planes.size + sum(size * max(steps) for size, *steps in walks))
    return Launch(
        function,
        programs,
        loop.count,
        tuple(map(hidden, axes)),
        *map(hidden, (planes, *sides)),
        index,
        planes.together,
        BLOCK,
    )


@planned
def _over_packs(function: Any, loop: Layout, steps: tuple[int, ...], dtype: torch.dtype) -> Launch:
    programs = triton.cdiv(loop.count, BLOCK)
    return Launch(function, programs, loop.count, axes_of(loop), hidden(steps), BLOCK, pack_width(dtype))


def search_windows(
    x: Tensor, out: Tensor | None, indices: Tensor | None, dtype: torch.dtype, loop: Layout, planes: Planes,
    *sides: Side,
) -> None:  # fmt: skip
    _over_pixels(_search_kernel.general, loop, planes, sides, dtype, out is None, indices is None)(x, out, indices)


def gather_gradients(
    dx: Tensor, grad: Tensor, indices: Tensor, dtype: torch.dtype, loop: Layout, planes: Planes, *sides: Side,
) -> None:  # fmt: skip
    _over_pixels(_gather_kernel.general, loop, planes, sides, dtype)(dx, grad, indices)


def halve(out: Tensor, x: Tensor, dtype: torch.dtype, loop: Layout, *steps: int) -> None:
    _over_packs(_halve_kernel.aligned, loop, steps, dtype)(out, x)


def halve_backward(dx: Tensor, grad: Tensor, x: Tensor, dtype: torch.dtype, loop: Layout, *steps: int) -> None:
    _over_packs(_halve_backward_kernel.aligned, loop, steps, dtype)(dx, grad, x)
