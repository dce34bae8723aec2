"""linear_fp8. A stage is one block of scales, and its sums move to float32 as they are scaled."""

from dataclasses import dataclass

import torch
import triton
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from kernels_triton._common import hidden, shown
from kernels_triton._gluon.common import HEIGHT, boxes, describer, sums_layout, tma_store
from kernels_triton._gluon.products import corner_of, describers, fetch
from kernels_triton._gluon.ring import Form, first_turn, left_operand, make_ring, next_turn, right_operand, take_roles
from kernels_triton._launch import Launch, kernel
from kernels_triton._matrices_hopper import product_digits
from kernels_triton._product import Problem, Tiling
from verify.ops.common.binding import Function
from verify.ops.linear_fp8 import BLOCK, ScaleSteps

_BLOCK = gl.constexpr(BLOCK)
_ROUND = gl.constexpr(8)  # steps. The assembler lets no product run on from one round of a loop to the next


@dataclass(frozen=True)
class _Form(Form):
    by_block: bool = False

    fetching_registers = 24
    raises = False  # TMA stores whole boxes


@gluon.jit
def _start(room: gl.tensor, ring: gl.tuple, turn: gl.tuple, GROUP: gl.constexpr) -> gl.tensor:
    """Over `room`. If the assembler knew that nothing is added to it, it would take fresh registers and run out."""
    mbarrier.wait(ring[2].index(turn[0]), turn[1])
    left, right = left_operand(ring, turn[0], GROUP, False), right_operand(ring[1][0], turn[0], False)
    return hopper.warpgroup_mma(left, right, room, use_acc=gl.program_id(0) == gl.num_programs(0), is_async=True)


@gluon.jit
def _add(
    sums: gl.tensor, part: gl.tensor, factors: gl.tuple, ring: gl.tuple, stage: gl.tensor, PENDING: gl.constexpr
) -> gl.tuple:
    """The new sums, and the part's room."""
    room = hopper.warpgroup_mma_wait(PENDING, (part,))
    mbarrier.arrive(ring[3].index(stage))
    sums += room * (factors[0] * factors[1])[:, None] if len(factors) > 0 else room
    return hopper.warpgroup_mma_wait(PENDING, (sums,)), room  # or the compiler puts the addition off


@gluon.jit
def _read_scales(held: gl.tuple, lines: gl.tuple, step: gl.tensor, steps: gl.tensor, COUNT: gl.constexpr) -> gl.tuple:
    """`held` are the scales from `step` on: each step's rows' and its block's. Adds more, and moves `lines` past them.

    A line is a pointer and its stride. Scales by row have none.
    """
    for _ in gl.static_range(COUNT):
        held += ([gl.load(line[0], step + len(held) < steps) for line in lines],)
        lines = [(line[0] + line[1], line[1]) for line in lines]
    return held, lines


@gluon.jit
def _sum_steps(
    zeros: gl.tensor, lines: gl.tuple, ring: gl.tuple, turn: gl.tuple, steps: gl.tensor, GROUP: gl.constexpr
) -> gl.tuple:
    """And the turn after them. Each step is multiplied into a part of its own, while the part before it is added."""
    # Steps whose scales are read together. Narrow steps are quick.
    AHEAD: gl.constexpr = _ROUND if zeros.shape[1] < _BLOCK else 1
    sums, room, spare, done = zeros, zeros, zeros, steps // _ROUND * _ROUND
    factors, lines = _read_scales((), lines, 0, steps, AHEAD + 1)
    for first in range(0, done, _ROUND):
        part = _start(room, ring, turn, GROUP)
        for step in gl.static_range(_ROUND):
            stage, turn = turn[0], next_turn(turn, ring)
            if step % AHEAD == 0:
                factors, lines = _read_scales(factors, lines, first + step, steps, AHEAD)
            if step + 1 < _ROUND:
                started = _start(spare, ring, turn, GROUP)
                sums, spare = _add(sums, part, factors[0], ring, stage, 1)
                part = started
            else:
                room = spare
                sums, spare = _add(sums, part, factors[0], ring, stage, 0)
            factors = factors[1:]
    for last in range(done, steps):
        sums, room = _add(sums, _start(room, ring, turn, GROUP), factors[0], ring, turn[0], 0)
        factors, lines = _read_scales(factors[1:], lines, last + 1, steps, 1)
        turn = next_turn(turn, ring)
    return sums, turn


