"""The forward pass of attention, for half types, heads of up to 128 and a positive scale.

Programs stay resident. A warpgroup starts the next scores and the last step's weighted values, and then takes its
exponentials while those are under way. The keys are met from the last down, so only the first step is masked.
"""

from collections.abc import Sequence

import torch
import triton
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from kernels_triton._common import lowest
from kernels_triton._gluon.common import (
    HEIGHT,
    as_operand,
    barriers,
    boxes,
    describer,
    start_product,
    sums_layout,
    tma_load,
    tma_store,
)
from kernels_triton._launch import Launch, kernel
from verify.ops.common.attention_plans import Sizes
from verify.ops.common.binding import Function
from verify.ops.common.card import Card
from verify.ops.common.layout import Strides

_TURNS = gl.constexpr(7)  # a mask. No ring takes more turns to come back to a stage and its parity
_TILE = gl.constexpr(128)  # of queries, and of keys


@gluon.jit
def matrix_of(box: gl.tensor) -> gl.tensor:
    return box.reshape([box.shape[2], box.shape[3]])


@gluon.jit
def _tile_of(item: gl.tensor, sizes: gl.tuple) -> gl.tuple:
    """The batch, the head, the first query and the steps. Under a causal mask a unit may be two tiles, one from either
    end, so that all have as much to do. Item 2u is the first of unit u. A second one that it lacks has no steps.
    """
    heads, _, queries, keys, causal, units, _ = sizes
    tiles, matrix, near = gl.cdiv(queries, _TILE), item // 2 // units, item // 2 % units
    first = gl.where(item % 2 == 0, tiles - 1 - near, near) * _TILE
    steps = gl.cdiv(gl.where(causal != 0, gl.minimum(keys, first + _TILE), keys), _TILE)
    return matrix // heads, matrix % heads, first, gl.where((item % 2 == 0) | (near < tiles - units), steps, 0)


@gluon.jit
def _items(sizes: gl.tuple) -> gl.tensor:
    return 2 * gl.cdiv(sizes[6] - gl.program_id(0), gl.num_programs(0))


