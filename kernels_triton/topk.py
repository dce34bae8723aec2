"""The passes of topk. verify/ops/topk.py says how they fit together."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import axes_of, coordinates, hidden, multiple, offset_of, pack_width, shown, store, widen
from kernels_triton._launch import Launch, all_aligned, kernel, planned
from kernels_triton._lines import along, greater, greatest, rows_in_packs, segment_of, tile_rows
from kernels_triton._product import zero_sums
from verify.ops.common.rows import Rows
from verify.ops.topk import CHUNK, MERGED, SIFTED

_PACKS = 128  # in a tile of groups: one for each thread, so that each locates a single group
_ENTRIES = 32  # that a program merges
_PICKS = 256  # that a program scatters at a time
_FILLED_PACKS = 1024  # of the gradient, by one program


def _layout(rows: Rows) -> tuple[Any, ...]:
    return rows.kept.count, rows.length, hidden(rows.steps), axes_of(rows.kept)


@triton.jit
def _key(values: tl.tensor) -> tl.tensor:
    """Keys rise with their values, and are above 0. NaN has the greatest, and both zeros have the same."""
    values = widen(values)
    width: tl.constexpr = values.dtype.primitive_bitwidth
    bits = values.to(tl.uint64 if width == 64 else tl.uint32, bitcast=True)
    ones, sign = tl.full(bits.shape, (1 << width) - 1, bits.dtype), tl.full(bits.shape, 1 << width - 1, bits.dtype)
    return tl.where(values != values, ones, tl.where(values < 0, bits ^ ones, bits | sign))


@kernel("x")
def _maxima_kernel(
    maxima: tl.tensor, x: tl.tensor, count: tl.int64, length: tl.int64, steps: tl.tuple, kept: tl.tuple,
    ROWS: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr, PACK: tl.constexpr,
) -> None:  # fmt: skip
    at, number, size = segment_of(tile_rows(ROWS), count, length, GROUP, kept)
    values = zero_sums(x, ROWS, WIDTH) - float("inf")
    for first in tl.static_range(0, GROUP, WIDTH):
        column = first + tl.arange(0, WIDTH)[None, :]
        address = along(x, offset_of(at, kept, 0), number * GROUP + column, steps[0], PACK)
        values = greater(values, widen(tl.load(address, column < multiple(size, PACK), other=-float("inf"))))
    store(maxima + offset_of(at, kept, 1) + number, greatest(values), size > 0)


@planned
def _maxima(rows: Rows, group: int, aligned: bool, dtype: torch.dtype) -> Launch:
    pack = pack_width(dtype) if aligned and rows_in_packs(rows, pack_width(dtype), 0) else 1
    width = max(group // 4, pack)
    height = _PACKS * pack // width
    programs = triton.cdiv(rows.kept.count * triton.cdiv(rows.length, group), height)
    function = _maxima_kernel.aligned if pack > 1 else _maxima_kernel.general
    return Launch(function, programs, *_layout(rows), height, group, width, pack)


def topk_maxima(maxima: Tensor, x: Tensor, group: int, dtype: torch.dtype, rows: Rows) -> None:
    _maxima(rows, group, all_aligned(x), dtype)(maxima, x)


@kernel()
def _sift_kernel(
    sifted: tl.tensor, x: tl.tensor, chosen: tl.tensor, group_bits: tl.int32, candidates: tl.int64, k: tl.int32,
    count: tl.int64, length: tl.int64, steps: tl.tuple, kept: tl.tuple, BITS: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """A program holds a stretch of the candidates, and finds its k-th key bit by bit. BITS tell values apart.

    With `chosen` the candidates are the elements of those groups, and a short last group is filled with -inf.
    """
    at, number, size = segment_of(tile_rows(1), count, candidates, WIDTH, kept)
    index, exists = number * WIDTH + tl.arange(0, WIDTH)[None, :], tl.arange(0, WIDTH)[None, :] < size
    if chosen is not None:
        group = tl.load(chosen + offset_of(at, kept, 2) + (index >> group_bits), exists, other=0)
        index = (group << group_bits) + (index & (1 << group_bits) - 1)
    address = along(x, offset_of(at, kept, 0), index, steps[0], 1)
    key = _key(tl.load(address, exists & (index < length), other=-float("inf")))
    key, wanted = tl.where(exists, key >> key.dtype.primitive_bitwidth - BITS, 0), tl.minimum(size, k).to(tl.int32)
    least, above = tl.zeros([1, 1], key.dtype), tl.zeros([1, 1], tl.int32)
    bit = tl.full([], 1 << BITS - 1, key.dtype)
    for _ in range(BITS):
        reach = tl.sum((key >= (least | bit)).to(tl.int32), 1, keep_dims=True)
        least, above = tl.where(reach >= wanted, least | bit, least), tl.where(reach >= wanted, above, reach)
        bit >>= 1
    tally = tl.where(key > least, 1 << 16, (key == least).to(tl.int32))  # the greater, and the equal
    before, ties = tl.cumsum(tally, 1) - tally, wanted - above
    to = offset_of(at, kept, 1) + number * k + (before >> 16) + tl.minimum(before & 0xFFFF, ties)
    tl.store(sifted + to, index, (key > least) | ((key == least) & (before & 0xFFFF < ties)))


@planned
def _sift(rows: Rows, group: int, candidates: int, k: int, dtype: torch.dtype, _all: bool) -> Launch:
    width = next((width for width in (128, 512, 2048) if candidates <= width), SIFTED)
    programs, bits = (
        rows.kept.count * triton.cdiv(candidates, width),
        19 if dtype is torch.float16 else 8 * dtype.itemsize,
    )
    settled = group.bit_length() - 1, candidates, k, *_layout(rows), bits, width
    return Launch(_sift_kernel.general, programs, *settled, num_warps=max(1, width // 512))


def topk_sift(
    kept: Tensor, x: Tensor, chosen: Tensor | None, group: int, candidates: int, k: int, dtype: torch.dtype, rows: Rows
) -> None:
    _sift(rows, group, candidates, k, dtype, chosen is None)(kept, x, chosen)


@kernel()
def _select_kernel(
    values: tl.tensor, indices: tl.tensor, x: tl.tensor, chosen: tl.tensor, candidates: tl.int64, picks: tl.int32,
    count: tl.int64, _length: tl.int64, steps: tl.tuple, kept: tl.tuple, ROWS: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Each row of the tile is a chunk of the candidates, and picks the best that is left `picks` times."""
    at, number, size = segment_of(tile_rows(ROWS), count, candidates, WIDTH, kept)
    position = tl.broadcast_to(tl.arange(0, WIDTH)[None, :], [ROWS, WIDTH])
    index, exists = number * WIDTH + position, position < size
    if chosen is not None:
        index = tl.load(chosen + offset_of(at, kept, 2) + index, exists, other=0)
    loaded = tl.load(along(x, offset_of(at, kept, 0), index, steps[0], 1), exists, other=0)
    key, ranks = tl.where(exists, _key(loaded), 0), tl.full([ROWS, WIDTH], -1, tl.int32)
    for rank in range(picks):
        is_best = (key == tl.max(key, 1, keep_dims=True)) & (key != 0)
        is_picked = is_best & (position == tl.min(tl.where(is_best, position, 2**31 - 1), 1, keep_dims=True))
        key, ranks = tl.where(is_picked, 0, key), tl.where(is_picked, rank, ranks)
    to = offset_of(at, kept, 1) + (number * picks + ranks) * shown(steps[1])
    tl.store(values + to, loaded, ranks >= 0)
    tl.store(indices + to, index, ranks >= 0)


