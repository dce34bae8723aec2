"""Any pass of conv2d. `a` is an image, whose windows are gathered tile by tile and never stored."""

from dataclasses import replace

import triton
import triton.language as tl

from kernels_triton._common import multiple, pack_width, shown, widen
from kernels_triton._launch import kernel, launch_tiles
from kernels_triton._matrices_hopper import SpecialisedTiling, specialised_tiling
from kernels_triton._product import (
    BIAS,
    OUT,
    SMALL,
    A,
    B,
    Problem,
    Tiling,
    X,
    Y,
    add_product,
    into_parts,
    product_launcher,
    quickest,
    zero_sums,
)
from kernels_triton._windows import filters_map, index_type, layout_of, place, typed, within
from verify.ops.common.binding import Function
from verify.ops.common.product import fastest_digit, size_of

# Below this many multiply-adds a launch is mostly overhead, so one compiled kernel serves every layout.
_LEAST_TUNED_WORK = 2**23
# By element size. 64x64x56x56 with 64 3x3 filters in bfloat16, on an H100: 119 us; 125 to 158 with six other tilings.
TUNED = {2: Tiling(128, 64, 32, 4, 3), 4: Tiling(128, 64, 16, 4, 3), 8: Tiling(64, 32, 16, 4, 3)}
_PAIRED, _FEW_FILTERS = Tiling(128, 128, 64, 4, 3), Tiling(128, 64, 64, 4, 3)
# For operands in packs, with their times in ns on an H200: for each step, and for the rest of a tile.
_ON_HOPPER = {
    Tiling(256, 128, 64, 8, 3): (760, 5000),
    _PAIRED: (430, 2500),
    Tiling(128, 128, 128, 8, 3): (950, 3500),
}
_STEPS = {64: 280, 80: 340, 128: 375, 160: 490, 192: 570, 256: 665}  # of the Gluon kernel by its width, on an H100


@triton.jit
def _offsets(
    index: tl.tensor, digits: tl.tuple, FIELD: tl.constexpr, RUN: tl.constexpr, PACK: tl.constexpr
) -> tl.tensor:
    """The tensor is in packs of PACK. Along this axis they are RUN long, which is either that or 1."""
    return multiple(place(multiple(index, RUN), digits, FIELD), PACK) + index % RUN


