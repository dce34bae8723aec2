"""grouped_linear. Tiles differ in their work, so a program claims its next only when it is ready for one."""

from dataclasses import dataclass

import torch
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier
from triton.language.extra.cuda import gdc_wait

from kernels_triton._gluon.common import HEIGHT, barriers, describer
from kernels_triton._gluon.products import describers
from kernels_triton._gluon.ring import Form, fill, first_turn, make_ring, next_turn, sweep, take_roles, write
from kernels_triton._groups import claimed, count_tiles, share_of
from kernels_triton._launch import Launch, kernel
from kernels_triton._matrices_hopper import product_digits
from kernels_triton._product import Problem, Tiling
from verify.ops.common.binding import Function
from verify.ops.grouped_linear import Grouping

_DEPTH = gl.constexpr(64)


@dataclass(frozen=True)
class _Form(Form):
    by_depth: bool = False


@gluon.jit
def _share(tile: gl.tensor, grouping: gl.tuple, FORM: gl.constexpr) -> gl.tuple:
    return [each.to(gl.int32) for each in share_of(tile, grouping, FORM.rows, FORM.columns, FORM.by_depth)]


@gluon.jit
def _fetch(operands: gl.tuple, job: gl.tuple, FORM: gl.constexpr) -> None:
    a, b = operands
    ring, note, grouping, tiles = job
    told, written, read = note
    turn, tile, parity = first_turn(), -1, 1
    while tile < tiles:
        if tile < 0:
            tile = gl.program_id(0)
        else:
            tile = gl.num_programs(0) + gl.atomic_add(claimed(grouping), 1, sem="relaxed").to(gl.int32)
        mbarrier.wait(read, parity)
        told.store(gl.full([1], 0, gl.int32, gl.BlockedLayout([1], [32], [1], [0])) + tile)
        mbarrier.arrive(written)
        parity ^= 1
        if tile < tiles:
            group, row, last, column, first, end = _share(tile, grouping, FORM)
            # By depth, the short step comes first: see `_windows`.
            for depth in range(-((first - end) & _DEPTH - 1) if FORM.by_depth else 0, end - first, _DEPTH):
                token = first + gl.maximum(depth, 0)
                matrices, at = ((token, token), gl.minimum(depth, 0)) if FORM.by_depth else ((0, group), depth)
                if FORM.rows > HEIGHT and row + HEIGHT < last:
                    turn = fill(ring, turn, a, (b,), matrices, (row, row + HEIGHT), column, at, FORM)
                else:
                    turn = fill(ring, turn, a, (b,), matrices, (row,), column, at, FORM)


@gluon.jit
def _next_tile(note: gl.tuple, parity: gl.tensor) -> gl.tensor:
    told, written, read = note
    mbarrier.wait(written, parity)
    tile = gl.max(told.load(gl.BlockedLayout([1], [32], [4], [0])), 0)
    mbarrier.arrive(read)
    return tile


@gluon.jit
def _multiply(out: gl.tensor, job: gl.tuple, FORM: gl.constexpr, GROUP: gl.constexpr) -> None:
    ring, note, grouping, tiles = job
    turn, tile, parity = first_turn(), _next_tile(note, 0), 1
    while tile < tiles:
        group, row, last, column, first, end = _share(tile, grouping, FORM)
        row, steps, n = row + GROUP * HEIGHT, gl.cdiv(end - first, _DEPTH), grouping[2]
        if row < last:
            pieces, turn = sweep(ring, turn, steps, FORM, GROUP)
            matrix = out + group.to(gl.int64) * last * n if FORM.by_depth else out
            write(matrix, pieces[0], (row, 0, last), (column, 0, n), n)
        else:  # it leaves the tensor cores to the other warpgroup
            for _ in range(steps):
                mbarrier.wait(ring[2].index(turn[0]), turn[1])
                mbarrier.arrive(ring[3].index(turn[0]))
                turn = next_turn(turn, ring)
        tile, parity = _next_tile(note, parity), parity ^ 1


@kernel("out", jit=gluon.jit)
def _grouped_kernel(
    out: gl.tensor, plan: gl.tensor, a: gl.tensor, b: gl.tensor, m: gl.int32, n: gl.int32, k: gl.int32,
    groups: gl.int32, halvings: gl.int32, FORM: gl.constexpr,
) -> None:  # fmt: skip
    ring, grouping = make_ring((b,), FORM), (plan, m, n, k, groups, halvings)
    told = gl.allocate_shared_memory(gl.int32, [1], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    note = told, barriers(1, 1).index(0), barriers(1, FORM.rows // HEIGHT).index(0)
    gdc_wait()
    tiles = count_tiles(grouping, FORM.rows, FORM.columns, FORM.by_depth).to(gl.int32)
    take_roles(_multiply, out, _fetch, (a, b), (ring, note, grouping, tiles), FORM)


def _windows(dtype: torch.dtype, tokens: int, step: int, size: int, lines: int) -> Function:
    """Describes a matrix of the next 64 tokens for each token. A box that begins above one has zeros there, so it
    holds a group's first few tokens and none of another's."""
    return describer(dtype, [tokens, _DEPTH.value, size], [step, step, 1], [1, _DEPTH.value, lines])


def resident_launch(problem: Problem, tiling: Tiling, grouping: Grouping, tiles: int) -> Function:
    """For mappable operands whose lines are tokens, and an output with aligned rows."""
    _, rows, columns, depth = product_digits(problem.product)
    if grouping.by_depth:
        of_a = _windows(problem.dtype, depth.size, depth.a, rows.size, HEIGHT.value)
        of_b, is_turned = _windows(problem.dtype, depth.size, depth.b, columns.size, tiling.columns), True
    else:
        (of_a, of_b), (_, is_turned) = describers(problem.product, problem.dtype, HEIGHT.value, [tiling.columns])
    run = Launch(
        _grouped_kernel.aligned,
        min(tiles, problem.card.multiprocessors),
        *(rows.size, columns.size, depth.size, grouping.groups, (grouping.groups + 1).bit_length()),
        _Form(tiling.rows, tiling.columns, tiling.stages, grouping.by_depth, is_turned, grouping.by_depth),
        num_warps=4,
        launch_pdl=True,
    )

    def launch(out: Tensor, plan: Tensor, a: Tensor, b: Tensor) -> None:
        run(out, plan, of_a(a), of_b(b))

    return launch
