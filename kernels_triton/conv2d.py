"""Any pass of conv2d. `a` is an image, whose windows are gathered tile by tile and never stored."""

from dataclasses import replace

import torch
import triton
import triton.language as tl

from kernels_triton._common import hidden, multiple, pack_width, shown, widen
from kernels_triton._launch import kernel
from kernels_triton._product import (
    BIAS,
    OUT,
    SMALL,
    A,
    B,
    Card,
    Tiling,
    X,
    Y,
    add_product,
    digits_of,
    launch_tiles,
    product_launcher,
    worth_tuning,
    zero_sums,
)
from verify.ops.binding import Function
from verify.ops.product import UNIT, Digit, Product, size_of

TUNED = {2: Tiling(128, 64, 32, 4, 3), 4: Tiling(128, 64, 16, 4, 3), 8: Tiling(64, 32, 16, 4, 3)}


@triton.jit
def _locate(index, digits, FIELD: tl.constexpr):
    """The sum of one field over the three digits of `index`, in the type of `index`."""
    fast, middle = shown(digits[0][0]).to(index.dtype), shown(digits[1][0]).to(index.dtype)
    rest = index // fast
    slow = rest // middle
    total = (index - rest * fast) * shown(digits[0][FIELD]).to(index.dtype)
    total += (rest - slow * middle) * shown(digits[1][FIELD]).to(index.dtype)
    return total + slow * shown(digits[2][FIELD]).to(index.dtype)


@triton.jit
def _within(y, x, image):
    return (y.to(tl.uint32) < shown(image[0]).to(tl.uint32)) & (x.to(tl.uint32) < shown(image[1]).to(tl.uint32))


@triton.jit
def _depths(first, depth, FIELD: tl.constexpr, DEPTH: tl.constexpr, WHOLE: tl.constexpr, PACK: tl.constexpr):
    along = tl.arange(0, DEPTH)
    if PACK > 1:
        return multiple(_locate(first, depth, FIELD), PACK) + along
    elif WHOLE:
        return _locate(first, depth, FIELD) + along * shown(depth[0][FIELD]).to(first.dtype)
    else:
        return _locate(first + along, depth, FIELD)


@triton.jit
def _gather(data, lines, depths, mask, ACROSS: tl.constexpr):
    """[lines, depths]. Threads lie along the last axis of a load, so that must be the closer one in memory."""
    if ACROSS:
        return tl.load(data + (depths[:, None] + lines[None, :]), mask.T, other=0).T
    else:
        return tl.load(data + (lines[:, None] + depths[None, :]), mask, other=0)


@kernel("out", "a", "b")
def _windows_kernel(
    out, a, b, bias, rows, columns, depth, group, origin, image, sizes, omit_outside: tl.int32, first: tl.int64,
    INDEX: tl.constexpr, WHOLE: tl.constexpr, A_ACROSS: tl.constexpr, A_PACK: tl.constexpr,
    B_ACROSS: tl.constexpr, B_PACK: tl.constexpr, OUT_ACROSS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, STAGES: tl.constexpr, TF32: tl.constexpr,
):  # fmt: skip
    """WHOLE: the DEPTH depths of a step differ only in a digit that does not move in the image."""
    m, k, share = shown(sizes[0]).to(INDEX), shown(sizes[1]).to(INDEX), shown(sizes[2]).to(INDEX)
    n, groups = shown(columns[0]).to(INDEX), shown(group[0]).to(INDEX)
    row_tiles, column_tiles = tl.cdiv(m, ROWS), tl.cdiv(n, COLUMNS)
    program = (first + tl.program_id(0)).to(INDEX)
    column = program % column_tiles * COLUMNS + tl.arange(0, COLUMNS)
    row = program // column_tiles % row_tiles * ROWS + tl.arange(0, ROWS)
    g, part = program // (column_tiles * row_tiles) % groups, program // (column_tiles * row_tiles * groups)
    a_rows = multiple((shown(origin[A]) + g * shown(group[A])).to(INDEX) + _locate(row, rows, A), A_PACK)
    b_columns = multiple((shown(origin[B]) + g * shown(group[B]) + column * shown(columns[B])).to(INDEX), B_PACK)
    y, x = shown(origin[Y]).to(INDEX) + _locate(row, rows, Y), shown(origin[X]).to(INDEX) + _locate(row, rows, X)
    start, end = part * share, tl.minimum(part * share + share, k)

    # Columns by rows: there are mostly few filters and many pixels, and tensor cores prefer a wide tile.
    sums = zero_sums(a, COLUMNS, ROWS)
    for step in tl.range(start, end, DEPTH, num_stages=STAGES):
        at = step if WHOLE else (step + tl.arange(0, DEPTH))[None, :]
        inside = _within(y[:, None] + _locate(at, depth, Y), x[:, None] + _locate(at, depth, X), image)
        a_mask, b_mask = inside & (row < m)[:, None] & (at < end), (column < n)[:, None] & (at < end)
        windows = _gather(a, a_rows, _depths(step, depth, A, DEPTH, WHOLE, A_PACK), a_mask, A_ACROSS)
        filters = _gather(b, b_columns, _depths(step, depth, B, DEPTH, WHOLE, B_PACK), b_mask, B_ACROSS)
        sums = add_product(sums, filters, windows.T, TF32)

    if omit_outside != 0:  # noqa: SIM102 (Triton's `and` would always do the reduction)
        if tl.max((sums != sums).to(tl.int32)) != 0:
            # A zero from outside the image may have met an infinite filter. Go again, one term at a time.
            sums = zero_sums(a, COLUMNS, ROWS)
            for term in tl.range(start, end, num_stages=1):
                real = _within(y + _locate(term, depth, Y), x + _locate(term, depth, X), image) & (row < m)
                pixels = widen(tl.load(a + a_rows + _locate(term, depth, A), real, other=0))
                weights = widen(tl.load(b + b_columns + _locate(term, depth, B), column < n, other=0))
                sums += tl.where(real[None, :], weights[:, None] * pixels[None, :], 0)

    if bias is not None:
        sums += widen(tl.load(bias + g * shown(group[BIAS]) + column * shown(columns[BIAS]), column < n, other=0))[
            :, None
        ]
    out += shown(origin[OUT]) + g * shown(group[OUT]) + part * groups * m * n
    results = out + (column * shown(columns[OUT]).to(INDEX))[:, None] + _locate(row, rows, OUT)[None, :]
    values, mask = sums.to(out.dtype.element_ty), (column < n)[:, None] & (row < m)[None, :]
    if OUT_ACROSS:
        tl.store(results, values, mask)
    else:
        tl.store(results.T, values.T, mask.T)


