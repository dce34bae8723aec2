"""Products of plain matrices with any strides, for matmul and linear."""

import math

import torch
import triton
import triton.language as tl

from kernels_triton._common import hidden, locate, multiple, pack_width, shown, widen
from kernels_triton._launch import kernel, launch_tiles
from kernels_triton._matrices_hopper import is_mappable, mapped_launch, mapped_tiling
from kernels_triton._product import (
    BIAS,
    OUT,
    SIZE,
    SMALL,
    A,
    B,
    Problem,
    Tiling,
    add_product,
    banded,
    digits_of,
    product_launcher,
    zero_sums,
)
from kernels_triton._thin import ThinTiling, thin_launch, thin_tiling
from verify.ops.common.binding import Function
from verify.ops.common.product import Digit, Product, fastest_digit, size_of

# Below this many multiply-adds a launch is mostly overhead, so one compiled kernel serves every layout. Operands that
# cannot be read 16 bytes at a time gain less from a kernel of their own, and come in many more kinds.
LEAST_PACKED_WORK, _LEAST_TUNED_WORK = 2**21, 2**26

# By element size. On an H100, 2048^3 in float32: 429 us; 438 to 479 with seven other tilings.
MEDIUM = {2: Tiling(64, 64, 64, 4, 3), 4: Tiling(64, 64, 32, 4, 3), 8: Tiling(64, 64, 16, 4, 3)}
LARGE = {2: Tiling(128, 128, 64, 4, 3), 4: Tiling(64, 128, 16, 4, 3)}
TURNED = Tiling(128, 128, 32, 8, 3)  # for float32 with a transposed a: 382 us on an H200, against 410


@triton.jit
def addresses(
    data: tl.tensor,
    start: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    down: tl.tuple,
    across: tl.tuple,
    TENSOR: tl.constexpr,
    UNIT: tl.constexpr,
    PACK: tl.constexpr,
) -> tl.tensor:
    """UNIT names the side that has stride 1, if one has. Every other offset is a multiple of PACK."""
    rows = row if UNIT == "rows" else row * multiple(shown(down[TENSOR]), PACK)
    columns = column if UNIT == "columns" else column * multiple(shown(across[TENSOR]), PACK)
    return data + multiple(start, PACK) + rows[:, None] + columns[None, :]


@triton.jit
def inside(
    row: tl.tensor, column: tl.tensor, height: tl.tensor, width: tl.tensor, UNIT: tl.constexpr, PACK: tl.constexpr
) -> tl.tensor:
    height = multiple(height, PACK if UNIT == "rows" else 1)
    width = multiple(width, PACK if UNIT == "columns" else 1)
    return (row < height)[:, None] & (column < width)[None, :]


@kernel("out", "a", "b")
def _matrices_kernel(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, bias: tl.tensor, rows: tl.tuple, columns: tl.tuple, depth: tl.tuple,
    batch: tl.tuple, outer: tl.tuple, shares: tl.tuple, batches: tl.int64, outers: tl.int64, first: tl.int64,
    A_UNIT: tl.constexpr, A_PACK: tl.constexpr, B_UNIT: tl.constexpr, B_PACK: tl.constexpr, OUT_UNIT: tl.constexpr,
    OUT_PACK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, STAGES: tl.constexpr,
    TF32: tl.constexpr,
) -> None:  # fmt: skip
    """`depth` is the fastest digit of the depth and `outer` the others. `shares` cuts one of them into parts."""
    m, n, k = shown(rows[SIZE]), shown(columns[SIZE]), shown(depth[SIZE])
    row_tiles, column_tiles = tl.cdiv(m, ROWS), tl.cdiv(n, COLUMNS)
    program = first + tl.program_id(0)
    row_tile, column_tile = banded(program % (row_tiles * column_tiles), row_tiles, column_tiles)
    matrix, part = program // (row_tiles * column_tiles) % batches, program // (row_tiles * column_tiles * batches)
    row, column = row_tile * ROWS + tl.arange(0, ROWS), column_tile * COLUMNS + tl.arange(0, COLUMNS)
    k_first = multiple(part * shown(shares[0]), DEPTH)
    k_count = tl.minimum(k - k_first, shown(shares[1]))
    outer_first = part * shown(shares[2])

    sums = zero_sums(a, ROWS, COLUMNS)
    along = tl.arange(0, DEPTH)
    for index in range(outer_first, tl.minimum(outer_first + shown(shares[3]), outers)):
        a_start = locate(matrix, batch, A - 1) + locate(index, outer, A - 1)
        b_start = locate(matrix, batch, B - 1) + locate(index, outer, B - 1)
        left = addresses(a, a_start, row, k_first + along, rows, depth, A, A_UNIT, A_PACK)
        right = addresses(b, b_start, k_first + along, column, depth, columns, B, B_UNIT, B_PACK)
        for done in tl.range(0, k_count, DEPTH, num_stages=STAGES):
            some = tl.minimum(k_count - done, DEPTH).to(tl.int32)
            x = tl.load(left, inside(row, along, m, some, A_UNIT, A_PACK), other=0)
            y = tl.load(right, inside(along, column, some, n, B_UNIT, B_PACK), other=0)
            sums = add_product(sums, x, y, TF32)
            left += DEPTH * shown(depth[A])
            right += DEPTH * shown(depth[B])

    if bias is not None:
        terms = addresses(bias, locate(matrix, batch, BIAS - 1), row, column, rows, columns, BIAS, "", 1)
        sums += widen(tl.load(terms, inside(row, column, m, n, "", 1), other=0))
    start = part * batches * m * n + locate(matrix, batch, OUT - 1)
    results = addresses(out, start, row, column, rows, columns, OUT, OUT_UNIT, OUT_PACK)
    tl.store(results, sums.to(out.dtype.element_ty), inside(row, column, m, n, OUT_UNIT, OUT_PACK))


