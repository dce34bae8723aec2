"""A product of two matrices of a half type. Programs stay resident, and take tiles in turn.

A tile is 64 or 128 rows high, but its width is any sum of powers of two. So a product with few rows may be turned: a
and b change places, and the sums are transposed on their way out.
"""

from dataclasses import dataclass

import torch
import triton
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from kernels_triton._gluon.common import HEIGHT, describer
from kernels_triton._gluon.ring import (
    Form,
    add_bias,
    fill,
    first_turn,
    make_ring,
    piece_columns,
    read_bias,
    read_piece_bias,
    sweep,
    take_roles,
    write,
)
from kernels_triton._launch import Launch, kernel
from kernels_triton._matrices_hopper import SpecialisedTiling, boxes_of, map_of, pieces_of, product_digits
from kernels_triton._product import Problem, banded
from verify.ops.common.binding import Function
from verify.ops.common.product import Product


@dataclass(frozen=True)
class _Form(Form):
    turned: bool = False
    raises = True


@gluon.jit
def corner_of(tile: gl.tensor, m: gl.tensor, n: gl.tensor, FORM: gl.constexpr) -> gl.tuple:
    row_tile, column_tile = banded(tile, gl.cdiv(m, FORM.rows), gl.cdiv(n, FORM.columns))
    return row_tile * FORM.rows, column_tile * FORM.columns


@gluon.jit
def _raised(line: gl.tensor, end: gl.tensor, COUNT: gl.constexpr = HEIGHT) -> gl.tensor:
    """The last lines are fetched from higher up, as TMA is slow over lines past the end."""
    return gl.maximum(gl.minimum(line, (end + 7) // 8 * 8 - COUNT), 0)


@gluon.jit
def fetch(operands: gl.tuple, job: gl.tuple, FORM: gl.constexpr) -> None:
    ring, m, n, steps, tiles = job
    a, b, turn = operands[0], operands[1], first_turn()
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column = corner_of(tile, m, n, FORM)
        rows = (row,) if FORM.rows == HEIGHT else (row, row + HEIGHT)
        if FORM.raises:
            rows = [_raised(each, m) for each in rows]  # type: ignore[assignment]
            column = _raised(column, n, FORM.columns)
        for step in range(steps):
            turn = fill(ring, turn, a, b, (0, 0), rows, column, step * a.block_shape[2], FORM)


@gluon.jit
def _multiply(results: gl.tuple, job: gl.tuple, FORM: gl.constexpr, GROUP: gl.constexpr) -> None:
    ring, m, n, steps, tiles = job
    out, bias, turn = results[0], results[1], first_turn()
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column = corner_of(tile, m, n, FORM)
        rows = _raised(row + GROUP * HEIGHT, m), row + GROUP * HEIGHT, m
        columns = piece_columns(ring, _raised(column, n, FORM.columns), FORM)
        if FORM.turned:
            terms = [read_bias(bias, rows[0], m, HEIGHT) for _ in columns]
        else:
            terms = read_piece_bias(bias, ring, columns, n, FORM)
        pieces, turn = sweep(ring, turn, steps, FORM, GROUP)
        for piece in gl.static_range(len(pieces)):
            if FORM.turned:
                write(out, add_bias(pieces[piece].permute((1, 0)), terms[piece]), (columns[piece], column, n), rows, m)
            else:
                write(out, add_bias(pieces[piece], terms[piece]), rows, (columns[piece], column, n), n)


@kernel("out", jit=gluon.jit)
def _specialised_kernel(
    out: gl.tensor, bias: gl.tensor, a: gl.tensor, b: gl.tensor, b_second: gl.tensor, b_third: gl.tensor,
    bias_step: gl.int64, m: gl.int32, n: gl.int32, steps: gl.int32, tiles: gl.int32, FORM: gl.constexpr,
) -> None:  # fmt: skip
    pieces = (b,) + (() if b_second is None else (b_second,)) + (() if b_third is None else (b_third,))
    job = make_ring(pieces, FORM), m, n, steps, tiles
    gdc_launch_dependents()
    gdc_wait()
    take_roles(_multiply, (out, () if bias is None else (bias, bias_step)), fetch, (a, pieces), job, FORM)


def describers(product: Product, dtype: torch.dtype, height: int, widths: list[int]) -> tuple[list, list[bool]]:
    """What describes a and each piece of b, and whether a and b are turned."""
    (batch, rows, columns, depth), pack = product_digits(product), 16 // dtype.itemsize
    of_a, of_b = map_of("a", batch, rows, depth, pack), map_of("b", batch, columns, depth, pack)
    assert of_a and of_b
    sides = (of_a, height), *((of_b, width) for width in widths)
    return [describer(dtype, *boxes_of(mapped, lines, 8 * pack)) for mapped, lines in sides], [of_a[2], of_b[2]]


def specialised_launch(problem: Problem, tiling: SpecialisedTiling) -> Function:
    """For one mappable matrix, whose output has aligned rows."""
    product, shape = problem.product, (tiling.rows, tiling.columns)
    if tiling.turned:
        product, shape = product.turned(), shape[::-1]
    widths = pieces_of(shape[1])
    (of_a, *of_b), turns = describers(product, problem.dtype, HEIGHT.value, widths)
    (_, rows, columns, depth), tiles = product_digits(product), tiling.count(problem.product)
    run = Launch(
        _specialised_kernel.aligned,
        min(tiles, problem.card.multiprocessors),
        *[None] * (3 - len(widths)),
        *(rows.bias or columns.bias, rows.size, columns.size, triton.cdiv(depth.size, tiling.depth), tiles),
        _Form(*shape, tiling.stages, turns[0], turns[1], tiling.turned),
        num_warps=4,
        launch_pdl=True,
    )

    def launch(out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None) -> None:
        left, right = (b, a) if tiling.turned else (a, b)
        run(out, bias, of_a(left), *[describe(right) for describe in of_b])

    return launch
