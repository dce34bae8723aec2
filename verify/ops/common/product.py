"""The one sum that every pass of matmul, linear and conv2d comes down to.

    out[batch, row, column] = bias + sum over depth of a[batch, row, depth] * b[batch, column, depth]

Each index is a mixed-radix number whose digits carry strides. So any view, a broadcast that is to be summed, and the
windows of an image are all read where they lie.
"""

import functools
import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from verify.ops.common.arguments import accumulator
from verify.ops.common.binding import Function
from verify.ops.common.replay import setting

# Below this, 32 bits hold twice any index, even one that is rounded up to whole tiles.
SHORT_REACH = 2**30 - 2**20
MAX_DIGITS = 20  # `kMaxDigits` in product.cuh

# A product with few outputs would leave the card idle, so its depth is cut into parts that are summed afterwards.
SPLIT_DEPTH = 512
_LEAST_SPLITS = 4


class Digit(NamedTuple):
    """What one step adds to each tensor's offset, and to the position in the image that `a` may be."""

    size: int
    a: int = 0
    b: int = 0
    out: int = 0
    bias: int = 0
    y: int = 0
    x: int = 0


Axis = tuple[Digit, ...]  # the fastest digit first

UNIT = Digit(1)


def axis(digits: Iterable[Digit]) -> Axis:
    """The same walk in the fewest digits."""
    kept: list[Digit] = []
    for digit in digits:
        if digit.size == 0:
            return (Digit(0),)
        if kept and follows(digit, kept[-1]):
            kept[-1] = kept[-1]._replace(size=kept[-1].size * digit.size)
        elif digit.size > 1:
            kept.append(digit)
    return tuple(kept)


def follows(slow: Digit, fast: Digit) -> bool:
    return slow[1:] == tuple(step * fast.size for step in fast[1:])


def fastest_digit(digits: Axis) -> Digit:
    return digits[0] if digits else UNIT


def size_of(digits: Axis) -> int:
    return math.prod(digit.size for digit in digits)


class Access(NamedTuple):
    """How a tensor's matrices are best read. The sides of `out` are its rows, and its depths are its columns."""

    across: bool  # neighbouring rows (of b: columns) lie closer together than neighbouring depths
    run: int  # depth comes in aligned, contiguous runs of this many elements, up to `longest_run`
    side_run: int  # and so do rows (of b: columns)


@dataclass(frozen=True, eq=False)
class Product:
    batch: Axis
    rows: Axis
    columns: Axis
    depth: Axis
    origin: Digit = UNIT
    image: tuple[int, int] = (1, 1)  # `a` is zero where y and x are outside this height and width
    omit_outside: bool = False  # such terms are absent, not zero: an infinite b does not make them NaN
    partial_sums: int = 2**21  # about two tiles a multiprocessor, and 8 MiB of float32
    split_depth: int = SPLIT_DEPTH  # the least of a part
    given_splits: int | None = None  # where a backend wants fewer
    longest_run: int = 8  # elements that are ever read at once

    @functools.cached_property
    def outputs(self) -> int:
        return size_of(self.batch + self.rows + self.columns)

    @property
    def work(self) -> int:
        return self.outputs * size_of(self.depth)

    @functools.cached_property
    def splits(self) -> int:
        padded = size_of(self.batch) * math.prod(-(-size_of(side) // 64) * 64 for side in (self.rows, self.columns))
        splits = min(self.partial_sums // max(padded, 1), size_of(self.depth) // self.split_depth)
        return self.given_splits or (splits if splits >= _LEAST_SPLITS else 1)

    @functools.cached_property
    def reach(self) -> int:
        """No index or offset is larger."""
        digits = (self.origin, *self.batch, *self.rows, *self.columns, *self.depth)
        reaches = [sum(digit.size * abs(digit[field]) for digit in digits) for field in range(1, len(UNIT))]
        return max(*reaches, self.outputs * self.splits, size_of(self.depth), *self.image)

    def turned(self) -> "Product":
        """Of matrices: with a and b in each other's places, and so the rows and the columns."""
        axes = self.batch, self.columns, self.rows, self.depth
        batch, rows, columns, depth = (tuple(digit._replace(a=digit.b, b=digit.a) for digit in each) for each in axes)
        return replace(self, batch=batch, rows=rows, columns=columns, depth=depth)

    def access(self, tensor: str) -> Access:
        side = self.columns if tensor == "b" else self.rows
        depth = self.columns if tensor == "out" else self.depth
        others = self.origin, *self.batch
        if tensor == "out":
            across = bool(side) and (not depth or side[0].out < depth[0].out)
        else:
            across = _scatter(side, tensor) < _scatter(depth, tensor)
        most = self.longest_run
        return Access(across, _run(depth, others + side, tensor, most), _run(side, others + depth, tensor, most))

    @functools.cached_property
    def packed(self) -> bytes:
        """As `Product` in product.cuh."""
        digits: list[Digit] = []
        head = b""
        for each in (self.batch, self.rows, self.columns, self.depth):
            head += struct.pack("qii", size_of(each), len(digits), len(each))
            digits += each
        if len(digits) > MAX_DIGITS:
            raise RuntimeError(f"tensor has too many (>{MAX_DIGITS}) dims")
        head += struct.pack("4q2i2q2I", *self.origin[1:], self.splits, self.reach, *self.image)
        head += struct.pack("10i", *self.access("a"), *self.access("b"), *self.access("out"), self.omit_outside)
        return head + b"".join(struct.pack("5q2i", *digit) for digit in digits + [UNIT] * (MAX_DIGITS - len(digits)))


def _run(digits: Axis, others: Axis, tensor: str, most: int) -> int:
    run, rest = 1, list(digits)
    while rest and run % most and getattr(rest[0], tensor) == run and not (tensor == "a" and (rest[0].y or rest[0].x)):
        run *= rest.pop(0).size
    return math.gcd(most, run, *(getattr(digit, tensor) for digit in (*rest, *others)))


def _scatter(digits: Axis, operand: str) -> float:
    """How many lines of 32 elements a warp touches along this axis, for each element that it gets."""
    offsets = [0]
    for digit in digits:
        offsets = [at + n * getattr(digit, operand) for n in range(min(digit.size, 32)) for at in offsets][:32]
    return len({at // 32 for at in offsets}) / max(len(offsets), 1)


def matmul_allows_tf32(x: Tensor) -> bool:
    if x.dtype is not torch.float32 or not x.is_cuda:
        return False
    return setting(lambda: torch.backends.cuda.matmul.fp32_precision) == "tf32"


def multiply(
    launcher: Function, product: Product, out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, tf32: bool
) -> None:
    if product.outputs:
        splits = product.splits
        parts = None if splits == 1 else out.new_empty(splits * product.outputs, dtype=accumulator(out.dtype))
        launcher(out, parts, a, b, bias, out.dtype, product, tf32)
