"""The plan that verify/ops/grouped_linear.py describes, and what a tile finds in it.

A job is the plan, the rows, columns and depth of the product, the groups, and the halvings that find one of them.
"""

import triton
import triton.language as tl

from kernels_triton._launch import kernel
from kernels_triton._product import banded


@triton.jit
def _greater(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def _starts(
    offsets: tl.tensor, index: tl.tensor, reached: tl.tensor, groups: tl.tensor, tokens: tl.tensor, step: tl.tensor
) -> tl.tensor:
    """Of the segments `index`. None lies before an earlier one, or outside the tokens."""
    given = tl.load(offsets + (index - 1) * step, (index > 0) & (index <= groups + 1), other=0).to(tl.int64)
    wanted = tl.where(index > groups + 1, tokens, tl.minimum(given, tokens))
    return tl.associative_scan(tl.maximum(wanted, reached), 0, _greater)


@kernel()
def plan_kernel(
    plan: tl.tensor, offsets: tl.tensor, groups: tl.int64, tokens: tl.int64, step: tl.int64, height: tl.int64
) -> None:
    BLOCK: tl.constexpr = 128
    reached, tiles = tl.zeros([], tl.int64), tl.zeros([], tl.int64)
    for first in range(0, groups + 3, BLOCK):
        index = first + tl.arange(0, BLOCK)
        starts = _starts(offsets, index, reached, groups, tokens, step)
        counts = tl.cdiv(starts - _starts(offsets, index - 1, reached, groups, tokens, step), height)
        tl.store(plan + index, starts, index < groups + 3)
        tl.store(plan + groups + 3 + index, tiles + tl.cumsum(counts, 0), index < groups + 3)
        reached, tiles = tl.max(starts, 0), tiles + tl.sum(counts, 0)
    tl.store(plan + 2 * (groups + 3), 0)


@triton.jit
def _segment_of(row_tile: tl.tensor, tiles_before: tl.tensor, segments: tl.tensor, halvings: tl.tensor) -> tl.tensor:
    segment, past = segments * 0, segments
    for _ in range(halvings):
        middle = (segment + past) // 2
        is_reached = tl.load(tiles_before + middle) <= row_tile
        segment, past = tl.where(is_reached, middle, segment), tl.where(is_reached, past, middle)
    return segment


@triton.jit
def claimed(job: tl.tuple) -> tl.tensor:
    return job[0] + 2 * (job[4] + 3)


@triton.jit
def _row_tiles(job: tl.tuple, ROWS: tl.constexpr, BY_DEPTH: tl.constexpr) -> tl.tensor:
    return tl.cdiv(job[1], ROWS) if BY_DEPTH else tl.load(claimed(job) - 1).to(job[1].dtype)


@triton.jit
def count_tiles(job: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr, BY_DEPTH: tl.constexpr) -> tl.tensor:
    return _row_tiles(job, ROWS, BY_DEPTH) * tl.cdiv(job[2], COLUMNS) * (job[4] if BY_DEPTH else 1)


@triton.jit
def share_of(
    tile: tl.tensor, job: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr, BY_DEPTH: tl.constexpr
) -> tl.tuple:
    """A tile's group, its first row and the end of its rows, its first column, and its first depth and their end."""
    plan, m, n, k, groups, halvings = job
    row_tiles, column_tiles = _row_tiles(job, ROWS, BY_DEPTH), tl.cdiv(n, COLUMNS)
    if BY_DEPTH:
        group = tile // (row_tiles * column_tiles)
        row_tile, column_tile = banded(tile - group * row_tiles * column_tiles, row_tiles, column_tiles, 16)
        row, last, first, end = row_tile * ROWS, m, tl.load(plan + group + 1), tl.load(plan + group + 2)
    else:
        row_tile, column_tile = banded(tile, row_tiles, column_tiles, 8)
        tiles_before = plan + groups + 3
        segment = _segment_of(row_tile, tiles_before, groups + 2, halvings)
        row = tl.load(plan + segment) + (row_tile - tl.load(tiles_before + segment)) * ROWS
        has_terms, last = (segment > 0) & (segment <= groups), tl.load(plan + segment + 1)
        group, first, end = tl.where(has_terms, segment - 1, 0), k * 0, tl.where(has_terms, k, 0)
    return group, row, last, column_tile * COLUMNS, first, end
