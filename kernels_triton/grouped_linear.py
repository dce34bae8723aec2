"""grouped_linear. One launch makes the plan that verify/ops/grouped_linear.py describes, and another follows it."""

from dataclasses import replace

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._boxes import Reader, layout_of, load_box, store_box
from kernels_triton._common import shown
from kernels_triton._groups import count_tiles, plan_kernel, share_of
from kernels_triton._launch import MAX_GRID, Launch, all_aligned, kernel, planned
from kernels_triton._matrices import LARGE, LEAST_PACKED_WORK, MEDIUM, units_of
from kernels_triton._matrices_hopper import is_mappable, product_digits
from kernels_triton._product import OUT, SIZE, SMALL, A, B, Problem, Tiling, add_product, zero_sums
from verify.ops.common.binding import Function
from verify.ops.common.card import card
from verify.ops.common.product import Digit, Product, size_of
from verify.ops.grouped_linear import Grouping

_WIDE, _LOW = Tiling(128, 256, 64, 4, 4), Tiling(64, 256, 64, 4, 5)  # of the Gluon kernel


@kernel("out", "a", "b")
def _grouped_kernel(
    out: tl.tensor, plan: tl.tensor, a: tl.tensor, b: tl.tensor, batch: tl.tuple, rows: tl.tuple, columns: tl.tuple,
    depth: tl.tuple, groups: tl.int64, halvings: tl.int32, programs: tl.int64, A_UNIT: tl.constexpr,
    A_PACK: tl.constexpr, B_UNIT: tl.constexpr, B_PACK: tl.constexpr, OUT_UNIT: tl.constexpr, OUT_PACK: tl.constexpr,
    BY_DEPTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, STAGES: tl.constexpr,
    TF32: tl.constexpr,
) -> None:  # fmt: skip
    """The host cannot know how many tiles there are, so the last programs may find none."""
    n = shown(columns[SIZE])
    job = plan, shown(rows[SIZE]), n, shown(depth[SIZE]), groups, halvings
    for tile in range(tl.program_id(0).to(tl.int64), count_tiles(job, ROWS, COLUMNS, BY_DEPTH), programs):
        group, row, last, column, first, end = share_of(tile, job, ROWS, COLUMNS, BY_DEPTH)
        sums = zero_sums(out, ROWS, COLUMNS)
        for step in tl.range(0, tl.cdiv(end - first, DEPTH), num_stages=STAGES):
            at = first + step * DEPTH
            x = load_box(a, group, row, at, last, end, batch, rows, depth, A, A_UNIT, A_PACK, ROWS, DEPTH)
            y = load_box(b, group, at, column, end, n, batch, depth, columns, B, B_UNIT, B_PACK, DEPTH, COLUMNS)
            sums = add_product(sums, x, y, TF32)
        store_box(out, sums, group * shown(batch[OUT]), row, column, last, n, rows, columns, OUT_UNIT, OUT_PACK)


def _evenly(product: Product, grouping: Grouping) -> Product:
    """With as many tokens in each group, for the choice of a tile."""
    tokens = (Digit(triton.cdiv(grouping.tokens, max(grouping.groups, 1))),)
    return replace(product, depth=tokens) if grouping.by_depth else replace(product, rows=tokens)


def _pointer_readers(problem: Problem, by_depth: bool) -> list[Reader]:
    """Of a, b and out. A group starts at any token, so nothing comes in packs along the tokens."""
    along_tokens = ("columns", "rows", None) if by_depth else ("rows", None, "rows")
    units = zip(units_of(problem), along_tokens, strict=True)
    return [Reader(unit, 1 if unit == side else pack) for (unit, pack), side in units]


def _most_tiles(product: Product, grouping: Grouping, tiling: Tiling) -> int:
    if grouping.by_depth:
        return tiling.count(product)
    # Each segment may end in a tile that is not full.
    row_tiles = min(grouping.tokens // tiling.rows + grouping.groups + 2, grouping.tokens)
    return row_tiles * triton.cdiv(size_of(product.columns), tiling.columns)


def _resident_tiling(problem: Problem, grouping: Grouping) -> Tiling | None:
    """Of the Gluon kernel. A box starts at any token, and so cannot run along the tokens."""
    (_, rows, columns, depth), even = product_digits(problem.product), _evenly(problem.product, grouping)
    by_tokens = rows.a == columns.b == 1 < min(depth.a, depth.b) if grouping.by_depth else depth.a == 1
    if even.work < LEAST_PACKED_WORK or not (by_tokens and is_mappable(problem)) or columns.size % 8:
        return None
    tiling = _WIDE if _WIDE.suits(even, problem.card) else _LOW
    return tiling if _most_tiles(problem.product, grouping, tiling) < 2**30 else None


def _by_pointers(problem: Problem, grouping: Grouping) -> tuple[Tiling, Function]:
    product, even, size = problem.product, _evenly(problem.product, grouping), problem.dtype.itemsize
    tiling, (of_a, of_b, of_out) = SMALL, [Reader()] * 3
    if even.work >= LEAST_PACKED_WORK:
        of_a, of_b, of_out = _pointer_readers(problem, grouping.by_depth)
        is_large = size in LARGE and of_a.pack > 1 and of_b.pack > 1 and LARGE[size].suits(even, problem.card)
        tiling = LARGE[size] if is_large else MEDIUM[size]
    programs = min(_most_tiles(product, grouping, tiling), MAX_GRID)
    return tiling, Launch(
        _grouped_kernel.aligned if problem.aligned and tiling is not SMALL else _grouped_kernel.general,
        programs,
        *(*layout_of(product), grouping.groups, (grouping.groups + 1).bit_length(), programs),
        *(*of_a[:2], *of_b[:2], *of_out[:2], grouping.by_depth),
        *(tiling.rows, tiling.columns, tiling.depth, tiling.stages, problem.tf32),
        num_warps=tiling.warps,
    )


@planned
def _launches(
    product: Product, grouping: Grouping, dtype: torch.dtype, _of_offsets: torch.dtype, aligned: bool, tf32: bool,
    gpu: int,
) -> tuple[Function, Function]:  # fmt: skip
    problem = Problem(product, dtype, aligned, tf32, card(gpu))
    if tiling := _resident_tiling(problem, grouping):
        from kernels_triton._gluon.groups import resident_launch

        multiply = resident_launch(problem, tiling, grouping, _most_tiles(product, grouping, tiling))
    else:
        tiling, multiply = _by_pointers(problem, grouping)
    return Launch(plan_kernel.general, 1, *grouping[:3], tiling.rows), multiply


def grouped_linear_product(
    out: Tensor, plan: Tensor, a: Tensor, b: Tensor, offsets: Tensor, dtype: torch.dtype, of_offsets: torch.dtype,
    product: Product, grouping: Grouping, tf32: bool,
) -> None:  # fmt: skip
    make_plan, multiply = _launches(
        product, grouping, dtype, of_offsets, all_aligned(out, a, b), tf32, out.get_device()
    )
    make_plan(plan, offsets)
    multiply(out, plan, a, b)
