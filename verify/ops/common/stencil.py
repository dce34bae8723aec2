"""A convolution with few channels in a group, as a depthwise one has, arranged for threads that need no tiles.

Any digit of the result may then go anywhere. Neighbouring threads take the one along which the result is contiguous,
its lanes. Each thread takes a strip of rows that share their weights.
"""

import functools
import math
from dataclasses import dataclass, replace

from verify.ops.common.product import SHORT_REACH, UNIT, Digit, Product, fastest_digit, size_of

MOST_FILTERS = 4  # in a group
TAPS_AT_ONCE = 9  # that a thread sums for the weight's gradient. `kTapsAtOnce` in stencil.cu
_MOST_TAPS = 1024
_BUSY_BLOCKS = 2048
_LEAST_TERMS = 4096  # that pay for a block


@dataclass(frozen=True, eq=False)
class Stencil:
    """In `product` the columns are the lanes and the next digit, and the depth is the taps down and across."""

    product: Product
    run: int  # of both operands and the result
    slides: bool  # a tap down is a row down


def moves(digit: Digit) -> tuple[int, int, int]:
    return digit.a, digit.y, digit.x


def run_of(arranged: Product, tensors: tuple[str, ...]) -> int:
    """These tensors have their lanes in aligned, contiguous runs of so many, up to 8."""
    lane, *others = *arranged.columns, *arranged.rows, *arranged.batch, *arranged.depth, arranged.origin
    if lane.y or lane.x or any(getattr(lane, tensor) != 1 for tensor in tensors):
        return 1
    return math.gcd(8, lane.size, *(getattr(digit, tensor) for digit in others for tensor in tensors))


def _forwards(taps: list[Digit], origin: Digit) -> tuple[list[Digit], Digit]:
    """The same taps, each digit walked so that it moves on in `a`."""
    for tap in taps:
        if tap.a < 0:
            origin = Digit(1, *(at + (tap.size - 1) * step for at, step in zip(origin[1:], tap[1:], strict=True)))
    return [Digit(tap.size, *(-step for step in tap[1:])) if tap.a < 0 else tap for tap in taps], origin


@functools.lru_cache(maxsize=4096)
def stencil_of(product: Product) -> Stencil | None:
    if size_of(product.columns) > MOST_FILTERS or len(product.depth) > 2 or size_of(product.depth) > _MOST_TAPS:
        return None
    if not product.work or product.reach >= SHORT_REACH:
        return None
    taps, origin = _forwards([*product.depth, UNIT, UNIT][:2], product.origin)
    lane, *others = sorted(product.batch + product.rows + product.columns, key=lambda digit: digit.out) or [UNIT]

    def slides(digit: Digit) -> bool:
        return any(tap.size > 1 and moves(tap) == moves(digit) for tap in taps)

    sharing = [digit for digit in others if not (digit.b or digit.bias)]
    strip = max(sharing, key=lambda digit: (min(digit.size, 7), slides(digit), digit.y), default=UNIT)
    near, *far = [digit for digit in others if digit is not strip] + [UNIT] * 4
    if far[2] is not UNIT:
        return None
    taps.sort(key=lambda tap: moves(tap) != moves(strip))
    arranged = replace(product, batch=tuple(far[:2]), rows=(strip,), columns=(lane, near), depth=tuple(taps))
    arranged = replace(arranged, origin=origin)
    return Stencil(arranged, run_of(arranged, ("a", "b", "out")), slides(strip))


@functools.lru_cache(maxsize=4096)
def tap_sums_of(product: Product) -> tuple[Product, int] | None:
    """For the weight's gradient: the product with its pixels split, and how many neighbouring groups a block takes."""
    groups, filters, taps = map(size_of, (product.batch, product.columns, product.rows))
    if filters > MOST_FILTERS or taps > _MOST_TAPS or not product.work or product.reach >= SHORT_REACH:
        return None
    pixels = tuple(sorted(product.depth, key=lambda digit: abs(digit.a)))
    lanes = 32 if groups >= 16 and product.batch[0].a < abs(fastest_digit(pixels).a) else 1
    blocks = -(-groups // lanes) * filters * -(-taps // TAPS_AT_ONCE)
    splits = max(1, min(_BUSY_BLOCKS // blocks, size_of(pixels) * lanes // _LEAST_TERMS))
    return replace(product, depth=pixels, given_splits=splits), lanes
