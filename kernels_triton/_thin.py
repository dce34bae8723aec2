"""A product with a few rows or columns, which is a pass over its other operand."""

import triton
import triton.language as tl

from kernels_triton._common import hidden, locate, multiple, pack_width, shown, store, widen
from kernels_triton._launch import kernel, launch_tiles
from kernels_triton._product import BIAS, OUT, SIZE, A, B, Problem, Tiling, digits_of, zero_sums
from verify.ops.common.binding import Function
from verify.ops.common.product import fastest_digit, size_of

_MOST_THIN, _AT_ONCE = 16, 4
_TILE = 2048  # elements of the other operand
_LEAST_WORK = 2**18  # multiply-adds. With fewer a launch is mostly overhead, and worth no compile of its own


@kernel("a", "b")
def _thin_kernel(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, bias: tl.tensor, thin: tl.tuple, lines: tl.tuple, depth: tl.tuple,
    batch: tl.tuple, sizes: tl.tuple, first: tl.int64, WIDE: tl.constexpr, PACK: tl.constexpr, AT_ONCE: tl.constexpr,
    LINES: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """WIDE is the field of the operand with many lines. If PACK is more than 1, both are in packs along the depth."""
    FEW: tl.constexpr = A + B - WIDE
    chunks, tiles, batches = tl.cdiv(shown(thin[SIZE]), AT_ONCE), tl.cdiv(shown(lines[SIZE]), LINES), shown(sizes[0])
    program = first + tl.program_id(0)
    chunk, line = program % chunks * AT_ONCE, program // chunks % tiles * LINES + tl.arange(0, LINES)[:, None]
    matrix, part = program // (chunks * tiles) % batches, program // (chunks * tiles * batches)
    begin = multiple(part * shown(sizes[1]), DEPTH)
    # The last parts can be empty, and an unrolled loop whose end is below its start miscounts its trips.
    end = multiple(tl.maximum(begin, tl.minimum(begin + shown(sizes[1]), shown(depth[SIZE]))), PACK)
    exists = line < shown(lines[SIZE])
    wide = (a if WIDE == A else b) + multiple(locate(matrix, batch, WIDE - 1) + line * shown(lines[WIDE]), PACK)
    few = (b if WIDE == A else a) + multiple(locate(matrix, batch, FEW - 1), PACK)
    sums = (zero_sums(a, LINES, DEPTH),) * AT_ONCE
    for at in tl.range(begin, end, DEPTH, loop_unroll_factor=2):
        along = at + tl.arange(0, DEPTH)[None, :]
        values = widen(tl.load(wide + along, exists & (along < end), other=0))
        added: tl.tuple = ()
        for i in tl.static_range(AT_ONCE):
            address = few + multiple((chunk + i) * shown(thin[FEW]), PACK)
            address += along if PACK > 1 else along * shown(depth[FEW])
            others = tl.load(address, (chunk + i < shown(thin[SIZE])) & (along < end), other=0)
            added += (sums[i] + values * widen(others),)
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


def thin_tiling(problem: Problem) -> ThinTiling | None:
    product = problem.product
    thin, lines = sorted(map(size_of, (product.rows, product.columns)))
    if thin > _MOST_THIN or len(product.depth) != 1 or product.work < _LEAST_WORK:
        return None
    (depth,) = product.depth
    if (depth.b if size_of(product.rows) < lines else depth.a) != 1 or (thin > _AT_ONCE and depth.size < 128):
        return None
    along = next((each for each in (8, 64) if depth.size <= each), 256)
    tiling = ThinTiling(1 if thin == 1 else _AT_ONCE, _TILE // along, along, 4, 1)
    programs = size_of(product.batch) * triton.cdiv(thin, tiling.rows) * triton.cdiv(lines, tiling.columns)
    return ThinTiling(tiling.rows, tiling.columns, along, 4, 1, triton.cdiv(4 * problem.card.multiprocessors, programs))


def thin_launch(problem: Problem, tiling: Tiling) -> Function:
    product, pack = problem.product, pack_width(problem.dtype)
    rows, columns, depth = (fastest_digit(digits) for digits in (product.rows, product.columns, product.depth))
    thin, lines, wide = (rows, columns, B) if rows.size < columns.size else (columns, rows, A)
    if not problem.aligned or product.access("a").run % pack or product.access("b").run % pack:
        pack = 1
    batches, share = size_of(product.batch), triton.cdiv(depth.size, product.splits * tiling.depth) * tiling.depth
    fields = BIAS.value + 1
    return launch_tiles(
        _thin_kernel.aligned if pack > 1 else _thin_kernel.general,
        triton.cdiv(thin.size, tiling.rows) * triton.cdiv(lines.size, tiling.columns) * batches * product.splits,
        (*digits_of((thin, lines, depth), 3, fields), digits_of(product.batch, 3, fields), hidden((batches, share))),
        (wide.value, pack, tiling.rows, tiling.columns, tiling.depth),
        tiling.warps,
    )