def _unit(product: Product, tensor: str, down: Digit, across: Digit, pack: int) -> tuple[str, int]:
    """Which side of a tensor's matrices is contiguous, and how many elements one access may take along it."""
    others = [getattr(digit, tensor) for digit in product.batch + product.depth[1:]]
    for name, unit, other in (("columns", across, down), ("rows", down, across)):
        if getattr(unit, tensor) == 1:
            return name, pack if math.gcd(pack, unit.size, getattr(other, tensor), *others) == pack else 1
    return "", 1


def _digits(product: Product) -> tuple[Digit, ...]:
    return tuple(fastest_digit(digits) for digits in (product.rows, product.columns, product.depth))


def units_of(problem: Problem) -> list[tuple[str, int]]:
    (rows, columns, depth), pack = _digits(problem.product), pack_width(problem.dtype) if problem.aligned else 1
    sides = (("a", rows, depth), ("b", depth, columns), ("out", rows, columns))
    return [_unit(problem.product, *each, pack) for each in sides]


def _tiling(problem: Problem) -> Tiling:
    product, dtype, card, units = problem.product, problem.dtype, problem.card, units_of(problem)
    mappable, packed = is_mappable(problem), units[0][1] > 1 and units[1][1] > 1
    if (not mappable or size_of(product.depth) < 64) and (thin := thin_tiling(problem)):
        return thin
    if product.work < (LEAST_PACKED_WORK if packed or mappable else _LEAST_TUNED_WORK):
        return SMALL
    if mappable:
        return mapped_tiling(problem)
    if max(size_of(product.rows), size_of(product.columns)) <= SMALL.rows:
        return SMALL
    turned = dtype is torch.float32 and units[0][0] == "rows" and not problem.tf32
    for tiling in (TURNED if turned else None, LARGE.get(dtype.itemsize)) if packed else ():
        if tiling and tiling.suits(product, card):
            return tiling
    return MEDIUM[dtype.itemsize]


def _plan(problem: Problem, tiling: Tiling) -> Function:
    product, units, tf32 = problem.product, units_of(problem), problem.tf32
    rows, columns, depth = _digits(product)
    if isinstance(tiling, ThinTiling):
        return thin_launch(problem, tiling)
    if tiling is SMALL:
        function, units = _matrices_kernel.general, [("", 1)] * 3
    elif is_mappable(problem):
        return mapped_launch(problem, tiling)
    else:
        function = _matrices_kernel.aligned if problem.aligned else _matrices_kernel.general

    outers = size_of(product.depth[1:])
    if outers > triton.cdiv(depth.size, tiling.depth):
        each = triton.cdiv(outers, product.splits)
        shares = 0, depth.size, each, each
    else:
        each = triton.cdiv(depth.size, product.splits * tiling.depth) * tiling.depth
        shares = each, each, 0, outers
    layout = (
        *digits_of((rows, columns, depth), 3, BIAS.value + 1),
        digits_of(product.batch, 3, BIAS.value + 1),
        # As wide as the batch's. Triton 3.6 tells a function's variants apart by their flattened arguments, and would
        # take five digits of three fields for three of five.
        digits_of(product.depth[1:], 3, BIAS.value + 1),
        hidden(shares),
        size_of(product.batch),
        outers,
    )
    constants = (*units[0], *units[1], *units[2], tiling.rows, tiling.columns, tiling.depth, tiling.stages, tf32)
    return launch_tiles(function, tiling.count(product), layout, constants, tiling.warps)


multiply_matrices = product_launcher(_tiling, _plan)
