"""Tiles of two axes: some rows, and a block of neighbouring columns of each."""

import triton
import triton.language as tl

from kernels_triton._common import coordinates, shown
from kernels_triton._rows import in_body
from verify.ops.common.rows import Rows


def rows_in_packs(rows: Rows, pack: int, *tensors: int) -> bool:
    """Whether each row of these tensors is whole packs, and starts at one."""
    starts = [stride for tensor in tensors for stride in rows.kept.strides[tensor]] if rows.kept.count > 1 else []
    return all(rows.steps[tensor] == 1 for tensor in tensors) and not any(x % pack for x in (rows.length, *starts))


@triton.jit
def tile_rows(ROWS: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]


@triton.jit
def along(data: tl.tensor, start: tl.tensor, column: tl.tensor, step: tl.tensor, PACK: tl.constexpr) -> tl.tensor:
    """The addresses of some columns in rows that begin at `start`. `step` is hidden, and is 1 if PACK is more.

    A step of None is known to be 1, so a thread's elements share one address, with constant offsets.
    """
    return in_body(data, start, 0, column, 1 if step is None else shown(step), PACK)


@triton.jit
def segment_of(index: tl.tensor, count: tl.tensor, length: tl.tensor, size: tl.tensor, kept: tl.tuple) -> tl.tuple:
    """Rows are cut into segments of `size`. Of segment `index`: its row's coordinates, its number there, its length."""
    in_a_row = tl.cdiv(length, size)
    row = index // in_a_row
    number = index - row * in_a_row
    return coordinates(row, kept), number, tl.where(row < count, tl.minimum(size, length - number * size), 0)


@triton.jit
def greater(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def greatest(values: tl.tensor) -> tl.tensor:
    """Of each row, or NaN if it holds one."""
    return tl.reduce(values, 1, greater, keep_dims=True)