@gluon.jit
def _item(number: gl.tensor) -> gl.tensor:
    return 2 * (gl.program_id(0) + number // 2 * gl.num_programs(0)) + number % 2


@gluon.jit
def _fill(
    tensor: gl.tensor, ring: gl.tuple, turn: gl.tensor, batch: gl.tensor, head: gl.tensor, row: gl.tensor
) -> None:
    tiles, full, empty = ring
    stage = turn % tiles.shape[0]
    mbarrier.wait(empty.index(stage), turn // tiles.shape[0] & 1 ^ 1)
    mbarrier.expect(full.index(stage), tensor.block_type.nbytes)
    tma_load(tensor, [batch, head, row, 0], full.index(stage), tiles.index(stage))


@gluon.jit
def _front(ring: gl.tuple, turn: gl.tensor) -> gl.tensor:
    tiles, full, _ = ring
    mbarrier.wait(full.index(turn % tiles.shape[0]), turn // tiles.shape[0] & 1)
    return matrix_of(tiles.index(turn % tiles.shape[0]))


@gluon.jit
def _pop(ring: gl.tuple, turn: gl.tensor) -> None:
    mbarrier.arrive(ring[2].index(turn % ring[0].shape[0]))


@gluon.jit
def _fetch(query: gl.tensor, key: gl.tensor, value: gl.tensor, rings: gl.tuple, sizes: gl.tuple) -> None:
    of_queries, of_keys, of_values = rings
    own_turn, turn = 0, 0
    for number in range(_items(sizes)):
        batch, head, first, steps = _tile_of(_item(number), sizes)
        if steps > 0:
            kv_head = head // sizes[1]
            for group in gl.static_range(2):
                _fill(query, of_queries, own_turn + group, batch, head, first + group * HEIGHT)
            _fill(key, of_keys, turn, batch, kv_head, (steps - 1) * _TILE)
            for step in range(steps):
                at = (steps - 1 - step) * _TILE
                if at > 0:
                    _fill(key, of_keys, (turn + 1) & _TURNS, batch, kv_head, at - _TILE)
                _fill(value, of_values, turn, batch, kv_head, at)
                turn = (turn + 1) & _TURNS
            own_turn = (own_turn + 2) & _TURNS


@gluon.jit
def _soften(scores: gl.tensor, top: gl.tensor, total: gl.tensor, exponent: gl.tensor) -> gl.tuple:
    """The weights, what the sums so far are due to be multiplied by, and the new `top` and `total`."""
    most = gl.maximum(top, gl.max(scores, 1))
    weights, decay = gl.exp2((scores - most[:, None]) * exponent), gl.exp2((top - most) * exponent)
    return weights, decay, most, total * decay + gl.sum(weights, 1)


@gluon.jit
def _times_rows(sums: gl.tensor, factors: gl.tensor) -> gl.tensor:
    return sums * gl.convert_layout(factors, gl.SliceLayout(1, sums.type.layout))[:, None]


@gluon.jit
def _attend(
    out: gl.tensor, levels: gl.tensor, sheet: gl.tensor, rings: gl.tuple, exponent: gl.tensor,
    sizes: gl.tuple, GROUP: gl.constexpr,
) -> None:  # fmt: skip
    DEPTH: gl.constexpr = sheet.shape[3]
    ROWS: gl.constexpr = gl.SliceLayout(1, sums_layout(_TILE))
    of_queries, of_keys, of_values = rings
    heads, _, queries, keys, causal, _, _ = sizes
    own_turn, turn = gl.to_tensor(GROUP), 0
    for number in range(_items(sizes)):
        batch, head, first, steps = _tile_of(_item(number), sizes)
        if steps > 0:
            own, row = _front(of_queries, own_turn), first + GROUP * HEIGHT + gl.arange(0, HEIGHT, ROWS)
            scores = hopper.warpgroup_mma_wait(0, (start_product(own, _front(of_keys, turn).permute((1, 0))),))
            _pop(of_keys, turn)
            seen = gl.where(causal != 0, gl.minimum(keys, row + 1), keys) - (steps - 1) * _TILE
            column = gl.arange(0, _TILE, gl.SliceLayout(0, sums_layout(_TILE)))
            scores = gl.where(column[None, :] < seen[:, None], scores, -float("inf"))
            top, total = gl.full([HEIGHT], lowest(gl.float32), gl.float32, ROWS), gl.zeros([HEIGHT], gl.float32, ROWS)
            weights, decay, top, total = _soften(scores, top, total, exponent)
            rounded, sums = as_operand(weights, sheet), gl.zeros([HEIGHT, DEPTH], gl.float32, sums_layout(DEPTH))
            for _step in range(1, steps):
                following = (turn + 1) & _TURNS
                some_keys = _front(of_keys, following)
                scoring = start_product(own, some_keys.permute((1, 0)))
                sums = _times_rows(sums, decay)
                weighing = hopper.warpgroup_mma(rounded, _front(of_values, turn), sums, is_async=True)
                scores = hopper.warpgroup_mma_wait(1, (scoring,))
                _pop(of_keys, following)
                weights, decay, top, total = _soften(scores, top, total, exponent)
                # These two waits stop the compilers from putting off the exponentials until the values are weighed.
                weights = hopper.warpgroup_mma_wait(1, (weights,))
                _front(of_values, turn)
                sums, rounded = hopper.warpgroup_mma_wait(0, (weighing, rounded))
                _pop(of_values, turn)
                rounded, turn = as_operand(weights, sheet), following
            _pop(of_queries, own_turn)
            weighing = hopper.warpgroup_mma(rounded, _front(of_values, turn), _times_rows(sums, decay), is_async=True)
            level = gl.where(total == 0, float("inf"), top + gl.log2(total) / exponent)
            gl.store(levels + (batch * heads + head).to(gl.int64) * queries + row, level, row < queries)
            sums, rounded = hopper.warpgroup_mma_wait(0, (weighing, rounded))
            _pop(of_values, turn)
            tma.store_wait(0)
            matrix_of(sheet).store(_times_rows(sums, gl.where(total == 0, 0, 1 / total)).to(out.dtype))
            hopper.fence_async_shared()
            tma_store(out, [batch, head, first + GROUP * HEIGHT, 0], sheet)
            own_turn, turn = (own_turn + 2) & _TURNS, (turn + 1) & _TURNS
    tma.store_wait(0)


@gluon.jit
def _ring(tensor: gl.tensor, STAGES: gl.constexpr, READERS: gl.constexpr) -> gl.tuple:
    return boxes(tensor, STAGES), barriers(STAGES, 1), barriers(STAGES, READERS)


@kernel(jit=gluon.jit)
def _resident_kernel(
    out: gl.tensor, levels: gl.tensor, query: gl.tensor, key: gl.tensor, value: gl.tensor, exponent: gl.float32,
    causal: gl.int32, units: gl.int32, all_units: gl.int32, heads: gl.int32, group: gl.int32, queries: gl.int32,
    keys: gl.int32, STAGES: gl.constexpr,
) -> None:  # fmt: skip
    rings = _ring(query, 4, 1), _ring(key, STAGES, 2), _ring(value, STAGES, 2)
    sheets, sizes = boxes(out, 2), (heads, group, queries, keys, causal, units, all_units)
    gl.warp_specialize(
        [
            (_attend, (out, levels, sheets.index(0), rings, exponent, sizes, gl.constexpr(0))),
            (_attend, (out, levels, sheets.index(1), rings, exponent, sizes, gl.constexpr(1))),
            (_fetch, (query, key, value, rings, sizes)),
        ],
        [4, 1],
        [232, 40],
    )


def result_strides(shape: Sequence[int], by_token: int) -> Strides:
    _, heads, rows, depth = shape
    return (heads * rows * depth, *((depth, heads * depth) if by_token else (rows * depth, depth)), 1)


def resident_launch(sizes: Sizes, strides: Sequence[Strides], depth: int, dtype: torch.dtype, card: Card) -> Function:
    """For mappable tensors, in tiles of `depth` columns."""
    layouts = zip(sizes.shapes, (*strides, result_strides(sizes.shapes[3], sizes.by_token)), strict=True)
    heights = HEIGHT.value, _TILE.value, _TILE.value, HEIGHT.value
    of_query, of_key, of_value, of_out = (
        describer(dtype, *layout, [1, 1, height, depth]) for layout, height in zip(layouts, heights, strict=True)
    )
    matrices, tiles = sizes.batches * sizes.heads, triton.cdiv(sizes.queries, _TILE.value)
    counts = sizes.heads, sizes.heads // sizes.kv_heads, sizes.queries, sizes.keys

    def planned(causal: int) -> Launch:
        units = triton.cdiv(tiles, 2) if causal and matrices * tiles > card.multiprocessors else tiles
        programs, settled = min(matrices * units, card.multiprocessors), (causal, units, matrices * units, *counts)
        return Launch(_resident_kernel.general, programs, *settled, 256 // depth, num_warps=4)

    runs = planned(0), planned(1)

    def launch(
        out: Tensor, levels: Tensor, query: Tensor, key: Tensor, value: Tensor, exponent: float, causal: int
    ) -> None:
        runs[causal](of_out(out), levels, of_query(query), of_key(key), of_value(value), exponent)

    return launch
