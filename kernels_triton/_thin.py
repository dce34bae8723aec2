"""A product with a few rows or columns, which is a pass over its other operand."""

from dataclasses import replace

import triton
import triton.language as tl

from kernels_triton._common import hidden, locate, multiple, pack_width, shown, store, widen
from kernels_triton._launch import kernel, launch_tiles
from kernels_triton._product import BIAS, OUT, SIZE, A, B, Problem, Tiling, digits_of, zero_sums
from verify.ops.common.binding import Function
from verify.ops.common.product import Digit, Product, fastest_digit, size_of

_MOST_THIN, _AT_ONCE = 16, 4
_TILE = 2048  # elements of the other operand
_SHORT = 16  # a depth of which a tile of tensor cores would be mostly empty
_SIDE_BY_SIDE = 32  # lines of a tile that is read across them
_LEAST_WORK = 2**18  # multiply-adds. With fewer a launch is mostly overhead, and worth no compile of its own


@kernel("a", "b")
def _thin_kernel(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, bias: tl.tensor, thin: tl.tuple, lines: tl.tuple, depth: tl.tuple,
    batch: tl.tuple, sizes: tl.tuple, first: tl.int64, WIDE: tl.constexpr, PACK: tl.constexpr, AT_ONCE: tl.constexpr,
    LINES: tl.constexpr, DEPTH: tl.constexpr, ACROSS: tl.constexpr,
) -> None:  # fmt: skip
    """WIDE is the field of the operand with many lines. If PACK is more than 1, both are in packs along the depth.

    Its lines are contiguous, or with ACROSS they lie side by side.
    """
    FEW: tl.constexpr = A + B - WIDE
    chunks, tiles, batches = tl.cdiv(shown(thin[SIZE]), AT_ONCE), tl.cdiv(shown(lines[SIZE]), LINES), shown(sizes[0])
    program = first + tl.program_id(0)
    chunk, line = program % chunks * AT_ONCE, program // chunks % tiles * LINES + tl.arange(0, LINES)[:, None]
    matrix, part = program // (chunks * tiles) % batches, program // (chunks * tiles * batches)
    begin = multiple(part * shown(sizes[1]), DEPTH)
    # The last parts can be empty, and an unrolled loop whose end is below its start miscounts its trips.
    end = multiple(tl.maximum(begin, tl.minimum(begin + shown(sizes[1]), shown(depth[SIZE]))), PACK)
    exists = line < shown(lines[SIZE])
    wide = (a if WIDE == A else b) + multiple(locate(matrix, batch, WIDE - 1), PACK)
    along = tl.arange(0, DEPTH)[None, :]
    wide_step, few_step = shown(depth[WIDE]) if ACROSS else 1, shown(depth[FEW]) if PACK == 1 else 1
    wide += (line if ACROSS else multiple(line * shown(lines[WIDE]), PACK)) + along * wide_step
    few = (b if WIDE == A else a) + multiple(locate(matrix, batch, FEW - 1), PACK) + along * few_step
    sums = (zero_sums(a, LINES, DEPTH),) * AT_ONCE
    for at in tl.range(begin, end, DEPTH, loop_unroll_factor=1 if ACROSS else 2):
        remains = along < multiple(tl.minimum(end - at, DEPTH).to(tl.int32), PACK)
        values = widen(tl.load(wide + at * wide_step, exists & remains, other=0))
        added: tl.tuple = ()
        for i in tl.static_range(AT_ONCE):  # lines past the last repeat it
            start = multiple(tl.minimum(chunk + i, shown(thin[SIZE]) - 1) * shown(thin[FEW]), PACK) + at * few_step
            added += (sums[i] + values * widen(tl.load(few + start, remains, other=0)),)
        sums = added
    out += part * batches * shown(thin[SIZE]) * shown(lines[SIZE]) + locate(matrix, batch, OUT - 1)
    for i in tl.static_range(AT_ONCE):
        total, inside = tl.sum(sums[i], 1, keep_dims=True), exists & (chunk + i < shown(thin[SIZE]))
        if bias is not None:
            terms = locate(matrix, batch, BIAS - 1) + line * shown(lines[BIAS]) + (chunk + i) * shown(thin[BIAS])
            total += widen(tl.load(bias + terms, inside, other=0))
        store(out + line * shown(lines[OUT]) + (chunk + i) * shown(thin[OUT]), total, inside)


class ThinTiling(Tiling):
    """Its rows are of the thin side, and its columns are lines."""


def _sides(product: Product) -> tuple[Digit, Digit, Digit, int]:
    """The thin side, the lines, the depth, and the field of the operand that has those lines."""
    rows, columns, depth = (fastest_digit(digits) for digits in (product.rows, product.columns, product.depth))
    return (rows, columns, depth, B.value) if rows.size < columns.size else (columns, rows, depth, A.value)


def thin_tiling(problem: Problem) -> ThinTiling | None:
    product = problem.product
    thin, lines, depth, wide = _sides(product)
    if thin.size > _MOST_THIN or len(product.depth) > 1 or product.work < _LEAST_WORK:
        return None
    if depth.size <= _SHORT and 1 in (depth[wide], lines[wide]):
        along = 8 if depth.size <= 8 else _SHORT
    elif depth[wide] == 1 and (thin.size <= _AT_ONCE or depth.size >= 128):
        along = 64 if depth.size <= 64 else 256
    elif lines[wide] == 1 and thin.size <= _AT_ONCE and depth.size >= 128:
        along = _TILE // _SIDE_BY_SIDE
    else:
        return None
    tiling = ThinTiling(1 if thin.size == 1 else _AT_ONCE, _TILE // along, along, 4, 1)
    programs = size_of(product.batch) * triton.cdiv(thin.size, tiling.rows) * triton.cdiv(lines.size, tiling.columns)
    return replace(tiling, splits=triton.cdiv(4 * problem.card.multiprocessors, programs))


def thin_launch(problem: Problem, tiling: Tiling) -> Function:
    product, pack = problem.product, pack_width(problem.dtype)
    thin, lines, depth, wide = _sides(product)
    if not problem.aligned or depth[wide] != 1 or product.access("a").run % pack or product.access("b").run % pack:
        pack = 1
    batches, share = size_of(product.batch), triton.cdiv(depth.size, product.splits * tiling.depth) * tiling.depth
    fields = BIAS.value + 1
    return launch_tiles(
        _thin_kernel.aligned if pack > 1 else _thin_kernel.general,
        triton.cdiv(thin.size, tiling.rows) * triton.cdiv(lines.size, tiling.columns) * batches * product.splits,
        (*digits_of((thin, lines, depth), 3, fields), digits_of(product.batch, 3, fields), hidden((batches, share))),
        (wide, pack, tiling.rows, tiling.columns, tiling.depth, depth[wide] != 1),
        tiling.warps,
    )
