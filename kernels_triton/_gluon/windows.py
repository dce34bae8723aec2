"""Any pass of conv2d in which TMA can fetch b. A warpgroup gathers the windows of a.

Their packs lie along the depth, or if they are turned along the rows.
"""

from dataclasses import dataclass

from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from kernels_triton._common import multiple, widen
from kernels_triton._gluon.common import HEIGHT, describer
from kernels_triton._gluon.ring import (
    Form,
    add_bias,
    box_of_rows,
    fill,
    first_turn,
    make_ring,
    piece_columns,
    read_piece_bias,
    sweep,
    take_roles,
)
from kernels_triton._launch import Launch, kernel
from kernels_triton._matrices_hopper import boxes_of, pieces_of
from kernels_triton._product import BIAS, OUT, A, B, Problem, Tiling, X, Y
from kernels_triton._windows import advanced, counted, filters_map, layout_of, place, typed, weighed, within
from verify.ops.common.binding import Function

_DEPTH = gl.constexpr(64)


@dataclass(frozen=True)
class _Form(Form):
    out_across: bool = False  # the packs of the output lie along its rows
    omit_outside: bool = False

    fetching_warps, fetching_registers, gathers = 4, 88, True


@gluon.jit
def _share(tile: gl.tensor, layout: gl.tuple, FORM: gl.constexpr) -> gl.tuple:
    """A tile's first row and column, its group and part, its first depth and its steps."""
    n, groups = typed(layout[1], gl.int32)[0], typed(layout[3], gl.int32)[0]
    m, k, each = typed(layout[6], gl.int32)
    row_tiles, column_tiles = gl.cdiv(m, FORM.rows), gl.cdiv(n, FORM.columns)
    matrix = tile // (row_tiles * column_tiles)
    part = matrix // groups
    row, column = tile // column_tiles % row_tiles * FORM.rows, tile % column_tiles * FORM.columns
    return row, column, matrix % groups, part, part * each, gl.cdiv(gl.minimum(each, k - part * each), _DEPTH)


@gluon.jit
def _pixels(row: gl.tensor, g: gl.tensor, layout: gl.tuple) -> gl.tuple:
    """Where the windows of these rows begin: in a, and in the image. One past the end is never inside it."""
    rows, group, origin = layout[0], typed(layout[3], gl.int32), typed(layout[4], gl.int32)
    y = gl.where(row < typed(layout[6], gl.int32)[0], origin[Y] + place(row, rows, Y), -(2**31))
    return multiple(origin[A] + g * group[A] + place(row, rows, A), 8), y, origin[X] + place(row, rows, X)


@gluon.jit
def _first_filter(g: gl.tensor, layout: gl.tuple) -> gl.tensor:
    return typed(layout[4], gl.int32)[B] + g * typed(layout[3], gl.int32)[B]


@gluon.jit
def _gather(operands: gl.tuple, job: gl.tuple, FORM: gl.constexpr) -> None:
    ring, layout, tiles = job
    a, b, run = operands
    depth, k, turn = layout[2], typed(layout[6], gl.int32)[1], first_turn()
    stride = counted(gl.to_tensor(_DEPTH), depth)
    PACKS: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    lines = gl.arange(0, HEIGHT, gl.SliceLayout(1, PACKS))[:, None]
    along = gl.arange(0, _DEPTH, gl.SliceLayout(0, PACKS))[None, :]
    down, deep = (multiple(along, 8), lines) if FORM.a_turned else (lines, multiple(along, 8))
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column, g, _part, first, steps = _share(tile, layout, FORM)
        windows = _pixels(row + down, g, layout), _pixels(row + HEIGHT + down, g, layout)
        of_step, of_lanes, in_run = counted(first, depth), counted(first + deep, depth), first % run
        for step in range(steps):
            stage = turn[0]
            start = _first_filter(g, layout) + weighed(of_step, depth, B) - in_run * typed(depth[0], gl.int32)[B]
            turn = fill(ring, turn, a, b, (0, start >> 3), (), column, in_run, FORM)
            offset, x = multiple(weighed(of_lanes, depth, A), 8), weighed(of_lanes, depth, X)
            y = gl.where(first + step * _DEPTH + deep < k, weighed(of_lanes, depth, Y), -(2**30))
            for group in gl.static_range(2):
                inside = within(windows[group][1] + y, windows[group][2] + x, layout[5])
                places = a + (windows[group][0] + offset + along % 8)
                box = box_of_rows(ring, stage, group).reshape([HEIGHT, _DEPTH])
                async_copy.async_copy_global_to_shared(box, places, inside)
            async_copy.mbarrier_arrive(ring[2].index(stage), increment_count=False)
            of_step, of_lanes = advanced(of_step, stride, depth), advanced(of_lanes, stride, depth)
            in_run = gl.where(in_run + _DEPTH < run, in_run + _DEPTH, 0)


@gluon.jit
def _sum_again(sums: gl.tensor, operands: gl.tuple, corner: gl.tuple, layout: gl.tuple) -> gl.tensor:
    """One term at a time, as a zero from outside the image may have met an infinite filter."""
    a, b = operands
    row, column, g = corner
    depth, columns = layout[2], typed(layout[1], gl.int32)
    start, y, x = _pixels(row + gl.arange(0, HEIGHT, gl.SliceLayout(1, sums.type.layout)), g, layout)
    across = gl.minimum(column + gl.arange(0, sums.shape[1], gl.BlockedLayout([1], [32], [4], [0])), columns[0] - 1)
    sums = gl.zeros_like(sums)
    for term in range(typed(layout[6], gl.int32)[1]):
        real = within(y + place(term, depth, Y), x + place(term, depth, X), layout[5])
        pixels = widen(gl.load(a + start + place(term, depth, A), real, other=0))
        weights = gl.load(b + _first_filter(g, layout) + across * columns[B] + place(term, depth, B))
        weights = widen(gl.convert_layout(weights, gl.SliceLayout(0, sums.type.layout)))
        sums += gl.where(real[:, None], pixels[:, None] * weights[None, :], 0.0)
    return sums


