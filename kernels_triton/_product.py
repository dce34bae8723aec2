"""What the kernels for a `Product` share: the order of tiles, the dot, and a depth that is cut into parts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import Axes, hidden, locate, widen
from kernels_triton._launch import Launch, all_aligned, kernel, planned
from verify.ops.common.binding import Function
from verify.ops.common.card import Card, card
from verify.ops.common.product import UNIT, Digit, Product, axis, size_of

# The fields of a `Digit`.
SIZE, A, B, OUT, BIAS, Y, X = (tl.constexpr(index) for index in range(len(Digit._fields)))

_SUMS = 2048  # that a program of the join reads at once
_JOINING_TIME = 5000  # ns


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    splits: int = 2**31  # at most

    def count(self, product: Product) -> int:
        across = triton.cdiv(size_of(product.rows), self.rows) * triton.cdiv(size_of(product.columns), self.columns)
        return across * size_of(product.batch) * min(self.splits, product.splits)

    def suits(self, product: Product, card: Card) -> bool:
        """Large tiles pay where they are more than half full and reach half of the multiprocessors."""
        full = 2 * size_of(product.rows) > self.rows and 2 * size_of(product.columns) > self.columns
        return full and 2 * self.count(product) >= card.multiprocessors


SMALL = Tiling(32, 32, 32, 4, 1)


def digits_of(digits: Iterable[Digit], least: int, fields: int) -> Axes:
    """The first `fields` of each digit. Short axes are padded, to share their code."""
    given = list(digits)
    return tuple(hidden(digit[:fields]) for digit in given + [UNIT] * (least - len(given)))


@triton.jit
def banded(tile: tl.tensor, row_tiles: tl.tensor, column_tiles: tl.tensor, BAND: tl.constexpr = 16) -> tl.tuple:
    """Tiles that run together lie in a band of rows, so that they find each other's operands in L2."""
    first = tile // (BAND * column_tiles) * BAND
    within = tile % (BAND * column_tiles)
    height = tl.minimum(row_tiles - first, BAND)
    return first + within % height, within // height


@triton.jit
def zero_sums(operand: tl.tensor, HEIGHT: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    return tl.zeros([HEIGHT, WIDTH], tl.float64 if operand.dtype.element_ty == tl.float64 else tl.float32)


@triton.jit
def add_product(sums: tl.tensor, left: tl.tensor, right: tl.tensor, TF32: tl.constexpr) -> tl.tensor:
    return tl.dot(left, right, sums, input_precision="tf32" if TF32 else "ieee", out_dtype=sums.dtype)


@kernel()
def _sum_parts_kernel(
    out: tl.tensor, parts: tl.tensor, bias: tl.tensor, count: tl.int64, splits: tl.int64, first: tl.int64,
    axes: tl.tuple, BLOCK: tl.constexpr, PARTS: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    sums = zero_sums(parts, PARTS, BLOCK)
    for start in range(0, splits, PARTS):
        part = start + tl.arange(0, PARTS)[:, None]
        sums += tl.load(parts + part * count + index[None, :], (part < splits) & (index[None, :] < count), other=0)
    total = tl.sum(sums, 0)
    if bias is not None:
        total += widen(tl.load(bias + locate(index, axes, BIAS - 1), index < count, other=0))
    tl.store(out + first + locate(index, axes, OUT - 1), total.to(out.dtype.element_ty), index < count)


def _sides(product: Product) -> tuple[str, ...]:
    """In the order of the output's memory, the fastest first."""
    return ("rows", "columns", "batch") if product.access("out").across else ("columns", "rows", "batch")


def into_parts(product: Product) -> Product:
    """The same product, written with no gaps and no bias."""
    stride = 1
    axes: dict[str, Any] = {}
    for side in _sides(product):
        axes[side] = ()
        for digit in getattr(product, side):
            axes[side] += (digit._replace(out=stride, bias=0),)
            stride *= digit.size
    return replace(product, **axes, origin=product.origin._replace(out=0))


class Problem(NamedTuple):
    product: Product
    dtype: torch.dtype
    aligned: bool
    tf32: bool
    card: Card


def quickest(
    tilings: Mapping[Tiling, tuple[int, int]], problem: Problem, reading: Callable[[Tiling], float] = lambda _: 0
) -> Tiling:
    """Of tilings with the time of a step and of the rest of a tile, each with its depth whole or split.

    `reading` the operands overlaps with that, but not wholly. One that has a single warpgroup and few stages keeps its
    pace only beside another on its multiprocessor.
    """
    product, processors, times = problem.product, problem.card.multiprocessors, {}
    for tiling, (step, rest) in tilings.items():
        tiles, together = replace(tiling, splits=1).count(product), 2 if (tiling.warps, tiling.stages) == (4, 3) else 1
        for splits in {1, max(1, min(together * processors // tiles, product.splits, tiling.splits))}:
            each = triton.cdiv(size_of(product.depth), tiling.depth * splits) * step + rest
            waves = triton.cdiv(tiles * splits, processors * together) * together
            joining = _JOINING_TIME if splits > 1 else 0
            times[replace(tiling, splits=splits)] = ((waves * each) ** 4 + reading(tiling) ** 4) ** 0.25 + joining
    return min(times, key=times.__getitem__)


def product_launcher(choose: Callable[[Problem], Tiling], plan: Callable[[Problem, Tiling], Function]) -> Function:
    """The launcher of any product. What `plan` returns launches its tiles."""

    @planned
    def launches(product: Product, dtype: torch.dtype, aligned: bool, tf32: bool, gpu: int, _biased: bool) -> tuple:
        problem = Problem(product, dtype, aligned, tf32, card(gpu))
        tiling = choose(problem)
        product = replace(product, given_splits=min(tiling.splits, product.splits))
        if product.splits == 1:
            return plan(problem._replace(product=product), tiling), None
        count, together = product.outputs, 4 if product.splits <= 8 else 16
        digits = [digit._replace(a=0, b=0, y=0, x=0) for side in _sides(product) for digit in getattr(product, side)]
        axes = digits_of(axis(digits), 2, BIAS.value + 1)
        settled = count, product.splits, product.origin.out, axes, _SUMS // together, together
        total = Launch(_sum_parts_kernel.general, triton.cdiv(count, _SUMS // together), *settled)
        return plan(problem._replace(product=into_parts(product)), tiling), total

    def launch(
        out: Tensor, parts: Tensor | None, a: Tensor, b: Tensor, bias: Tensor | None, dtype: torch.dtype,
        product: Product, tf32: bool,
    ) -> None:  # fmt: skip
        tiles, total = launches(product, dtype, all_aligned(out, a, b), tf32, out.get_device(), bias is not None)
        if total is None:
            tiles(out, a, b, bias)
        else:
            tiles(parts, a, b, None)
            total(out, parts, bias)

    return launch
