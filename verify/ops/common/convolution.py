"""The geometry of a convolution: its output's shape, and each of its passes as a `Product`."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from verify.ops.common.arguments import remembered
from verify.ops.common.product import Axis, Digit, Product, axis
from verify.ops.common.windows import MAX_SIDE

Ints = tuple[int, ...]

_RUN = 16  # the least that the kernels make use of


@remembered
def output_shape(x: Ints, weight: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Ints:
    if len(x) != 4:
        raise RuntimeError(f"Expected 3D (unbatched) or 4D (batched) input to conv2d, but got input of size: {list(x)}")
    if len(weight) != 4 or weight[2] < 1 or weight[3] < 1:
        raise RuntimeError(f"Expected a 4D weight with a kernel of at least 1x1, but got weight of size {list(weight)}")
    for name, values in (("stride", stride), ("dilation", dilation), ("groups", (groups,))):
        if values[0] < 1 or values[-1] < 1:
            raise RuntimeError(f"non-positive {name} is not supported")
    if any(each < 0 for each in padding):
        raise RuntimeError("negative padding is not supported")
    if weight[0] < groups or weight[0] % groups:
        raise RuntimeError(
            f"Given groups={groups}, expected weight to be at least {groups} and divisible by {groups} at dimension 0, "
            f"but got weight of size {list(weight)} instead"
        )
    if x[1] != weight[1] * groups:
        raise RuntimeError(
            f"Given groups={groups}, weight of size {list(weight)}, expected input{list(x)} to have "
            f"{weight[1] * groups} channels, but got {x[1]} channels instead"
        )
    height, width = x[2] + padding[0] + padding[2], x[3] + padding[1] + padding[3]
    high, wide = dilation[0] * (weight[2] - 1) + 1, dilation[1] * (weight[3] - 1) + 1
    if height < high or width < wide:
        raise RuntimeError(
            f"Calculated padded input size per channel: ({height} x {width}). Kernel size: ({high} x {wide}). "
            "Kernel size can't be greater than actual input size"
        )
    if (x[2] == 0 or x[3] == 0) and x[0] != 0 and x[1] != 0:
        raise RuntimeError(f"Only zero batch or zero channel inputs are supported, but got input shape: {list(x)}")
    if height > MAX_SIDE or width > MAX_SIDE:
        raise NotImplementedError(f"conv2d(): a padded image may be at most {MAX_SIDE} pixels high or wide")
    # torch gives no output channels for no input channels.
    return x[0], weight[0] if x[1] != 0 else 0, (height - high) // stride[0] + 1, (width - wide) // stride[1] + 1


class Convolution(NamedTuple):
    """The shapes and strides of input `x`, weight `w` and output `y` (or of their gradients), and the arguments."""

    x_shape: Ints
    x: Ints
    w_shape: Ints
    w: Ints
    y_shape: Ints
    y: Ints
    stride: Ints
    padding: Ints  # above and to the left
    dilation: Ints
    groups: int


def _along(side: int, size: int, image_stride: int, step: int, **others: int) -> Digit:
    """A digit that moves `step` pixels down (side 0) or right (side 1) in the image `a`."""
    return Digit(size, a=step * image_stride, y=0 if side else step, x=step if side else 0, **others)


def _product(
    batch: Digit, rows: list[Digit], columns: Digit, depth: list[Digit], origin: Digit, image: Ints
) -> Product:
    bounds = list(image)
    for side, name in enumerate("yx"):
        reaches = [(digit.size - 1) * getattr(digit, name) for digit in rows + depth]
        least, most = (getattr(origin, name) + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        if least >= 0 and most < image[side]:
            # No window leaves the image this way. Without the check, digits may merge and be read as vectors.
            rows, depth, (origin,) = ([each._replace(**{name: 0}) for each in part] for part in (rows, depth, [origin]))
            bounds[side] = 1
    rows, depth = (sorted(digits, key=lambda digit: abs(digit.a) or math.inf) for digits in (rows, depth))
    product = Product(axis([batch]), axis(rows), axis([columns]), axis(depth), origin, (bounds[0], bounds[1]))
    access = product.access("a")
    return replace(product, depth=_channels_first(product.depth)) if access.across and access.side_run < 8 else product


def _channels_first(digits: Axis) -> Axis:
    """A thread that takes a run of channels checks its position in the image once for them all."""
    return tuple(sorted(digits, key=lambda digit: bool(digit.y or digit.x or digit.size % _RUN)))


def _top_left(c: Convolution) -> Digit:
    top, left = c.padding
    return Digit(1, a=-top * c.x[2] - left * c.x[3], y=-top, x=-left)


@functools.lru_cache(maxsize=4096)
def output_product(c: Convolution, bias: int) -> Product:
    """Rows are output pixels, columns are filters, and depth runs through a window of x."""
    filters, channels = c.y_shape[1] // c.groups, c.w_shape[1]
    pixels = [_along(i, c.y_shape[2 + i], c.x[2 + i], c.stride[i], out=c.y[2 + i]) for i in (1, 0)]
    taps = [_along(i, c.w_shape[2 + i], c.x[2 + i], c.dilation[i], b=c.w[2 + i]) for i in (1, 0)]
    return _product(
        Digit(c.groups, channels * c.x[1], filters * c.w[0], filters * c.y[1], filters * bias),
        [*pixels, Digit(c.x_shape[0], a=c.x[0], out=c.y[0])],
        Digit(filters, b=c.w[0], out=c.y[1], bias=bias),
        [*taps, Digit(channels, c.x[1], c.w[1])],
        _top_left(c),
        c.x_shape[2:],
    )


@functools.lru_cache(maxsize=4096)
def weight_product(c: Convolution) -> Product:
    """Rows run through a window of x, columns are filters, and depth is the output pixels."""
    filters, channels = c.w_shape[0] // c.groups, c.w_shape[1]
    pixels = [_along(i, c.y_shape[2 + i], c.x[2 + i], c.stride[i], b=c.y[2 + i]) for i in (1, 0)]
    taps = [_along(i, c.w_shape[2 + i], c.x[2 + i], c.dilation[i], out=c.w[2 + i]) for i in (1, 0)]
    product = _product(
        Digit(c.groups, channels * c.x[1], filters * c.y[1], filters * c.w[0]),
        [*taps, Digit(channels, a=c.x[1], out=c.w[1])],
        Digit(filters, b=c.y[1], out=c.w[0]),
        [*pixels, Digit(c.x_shape[0], c.x[0], c.y[0])],
        _top_left(c),
        c.x_shape[2:],
    )
    rows = product.rows if product.access("a").across else _channels_first(product.rows)
    return replace(product, rows=rows, partial_sums=2 * product.partial_sums)  # for a wave of the widest tiles


def _phases(c: Convolution, side: int) -> Iterator[tuple[Digit, Digit, Digit]]:
    """Input pixels a whole stride apart meet the same taps. For each such set: its pixels, its taps, their origin."""
    stride, dilation, x, w, y = c.stride[side], c.dilation[side], c.x[2 + side], c.w[2 + side], c.y[2 + side]
    period = stride // math.gcd(stride, dilation)
    for tap in range(min(period, c.w_shape[2 + side])):
        back, first = divmod(tap * dilation - c.padding[side], stride)
        pixels, taps = len(range(first, c.x_shape[2 + side], stride)), len(range(tap, c.w_shape[2 + side], period))
        yield (
            _along(side, pixels, y, 1, out=stride * x),
            _along(side, taps, y, -period * dilation // stride, b=period * w),
            _along(side, 1, y, -back, b=tap * w, out=first * x),
        )


@functools.lru_cache(maxsize=1024)
def input_products(c: Convolution) -> tuple[Product, ...]:
    """Rows are input pixels, columns are channels, and depth runs through a window of y. Some pixels may be in none."""
    filters, channels = c.w_shape[0] // c.groups, c.w_shape[1]
    products = []
    for down, across in itertools.product(_phases(c, 0), _phases(c, 1)):
        product = _product(
            Digit(c.groups, filters * c.y[1], filters * c.w[0], channels * c.x[1]),
            [across[0], down[0], Digit(c.x_shape[0], a=c.y[0], out=c.x[0])],
            Digit(channels, b=c.w[1], out=c.x[1]),
            [across[1], down[1], Digit(filters, c.y[1], c.w[0])],
            Digit(1, *map(sum, zip(down[2][1:], across[2][1:], strict=True))),
            c.y_shape[2:],
        )
        products.append(replace(product, omit_outside=True))
    return tuple(products)
