"""Index arithmetic for conv2d and max_pool2d, which do so much of it that 32 bits are worth having."""

import triton
import triton.language as tl

from kernels_triton._common import hidden, shown
from kernels_triton._matrices_hopper import map_of
from kernels_triton._product import Tiling, digits_of
from verify.ops.common.product import SHORT_REACH, UNIT, Digit, Product, axis, fastest_digit, size_of


def index_type(reach: int) -> tl.dtype:
    return tl.int32 if reach < SHORT_REACH else tl.int64


@triton.jit
def typed(numbers: tl.tuple, INDEX: tl.constexpr) -> tl.tuple:
    return [shown(number, INDEX) for number in numbers]


@triton.jit
def _quotient(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Neither is negative, which spares a third of the instructions."""
    return (index.to(tl.uint32) // size.to(tl.uint32)).to(tl.int32) if index.dtype == tl.int32 else index // size


@triton.jit
def counted(index: tl.tensor, digits: tl.tuple) -> tl.tuple:
    """The three digits of `index`, in its type. Field 0 is a digit's size."""
    fast, middle = typed(digits[0], index.dtype)[0], typed(digits[1], index.dtype)[0]
    rest = _quotient(index, fast)
    last = _quotient(rest, middle)
    return index - rest * fast, rest - last * middle, last


@triton.jit
def advanced(count: tl.tuple, by: tl.tuple, digits: tl.tuple) -> tl.tuple:
    """The sum of two numbers that are `counted`, with no division."""
    fast, middle = typed(digits[0], by[0].dtype)[0], typed(digits[1], by[0].dtype)[0]
    first = count[0] + by[0]
    second = count[1] + by[1] + (first >= fast)
    third = count[2] + by[2] + (second >= middle)
    return first - (first >= fast) * fast, second - (second >= middle) * middle, third


@triton.jit
def weighed(count: tl.tuple, digits: tl.tuple, FIELD: tl.constexpr) -> tl.tensor:
    """The sum of one field over the digits of a number that is `counted`."""
    steps = [typed(digit, count[0].dtype)[FIELD] for digit in digits]
    return count[0] * steps[0] + count[1] * steps[1] + count[2] * steps[2]


@triton.jit
def place(index: tl.tensor, digits: tl.tuple, FIELD: tl.constexpr) -> tl.tensor:
    return weighed(counted(index, digits), digits, FIELD)


@triton.jit
def within(y: tl.tensor, x: tl.tensor, image: tl.tuple) -> tl.tensor:
    UNSIGNED: tl.constexpr = tl.uint32 if y.dtype == tl.int32 else tl.uint64
    height, width = typed(image, y.dtype)
    return (y.to(UNSIGNED) < height.to(UNSIGNED)) & (x.to(UNSIGNED) < width.to(UNSIGNED))


def layout_of(product: Product, tiling: Tiling) -> tuple:
    """The digits of the rows, the columns, the depth and the group; the origin; the image's sides; and the counts of
    the rows, of the depths, and of those in each part."""
    depth, fields = size_of(product.depth), len(Digit._fields)
    return (
        digits_of(product.rows, 3, fields),
        *digits_of(product.columns, 1, fields),
        digits_of(product.depth if depth else (), 3, fields),
        *digits_of(product.batch, 1, fields),
        hidden(product.origin),
        hidden(product.image),
        hidden((size_of(product.rows), depth, triton.cdiv(depth, product.splits * tiling.depth) * tiling.depth)),
    )


def filters_map(product: Product) -> tuple[list[int], list[int], bool] | None:
    """As `map_of` gives it, if a step's depths are evenly spaced in b, which is in packs. A matrix of one such run of
    depths begins at each pack."""
    run, *others = axis(Digit(digit.size, b=digit.b) for digit in product.depth) or (UNIT,)
    if others and run.size % 64:
        return None
    return map_of("b", Digit(product.reach // 8 + 1, b=8), fastest_digit(product.columns), run)