@gluon.jit
def _touch_scales(
    of_rows: gl.tensor, of_block: gl.tensor, strides: gl.tuple, share: gl.tensor, shares: gl.tensor, steps: gl.tensor
) -> None:
    """Where memory sets the pace, a scale that misses L2 waits behind all the stages under way. So at first each tile
    asks for all scales of its columns, and for a share of its rows'."""
    for first in range(0, steps, 128):
        some = gl.minimum(first + gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0])), steps - 1)
        gl.load(of_block + some * shown(strides[3]), volatile=True)
    for step in range(share, steps, shares):
        gl.load(of_rows + step * shown(strides[1]), volatile=True)


@gluon.jit
def _multiply(results: gl.tuple, job: gl.tuple, FORM: gl.constexpr, GROUP: gl.constexpr) -> None:
    out, sheets, a_scales, b_scales, strides = results
    ring, m, n, steps, tiles = job
    WIDTH: gl.constexpr = sheets.shape[2]
    SUMS: gl.constexpr = sums_layout(WIDTH, 32)
    turn, sheet = first_turn(), sheets.index(GROUP)
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column = corner_of(tile, m, n, FORM)
        row += GROUP * HEIGHT
        of_rows = a_scales + gl.minimum(row + gl.arange(0, HEIGHT, gl.SliceLayout(1, SUMS)), m - 1) * shown(strides[0])
        if FORM.by_block:
            of_block = b_scales + column // _BLOCK * shown(strides[2])
            if WIDTH < _BLOCK:
                _touch_scales(of_rows, of_block, strides, column // WIDTH, gl.cdiv(n, WIDTH), steps)
            lines = (of_rows, shown(strides[1])), (of_block, shown(strides[3]))
        else:
            across = gl.minimum(column + gl.arange(0, WIDTH, gl.BlockedLayout([1], [32], [4], [0])), n - 1)
            by_row, by_column, lines = gl.load(of_rows), gl.load(b_scales + across * shown(strides[2])), ()  # type: ignore[assignment]
        sums, turn = _sum_steps(gl.zeros([HEIGHT, WIDTH], gl.float32, SUMS), lines, ring, turn, steps, GROUP)
        if not FORM.by_block:
            sums = sums * by_row[:, None] * gl.convert_layout(by_column, gl.SliceLayout(0, SUMS))[None, :]
        rounded = sums.to(out.dtype)
        tma.store_wait(0)
        sheet.store(rounded)
        hopper.fence_async_shared()
        tma_store(out, [row, column], sheet)
    tma.store_wait(0)


@kernel(jit=gluon.jit)
def _scaled_kernel(
    out: gl.tensor, a: gl.tensor, b: gl.tensor, a_scales: gl.tensor, b_scales: gl.tensor, strides: gl.tuple,
    m: gl.int32, n: gl.int32, steps: gl.int32, tiles: gl.int32, FORM: gl.constexpr,
) -> None:  # fmt: skip
    """`strides` are those of the scales, as in `ScaleSteps`."""
    job, sheets = (make_ring((b,), FORM), m, n, steps, tiles), boxes(out, FORM.rows // HEIGHT)
    gdc_launch_dependents()
    gdc_wait()
    take_roles(_multiply, (out, sheets, a_scales, b_scales, strides), fetch, (a, (b,)), job, FORM)


def scaled_launch(problem: Problem, tiling: Tiling, steps: ScaleSteps, dtype: torch.dtype) -> Function:
    """For mappable codes, and an output of a half type with aligned rows."""
    (_, rows, columns, depth), tiles = product_digits(problem.product), tiling.count(problem.product)
    height, width = min(HEIGHT.value, triton.next_power_of_2(max(rows.size, 8))), tiling.columns
    (of_a, of_b), _ = describers(problem.product, problem.dtype, height, [width])
    of_out = describer(dtype, [rows.size, columns.size], [columns.size, 1], [HEIGHT.value, width])
    run = Launch(
        _scaled_kernel.general,
        min(tiles, problem.card.multiprocessors),
        *(hidden(steps[:4]), rows.size, columns.size, triton.cdiv(depth.size, BLOCK), tiles),
        _Form(tiling.rows, tiling.columns, tiling.stages, by_block=steps.weight_shift != 0),
        num_warps=4,
        launch_pdl=True,
    )

    def launch(out: Tensor, a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> None:
        run(of_out(out), of_a(a), of_b(b), a_scales, b_scales)

    return launch