@gluon.jit
def _scatter(
    out: gl.tensor, sums: gl.tensor, row: gl.tensor, column: gl.tensor, layout: gl.tuple, ACROSS: gl.constexpr
) -> None:
    WIDTH: gl.constexpr = sums.shape[1]
    LANES: gl.constexpr = min(WIDTH // 8, 32)
    if out.dtype.element_ty == gl.float32:  # eight lanes fill a sector as it is
        PACKS: gl.constexpr = sums.type.layout
    elif ACROSS:
        PACKS: gl.constexpr = gl.BlockedLayout([8, 1], [8, 4], [1, 4], [0, 1])  # type: ignore[no-redef]
    else:
        PACKS: gl.constexpr = gl.BlockedLayout([1, 8], [32 // LANES, LANES], [4, 1], [1, 0])  # type: ignore[no-redef]
    down = gl.arange(0, HEIGHT, gl.SliceLayout(1, PACKS))[:, None]
    across = gl.arange(0, WIDTH, gl.SliceLayout(0, PACKS))[None, :]
    within_pack = (down if ACROSS else across) % 8
    row, column = row + multiple(down, 8 if ACROSS else 1), column + multiple(across, 1 if ACROSS else 8)
    m, columns = typed(layout[6], gl.int32)[0], typed(layout[1], gl.int32)
    places = out + (multiple(place(row, layout[0], OUT) + column * columns[OUT], 8) + within_pack)
    gl.store(places, gl.convert_layout(sums.to(out.dtype.element_ty), PACKS), (row < m) & (column < columns[0]))


@gluon.jit
def _multiply(results: gl.tuple, job: gl.tuple, FORM: gl.constexpr, GROUP: gl.constexpr) -> None:
    ring, layout, tiles = job
    out, bias, operands, turn = results[0], results[1], results[2], first_turn()
    m, n, group = typed(layout[6], gl.int32)[0], typed(layout[1], gl.int32), typed(layout[3], gl.int32)
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column, g, part, _first, steps = _share(tile, layout, FORM)
        row, columns = row + GROUP * HEIGHT, piece_columns(ring, column, FORM)
        own_bias = (bias[0] + g * group[BIAS], n[BIAS]) if len(bias) > 0 else ()
        terms = read_piece_bias(own_bias, ring, columns, n[0], FORM)
        pieces, turn = sweep(ring, turn, steps, FORM, GROUP)
        matrix = out + multiple(typed(layout[4], gl.int32)[OUT] + g * group[OUT] + part * group[0] * m * n[0], 8)
        spoilt = 0
        for piece in gl.static_range(len(pieces)):
            _scatter(matrix, add_bias(pieces[piece], terms[piece]), row, columns[piece], layout, FORM.out_across)
            spoilt |= gl.max(gl.max((pieces[piece] != pieces[piece]).to(gl.int32), 1), 0)
        if FORM.omit_outside and spoilt != 0:
            for piece in gl.static_range(len(pieces)):
                sums = _sum_again(pieces[piece], operands, (row, columns[piece], g), layout)
                _scatter(matrix, sums, row, columns[piece], layout, FORM.out_across)


@kernel("out", "a", jit=gluon.jit)
def _gathered_kernel(
    out: gl.tensor, a: gl.tensor, filters: gl.tensor, bias: gl.tensor, b: gl.tensor, b_second: gl.tensor,
    b_third: gl.tensor, rows: gl.tuple, columns: gl.tuple, depth: gl.tuple, group: gl.tuple, origin: gl.tuple,
    image: gl.tuple, sizes: gl.tuple, tiles: gl.int32, run: gl.int32, FORM: gl.constexpr,
) -> None:  # fmt: skip
    """`filters` is b too, as a pointer. `run` is as in `filters_map`."""
    pieces = (b,) + (() if b_second is None else (b_second,)) + (() if b_third is None else (b_third,))
    job = make_ring(pieces, FORM), (rows, columns, depth, group, origin, image, sizes), tiles
    gdc_launch_dependents()
    gdc_wait()
    take_roles(_multiply, (out, () if bias is None else (bias,), (a, filters)), _gather, (a, pieces, run), job, FORM)


def gathered_launch(problem: Problem, tiling: Tiling) -> Function:
    """For half types in packs, an output in packs, and offsets that fit 32 bits."""
    product, widths, mapped = problem.product, pieces_of(tiling.columns), filters_map(problem.product)
    assert mapped
    of_b = [describer(problem.dtype, *boxes_of(mapped, width, _DEPTH.value)) for width in widths]
    tiles, turns = tiling.count(product), (product.access("a").run % 8 != 0, mapped[2])
    out_across = product.access("out").run % 8 != 0
    run = Launch(
        _gathered_kernel.aligned,
        min(tiles, problem.card.multiprocessors),
        *[None] * (3 - len(widths)),
        *layout_of(product, tiling),
        *(tiles, mapped[0][1 if mapped[2] else 2]),
        _Form(tiling.rows, tiling.columns, tiling.stages, *turns, out_across, product.omit_outside),
        num_warps=4,
        launch_pdl=True,
    )

    def launch(out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None) -> None:
        run(out, a, b, bias, *[describe(b) for describe in of_b])

    return launch
