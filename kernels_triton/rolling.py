"""Square windows that roll down an image (verify/ops/common/rolling.py). A thread takes LANES lanes of a few columns.

A tuple of rows holds them one after another. Number i is of the result that lies i rows above the one being read.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import store, widen
from kernels_triton._launch import Launch, kernel, planned
from kernels_triton._product import BIAS, OUT, SIZE, A, B, X, Y, zero_sums
from kernels_triton._strips import THREADS, geometry_of, lanes_at, moved, strip_of
from kernels_triton._windows import typed, within
from verify.ops.common.product import Product
from verify.ops.common.rolling import Roll, Rolling


@triton.jit
def _strip(
    digits: tl.tuple, threads: tl.tensor, height: tl.tensor, LANES: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tuple:
    """Each thread's number and corner, and how many rows and columns it has. One past the last has far fewer than 0."""
    thread = tl.program_id(0) * THREADS + tl.arange(0, THREADS)[:, None]
    corner, top, left = strip_of(thread, digits, height, LANES, COLUMNS)
    rows = tl.minimum(typed(digits[3], tl.int32)[SIZE] - top, height)
    return thread, corner, tl.where(thread < threads, rows, -THREADS), typed(digits[2], tl.int32)[SIZE] - left


@triton.jit
def _present(
    strip: tl.tuple, digits: tl.tuple, image: tl.tuple, number: tl.tensor, READ: tl.constexpr, TAPS: tl.constexpr
) -> tl.tensor:
    """Whether pixel READ of row `number` lies in the image, and under a window of the strip."""
    _, corner, rows, columns = strip
    y, x = corner[Y] + number * typed(digits[3], tl.int32)[Y], corner[X] + READ * typed(digits[7], tl.int32)[X]
    return (number < rows + TAPS - 1) & (columns + TAPS - 1 > READ) & within(y, x, image)


