"""rope. A program takes a block of pairs in some rows, and copies a block of the features that do not turn."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import axes_of, coordinates, hidden, multiple, offset_of, pack_width, store, widen
from kernels_triton._launch import Launch, all_aligned, kernel, planned
from kernels_triton._lines import along, rows_in_packs
from verify.ops.common.rows import Rows

_PACKS = 256  # of each half of the pairs in a tile. On an H200, 93% of copy bandwidth, against 86% with 128


@kernel("out", "x", "cos", "sin")
def _rope_kernel(
    out: tl.tensor, x: tl.tensor, cos: tl.tensor, sin: tl.tensor, sign: tl.float32, count: tl.int64, length: tl.int64,
    pairs: tl.int64, blocks: tl.int32, steps: tl.tuple, kept: tl.tuple, INTERLEAVED: tl.constexpr,
    PARTIAL: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, PACK: tl.constexpr,
) -> None:  # fmt: skip
    row = (tl.program_id(0) // blocks).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    begin, pairs = (tl.program_id(0) % blocks).to(tl.int64) * BLOCK, multiple(pairs, PACK)
    pair, feature = begin + tl.arange(0, BLOCK)[None, :], 2 * begin + tl.arange(0, 2 * BLOCK)[None, :]
    at, turns = coordinates(row, kept), (row < count) & (pair < pairs)
    to, start = offset_of(at, kept, 0), offset_of(at, kept, 1)
    cosines = widen(tl.load(along(cos, offset_of(at, kept, 2), pair, steps[2], PACK), turns, other=0))
    sines = widen(tl.load(along(sin, offset_of(at, kept, 3), pair, steps[3], PACK), turns, other=0)) * sign
    if INTERLEAVED:
        inside = (row < count) & (feature < 2 * pairs)
        both = widen(tl.load(along(x, start, feature, steps[1], PACK), inside, other=0))
        first, second = tl.split(tl.reshape(both, [ROWS, BLOCK, 2]))
        turned = tl.join(first * cosines - second * sines, second * cosines + first * sines)
        store(along(out, to, feature, steps[0], PACK), tl.reshape(turned, [ROWS, 2 * BLOCK]), inside)
    else:
        first = widen(tl.load(along(x, start, pair, steps[1], PACK), turns, other=0))
        second = widen(tl.load(along(x, start, pairs + pair, steps[1], PACK), turns, other=0))
        store(along(out, to, pair, steps[0], PACK), first * cosines - second * sines, turns)
        store(along(out, to, pairs + pair, steps[0], PACK), second * cosines + first * sines, turns)
    if PARTIAL:
        stays = (row < count) & (feature >= 2 * pairs) & (feature < multiple(length, PACK))
        copied = tl.load(along(x, start, feature, steps[1], PACK), stays, other=0)
        tl.store(along(out, to, feature, steps[0], PACK), copied, stays)


@planned
def _plan(rows: Rows, pairs: int, interleaved: bool, aligned: bool, dtype: torch.dtype, _angles: torch.dtype) -> Launch:
    pack = pack_width(dtype)
    if not (aligned and pairs % pack == 0 and rows_in_packs(rows, pack, 0, 1, 2, 3)):
        pack = 1
    block = 32 if rows.length <= 64 else 64
    height, blocks = _PACKS * max(pack, 2) // block, triton.cdiv(rows.length, 2 * block)
    return Launch(
        _rope_kernel.aligned if pack > 1 else _rope_kernel.general,
        triton.cdiv(rows.kept.count, height) * blocks,
        *(rows.kept.count, rows.length, pairs, blocks, hidden(rows.steps), axes_of(rows.kept)),
        *(interleaved, 2 * pairs < rows.length, height, block, pack),
    )


def rope_forward(
    out: Tensor, x: Tensor, cos: Tensor, sin: Tensor, pairs: int, interleaved: bool, inverse: bool, dtype: torch.dtype,
    angle_dtype: torch.dtype, rows: Rows,
) -> None:  # fmt: skip
    launch = _plan(rows, pairs, interleaved, all_aligned(out, x, cos, sin), dtype, angle_dtype)
    launch(out, x, cos, sin, -1.0 if inverse else 1.0)
