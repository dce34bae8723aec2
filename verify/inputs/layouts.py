"""The strides and storage offset of each layout."""

import math
from collections.abc import Sequence

from verify.model.layouts import Geometry, Layout

FAR_ROWS = 64  # a far view takes a page of real memory for each row


def _dense(shape: Sequence[int], order: Sequence[int] | None = None) -> list[int]:
    """The strides of a tensor without gaps whose axes lie in `order`, outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return strides


def far_axis(shape: Sequence[int]) -> int | None:
    """Three rows or more reach offset 2^31 with a stride that fits 32 bits. Failing those, two do by one stride."""
    fits = [axis for axis, size in enumerate(shape) if 2 <= size <= FAR_ROWS]
    return min(fits, key=lambda axis: shape[axis] == 2) if fits and 0 < math.prod(shape) <= 2**20 else None


def has_a_far_stride(shape: Sequence[int], layout: Layout) -> bool:
    axis = far_axis(shape)
    return layout == Layout.FAR and axis is not None and shape[axis] == 2


def geometry(shape: tuple[int, ...], layout: Layout) -> Geometry:
    """A layout that a shape has no room for comes out contiguous."""
    rank, axes = len(shape), list(range(len(shape)))
    strides, offset = _dense(shape), 0
    if layout == Layout.OFFSET:
        offset = 1
    elif layout == Layout.EXPANDED:
        strides = [0] * rank
    elif layout == Layout.UNIT_STRIDE:
        strides = [7919 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]
    elif layout == Layout.STEPPED and rank:
        strides = [2 * stride for stride in strides]
    elif layout == Layout.EXPANDED_COLUMNS and rank:
        strides = [*_dense(shape[:-1]), 0]
    elif layout == Layout.FAR and (axis := far_axis(shape)) is not None:
        strides = _dense(shape, [axis, *(other for other in axes if other != axis)])
        strides[axis] = 64 * math.ceil(2**31 / (shape[axis] - 1) / 64)
    elif rank < 2:
        pass
    elif layout == Layout.TRANSPOSED:
        strides = _dense(shape, [*axes[:-2], axes[-1], axes[-2]])
    elif layout == Layout.PADDED:  # an odd row stride, so that rows lose their alignment
        strides = _dense([*shape[:-1], shape[-1] + 1 + shape[-1] % 2])
    elif layout == Layout.PITCHED:  # rows keep their alignment, so vector paths take them
        strides = _dense([*shape[:-1], shape[-1] + 16])
    elif layout == Layout.SLICED:  # the middle third of packed rows; no two axes can be merged
        strides, offset = _dense([*(size + 1 for size in shape[:-1]), 3 * shape[-1]]), shape[-1]
    elif layout == Layout.EXPANDED_ROWS:
        strides[0] = 0
    elif layout == Layout.PERMUTED and rank > 2:
        strides = _dense(shape, [axes[1], axes[0], *axes[2:]])
    elif layout == Layout.CHANNELS_LAST and rank > 2:
        strides = _dense(shape, [0, *axes[2:], 1])
    return Geometry(shape, tuple(strides), offset)
