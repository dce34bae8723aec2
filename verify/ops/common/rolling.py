"""A stencil with a square window that moves one pixel at a time, as most depthwise convolutions have.

A thread keeps the whole window's weights in registers and rolls down its strip, so that it loads each row once. Where
the lanes are channels it takes a few of them, and a few neighbouring columns.
"""

import functools
import math
from typing import NamedTuple

from verify.ops.common.product import Product, size_of
from verify.ops.common.stencil import moves, run_of, stencil_of

_IN_PACKS = {3: (4, 4), 5: (2, 4), 7: (2, 2)}  # by taps a side: the lanes and columns that registers hold
_BUSY_THREADS, _BUSY_NARROW_THREADS = 2**16, 2**18  # that a large GPU holds at once, with packs and without
_LEAST_WORK = 2**16  # multiply-adds that are worth a kernel of their own


class Roll(NamedTuple):
    """A thread's share. As in rolling.cu."""

    lanes: int
    columns: int
    rows: int


class Rolling(NamedTuple):
    product: Product  # as a `Stencil` arranges it
    roll: Roll

    @property
    def threads(self) -> int:
        (lane, near), (row,) = self.product.columns, self.product.rows
        shares = (-(-digit.size // share) for digit, share in zip((lane, near, row), self.roll, strict=True))
        return math.prod(shares) * size_of(self.product.batch)

    @property
    def parts(self) -> list[tuple[int, int]]:
        """The axes of the threads' sums for the weight's gradient, each as its size and its step in the weight."""
        (lane, near), (row,), (far, farthest) = self.product.columns, self.product.rows, self.product.batch
        shares = [(farthest, 1), (far, 1), (row, self.roll.rows), (near, self.roll.columns)]
        shares += [(digit, 1) for digit in (*self.product.depth, lane)]
        return [(-(-digit.size // share), digit.b) for digit, share in shares]


@functools.lru_cache(maxsize=4096)
def rolling_of(product: Product, packed: tuple[str, ...], aligned: bool) -> Rolling | None:
    """`packed` names the tensors of which a thread would load several lanes at once."""
    if product.work < _LEAST_WORK or not (stencil := stencil_of(product)) or not stencil.slides:
        return None
    arranged = stencil.product
    (_, near), (row,), (down, across) = arranged.columns, arranged.rows, arranged.depth
    if down.size != across.size or down.size not in _IN_PACKS or row.x or across.y:
        return None
    lanes, columns = _IN_PACKS[down.size]
    if not aligned or run_of(arranged, packed) % lanes:
        lanes, columns = 1, 1
    elif moves(near) != moves(across) or near.b or near.bias:
        return None
    threads = Rolling(arranged, Roll(lanes, columns, row.size)).threads
    strips = max(1, min((_BUSY_THREADS if lanes > 1 else _BUSY_NARROW_THREADS) // threads, row.size // down.size))
    return Rolling(arranged, Roll(lanes, columns, -(-row.size // strips)))
