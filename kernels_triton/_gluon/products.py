"""Products whose operands both lie along the depth: linear_fp8, and half types. One warp fetches the tiles, and one or
two warpgroups multiply them.

Each side of a product is a power of two, so a tile of 160 or 192 columns is two products side by side.
"""

import torch
import triton
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from kernels_triton._common import hidden, shown
from kernels_triton._gluon.common import HEIGHT, barriers, boxes, describer, sums_layout, tma_load, tma_store
from kernels_triton._launch import Launch, kernel
from kernels_triton._matrices_hopper import product_digits
from kernels_triton._product import Problem, Tiling, banded
from verify.ops.common.binding import Function
from verify.ops.linear_fp8 import BLOCK, ScaleSteps

_BLOCK = gl.constexpr(BLOCK)
_ROUND = gl.constexpr(8)  # steps. The assembler lets no product run on from one round of a loop to the next


@gluon.jit
def _ring(a: gl.tensor, b: gl.tensor, rest: gl.tuple, STAGES: gl.constexpr, GROUPS: gl.constexpr) -> gl.tuple:
    """`rest` is empty, or holds the descriptor of the tile's further columns."""
    of_rest = (boxes(rest[0], STAGES),) if len(rest) > 0 else ()
    return boxes(a, GROUPS * STAGES), boxes(b, STAGES), of_rest, barriers(STAGES, 1), barriers(STAGES, GROUPS)


