"""How the threads of a stencil share its result. verify/ops/common/stencil.py orders the digits."""

import triton
import triton.language as tl

from kernels_triton._common import Axes, hidden, multiple
from kernels_triton._product import BIAS, OUT, SIZE, A, B, X, Y
from kernels_triton._windows import typed
from verify.ops.common.product import Product

THREADS = tl.constexpr(128)


def geometry_of(product: Product) -> tuple[Axes, tuple[int, ...]]:
    digits = (product.origin, *product.columns, *product.rows, *product.batch, *product.depth)
    return tuple(map(hidden, digits)), hidden(product.image)


@triton.jit
def moved(at: tl.tuple, times: tl.tensor, digit: tl.tuple) -> tl.tuple:
    return (
        times, at[A] + times * digit[A], at[B] + times * digit[B], at[OUT] + times * digit[OUT],
        at[BIAS] + times * digit[BIAS], at[Y] + times * digit[Y], at[X] + times * digit[X],
    )  # fmt: skip


@triton.jit
def lanes_at(data: tl.tensor, offset: tl.tensor, LANES: tl.constexpr) -> tl.tensor:
    return data + multiple(offset, LANES) + tl.arange(0, LANES)[None, :]


@triton.jit
def strip_of(
    thread: tl.tensor, digits: tl.tuple, rows: tl.tensor, LANES: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tuple:
    """The corner, first row and first column of a thread that takes so many rows, lanes and columns."""
    corner, lane, near, row, far, farthest, _, _ = [typed(digit, tl.int32) for digit in digits]
    lanes, nears, strips = lane[SIZE] // LANES, tl.cdiv(near[SIZE], COLUMNS), tl.cdiv(row[SIZE], rows)
    corner, thread = moved(corner, thread % lanes * LANES, lane), thread // lanes
    left, thread = thread % nears * COLUMNS, thread // nears
    top, thread = thread % strips * rows, thread // strips
    corner = moved(moved(corner, left, near), top, row)
    return moved(moved(corner, thread % far[SIZE], far), thread // far[SIZE], farthest), top, left