def _fits_32_bits(product: Product) -> bool:
    """With room for the masked lanes of a last tile to wrap around unharmed."""
    digits = product.batch + product.rows + product.columns + product.depth
    reaches = [sum(digit.size * abs(digit[field]) for digit in (product.origin, *digits)) for field in range(1, 5)]
    return max(*reaches, product.outputs * product.splits, size_of(product.depth)) < 2**30


def _tuned(product: Product, tiling: Tiling, pack: int) -> tuple[Product, tuple]:
    """The product with its depth in the best order, and the kernel's constants from INDEX to OUT_ACROSS."""
    # Where neighbouring threads read neighbouring rows, any digit of the depth may go first.
    leading = product.depth if product.access("a").across else product.depth[:1]
    whole = next((digit for digit in leading if not (digit.y or digit.x or digit.size % tiling.depth)), None)
    if whole:
        others = list(product.depth)
        others.remove(whole)
        product = replace(product, depth=(whole, *others))
    a, b = product.access("a"), product.access("b")
    a_pack, b_pack = (pack if whole and each.run % pack == 0 else 1 for each in (a, b))
    out_across = (*product.rows, UNIT)[0].out < (*product.columns, Digit(1, out=2**62))[0].out
    index = tl.int32 if _fits_32_bits(product) else tl.int64
    return product, (index, bool(whole), a.across and a_pack == 1, a_pack, b.across and b_pack == 1, b_pack, out_across)


def _plan(product: Product, dtype: torch.dtype, aligned: bool, tf32: bool, _card: Card) -> Function:
    function, tiling, access = _windows_kernel.general, SMALL, (tl.int64, False, True, 1, False, 1, True)
    if worth_tuning(product):
        function, tiling = _windows_kernel.aligned if aligned else function, TUNED[dtype.itemsize]
        if size_of(product.columns) <= 16:
            tiling = replace(tiling, columns=16)
        product, access = _tuned(product, tiling, pack_width(dtype) if aligned else 1)
    depth, fields = size_of(product.depth), len(Digit._fields)
    layout = (
        digits_of(product.rows, 3, fields),
        *digits_of(product.columns, 1, fields),
        digits_of(product.depth if depth else (), 3, fields),
        *digits_of(product.batch, 1, fields),
        hidden(product.origin),
        hidden(product.image),
        hidden((size_of(product.rows), depth, triton.cdiv(depth, product.splits * tiling.depth) * tiling.depth)),
        int(product.omit_outside),
    )
    constants = (*access, tiling.rows, tiling.columns, tiling.depth, tiling.stages, tf32)
    return launch_tiles(function, tiling.count(product), layout, constants, tiling.warps)


conv2d_product = product_launcher(_plan)