@gluon.jit
def _rows(ring: gl.tuple, stage: gl.tensor, GROUP: gl.constexpr) -> gl.tensor:
    """The box of a that one warpgroup multiplies."""
    return ring[0].index(ring[0].shape[0] // ring[1].shape[0] * stage + GROUP)


@gluon.jit
def _corner(tile: gl.tensor, sizes: gl.tuple, ring: gl.tuple) -> gl.tuple:
    ROWS: gl.constexpr = ring[0].shape[0] // ring[1].shape[0] * HEIGHT
    COLUMNS: gl.constexpr = ring[1].shape[1] + (ring[2][0].shape[1] if len(ring[2]) > 0 else 0)
    row_tile, column_tile = banded(tile, gl.cdiv(sizes[0], ROWS), gl.cdiv(sizes[1], COLUMNS))
    return row_tile * ROWS, column_tile * COLUMNS


@gluon.jit
def _fetch(a: gl.tensor, b: gl.tensor, rest: gl.tuple, ring: gl.tuple, sizes: gl.tuple, RAISES: gl.constexpr) -> None:
    """RAISES: the last rows are fetched from higher up, as TMA is slow over rows past the end."""
    of_a, of_b, of_rest, full, empty = ring
    GROUPS: gl.constexpr = of_a.shape[0] // of_b.shape[0]
    REST_BYTES: gl.constexpr = rest[0].block_type.nbytes if len(rest) > 0 else 0
    m, _, steps, tiles = sizes
    turn = gl.to_tensor(0), gl.to_tensor(0)
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column = _corner(tile, sizes, ring)
        for step in range(steps):
            stage, depth, arrived = turn[0], step * of_b.shape[2], full.index(turn[0])
            mbarrier.wait(empty.index(stage), turn[1] ^ 1)
            mbarrier.expect(arrived, GROUPS * a.block_type.nbytes + b.block_type.nbytes + REST_BYTES)
            tma_load(b, [column, depth], arrived, of_b.index(stage))
            if len(rest) > 0:
                tma_load(rest[0], [column + of_b.shape[1], depth], arrived, of_rest[0].index(stage))
            for group in gl.static_range(GROUPS):
                first = gl.minimum(row + group * HEIGHT, m - HEIGHT) if RAISES else row + group * HEIGHT
                tma_load(a, [first, depth], arrived, _rows(ring, stage, group))
            turn = _next_turn(turn, ring)


@gluon.jit
def _write(out: gl.tensor, sums: gl.tensor, bias: gl.tuple, row: gl.tensor, column: gl.tensor, sizes: gl.tuple) -> None:
    """The last rows were fetched from higher up."""
    WIDTH: gl.constexpr = sums.shape[1]
    PACKS: gl.constexpr = gl.BlockedLayout([1, 8], [256 // WIDTH, WIDTH // 8], [4, 1], [1, 0])
    m, n = sizes[0], sizes[1] // 8 * 8
    if len(bias) > 0:
        terms = column + gl.arange(0, WIDTH, gl.SliceLayout(0, sums.type.layout))
        sums += gl.load(bias[0] + gl.minimum(terms, n - 1) * bias[1]).to(gl.float32)[None, :]
    down = gl.minimum(row, m - HEIGHT) + gl.arange(0, HEIGHT, gl.SliceLayout(1, PACKS))[:, None]
    across = column + gl.arange(0, WIDTH, gl.SliceLayout(0, PACKS))[None, :]
    results = gl.convert_layout(sums.to(out.dtype.element_ty), PACKS)
    gl.store(gl.multiple_of(out + down.to(gl.int64) * n + across, [16, 16]), results, (down >= row) & (across < n))


@gluon.jit
def _zero_sums(WIDTH: gl.constexpr) -> gl.tensor:
    return hopper.warpgroup_mma_init(gl.zeros([HEIGHT, WIDTH], gl.float32, sums_layout(WIDTH)))


@gluon.jit
def _multiply(out: gl.tensor, bias: gl.tuple, ring: gl.tuple, sizes: gl.tuple, GROUP: gl.constexpr) -> None:
    _, of_b, of_rest, full, empty = ring
    WIDTH: gl.constexpr = of_b.shape[1]
    turn, previous = (gl.to_tensor(0), gl.to_tensor(0)), 0
    for tile in range(gl.program_id(0), sizes[3], gl.num_programs(0)):
        first = _zero_sums(WIDTH)
        if len(of_rest) > 0:
            rest = _zero_sums(of_rest[0].shape[1])
        for step in range(sizes[2]):
            stage = turn[0]
            mbarrier.wait(full.index(stage), turn[1])
            left = _rows(ring, stage, GROUP)
            first = hopper.warpgroup_mma(left, of_b.index(stage).permute((1, 0)), first, is_async=True)
            if len(of_rest) > 0:
                rest = hopper.warpgroup_mma(left, of_rest[0].index(stage).permute((1, 0)), rest, is_async=True)
                running = hopper.warpgroup_mma_wait(2, (first, rest))
                first, rest = hopper.warpgroup_mma_init(running[0]), hopper.warpgroup_mma_init(running[1])
            else:
                first = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(1, (first,)))
            mbarrier.arrive(empty.index(previous), pred=step > 0)
            turn, previous = _next_turn(turn, ring), stage
        sums = (
            hopper.warpgroup_mma_wait(0, (first, rest))
            if len(of_rest) > 0
            else (hopper.warpgroup_mma_wait(0, (first,)),)
        )
        mbarrier.arrive(empty.index(previous))
        row, column = _corner(tile, sizes, ring)
        for part in gl.static_range(len(sums)):
            _write(out, sums[part], bias, row + GROUP * HEIGHT, column + part * WIDTH, sizes)


@kernel("out", jit=gluon.jit)
def _specialised_kernel(
    out: gl.tensor, a: gl.tensor, b: gl.tensor, b_rest: gl.tensor, bias: gl.tensor, bias_step: gl.int64, m: gl.int32,
    n: gl.int32, steps: gl.int32, tiles: gl.int32, STAGES: gl.constexpr, GROUPS: gl.constexpr,
) -> None:  # fmt: skip
    rest, terms = () if b_rest is None else (b_rest,), () if bias is None else (bias, bias_step)
    ring, sizes = _ring(a, b, rest, STAGES, GROUPS), (m, n, steps, tiles)
    gdc_launch_dependents()
    gdc_wait()
    if GROUPS == 1:
        gl.warp_specialize(
            [
                (_multiply, (out, terms, ring, sizes, gl.constexpr(0))),
                (_fetch, (a, b, rest, ring, sizes, gl.constexpr(True))),
            ],
            [1],
            [40],
        )
    else:
        gl.warp_specialize(
            [
                (_multiply, (out, terms, ring, sizes, gl.constexpr(0))),
                (_multiply, (out, terms, ring, sizes, gl.constexpr(1))),
                (_fetch, (a, b, rest, ring, sizes, gl.constexpr(True))),
            ],
            [4, 1],
            [232, 40],
        )


@gluon.jit
def _start(room: gl.tensor, ring: gl.tuple, turn: gl.tuple, GROUP: gl.constexpr) -> gl.tensor:
    """Over `room`. If the assembler knew that nothing is added to it, it would take fresh registers and run out."""
    _, of_b, _, full, _ = ring
    stage, parity = turn
    mbarrier.wait(full.index(stage), parity)
    left, right = _rows(ring, stage, GROUP), of_b.index(stage).permute((1, 0))
    return hopper.warpgroup_mma(left, right, room, use_acc=gl.program_id(0) == gl.num_programs(0), is_async=True)


@gluon.jit
def _next_turn(turn: gl.tuple, ring: gl.tuple) -> gl.tuple:
    wraps = turn[0] + 1 == ring[1].shape[0]
    return gl.where(wraps, 0, turn[0] + 1), turn[1] ^ wraps.to(gl.int32)


@gluon.jit
def _add(sums: gl.tensor, part: gl.tensor, factors: gl.tuple, empty: gl.tensor, PENDING: gl.constexpr) -> gl.tuple:
    """The new sums, and the part's room."""
    room = hopper.warpgroup_mma_wait(PENDING, (part,))
    mbarrier.arrive(empty)
    sums += room * (factors[0] * factors[1])[:, None] if len(factors) > 0 else room
    return hopper.warpgroup_mma_wait(PENDING, (sums,)), room  # or the compiler puts the addition off


@gluon.jit
def _read_scales(held: gl.tuple, lines: gl.tuple, step: gl.tensor, steps: gl.tensor, COUNT: gl.constexpr) -> gl.tuple:
    """`held` are the scales from `step` on: each step's rows' and its block's. Adds more, and moves `lines` past them.

    Scales by row have no lines.
    """
    for _ in gl.static_range(COUNT):
        if len(lines) > 0:
            exists = step + len(held) < steps
            held += ((gl.load(lines[0], exists), gl.load(lines[1], exists)),)
            lines = lines[0] + lines[2], lines[1] + lines[3], lines[2], lines[3]
        else:
            held += ((),)
    return held, lines


@gluon.jit
def _multiply_scaled(
    out: gl.tensor, sheet: gl.tensor, scales: gl.tuple, ring: gl.tuple, sizes: gl.tuple, BY_BLOCK: gl.constexpr,
    GROUP: gl.constexpr,
) -> None:  # fmt: skip
    """Each step is multiplied into a part of its own, while the part before it is added to the sums."""
    WIDTH: gl.constexpr = ring[1].shape[1]
    SUMS: gl.constexpr = sums_layout(WIDTH, 32)
    AHEAD: gl.constexpr = 4 if WIDTH < _BLOCK else 1  # steps whose scales are read together. Narrow steps are quick
    a_scales, b_scales, strides = scales
    m, n, steps, tiles = sizes
    turn, empty = (gl.to_tensor(0), gl.to_tensor(0)), ring[4]
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column = _corner(tile, sizes, ring)
        row += GROUP * HEIGHT
        of_rows = a_scales + gl.minimum(row + gl.arange(0, HEIGHT, gl.SliceLayout(1, SUMS)), m - 1) * shown(strides[0])
        if BY_BLOCK:
            lines = of_rows, b_scales + column // _BLOCK * shown(strides[2]), shown(strides[1]), shown(strides[3])
        else:
            across = gl.minimum(column + gl.arange(0, WIDTH, gl.BlockedLayout([1], [32], [4], [0])), n - 1)
            by_row, by_column = gl.load(of_rows), gl.load(b_scales + across * shown(strides[2]))
            lines = ()  # type: ignore[assignment]
        sums = gl.zeros([HEIGHT, WIDTH], gl.float32, SUMS)
        room, spare = sums, sums
        factors, lines = _read_scales((), lines, 0, steps, AHEAD + 1)
        for first in range(0, steps - _ROUND + 1, _ROUND):
            part = _start(room, ring, turn, GROUP)
            for step in gl.static_range(_ROUND):
                stage, turn = turn[0], _next_turn(turn, ring)
                if step % AHEAD == 0:
                    factors, lines = _read_scales(factors, lines, first + step, steps, AHEAD)
                if step + 1 < _ROUND:
                    started = _start(spare, ring, turn, GROUP)
                    sums, spare = _add(sums, part, factors[0], empty.index(stage), 1)
                    part = started
                else:
                    room = spare
                    sums, spare = _add(sums, part, factors[0], empty.index(stage), 0)
                factors = factors[1:]
        for last in range(steps // _ROUND * _ROUND, steps):
            sums, room = _add(sums, _start(room, ring, turn, GROUP), factors[0], empty.index(turn[0]), 0)
            factors, lines = _read_scales(factors[1:], lines, last + 1, steps, 1)
            turn = _next_turn(turn, ring)
        if not BY_BLOCK:
            sums = sums * by_row[:, None] * gl.convert_layout(by_column, gl.SliceLayout(0, SUMS))[None, :]
        tma.store_wait(0)
        sheet.store(sums.to(out.dtype))
        hopper.fence_async_shared()
        tma_store(out, [row, column], sheet)
    tma.store_wait(0)


@kernel(jit=gluon.jit)
def _scaled_kernel(
    out: gl.tensor, a: gl.tensor, b: gl.tensor, a_scales: gl.tensor, b_scales: gl.tensor, strides: gl.tuple,
    m: gl.int32, n: gl.int32, steps: gl.int32, tiles: gl.int32, STAGES: gl.constexpr, GROUPS: gl.constexpr,
    BY_BLOCK: gl.constexpr,
) -> None:  # fmt: skip
    """`strides` are those of the scales, as in `ScaleSteps`."""
    ring, sheets = _ring(a, b, (), STAGES, GROUPS), boxes(out, GROUPS)
    scales, sizes = (a_scales, b_scales, strides), (m, n, steps, tiles)
    gdc_launch_dependents()
    gdc_wait()
    if GROUPS == 1:
        gl.warp_specialize(
            [
                (_multiply_scaled, (out, sheets.index(0), scales, ring, sizes, BY_BLOCK, gl.constexpr(0))),
                (_fetch, (a, b, (), ring, sizes, gl.constexpr(False))),
            ],
            [1],
            [40],
        )
    else:
        gl.warp_specialize(
            [
                (_multiply_scaled, (out, sheets.index(0), scales, ring, sizes, BY_BLOCK, gl.constexpr(0))),
                (_multiply_scaled, (out, sheets.index(1), scales, ring, sizes, BY_BLOCK, gl.constexpr(1))),
                (_fetch, (a, b, (), ring, sizes, gl.constexpr(False))),
            ],
            [4, 1],
            [240, 24],
        )


def _settled(problem: Problem, tiling: Tiling) -> tuple[int, tuple[int, ...], list[Function]]:
    """The programs, the kernel's sizes, stages and warpgroups, and what describes a, b and any rest of b."""
    _, rows, columns, depth = product_digits(problem.product)
    tiles, deep = triton.cdiv(rows.size, tiling.rows) * triton.cdiv(columns.size, tiling.columns), tiling.depth
    width = 1 << tiling.columns.bit_length() - 1
    sides = (
        (rows.size, rows.a, HEIGHT.value),
        *((columns.size, columns.b, x) for x in (width, tiling.columns - width) if x),
    )
    maps = [describer(problem.dtype, [size, depth.size], [step, 1], [lines, deep]) for size, step, lines in sides]
    sizes = rows.size, columns.size, triton.cdiv(depth.size, deep), tiles, tiling.stages, tiling.rows // HEIGHT.value
    return min(tiles, problem.card.multiprocessors), sizes, maps


def specialised_launch(problem: Problem, tiling: Tiling) -> Function:
    """For one mappable matrix of 64 rows or more, whose output has aligned rows."""
    programs, sizes, (of_a, of_b, *of_rest) = _settled(problem, tiling)
    bias_step = product_digits(problem.product)[2].bias
    run = Launch(_specialised_kernel.aligned, programs, bias_step, *sizes, num_warps=4, launch_pdl=True)
    return lambda out, a, b, bias: run(out, of_a(a), of_b(b), of_rest[0](b) if of_rest else None, bias)


def scaled_launch(problem: Problem, tiling: Tiling, steps: ScaleSteps, dtype: torch.dtype) -> Function:
    """For mappable codes, and an output of a half type with aligned rows."""
    programs, sizes, (of_a, of_b) = _settled(problem, tiling)
    of_out = describer(dtype, sizes[:2], [sizes[1], 1], [HEIGHT.value, tiling.columns])
    settled = hidden(steps[:4]), *sizes, steps.weight_shift != 0
    run = Launch(_scaled_kernel.general, programs, *settled, num_warps=4, launch_pdl=True)

    def launch(out: Tensor, a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> None:
        run(of_out(out), of_a(a), of_b(b), a_scales, b_scales)

    return launch
