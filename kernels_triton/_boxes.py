"""Boxes of a product's matrices, for kernels that read them either by TMA or through pointers."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import Axes, multiple, shown, store
from kernels_triton._launch import described
from kernels_triton._matrices import addresses, inside
from kernels_triton._matrices_hopper import boxes_of, map_of, mapped_box, product_digits
from kernels_triton._product import OUT, Tiling, digits_of
from verify.ops.common.product import Product

MAPPED = tl.constexpr(0)  # in place of a pack


class Reader(NamedTuple):
    """How one tensor is reached."""

    unit: str = ""  # the side that has stride 1, if one has
    pack: int = 1  # elements in one access along it
    boxes: tuple[list[int], ...] = ()  # of a descriptor

    def argument(self, x: Tensor) -> Any:
        return described(x, *self.boxes) if self.boxes else x


def mapped_readers(product: Product, tiling: Tiling, pack: int) -> tuple[Reader, Reader]:
    """Of a and b, in a product that `is_mappable`."""
    batch, rows, columns, depth = product_digits(product)
    of_a, of_b = map_of("a", batch, rows, depth, pack), map_of("b", batch, depth, columns, pack)
    assert of_a and of_b
    return (
        Reader("rows" if of_a[2] else "columns", MAPPED.value, boxes_of(of_a, tiling.rows, tiling.depth)),
        Reader("rows" if of_b[2] else "columns", MAPPED.value, boxes_of(of_b, tiling.depth, tiling.columns)),
    )


def layout_of(product: Product) -> Axes:
    """The digits of the batch, the rows, the columns and the depth."""
    return digits_of(product_digits(product), 4, OUT.value + 1)


@triton.jit
def load_box(
    data: tl.tensor, matrix: tl.tensor, row: tl.tensor, column: tl.tensor, height: tl.tensor, width: tl.tensor,
    batch: tl.tuple, down: tl.tuple, across: tl.tuple, TENSOR: tl.constexpr, UNIT: tl.constexpr, PACK: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """With zeros from `height` and `width` on. A descriptor knows only where its whole matrix ends."""
    if PACK == MAPPED:
        number = tl.where(shown(batch[TENSOR]) != 0, matrix, 0).to(tl.int32)
        return mapped_box(data, number, tl.cast(row, tl.int32), tl.cast(column, tl.int32), UNIT == "rows")
    else:
        rows = multiple(row, PACK if UNIT == "rows" else 1) + tl.arange(0, ROWS)
        columns = multiple(column, PACK if UNIT == "columns" else 1) + tl.arange(0, COLUMNS)
        pointers = addresses(data, matrix * shown(batch[TENSOR]), rows, columns, down, across, TENSOR, UNIT, PACK)
        return tl.load(pointers, inside(rows, columns, height, width, UNIT, PACK), other=0)


@triton.jit
def store_box(
    out: tl.tensor, sums: tl.tensor, start: tl.tensor, row: tl.tensor, column: tl.tensor, height: tl.tensor,
    width: tl.tensor, down: tl.tuple, across: tl.tuple, UNIT: tl.constexpr, PACK: tl.constexpr,
) -> None:  # fmt: skip
    rows, columns = row + tl.arange(0, sums.shape[0]), column + tl.arange(0, sums.shape[1])
    pointers = addresses(out, start, rows, columns, down, across, OUT, UNIT, PACK)
    store(pointers, sums, inside(rows, columns, height, width, UNIT, PACK))
