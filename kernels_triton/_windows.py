"""Index arithmetic for conv2d and max_pool2d, which do so much of it that 32 bits are worth having."""

import triton
import triton.language as tl

from kernels_triton._common import shown


def index_type(reach: int) -> tl.dtype:
    """With room for the masked lanes of a last tile, whose offsets may then wrap around unharmed."""
    return tl.int32 if reach < 2**30 else tl.int64


@triton.jit
def typed(numbers: tl.tuple, INDEX: tl.constexpr) -> tl.tuple:
    return [shown(number).to(INDEX) for number in numbers]


@triton.jit
def _quotient(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Neither is negative, which spares a third of the instructions."""
    return (index.to(tl.uint32) // size.to(tl.uint32)).to(tl.int32) if index.dtype == tl.int32 else index // size


@triton.jit
def place(index: tl.tensor, digits: tl.tuple, FIELD: tl.constexpr) -> tl.tensor:
    """The sum of one field over the three digits of `index`, in the type of `index`. Field 0 is a digit's size."""
    fast, middle, slow = typed(digits[0], index.dtype), typed(digits[1], index.dtype), typed(digits[2], index.dtype)
    rest = _quotient(index, fast[0])
    last = _quotient(rest, middle[0])
    return (index - rest * fast[0]) * fast[FIELD] + (rest - last * middle[0]) * middle[FIELD] + last * slow[FIELD]


@triton.jit
def within(y: tl.tensor, x: tl.tensor, image: tl.tuple) -> tl.tensor:
    return (y.to(tl.uint32) < shown(image[0]).to(tl.uint32)) & (x.to(tl.uint32) < shown(image[1]).to(tl.uint32))