@triton.jit
def _pixels(
    data: tl.tensor, strip: tl.tuple, digits: tl.tuple, image: tl.tuple, number: tl.tensor, TAPS: tl.constexpr,
    LANES: tl.constexpr, COLUMNS: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    first, step = strip[1][A] + number * typed(digits[3], tl.int32)[A], typed(digits[7], tl.int32)[A]
    pixels: tl.tuple = ()
    for read in tl.static_range(COLUMNS + TAPS - 1):
        present = _present(strip, digits, image, number, read, TAPS)
        pixels += (tl.load(lanes_at(data, first + read * step, LANES), present, other=0),)
    return pixels


@kernel("out", "a", "b")
def _rolling_kernel(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, bias: tl.tensor, digits: tl.tuple, image: tl.tuple, threads: tl.int32,
    height: tl.int32, TAPS: tl.constexpr, LANES: tl.constexpr, COLUMNS: tl.constexpr, OMIT_OUTSIDE: tl.constexpr,
) -> None:  # fmt: skip
    _, lane, near, row, _, _, down, across = [typed(digit, tl.int32) for digit in digits]
    strip = _strip(digits, threads, height, LANES, COLUMNS)
    _, corner, rows, columns = strip
    coming = _pixels(a, strip, digits, image, 0, TAPS, LANES, COLUMNS)
    weights: tl.tuple = ()
    for tap in tl.static_range(TAPS * TAPS):
        at = moved(moved(corner, tap // TAPS, down), tap % TAPS, across)
        weights += (widen(tl.load(lanes_at(b, at[B], LANES), rows > 0, other=0)),)
    terms = zero_sums(out, THREADS, LANES)
    if bias is not None:
        terms = widen(tl.load(bias + corner[BIAS] + tl.arange(0, LANES)[None, :] * lane[BIAS], rows > 0, other=0))
    sums = (terms,) * (TAPS * COLUMNS)
    for number in tl.range(height + TAPS - 1, num_stages=1):
        pixels = [widen(pixel) for pixel in coming]
        coming = _pixels(a, strip, digits, image, number + 1, TAPS, LANES, COLUMNS)
        added: tl.tuple = ()
        for i in tl.static_range(TAPS * COLUMNS):
            total = terms if i < COLUMNS else sums[i - COLUMNS]
            for tap in tl.static_range(TAPS):
                more = total + pixels[i % COLUMNS + tap] * weights[i // COLUMNS * TAPS + tap]
                if OMIT_OUTSIDE:
                    more = tl.where(_present(strip, digits, image, number, i % COLUMNS + tap, TAPS), more, total)
                total = more
            added += (total,)
        sums = added
        done = number - (TAPS - 1)
        for column in tl.static_range(COLUMNS):
            address = lanes_at(out, corner[OUT] + done * row[OUT] + column * near[OUT], LANES)
            store(address, sums[(TAPS - 1) * COLUMNS + column], (done >= 0) & (done < rows) & (column < columns))


@triton.jit
def _upstream(
    grad: tl.tensor, strip: tl.tuple, digits: tl.tuple, number: tl.tensor, LANES: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tuple:
    _, corner, rows, columns = strip
    first, step = corner[OUT] + number * typed(digits[3], tl.int32)[OUT], typed(digits[2], tl.int32)[OUT]
    loaded: tl.tuple = ()
    for column in tl.static_range(COLUMNS):
        loaded += (
            tl.load(lanes_at(grad, first + column * step, LANES), (number < rows) & (column < columns), other=0),
        )
    return loaded


@kernel("parts", "a", "grad")
def _rolling_taps_kernel(
    parts: tl.tensor, a: tl.tensor, grad: tl.tensor, digits: tl.tuple, image: tl.tuple, threads: tl.int32,
    height: tl.int32, TAPS: tl.constexpr, LANES: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """The weight's gradient. Each thread writes its own sums."""
    strip = _strip(digits, threads, height, LANES, COLUMNS)
    thread, _, rows, columns = strip
    coming = _pixels(a, strip, digits, image, 0, TAPS, LANES, COLUMNS)
    coming_upstream = _upstream(grad, strip, digits, 0, LANES, COLUMNS)
    upstream = (zero_sums(parts, THREADS, LANES),) * (TAPS * COLUMNS)
    sums = (zero_sums(parts, THREADS, LANES),) * (TAPS * TAPS)
    for number in tl.range(height + TAPS - 1, num_stages=1):
        pixels = [widen(pixel) for pixel in coming]
        rolled: tl.tuple = ()
        for i in tl.static_range(TAPS * COLUMNS):
            rolled += (widen(coming_upstream[i]) if i < COLUMNS else upstream[i - COLUMNS],)
        upstream = rolled
        coming = _pixels(a, strip, digits, image, number + 1, TAPS, LANES, COLUMNS)
        coming_upstream = _upstream(grad, strip, digits, number + 1, LANES, COLUMNS)
        added: tl.tuple = ()
        for tap in tl.static_range(TAPS * TAPS):
            total, above = sums[tap], number - tap // TAPS
            for column in tl.static_range(COLUMNS):
                more = total + pixels[column + tap % TAPS] * upstream[tap // TAPS * COLUMNS + column]
                total = tl.where((above >= 0) & (above < rows) & (column < columns), more, total)
            added += (total,)
        sums = added
    lanes = typed(digits[1], tl.int32)[SIZE] // LANES
    for tap in tl.static_range(TAPS * TAPS):
        first = ((thread // lanes * (TAPS * TAPS) + tap) * lanes + thread % lanes) * LANES
        tl.store(lanes_at(parts, first, LANES), sums[tap], rows > 0)


@planned
def _plan(product: Product, roll: Roll, of_weight: bool, _dtype: torch.dtype, _biased: bool) -> Launch:
    function, threads = _rolling_taps_kernel if of_weight else _rolling_kernel, Rolling(product, roll).threads
    return Launch(
        function.aligned if roll.lanes > 1 else function.general,
        triton.cdiv(threads, THREADS.value),
        *(*geometry_of(product), threads, roll.rows, product.depth[0].size, roll.lanes, roll.columns),
        *(() if of_weight else (product.omit_outside,)),
    )


def rolling_product(
    out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, dtype: torch.dtype, product: Product, roll: Roll
) -> None:
    _plan(product, roll, False, dtype, bias is not None)(out, a, b, bias)


def rolling_taps(parts: Tensor, a: Tensor, grad: Tensor, dtype: torch.dtype, product: Product, roll: Roll) -> None:
    _plan(product, roll, True, dtype, False)(parts, a, grad)
