"""linear_fp8. A step takes one block of the depth, and its sums move to float32 as they are scaled."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._boxes import MAPPED, Reader, layout_of, load_box, mapped_readers, store_box
from kernels_triton._common import hidden, pack_width, shown
from kernels_triton._launch import all_aligned, kernel, launch_tiles, planned
from kernels_triton._matrices import LEAST_PACKED_WORK, units_of
from kernels_triton._matrices_hopper import is_mappable
from kernels_triton._product import SIZE, A, B, Problem, Tiling, banded
from verify.ops.common.binding import Function
from verify.ops.common.card import card
from verify.ops.common.product import Product, fastest_digit
from verify.ops.linear_fp8 import BLOCK, ScaleSteps

_BLOCK = tl.constexpr(BLOCK)

# A tile lies within one block of the weight. The largest that suits is taken, or else the last.
_MAPPED_TILINGS = (Tiling(128, 128, BLOCK, 8, 4), Tiling(64, 128, BLOCK, 4, 4), Tiling(64, 64, BLOCK, 4, 12))
_NARROW, _LOW, _SQUARE = Tiling(64, 64, BLOCK, 4, 12), Tiling(64, 128, BLOCK, 4, 8), Tiling(128, 128, BLOCK, 4, 6)
_MEDIUM, _SMALL = Tiling(64, 64, BLOCK, 4, 3), Tiling(32, 32, BLOCK, 4, 1)


@triton.jit
def _decoded(codes: tl.tensor) -> tl.tensor:
    """From bytes to float16, which holds every code. Triton has e4m3 only on cards that convert it."""
    bits = codes.to(tl.int32)
    halves = tl.where(bits & 0x7F == 0x7F, 0x7FFF, (bits & 0x7F) << 7 | (bits & 0x80) << 8)
    # The exponent's bias is 7 in a code, and 15 in a half.
    return halves.to(tl.int16).to(tl.float16, bitcast=True) * 256


@kernel("out", "a", "b")
def _scaled_kernel(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, a_scales: tl.tensor, b_scales: tl.tensor, batch: tl.tuple,
    rows: tl.tuple, columns: tl.tuple, depth: tl.tuple, steps: tl.tuple, first: tl.int64, A_UNIT: tl.constexpr,
    A_PACK: tl.constexpr, B_UNIT: tl.constexpr, B_PACK: tl.constexpr, OUT_UNIT: tl.constexpr, OUT_PACK: tl.constexpr,
    BY_BLOCK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    """`steps` are the strides of the scales, as in `ScaleSteps`."""
    m, n, k = shown(rows[SIZE]), shown(columns[SIZE]), shown(depth[SIZE])
    row_tile, column_tile = banded(first + tl.program_id(0), tl.cdiv(m, ROWS), tl.cdiv(n, COLUMNS))
    row, column, matrix = row_tile * ROWS, column_tile * COLUMNS, tl.zeros([], tl.int64)
    of_rows = a_scales + tl.minimum(row + tl.arange(0, ROWS), m - 1) * shown(steps[0])
    of_tile = b_scales + column // _BLOCK * shown(steps[2])

    sums = tl.zeros([ROWS, COLUMNS], tl.float32)
    for block in tl.range(0, tl.cdiv(k, _BLOCK), num_stages=STAGES):
        x = load_box(a, matrix, row, block * _BLOCK, m, k, batch, rows, depth, A, A_UNIT, A_PACK, ROWS, _BLOCK)
        y = load_box(b, matrix, block * _BLOCK, column, k, n, batch, depth, columns, B, B_UNIT, B_PACK, _BLOCK, COLUMNS)
        factors = tl.load(of_rows + block * shown(steps[1]))
        if BY_BLOCK:
            factors *= tl.load(of_tile + block * shown(steps[3]))
        part = tl.dot(x, y) if A_PACK == MAPPED else tl.dot(_decoded(x), _decoded(y))
        sums += part * factors[:, None]
    if not BY_BLOCK:
        sums *= tl.load(b_scales + tl.minimum(column + tl.arange(0, COLUMNS), n - 1) * shown(steps[2]))[None, :]
    store_box(out, sums, matrix, row, column, m, n, rows, columns, OUT_UNIT, OUT_PACK)


def _specialised_tiling(problem: Problem) -> Tiling:
    """Of the Gluon kernel: the smallest that takes a single wave, or else the largest that has rows to fill it."""
    for tiling in (_NARROW, _LOW):
        if tiling.count(problem.product) <= problem.card.multiprocessors:
            return tiling
    return _SQUARE if fastest_digit(problem.product.rows).size > _LOW.rows else _LOW


@planned
def _plan(product: Product, steps: ScaleSteps, dtype: torch.dtype, aligned: bool, gpu: int) -> Function:
    problem = Problem(product, torch.float8_e4m3fn, aligned, False, card(gpu))
    depth, is_large = fastest_digit(product.depth), product.work >= LEAST_PACKED_WORK
    tiling, of_a, of_b, of_out = _SMALL, Reader(), Reader(), Reader()
    if is_large:
        tiling, (of_a, of_b, _) = _MEDIUM, (Reader(*each) for each in units_of(problem))
        of_out = Reader(*units_of(problem._replace(dtype=dtype))[2])
    # Tensor cores cannot transpose codes.
    is_mapped = is_large and depth.a == depth.b == 1 and is_mappable(problem)
    if is_mapped and of_out[:2] == ("columns", 8):  # a single column is packed along its rows
        from kernels_triton._gluon.scaled import scaled_launch

        return scaled_launch(problem, _specialised_tiling(problem), steps, dtype)
    if is_mapped:
        tiling = next((each for each in _MAPPED_TILINGS if each.suits(product, problem.card)), _MAPPED_TILINGS[-1])
        of_a, of_b = mapped_readers(product, tiling, pack_width(problem.dtype))
    run = launch_tiles(
        _scaled_kernel.aligned if is_large and aligned else _scaled_kernel.general,
        tiling.count(product),
        (*layout_of(product), hidden(steps[:4])),
        (*of_a[:2], *of_b[:2], *of_out[:2], steps.weight_shift != 0, tiling.rows, tiling.columns, tiling.stages),
        tiling.warps,
    )

    def launch(out: Tensor, a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> None:
        if is_mapped:
            run(out, of_a.argument(a), of_b.argument(b), a_scales, b_scales)
        else:
            run(out, a.view(torch.uint8), b.view(torch.uint8), a_scales, b_scales)

    return launch


def linear_fp8_forward(
    out: Tensor, a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, steps: ScaleSteps, dtype: torch.dtype,
    product: Product,
) -> None:  # fmt: skip
    _plan(product, steps, dtype, all_aligned(out, a, b), out.get_device())(out, a, b, a_scales, b_scales)