@planned
def _select(rows: Rows, candidates: int, k: int, _dtype: torch.dtype, _all: bool) -> Launch:
    width = next((width for width in (16, 64) if candidates <= width), CHUNK)
    height = 4 if width == 16 else 1
    programs = triton.cdiv(rows.kept.count * triton.cdiv(candidates, width), height)
    settled = candidates, min(k, CHUNK), *_layout(rows), height, width
    return Launch(_select_kernel.general, programs, *settled, num_warps=1)  # so that no pick waits at a barrier


def topk_select(
    values: Tensor, indices: Tensor, x: Tensor, chosen: Tensor | None, candidates: int, k: int,
    dtype: torch.dtype, rows: Rows,
) -> None:  # fmt: skip
    _select(rows, candidates, k, dtype, chosen is None)(values, indices, x, chosen)


@kernel()
def _merge_kernel(
    values: tl.tensor, indices: tl.tensor, run_values: tl.tensor, run_indices: tl.tensor, span: tl.int64,
    candidates: tl.int64, k: tl.int64, halvings: tl.int32, count: tl.int64, length: tl.int64, steps: tl.tuple,
    kept: tl.tuple, ENTRIES: tl.constexpr, MERGED: tl.constexpr,
) -> None:  # fmt: skip
    """Each row of the tile is an entry of a run. By bisection it counts those before it in each run that joins."""
    at, entry, size = segment_of(tile_rows(ENTRIES), count, length, 1, kept)
    start, picks = offset_of(at, kept, 0), tl.minimum(k, span)
    run = entry // picks
    exists = (size > 0) & (entry - run * picks < candidates - run * span)
    value = tl.load(run_values + start + entry, exists, other=0)
    key, index = _key(value), tl.load(run_indices + start + entry, exists, other=0)
    other = run // MERGED * MERGED + tl.arange(0, MERGED)[None, :]
    high = tl.where(exists, tl.minimum(picks, candidates - other * span), 0)
    low = tl.zeros_like(high)
    for _ in range(halvings):
        middle, is_open = (low + high) >> 1, low < high
        theirs = _key(tl.load(run_values + start + other * picks + middle, is_open, other=0))
        their_index = tl.load(run_indices + start + other * picks + middle, is_open & (theirs == key), other=0)
        is_before = is_open & ((theirs > key) | ((theirs == key) & (their_index < index)))
        low, high = tl.where(is_before, middle + 1, low), tl.where(is_before, high, middle)
    rank = tl.sum(low, 1, keep_dims=True)
    to = offset_of(at, kept, 1) + (run // MERGED * tl.minimum(k, span * MERGED) + rank) * shown(steps[1])
    tl.store(values + to, value, exists & (rank < k))
    tl.store(indices + to, index, exists & (rank < k))


@planned
def _merge(rows: Rows, span: int, candidates: int, k: int, _dtype: torch.dtype) -> Launch:
    settled = span, candidates, k, min(k, span).bit_length(), *_layout(rows), _ENTRIES, MERGED
    return Launch(_merge_kernel.general, triton.cdiv(rows.kept.count * rows.length, _ENTRIES), *settled)


def topk_merge(
    values: Tensor, indices: Tensor, run_values: Tensor, run_indices: Tensor, span: int, candidates: int, k: int,
    dtype: torch.dtype, rows: Rows,
) -> None:  # fmt: skip
    _merge(rows, span, candidates, k, dtype)(values, indices, run_values, run_indices)


@kernel()
def _scatter_kernel(
    dx: tl.tensor, grad: tl.tensor, indices: tl.tensor, count: tl.int64, length: tl.int64, steps: tl.tuple,
    kept: tl.tuple, PICKS: tl.constexpr,
) -> None:  # fmt: skip
    at, pick, size = segment_of(tile_rows(PICKS), count, length, 1, kept)
    index = tl.load(along(indices, offset_of(at, kept, 2), pick, steps[2], 1), size > 0, other=0)
    upstream = tl.load(along(grad, offset_of(at, kept, 1), pick, steps[1], 1), size > 0, other=0)
    tl.store(along(dx, offset_of(at, kept, 0), index, steps[0], 1), upstream, size > 0)


@planned
def _scatter(rows: Rows, _dtype: torch.dtype) -> Launch:
    return Launch(_scatter_kernel.general, triton.cdiv(rows.kept.count * rows.length, _PICKS), *_layout(rows), _PICKS)


def topk_scatter(dx: Tensor, grad: Tensor, indices: Tensor, dtype: torch.dtype, rows: Rows) -> None:
    _scatter(rows, dtype)(dx, grad, indices)


@kernel("dx")
def _fill_kernel(
    dx: tl.tensor, grad: tl.tensor, indices: tl.tensor, width: tl.int64, count: tl.int64, k: tl.int32,
    steps: tl.tuple, kept: tl.tuple, FILLED: tl.constexpr, PICKS: tl.constexpr,
) -> None:  # fmt: skip
    begin, stretch = tl.program_id(0).to(tl.int64) * FILLED, tl.arange(0, FILLED)
    end = tl.minimum(begin + FILLED, count * width)
    if end - begin == FILLED:
        tl.store(dx + begin + stretch, 0)
    else:
        for start in range(begin, end, PICKS):
            tl.store(dx + start + tl.arange(0, PICKS), 0, start + tl.arange(0, PICKS) < end)
    tl.debug_barrier()
    first = begin // width
    picks = ((end - 1) // width - first + 1).to(tl.int32) * k
    for done in range(0, picks, PICKS):
        number = done + tl.arange(0, PICKS)
        at, pick, exists = coordinates(first + number // k, kept), (number % k).to(tl.int64), number < picks
        index = tl.load(indices + offset_of(at, kept, 2) + pick * shown(steps[2]), exists, other=0)
        upstream = tl.load(grad + offset_of(at, kept, 1) + pick * shown(steps[1]), exists, other=0)
        place = offset_of(at, kept, 0) + index
        tl.store(dx + place, upstream, exists & (place >= begin) & (place < end))


@planned
def _fill(rows: Rows, width: int, aligned: bool, dtype: torch.dtype) -> Launch:
    function, filled = _fill_kernel.aligned if aligned else _fill_kernel.general, _FILLED_PACKS * pack_width(dtype)
    return Launch(function, triton.cdiv(rows.kept.count * width, filled), width, *_layout(rows), filled, _PICKS)


def topk_fill(dx: Tensor, grad: Tensor, indices: Tensor, width: int, dtype: torch.dtype, rows: Rows) -> None:
    _fill(rows, width, all_aligned(dx), dtype)(dx, grad, indices)