@triton.jit
def _depths(
    step: tl.tensor, depth: tl.tuple, FIELD: tl.constexpr, DEPTH: tl.constexpr, WHOLE: tl.constexpr, RUN: tl.constexpr,
    PACK: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The offsets of a step's depths, and for each a depth that has the same place in the image."""
    along = tl.arange(0, DEPTH)
    if WHOLE:
        stride = 1 if RUN > 1 else multiple(shown(depth[0][FIELD], step.dtype), PACK)
        return multiple(place(step, depth, FIELD), PACK) + along * stride, step
    else:
        index = multiple(step, DEPTH) + along
        return _offsets(index, depth, FIELD, RUN, PACK), multiple(index, RUN)[None, :]


@triton.jit
def _flat(tile: tl.tensor) -> tl.tensor:
    """Neighbouring threads take neighbours along a flattened tile's last axis. Of two axes with unknown strides,
    Triton 3.6 would give them the first and 3.8 the last."""
    return tile.reshape(tile.numel)


@triton.jit
def _gather(
    data: tl.tensor, lines: tl.tensor, depths: tl.tensor, mask: tl.tensor, ACROSS: tl.constexpr, PACK: tl.constexpr
) -> tl.tensor:
    """[lines, depths]. ACROSS: neighbouring lines are closer in memory than neighbouring depths."""
    offsets, mask = tl.broadcast(lines[:, None] + depths[None, :], mask)
    if PACK > 1:
        return tl.load(data + offsets, mask, other=0)
    elif ACROSS:
        return tl.load(data + _flat(offsets.T), _flat(mask.T), other=0).reshape(offsets.T.shape).T
    else:
        return tl.load(data + _flat(offsets), _flat(mask), other=0).reshape(offsets.shape)


@triton.jit
def _scatter(
    out: tl.tensor, columns: tl.tensor, rows: tl.tensor, sums: tl.tensor, real_columns: tl.tensor, real_rows: tl.tensor,
    ACROSS: tl.constexpr, PACK: tl.constexpr,
) -> None:  # fmt: skip
    offsets, mask = columns[:, None] + rows[None, :], real_columns[:, None] & real_rows[None, :]
    values = sums.to(out.dtype.element_ty)
    if PACK > 1:
        tl.store(out + offsets, values, mask)
    elif ACROSS:
        tl.store(out + _flat(offsets), _flat(values), _flat(mask))
    else:
        tl.store(out + _flat(offsets.T), _flat(values.T), _flat(mask.T))


@triton.jit
def _columns(first: tl.tensor, column: tl.tensor, step: tl.tensor, RUN: tl.constexpr, PACK: tl.constexpr) -> tl.tensor:
    return multiple(first, PACK) + (column if RUN > 1 else column * multiple(step, PACK))


@kernel("out", "a", "b")
def _windows_kernel(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, bias: tl.tensor, rows: tl.tuple, columns: tl.tuple, depth: tl.tuple,
    group: tl.tuple, origin: tl.tuple, image: tl.tuple, sizes: tl.tuple, first: tl.int64, OMIT_OUTSIDE: tl.constexpr,
    INDEX: tl.constexpr, WHOLE: tl.constexpr, A_ACROSS: tl.constexpr, A_PACK: tl.constexpr, B_ACROSS: tl.constexpr,
    B_PACK: tl.constexpr, OUT_ACROSS: tl.constexpr, OUT_PACK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr, STAGES: tl.constexpr, TF32: tl.constexpr,
) -> None:  # fmt: skip
    """WHOLE: the DEPTH depths of a step differ only in a digit that does not move in the image.

    A tensor's packs lie along its rows (of b: columns) if it is read ACROSS, and else along its other side.
    """
    A_SIDE: tl.constexpr = A_PACK if A_ACROSS else 1
    B_SIDE: tl.constexpr = B_PACK if B_ACROSS else 1
    OUT_SIDE: tl.constexpr = OUT_PACK if OUT_ACROSS else 1
    m, k, share = typed(sizes, INDEX)
    columns, group, origin = typed(columns, INDEX), typed(group, INDEX), typed(origin, INDEX)
    n, groups = columns[0], group[0]
    row_tiles, column_tiles = tl.cdiv(m, ROWS), tl.cdiv(n, COLUMNS)
    program = (first + tl.program_id(0)).to(INDEX)
    first_row, first_column = program // column_tiles % row_tiles * ROWS, program % column_tiles * COLUMNS
    row, column = first_row + tl.arange(0, ROWS), first_column + tl.arange(0, COLUMNS)
    g, part = program // (column_tiles * row_tiles) % groups, program // (column_tiles * row_tiles * groups)
    a_rows = multiple(origin[A] + g * group[A], A_PACK) + _offsets(row, rows, A, A_SIDE, A_PACK)
    b_first = origin[B] + g * group[B]
    b_columns = _columns(b_first, column, columns[B], B_SIDE, B_PACK)
    y, x = origin[Y] + place(multiple(row, A_SIDE), rows, Y), origin[X] + place(multiple(row, A_SIDE), rows, X)
    start, end = part * share, tl.minimum(part * share + share, k)

    # Columns by rows: there are mostly few filters and many pixels, and tensor cores prefer a wide tile.
    sums = zero_sums(a, COLUMNS, ROWS)
    for step in tl.range(start, end, DEPTH, num_stages=STAGES):
        of_a, at = _depths(step, depth, A, DEPTH, WHOLE, A_PACK // A_SIDE, A_PACK)
        inside = within(y[:, None] + place(at, depth, Y), x[:, None] + place(at, depth, X), image)
        a_mask = inside & (multiple(row, A_SIDE) < m)[:, None] & (at < end)
        of_b, at = _depths(step, depth, B, DEPTH, WHOLE, B_PACK // B_SIDE, B_PACK)
        b_mask = (multiple(column, B_SIDE) < n)[:, None] & (at < end)
        windows = _gather(a, a_rows, of_a, a_mask, A_ACROSS, A_PACK)
        sums = add_product(sums, _gather(b, b_columns, of_b, b_mask, B_ACROSS, B_PACK), windows.T, TF32)

    out += multiple(origin[OUT] + g * group[OUT] + part * groups * m * n, OUT_PACK)
    out_rows = _offsets(row, rows, OUT, OUT_SIDE, OUT_PACK)
    if OMIT_OUTSIDE and tl.max((sums != sums).to(tl.int32)) != 0:
        # A zero from outside the image may have met an infinite filter. Go again, one term at a time.
        # Its rows are located anew, along a second axis: Triton 3.6's layout pass fails on a mask made of `y` and `x`.
        lines = first_row + tl.arange(0, ROWS)[None, :]
        starts = a + origin[A] + g * group[A] + place(lines, rows, A)
        tops, lefts = origin[Y] + place(lines, rows, Y), origin[X] + place(lines, rows, X)
        for leftmost in range(first_column, tl.minimum(first_column + COLUMNS, n), 16):
            few, again = leftmost + tl.arange(0, 16), zero_sums(a, 16, ROWS)
            for term in tl.range(start, end, num_stages=1):
                real = within(tops + place(term, depth, Y), lefts + place(term, depth, X), image) & (lines < m)
                pixels = widen(tl.load(starts + place(term, depth, A), real, other=0))
                weights = widen(tl.load(b + b_first + few * columns[B] + place(term, depth, B), few < n, other=0))
                again += tl.where(real, weights[:, None] * pixels, 0)
            _scatter(out, few * columns[OUT], out_rows, again, few < n, row < m, OUT_ACROSS, 1)
    else:
        if bias is not None:
            terms = bias + g * group[BIAS] + column * columns[BIAS]
            sums += widen(tl.load(terms, column < n, other=0))[:, None]
        out_columns = _columns(g * 0, column, columns[OUT], OUT_PACK // OUT_SIDE, OUT_PACK)
        real_columns, real_rows = multiple(column, OUT_PACK // OUT_SIDE) < n, multiple(row, OUT_SIDE) < m
        _scatter(out, out_columns, out_rows, sums, real_columns, real_rows, OUT_ACROSS, OUT_PACK)


def _reading(problem: Problem, tensor: str) -> tuple[bool, int]:
    """Whether a tensor is read across, and the width of its packs."""
    access, pack = problem.product.access(tensor), pack_width(problem.dtype)
    for across, run in ((False, access.run), (True, access.side_run)):
        if problem.aligned and not run % pack:
            return across, pack
    return access.across, 1


def _gluon_tiling(problem: Problem) -> Tiling | None:
    """If TMA can fetch the filters, and the results or their parts lie in packs."""
    product = problem.product
    if index_type(product.reach) != tl.int32 or size_of(product.columns) <= 32 or not filters_map(product):
        return None
    splits = 1 if product.omit_outside else product.splits
    tiling = quickest(  # the rest of a tile takes as long as four steps
        {replace(specialised_tiling(128, width), splits=splits): (ns, 4 * ns) for width, ns in _STEPS.items()}, problem
    )
    written = problem if tiling.splits == 1 else problem._replace(product=into_parts(product))
    return tiling if _reading(written, "out")[1] > 1 else None


def _tiling(problem: Problem) -> Tiling:
    product, dtype = problem.product, problem.dtype
    if product.work < _LEAST_TUNED_WORK:
        return SMALL
    in_packs = all(_reading(problem, tensor)[1] > 1 for tensor in "ab")
    if in_packs and dtype.itemsize == 2 and problem.card.hopper:
        steps_over_pixels = _reading(problem, "a")[0]  # locating them takes long, and a second program hides that
        if specialised := _gluon_tiling(problem):
            return specialised
        if size_of(product.columns) > 64:
            return quickest({_PAIRED: _ON_HOPPER[_PAIRED]} if steps_over_pixels else _ON_HOPPER, problem)
        if size_of(product.columns) > 16 and not steps_over_pixels and fastest_digit(product.depth).size % 64 == 0:
            return _FEW_FILTERS
    tiling = TUNED[dtype.itemsize]
    return replace(tiling, columns=16) if size_of(product.columns) <= 16 else tiling


def _plan(problem: Problem, tiling: Tiling) -> Function:
    if isinstance(tiling, SpecialisedTiling):
        from kernels_triton._gluon.windows import gathered_launch

        return gathered_launch(problem, tiling)
    product, tf32 = problem.product, problem.tf32
    function = _windows_kernel.aligned if problem.aligned and tiling is not SMALL else _windows_kernel.general
    access: tuple = tl.int64, False, True, 1, False, 1, True, 1
    if tiling is not SMALL:
        fastest = fastest_digit(product.depth)
        whole = not (fastest.y or fastest.x or fastest.size % tiling.depth)
        readings = [each for tensor in ("a", "b", "out") for each in _reading(problem, tensor)]
        access = index_type(product.reach), whole, *readings
    constants = (product.omit_outside, *access, tiling.rows, tiling.columns, tiling.depth, tiling.stages, tf32)
    return launch_tiles(function, tiling.count(product), layout_of(product, tiling), constants, tiling.warps)


conv2d_product = product_launcher(_tiling, _plan)
