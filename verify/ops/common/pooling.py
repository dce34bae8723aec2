"""The geometry of max_pool2d: its output's shape, and the loops of its kernels."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from verify.ops.common.arguments import remembered
from verify.ops.common.layout import Layout, memory_order, merged

Ints = tuple[int, ...]


@remembered
def output_shape(x: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool) -> Ints:
    if len(x) not in (3, 4) or any(size == 0 for size in x[-3:]):
        raise RuntimeError(
            f"Expected 3D or 4D (batch mode) tensor with optional 0 dim batch size for input, but got: {list(x)}"
        )
    for name, values in (("kernel size", kernel), ("stride", stride), ("dilation", dilation)):
        if values[0] < 1 or values[1] < 1:
            raise RuntimeError(f"{name} should be greater than zero, but got {list(values)}")
    sides = []
    for size, taps, step, pad, spacing in zip(x[-2:], kernel, stride, padding, dilation, strict=True):
        if not 0 <= pad <= taps // 2:
            raise RuntimeError(f"pad should be from 0 to half of kernel size, but got pad={pad}, kernel_size={taps}")
        count = (size + 2 * pad - spacing * (taps - 1) - 1 + (step - 1 if ceil_mode else 0)) // step + 1
        # A last window that would begin in the padding is left out.
        sides.append(count - 1 if ceil_mode and (count - 1) * step >= size + pad else count)
    if sides[0] < 1 or sides[1] < 1:
        raise RuntimeError(f"Given input size: {list(x)}. Calculated output size: {sides}. Output size is too small")
    return (*x[:-2], *sides)


class Side(NamedTuple):
    """The windows along the height or the width. `Side` in max_pool2d.cu."""

    pixels: int
    windows: int
    taps: int
    stride: int
    padding: int
    dilation: int
    step: int  # from pixel to pixel of x in the forward pass; from window to window of the gradient in the backward
    index_step: int  # from window to window of the indices


@remembered
def sides(x: Ints, out: Ints, settings: Sequence[Ints], steps: Ints, index_steps: Ints) -> tuple[Side, ...]:
    return tuple(Side._make(each[i] for each in (x, out, *settings, steps, index_steps)) for i in (-2, -1))


class Planes(NamedTuple):
    """The slowest axis, if windows do not move along it. A thread finds its window once for several planes."""

    size: int
    step: int
    index_step: int
    together: int = 8  # that a thread takes: this many, or 1

    def for_windows(self, down: Side, across: Side) -> "Planes":
        """A warp of a narrow image walks many rows of each plane. With long strides they would not stay in L1."""
        is_narrow = across.step == 1 and across.windows < 8 and down.stride * across.stride > 25
        return self._replace(together=1) if is_narrow else self


@functools.lru_cache(maxsize=4096)
def pixel_loop(shape: Ints, written: Ints, steps: Ints, index_steps: Ints) -> tuple[Layout, Planes]:
    """Over a dense tensor in memory order. Its tensors: where the images begin that `steps` and `index_steps` are the
    strides of, then the row, then the column."""
    lead = (0,) * (len(shape) - 2)
    strides = [(*steps[:-2], 0, 0), (*index_steps[:-2], 0, 0), (*lead, 1, 0), (*lead, 0, 1)]
    loop = merged(shape, strides, memory_order(written, range(len(shape))))
    step, index_step, *moves = (each[-1] for each in loop.strides)
    if len(loop.sizes) == 1 or any(moves):
        return loop, Planes(1, 0, 0)
    return Layout(loop.sizes[:-1], tuple(each[:-1] for each in loop.strides)), Planes(loop.sizes[-1], step, index_step)


@functools.lru_cache(maxsize=4096)
def pack_loop(x: Ints, x_strides: Ints, pooled: Ints, pooled_strides: Ints, pack: int) -> Layout | None:
    """For 2x2 windows side by side: over the packs of 16 bytes in every other row of x. None if there are no such.

    Its tensors: x, then the pooled one, then a contiguous tensor of x's shape.
    """
    strides = [stride for size, stride in zip(x[:-1], x_strides, strict=False) if size > 1]
    if x_strides[-1] != 1 or x[-2] % 2 or any(each % pack for each in (x[-1], *strides)):
        return None
    dense = (x[-3] * x[-2] * x[-1], x[-2] * x[-1], x[-1])[1 - len(x) :]
    rows = [
        (*x_strides[:-2], 2 * x_strides[-2], pack),
        (*pooled_strides[:-1], pack // 2 * pooled_strides[-1]),
        (*dense[:-1], 2 * dense[-1], pack),
    ]
    return merged((*pooled[:-1], x[-1] // pack), rows, reversed(range(len(x))))
