"""Convolutions with few channels in a group. A thread takes a pack of lanes, and a strip of rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import hidden, pack_width, store, widen
from kernels_triton._launch import Launch, all_aligned, kernel, planned
from kernels_triton._product import BIAS, OUT, SIZE, A, B, X, Y, digits_of, zero_sums
from kernels_triton._strips import THREADS, geometry_of, lanes_at, moved, strip_of
from kernels_triton._windows import place, typed, within
from verify.ops.common.product import Digit, Product, size_of
from verify.ops.common.stencil import TAPS_AT_ONCE

_MOST_TAPS = 9  # down, that a thread takes at a time
_LEAST_TUNED_WORK = 2**18  # multiply-adds. With fewer, one compiled kernel serves windows of every size
_TAPS_AT_ONCE = tl.constexpr(TAPS_AT_ONCE)


@kernel("out", "a", "b")
def _stencil_kernel(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, bias: tl.tensor, digits: tl.tuple, image: tl.tuple, threads: tl.int32,
    OMIT_OUTSIDE: tl.constexpr, PACK: tl.constexpr, ROWS: tl.constexpr, TAPS: tl.constexpr,
) -> None:  # fmt: skip
    """If it takes all TAPS down at a time, a tap down is a row down, so that one load serves them all."""
    _, lane, _, row, _, _, down, across = [typed(digit, tl.int32) for digit in digits]
    thread = tl.program_id(0) * THREADS + tl.arange(0, THREADS)[:, None]
    exists = thread < threads
    corner, first, _ = strip_of(thread, digits, ROWS, PACK, 1)
    rows = tl.where(exists, row[SIZE] - first, -TAPS)

    sums = (zero_sums(out, THREADS, PACK),) * ROWS
    for top in range(0, down[SIZE], TAPS):
        for column in tl.range(across[SIZE], num_stages=1):
            at = moved(moved(corner, top, down), column, across)
            pixels: tl.tuple = ()
            insides: tl.tuple = ()
            for i in tl.static_range(ROWS + TAPS - 1):
                insides += ((i < rows + TAPS - 1) & within(at[Y] + i * row[Y], at[X] + i * row[X], image),)
                pixels += (widen(tl.load(lanes_at(a, at[A] + i * row[A], PACK), insides[i], other=0)),)
            for tap in tl.static_range(TAPS):
                weights = widen(tl.load(lanes_at(b, at[B] + tap * down[B], PACK), exists, other=0))
                added: tl.tuple = ()
                for i in tl.static_range(ROWS):
                    more = sums[i] + pixels[i + tap] * weights
                    added += (tl.where(insides[i + tap], more, sums[i]) if OMIT_OUTSIDE else more,)
                sums = added
    terms = zero_sums(out, THREADS, PACK)
    if bias is not None:
        terms = widen(tl.load(bias + corner[BIAS] + tl.arange(0, PACK)[None, :] * lane[BIAS], exists, other=0))
    for i in tl.static_range(ROWS):
        store(lanes_at(out, corner[OUT] + i * row[OUT], PACK), sums[i] + terms, i < rows)


@planned
def _plan(product: Product, pack: int, slides: bool, _dtype: torch.dtype, _biased: bool) -> Launch:
    length, taps, is_tuned = size_of(product.rows), product.depth[0].size, product.work >= _LEAST_TUNED_WORK
    # A strip loads as many rows as it has, and then some for the taps past its end.
    strips = (8, 14) if pack == 1 else (4, 7)
    rows = min(strips, key=lambda rows: triton.cdiv(length, rows) * (rows + taps)) if is_tuned else strips[0]
    threads = size_of(product.columns + product.batch) // pack * triton.cdiv(size_of(product.rows), rows)
    return Launch(
        _stencil_kernel.aligned if pack > 1 else _stencil_kernel.general,
        triton.cdiv(threads, THREADS.value),
        *(*geometry_of(product), threads, product.omit_outside),
        *(pack, rows, taps if slides and taps <= _MOST_TAPS and is_tuned else 1),
    )


def stencil_product(
    out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, dtype: torch.dtype, product: Product, run: int, slides: bool
) -> None:
    pack = pack_width(dtype) if not run % pack_width(dtype) and all_aligned(out, a, b) else 1
    _plan(product, pack, slides, dtype, bias is not None)(out, a, b, bias)


@kernel()
def _taps_kernel(
    parts: tl.tensor, a: tl.tensor, b: tl.tensor, digits: tl.tuple, taps: tl.tuple, pixels: tl.tuple, image: tl.tuple,
    sizes: tl.tuple, LANES: tl.constexpr, PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    """The weight's gradient. A program sums some taps of LANES neighbouring groups, over one share of the pixels."""
    origin, group, filters = [typed(digit, tl.int32) for digit in digits]
    count, depth, share = typed(sizes, tl.int32)
    chunks, teams, program = tl.cdiv(count, _TAPS_AT_ONCE), tl.cdiv(group[SIZE], LANES), tl.program_id(0)
    first, rest = program % chunks * _TAPS_AT_ONCE, program // chunks // filters[SIZE]
    split, thread = rest // teams, tl.arange(0, PIXELS * LANES)
    groups = rest % teams * LANES + thread % LANES
    origin = moved(origin, program // chunks % filters[SIZE], filters)
    corner, end = moved(origin, groups, group), tl.minimum((split + 1) * share, depth)
    sums = (zero_sums(parts, 1, PIXELS * LANES).reshape(PIXELS * LANES),) * _TAPS_AT_ONCE
    for start in tl.range(split * share, end, PIXELS, num_stages=1):
        pixel = start + thread // LANES
        exists = (pixel < end) & (groups < group[SIZE])
        upstream = widen(tl.load(b + corner[B] + place(pixel, pixels, B), exists, other=0))
        at = corner[A] + place(pixel, pixels, A)
        y, x = corner[Y] + place(pixel, pixels, Y), corner[X] + place(pixel, pixels, X)
        added: tl.tuple = ()
        for i in tl.static_range(_TAPS_AT_ONCE):
            tap = tl.minimum(first + i, count - 1)
            inside = exists & within(y + place(tap, taps, Y), x + place(tap, taps, X), image)
            added += (sums[i] + widen(tl.load(a + (at + place(tap, taps, A)), inside, other=0)) * upstream,)
        sums = added
    groups = rest % teams * LANES + tl.arange(0, LANES)
    parts += split.to(tl.int64) * count * filters[SIZE] * group[SIZE] + origin[OUT]
    for i in tl.static_range(_TAPS_AT_ONCE):
        address = parts + groups * group[OUT] + place(first + i, taps, OUT)
        tl.store(address, tl.sum(sums[i].reshape(PIXELS, LANES), 0), (groups < group[SIZE]) & (first + i < count))


@planned
def _plan_taps(product: Product, lanes: int, _dtype: torch.dtype) -> Launch:
    groups, filters, taps, depth = map(size_of, (product.batch, product.columns, product.rows, product.depth))
    fields = len(Digit._fields)
    digits = hidden(product.origin), *digits_of(product.batch, 1, fields), *digits_of(product.columns, 1, fields)
    return Launch(
        _taps_kernel.general,
        triton.cdiv(taps, TAPS_AT_ONCE) * filters * triton.cdiv(groups, lanes) * product.splits,
        *(digits, digits_of(product.rows, 3, fields), digits_of(product.depth, 3, fields), hidden(product.image)),
        *(hidden((taps, depth, triton.cdiv(depth, product.splits))), lanes, 2 * THREADS.value // lanes),
    )


def stencil_taps(parts: Tensor, a: Tensor, b: Tensor, dtype: torch.dtype, product: Product, lanes: int) -> None:
    _plan_taps(product, lanes, dtype)(parts, a, b)
