"""Reductions over any axes, on the tiles of _rows.py. With ACROSS, a pack holds neighbouring rows."""

import triton
import triton.language as tl

from kernels_triton._common import axes_of, coordinates, hidden, holds_packs, locate, multiple, offset_of, shown, widen
from kernels_triton._launch import Kernel, Launch
from kernels_triton._rows import Tile, cut, has_rim, rows_and_lanes, streaming, tile_along
from verify.ops.common.rows import Reduction

_MANY_ROWS = 16384  # enough to fill a large GPU with a few lanes each


def _tile(plan: Reduction, pack: int, light: bool) -> Tile:
    kept, reduced = plan.kept, plan.reduced
    if plan.across:
        if pack == 1 or not holds_packs(kept, 0, pack) or any(stride % pack for stride in reduced.strides[0]):
            if reduced.count < 128:
                return Tile(256, 2, across=True, warps=8) if kept.count >= _MANY_ROWS else Tile(128, 8, across=True)
            return Tile(64, 8 if light and kept.count * plan.splits >= _MANY_ROWS else 32, across=True, warps=8)
        # One pack a thread: with more, their accumulators leave no registers for loads in flight.
        few_lanes = kept.count >= 32768 * pack or reduced.count < (128 if kept.count >= 4096 * pack else 16)
        return Tile(128, 1, pack, True) if few_lanes else Tile(8, 128, pack, True, warps=32)
    if len(reduced.sizes) == 1:
        in_packs = reduced.strides[0] == (1,)
    else:
        in_packs = holds_packs(reduced, 0, pack) and (kept.count == 1 or not any(s % pack for s in kept.strides[0]))
    return tile_along(reduced.count, pack if in_packs else 1, streaming(kept.count * plan.splits, light))


def launch_reduction(kernel: Kernel, plan: Reduction, pack: int, *, light: bool) -> Launch:
    """For a kernel whose parameters end: shape, kept, reduced, ROWS, LANES, PACK, ACROSS, RIM.

    A `light` kernel has little state and little to do in combining it.
    """
    tile, reduced = _tile(plan, pack, light), plan.reduced
    rows, step = (tile.rows * tile.pack, tile.lanes) if tile.across else (tile.rows, tile.lanes * tile.pack)
    tiles, stretch = triton.cdiv(plan.kept.count, rows), triton.cdiv(reduced.count, plan.splits * step) * step
    return Launch(
        kernel.aligned if tile.pack > 1 else kernel.general,
        tiles * plan.splits,
        hidden((plan.kept.count, reduced.count, tiles, plan.splits, stretch)),
        axes_of(plan.kept),
        axes_of(reduced),
        *tile[:4],
        has_rim(tile, plan.kept, reduced.count),
        num_warps=tile.warps,
        # Left alone, the assembler aims for 32 registers and keeps two loads in flight: 79% of copy bandwidth on an
        # H200, against 94%.
        maxnreg=64 if light and tile.across and tile.pack > 1 else None,
    )


@triton.jit
def place(
    x: tl.tensor, shape: tl.tuple, kept: tl.tuple, reduced: tl.tuple, fill: tl.tensor, ROWS: tl.constexpr,
    LANES: tl.constexpr, PACK: tl.constexpr, ACROSS: tl.constexpr, RIM: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """This program's share. Positions along a row count from `head`, where its body begins.

    Returns the rows (offset in the output, that of this split's plane, whether they exist), the walk (start of the
    body, head, each lane's position, begin, end, length of the body) and the rim (values, columns).
    """
    count, length, tiles, stretch = shown(shape[0]), shown(shape[1]), shown(shape[2]), shown(shape[4])
    split = tl.program_id(0) // tiles.to(tl.int32)
    row, lane = rows_and_lanes(tl.program_id(0) % tiles.to(tl.int32), ROWS, LANES, ACROSS)
    if ACROSS:
        row *= PACK
    at, exists = coordinates(row, kept), row < count
    start, out_at = offset_of(at, kept, 0), offset_of(at, kept, 1)
    if ACROSS:
        out_at += tl.arange(0, PACK)[None, None, :] * shown(kept[0][2])
    WIDTH: tl.constexpr = 1 if ACROSS else PACK
    head, body, rim, on_rim = cut(start, tl.where(exists, length, 0), lane, WIDTH, RIM)
    if RIM:
        on_rim &= split == tl.where(lane < head, 0, shown(shape[3]) - 1)
        outer = widen(tl.load(x + start + rim, on_rim, other=fill))
    else:
        outer = widen(tl.full([rim.shape[0], rim.shape[1], PACK // WIDTH], fill, x.dtype.element_ty))
    begin = multiple(split * stretch, WIDTH)
    # The last splits can be empty, and an unrolled loop whose end is below its start miscounts its trips.
    end = tl.maximum(begin, tl.minimum(begin + stretch, length))
    walk = x + multiple(start + head, PACK), head, lane * WIDTH, begin, end, body
    return (out_at, split * count, exists), walk, (outer, rim)


@triton.jit
def load_tile(
    data: tl.tensor, position: tl.tensor, body: tl.tensor, reduced: tl.tuple, fill: tl.tensor, PACK: tl.constexpr,
    ACROSS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    if len(reduced) > 1:
        offset = multiple(locate(position, reduced, 0), PACK)
    elif ACROSS or PACK == 1:
        offset = position * multiple(shown(reduced[0][1]), PACK)
    else:
        offset = position
    address = data + offset + tl.arange(0, PACK)[None, None, :]
    return widen(tl.load(address, position < body, other=fill, eviction_policy="evict_first" if PACK > 1 else ""))
