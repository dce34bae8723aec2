"""grouped_linear. One launch makes the plan that verify/ops/grouped_linear.py describes, and another follows it."""

from dataclasses import replace

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._boxes import Reader, layout_of, load_box, mapped_readers, store_box
from kernels_triton._card import card
from kernels_triton._common import pack_width, shown
from kernels_triton._launch import MAX_GRID, Launch, all_aligned, kernel, planned
from kernels_triton._matrices import LARGE, LEAST_PACKED_WORK, MEDIUM, units_of
from kernels_triton._matrices_hopper import MAPPED_TILINGS, is_mappable
from kernels_triton._product import OUT, SIZE, SMALL, A, B, Problem, Tiling, add_product, banded, quickest, zero_sums
from verify.ops.common.binding import Function
from verify.ops.common.product import Digit, Product, size_of
from verify.ops.grouped_linear import Grouping

# A tile is a single dot, each side of which is a power of two.
_TILINGS = {tiling: times for tiling, times in MAPPED_TILINGS.items() if tiling.columns.bit_count() == 1}
_WIDE = Tiling(128, 256, 64, 8, 4)  # a stage more than a plain product, which keeps shared memory for its results
_TILINGS[_WIDE] = _TILINGS.pop(replace(_WIDE, stages=3))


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
def _plan_kernel(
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


@triton.jit
def _segment_of(row_tile: tl.tensor, tiles_before: tl.tensor, segments: tl.tensor, halvings: tl.tensor) -> tl.tensor:
    segment, past = segments * 0, segments
    for _ in range(halvings):
        middle = (segment + past) // 2
        is_reached = tl.load(tiles_before + middle) <= row_tile
        segment, past = tl.where(is_reached, middle, segment), tl.where(is_reached, past, middle)
    return segment


@triton.jit
def _form_tile(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, place: tl.tuple, digits: tl.tuple, A_UNIT: tl.constexpr,
    A_PACK: tl.constexpr, B_UNIT: tl.constexpr, B_PACK: tl.constexpr, OUT_UNIT: tl.constexpr, OUT_PACK: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, STAGES: tl.constexpr, TF32: tl.constexpr,
) -> None:  # fmt: skip
    group, row, last, column, first, end = place
    batch, rows, columns, depth = digits
    sums, n = zero_sums(out, ROWS, COLUMNS), shown(columns[SIZE])
    for step in tl.range(0, tl.cdiv(end - first, DEPTH), num_stages=STAGES):
        at = first + step * DEPTH
        x = load_box(a, group, row, at, last, end, batch, rows, depth, A, A_UNIT, A_PACK, ROWS, DEPTH)
        y = load_box(b, group, at, column, end, n, batch, depth, columns, B, B_UNIT, B_PACK, DEPTH, COLUMNS)
        sums = add_product(sums, x, y, TF32)
    store_box(out, sums, group * shown(batch[OUT]), row, column, last, n, rows, columns, OUT_UNIT, OUT_PACK)


@kernel("out", "a", "b")
def _grouped_kernel(
    out: tl.tensor, a: tl.tensor, a_short: tl.tensor, b: tl.tensor, plan: tl.tensor, batch: tl.tuple, rows: tl.tuple,
    columns: tl.tuple, depth: tl.tuple, groups: tl.int64, halvings: tl.int32, programs: tl.int64, A_UNIT: tl.constexpr,
    A_PACK: tl.constexpr, B_UNIT: tl.constexpr, B_PACK: tl.constexpr, OUT_UNIT: tl.constexpr, OUT_PACK: tl.constexpr,
    BY_DEPTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, STAGES: tl.constexpr,
    TF32: tl.constexpr,
) -> None:  # fmt: skip
    """The host cannot know how many tiles there are, so the last programs may find none.

    `a_short` is None, or describes boxes of half the height, for a group's last rows.
    """
    m, n, k = shown(rows[SIZE]), shown(columns[SIZE]), shown(depth[SIZE])
    tiles_before, column_tiles = plan + groups + 3, tl.cdiv(n, COLUMNS)
    row_tiles = tl.cdiv(m, ROWS) if BY_DEPTH else tl.load(tiles_before + groups + 2)
    in_a_result = row_tiles * column_tiles
    for tile in range(tl.program_id(0).to(tl.int64), in_a_result * groups if BY_DEPTH else in_a_result, programs):
        row_tile, column_tile = banded(tile % in_a_result, row_tiles, column_tiles, 16 if BY_DEPTH else 8)
        if BY_DEPTH:
            group, row, last = tile // in_a_result, row_tile * ROWS, m
            first, end = tl.load(plan + group + 1), tl.load(plan + group + 2)
        else:
            segment = _segment_of(row_tile, tiles_before, groups + 2, halvings)
            row = tl.load(plan + segment) + (row_tile - tl.load(tiles_before + segment)) * ROWS
            has_terms, last = (segment > 0) & (segment <= groups), tl.load(plan + segment + 1)
            group, first, end = tl.where(has_terms, segment - 1, 0), k * 0, tl.where(has_terms, k, 0)
        place, digits = (group, row, last, column_tile * COLUMNS, first, end), (batch, rows, columns, depth)
        if a_short is not None and last - row <= ROWS // 2:
            _form_tile(
                out, a_short, b, place, digits, A_UNIT, A_PACK, B_UNIT, B_PACK, OUT_UNIT, OUT_PACK,
                ROWS // 2, COLUMNS, DEPTH, STAGES, TF32,
            )  # fmt: skip
        else:
            _form_tile(
                out, a, b, place, digits, A_UNIT, A_PACK, B_UNIT, B_PACK, OUT_UNIT, OUT_PACK,
                ROWS, COLUMNS, DEPTH, STAGES, TF32,
            )  # fmt: skip


def _evenly(product: Product, grouping: Grouping) -> Product:
    """With as many tokens in each group, for the choice of a tile."""
    tokens = (Digit(triton.cdiv(grouping.tokens, max(grouping.groups, 1))),)
    return replace(product, depth=tokens) if grouping.by_depth else replace(product, rows=tokens)


def _pointer_readers(problem: Problem, by_depth: bool) -> list[Reader]:
    """Of a, b and out. A group starts at any token, so nothing comes in packs along the tokens."""
    along_tokens = ("columns", "rows", None) if by_depth else ("rows", None, "rows")
    units = zip(units_of(problem), along_tokens, strict=True)
    return [Reader(unit, 1 if unit == side else pack) for (unit, pack), side in units]


def _choose(problem: Problem, grouping: Grouping) -> tuple[Tiling, list[Reader]]:
    even = _evenly(problem.product, grouping)
    if even.work < LEAST_PACKED_WORK:
        return SMALL, [Reader()] * 3
    of_a, of_b, of_out = _pointer_readers(problem, grouping.by_depth)
    # A descriptor's box would reach into the next group, which only the rows can ignore.
    if not grouping.by_depth and of_a.unit == "columns" and is_mappable(problem):
        tiling = quickest(_TILINGS, problem._replace(product=even))
        return tiling, [*mapped_readers(problem.product, tiling, pack_width(problem.dtype)), of_out]
    wide = _WIDE if problem.card.hopper and problem.dtype.itemsize == 2 else None
    for large in (wide, LARGE.get(problem.dtype.itemsize)):
        if large and of_a.pack > 1 and of_b.pack > 1 and large.suits(even, problem.card):
            return large, [of_a, of_b, of_out]
    return MEDIUM[problem.dtype.itemsize], [of_a, of_b, of_out]


@planned
def _launches(
    product: Product, grouping: Grouping, dtype: torch.dtype, _of_offsets: torch.dtype, aligned: bool, tf32: bool,
    gpu: int,
) -> Function:  # fmt: skip
    tiling, (of_a, of_b, of_out) = _choose(Problem(product, dtype, aligned, tf32, card(gpu)), grouping)
    groups, tokens, step, by_depth = grouping
    # Each segment may end in a tile that is not full.
    most_row_tiles = min(tokens // tiling.rows + groups + 2, tokens)
    tiles = (
        tiling.count(product) if by_depth else most_row_tiles * triton.cdiv(size_of(product.columns), tiling.columns)
    )
    programs = min(tiles, MAX_GRID)
    of_short = None
    if of_a.boxes and tiling.rows > 64:
        of_short = mapped_readers(product, replace(tiling, rows=tiling.rows // 2), pack_width(dtype))[0]
    make_plan = Launch(_plan_kernel.general, 1, groups, tokens, step, tiling.rows)
    multiply = Launch(
        _grouped_kernel.aligned if aligned and tiling is not SMALL else _grouped_kernel.general,
        programs,
        *(*layout_of(product), groups, (groups + 1).bit_length(), programs),
        *(*of_a[:2], *of_b[:2], *of_out[:2], by_depth, tiling.rows, tiling.columns, tiling.depth, tiling.stages, tf32),
        num_warps=tiling.warps,
    )

    def launch(out: Tensor, plan: Tensor, a: Tensor, b: Tensor, offsets: Tensor) -> None:
        make_plan(plan, offsets)
        multiply(out, of_a.argument(a), of_short and of_short.argument(a), of_b.argument(b), plan)

    return launch


def grouped_linear_product(
    out: Tensor, plan: Tensor, a: Tensor, b: Tensor, offsets: Tensor, dtype: torch.dtype, of_offsets: torch.dtype,
    product: Product, grouping: Grouping, tf32: bool,
) -> None:  # fmt: skip
    launch = _launches(product, grouping, dtype, of_offsets, all_aligned(out, a, b), tf32, out.get_device())
    launch(out, plan, a, b, offsets)
