"""The gradients of attention in one sweep, for half types, heads of up to 128 and a positive scale.

A program holds a tile of keys while the queries stream past. It also forms those keys' share of each query's gradient,
which TMA adds to a slot of float32 sums. Programs add to a slot in a fixed order, so every call gives the same bits.
Work goes out by ticket and waits only for lower tickets, so no program waits for one that has not started.
"""

from collections.abc import Sequence

import torch
import triton.language as tl
from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from kernels_triton._common import hidden, multiple, store, widen
from kernels_triton._flash import dense_rows, head_of, load_rows, result_rows
from kernels_triton._gluon.attention import matrix_of
from kernels_triton._gluon.common import (
    HEIGHT,
    add_to_box,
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
from verify.ops.common.attention_plans import SLOT, SWEPT_KEYS, Sizes, Sweep
from verify.ops.common.binding import Function
from verify.ops.common.card import Card
from verify.ops.common.layout import Strides

_KEYS, _PACK = gl.constexpr(SWEPT_KEYS), gl.constexpr(8)


@kernel("notes", "out", "grad")
def _notes_kernel(
    notes: tl.tensor, turns: tl.tensor, out: tl.tensor, levels: tl.tensor, grad: tl.tensor, strides: tl.tuple,
    heads: tl.int64, queries: tl.int64, value_depth: tl.int32, by_token: tl.int32, tiles: tl.int64, slots: tl.int64,
    STREAMED: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """A program notes the levels and then the pulls of a tile of queries, and clears its turns."""
    program, row = tl.program_id(0).to(tl.int64), tl.arange(0, STREAMED)
    matrix, tile = program // tiles, program % tiles
    batch, head, first = matrix // heads, matrix % heads, tile * STREAMED
    upstream = load_rows(
        head_of(grad, strides, batch, head, queries, value_depth, _PACK), first, STREAMED, DEPTH, _PACK
    )
    results = result_rows(batch, head, first, heads, queries, by_token)
    address, inside = dense_rows(out, results, queries - first, value_depth, STREAMED, DEPTH, _PACK)
    pull = tl.sum(widen(tl.load(address, inside, other=0)) * widen(upstream), 1)
    level = tl.load(levels + matrix * queries + first + row, row < queries - first, other=0)
    tl.store(notes + 2 * program * STREAMED + row, level)
    tl.store(notes + (2 * program + 1) * STREAMED + row, pull)
    tl.store(turns + 1 + matrix * slots + tile, 0)
    tl.store(turns + 1 + (matrix + 1) * slots - tiles + tile, 0, slots + tile >= 2 * tiles)
    tl.store(turns, 0, program == 0)  # the next ticket


@kernel("d_query", "sums")
def _rounding_kernel(
    d_query: tl.tensor, sums: tl.tensor, scale: tl.float32, heads: tl.int64, queries: tl.int64, depth: tl.int32,
    by_token: tl.int32, tiles: tl.int64, slots: tl.int64, STREAMED: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    matrix, tile = program // tiles, program % tiles
    within = tl.arange(0, STREAMED)[:, None] * DEPTH + tl.arange(0, DEPTH)[None, :]
    total = tl.load(sums + (matrix * slots + tile) * STREAMED * DEPTH + within)
    if slots + tile >= 2 * tiles:
        total += tl.load(sums + ((matrix + 1) * slots - tiles + tile) * STREAMED * DEPTH + within)
    results = result_rows(matrix // heads, matrix % heads, tile * STREAMED, heads, queries, by_token)
    address, inside = dense_rows(d_query, results, queries - tile * STREAMED, depth, STREAMED, DEPTH, _PACK)
    store(address, total * scale, inside)


@gluon.jit
def _unit_of(ticket: gl.tensor, sizes: gl.tuple) -> gl.tuple:
    """The KV head among all, and its unit. Each unit lags the one before it. So heads start in sections that fill the
    card, unit by unit, and a program keeps its lag from one ticket to the next.
    """
    units, tickets, together = sizes[7], sizes[9], sizes[10]
    first = ticket // (together * units) * together
    within, size = ticket - first * units, gl.maximum(gl.minimum(together, tickets // units - first), 1)
    return first + within % size, within // size


@gluon.jit
def _visit(item: gl.tensor, sizes: gl.tuple, STREAMED: gl.constexpr) -> gl.tuple:
    """An item is twice a ticket, plus 1 for a unit's second tile of keys. Gives its batch, KV head, tile and steps."""
    kv_heads, group, _, _, causal, query_tiles, key_tiles, _, _, _, _ = sizes
    matrix, unit = _unit_of(item // 2, sizes)
    tile = gl.where(item % 2 == 0, unit, key_tiles - 1 - unit)
    earliest = gl.minimum(causal * tile * (_KEYS // STREAMED), query_tiles)
    return matrix // kv_heads, matrix % kv_heads, tile, (query_tiles - earliest) * group


@gluon.jit
def _queries_at(item: gl.tensor, visit: gl.tuple, step: gl.tensor, sizes: gl.tuple, STREAMED: gl.constexpr) -> gl.tuple:
    """The tile of queries of a step, and their head.

    The first tiles of a head's units walk from the last query down, and the second from the diagonal up. So all units
    are at the same queries at the same time, which are then in L2. Second tiles have slots of their own.
    """
    group, query_tiles = sizes[1], sizes[5]
    tile = gl.where(item % 2 == 0, query_tiles - 1 - step // group, visit[2] * (_KEYS // STREAMED) + step // group)
    return tile, visit[1] * group + step % group


@gluon.jit
def _next_item(own: gl.tuple, parity: gl.tensor) -> gl.tensor:
    """Whoever takes one must arrive at the `empty` barrier of `own`."""
    mbarrier.wait(own[3].index(0), parity)
    return gl.max(own[2].load(gl.BlockedLayout([1], [32], [gl.num_warps()], [0])), 0)


@gluon.jit
def _fetch(
    tensors: gl.tuple, parts: gl.tensor, turns: gl.tensor, own: gl.tuple, ring: gl.tuple, sizes: gl.tuple
) -> None:
    query, key, value, grad, notes = tensors
    own_keys, own_values, told, own_full, own_empty = own
    some_queries, upstream, noted, full, empty = ring
    STREAMED: gl.constexpr = noted.shape[1]
    kv_heads, group, _, _, _, query_tiles, key_tiles, units, _, tickets, _ = sizes
    item, parity, turn = -1, 1, 0
    while item < 2 * tickets:
        if (item % 2 == 0) & (_unit_of(item // 2, sizes)[1] < key_tiles - units):
            item += 1
        else:
            item = 2 * gl.atomic_add(turns, 1, sem="relaxed")
        visit = _visit(item, sizes, STREAMED)
        mbarrier.wait(own_empty.index(0), parity)
        told.store(gl.full([1], 0, gl.int32, gl.BlockedLayout([1], [32], [1], [0])) + item)
        parity ^= 1
        if item < 2 * tickets:
            arrived, corner = own_full.index(0), (visit[0], visit[1] // parts, visit[2] * _KEYS, 0)
            mbarrier.expect(arrived, 2 * key.block_type.nbytes)
            tma_load(key, corner, arrived, own_keys.index(0))
            tma_load(value, corner, arrived, own_values.index(0))
            for step in range(visit[3]):
                tile, head = _queries_at(item, visit, step, sizes, STREAMED)
                stage, at = turn % 2, (visit[0], head, tile * STREAMED, 0)
                mbarrier.wait(empty.index(stage), turn // 2 ^ 1)
                mbarrier.expect(full.index(stage), 2 * query.block_type.nbytes + 2 * notes.block_type.nbytes)
                tma_load(query, at, full.index(stage), some_queries.index(stage))
                tma_load(grad, at, full.index(stage), upstream.index(stage))
                for kind in gl.static_range(2):
                    first = (2 * ((visit[0] * kv_heads * group + head) * query_tiles + tile) + kind) * STREAMED
                    tma_load(notes, [first], full.index(stage), noted.index(2 * stage + kind))
                turn = (turn + 1) % 4
    mbarrier.arrive(own_full.index(0))


@gluon.jit
def _order_copies() -> None:
    """Waits until this warp's TMA stores have reached memory, and orders later ones after its reads."""
    gl.inline_asm_elementwise("cp.async.bulk.wait_group 0; fence.proxy.async.global;", "=r", [], gl.int32, False, 1)


@gluon.jit
def _add_shares(
    sums: gl.tensor, turns: gl.tensor, own: gl.tuple, shares: gl.tuple, sizes: gl.tuple, STREAMED: gl.constexpr,
    STAGE: gl.constexpr,
) -> None:  # fmt: skip
    """A warp for each stage, as an addition can take longer than a step. `turns` counts who has added to each slot."""
    halves, full, empty = shares
    kv_heads, group, _, _, _, query_tiles, key_tiles, _, slots, tickets, _ = sizes
    item, own_parity, parity, first_step = _next_item(own, 0), 0, 0, STAGE + 0 * group
    while item < 2 * tickets:
        mbarrier.arrive(own[4].index(0))
        visit = _visit(item, sizes, STREAMED)
        for step in range(first_step, visit[3], 2):
            tile, head = _queries_at(item, visit, step, sizes, STREAMED)
            slot = (visit[0] * kv_heads * group + head) * slots + item % 2 * (slots - query_tiles) + tile
            turn = gl.where(item % 2 == 0, visit[2], gl.minimum(tile * STREAMED // _KEYS, key_tiles - 1) - visit[2])
            while gl.atomic_add(turns + 1 + slot, 0, sem="acquire") != turn:
                pass
            _order_copies()
            mbarrier.wait(full.index(STAGE), parity)
            for half in gl.static_range(2):
                corner = (slot * STREAMED + half * (STREAMED - HEIGHT), half * (2 * HEIGHT - STREAMED))
                if turn == 0:
                    tma_store(sums, corner, halves.index(2 * STAGE + half))
                else:
                    add_to_box(sums, corner, halves.index(2 * STAGE + half))
            tma.store_wait(0)
            mbarrier.arrive(empty.index(STAGE))
            _order_copies()
            gl.atomic_add(turns + 1 + slot, 1, sem="release")
            parity ^= 1
        first_step, own_parity = (first_step + visit[3]) % 2, own_parity ^ 1
        item = _next_item(own, own_parity)


@gluon.jit
def _masked(
    weights: gl.tensor, slopes: gl.tensor, first_key: gl.tensor, first_query: gl.tensor, sizes: gl.tuple
) -> gl.tuple:
    """Both are tiles of keys by queries."""
    queries, keys, lead = sizes[2] - first_query, sizes[3] - first_key, first_key - first_query
    lead = gl.where(sizes[4] != 0, lead, -HEIGHT)
    if (keys < HEIGHT) | (lead + HEIGHT > 1) | (queries < weights.shape[1]):
        row = gl.arange(0, HEIGHT, gl.SliceLayout(1, weights.type.layout))[:, None]
        column = gl.arange(0, weights.shape[1], gl.SliceLayout(0, weights.type.layout))[None, :]
        is_visible = (column >= row + lead) & (column < gl.where(row < keys, queries, 0))
        weights, slopes = gl.where(is_visible, weights, 0.0), gl.where(is_visible, slopes, 0.0)
    return weights, slopes


@gluon.jit
def _write(
    out: gl.tensor,
    sums: gl.tensor,
    depth: gl.tensor,
    visit: gl.tuple,
    first: gl.tensor,
    by_token: gl.tensor,
    sizes: gl.tuple,
) -> None:
    start, step = result_rows(visit[0].to(gl.int64), visit[1], first, sizes[0], sizes[3], by_token)
    row = gl.arange(0, HEIGHT, gl.SliceLayout(1, sums.type.layout))[:, None]
    column, depth = gl.arange(0, sums.shape[1], gl.SliceLayout(0, sums.type.layout))[None, :], multiple(depth, _PACK)
    address = gl.multiple_of(out + (start + row.to(gl.int64) * step) * depth + column, [16, 16])
    gl.store(address, sums.to(out.dtype.element_ty), (row < sizes[3] - first) & (column < depth))


@gluon.jit
def _multiply(
    results: gl.tuple, scales: gl.tuple, own: gl.tuple, ring: gl.tuple, passed: gl.tuple, shares: gl.tuple,
    sizes: gl.tuple, GROUP: gl.constexpr,
) -> None:  # fmt: skip
    some_queries, upstream, noted, full, empty = ring
    STREAMED: gl.constexpr = noted.shape[1]
    DEPTH: gl.constexpr = upstream.shape[4]
    NOTES: gl.constexpr = gl.SliceLayout(0, sums_layout(STREAMED))
    item, own_parity, turn = _next_item(own, 0), 0, 0
    while item < 2 * sizes[9]:
        visit = _visit(item, sizes, STREAMED)
        first_key = visit[2] * _KEYS + GROUP * HEIGHT
        of_keys = gl.zeros([HEIGHT, DEPTH], gl.float32, sums_layout(DEPTH))
        of_values = gl.zeros([HEIGHT, DEPTH], gl.float32, sums_layout(DEPTH))
        first_query, member = _queries_at(item, visit, 0, sizes, STREAMED)[0] * STREAMED, 0
        for step in range(visit[3]):
            stage, parity = turn & 1, turn >> 1
            # An index of 0 that the compiler cannot see, or it keeps the address of every slice in a register.
            all_keys, all_values = matrix_of(own[0].index(step >> 30)), matrix_of(own[1].index(step >> 30))
            own_keys, own_values = all_keys.slice(GROUP * HEIGHT, HEIGHT), all_values.slice(GROUP * HEIGHT, HEIGHT)
            queries, grads = matrix_of(some_queries.index(stage)), matrix_of(upstream.index(stage))
            mbarrier.wait(full.index(stage), parity)
            scoring = start_product(own_keys, queries.permute((1, 0)))
            sloping = start_product(own_values, grads.permute((1, 0)))
            scores = hopper.warpgroup_mma_wait(1, (scoring,))
            weights = gl.exp2((scores - noted.index(2 * stage).load(NOTES)[None, :]) * scales[1])
            # These two waits stop the compilers from putting off the exponentials until the slopes have come.
            weights = hopper.warpgroup_mma_wait(1, (weights,))
            mbarrier.wait(full.index(stage), parity)
            slopes = hopper.warpgroup_mma_wait(0, (sloping,))
            slopes = weights * (slopes - noted.index(2 * stage + 1).load(NOTES)[None, :])
            weights, slopes = _masked(weights, slopes, first_key, first_query, sizes)
            rounded_weights, rounded_slopes = as_operand(weights, grads), as_operand(slopes, queries)
            to_values = hopper.warpgroup_mma(rounded_weights, grads, of_values, is_async=True)

            # The queries' share is over the keys of both warpgroups. Each takes 64 queries and 64 features of it.
            all_slopes = passed[0].index(stage)
            all_slopes.slice(GROUP * HEIGHT, HEIGHT).store(slopes.to(grads.dtype))
            hopper.fence_async_shared()
            mbarrier.arrive(passed[1].index(stage))
            mbarrier.wait(passed[1].index(stage), parity)
            left = all_slopes.slice(GROUP * (STREAMED - HEIGHT), HEIGHT, 1).permute((1, 0))
            sharing = start_product(left, all_keys.slice(GROUP * (DEPTH - HEIGHT), HEIGHT, 1))
            to_keys = hopper.warpgroup_mma(rounded_slopes, queries, of_keys, is_async=True)
            share, of_values, rounded_weights = hopper.warpgroup_mma_wait(1, (sharing, to_values, rounded_weights))
            mbarrier.wait(shares[2].index(stage), parity ^ 1)
            shares[0].index(2 * stage + GROUP).store(share)
            hopper.fence_async_shared()
            mbarrier.arrive(shares[1].index(stage))
            of_keys, rounded_slopes = hopper.warpgroup_mma_wait(0, (to_keys, rounded_slopes))
            mbarrier.arrive(empty.index(stage))
            turn, member = (turn + 1) & 3, gl.where(member + 1 == sizes[1], 0, member + 1)
            first_query += gl.where(member == 0, (item % 2 * 2 - 1) * STREAMED, 0)
        mbarrier.arrive(own[4].index(0))
        d_key, d_value, depth, value_depth, by_token = results
        _write(d_key, of_keys * scales[0], depth, visit, first_key, by_token, sizes)
        _write(d_value, of_values, value_depth, visit, first_key, by_token, sizes)
        own_parity ^= 1
        item = _next_item(own, own_parity)


@kernel("d_key", "d_value", jit=gluon.jit)
def _sweep_kernel(
    d_key: gl.tensor, d_value: gl.tensor, sums: gl.tensor, turns: gl.tensor, notes: gl.tensor, query: gl.tensor,
    key: gl.tensor, value: gl.tensor, grad: gl.tensor, scale: gl.float32, exponent: gl.float32, causal: gl.int32,
    depth: gl.int32, value_depth: gl.int32, by_token: gl.int32, parts: gl.int32, kv_heads: gl.int32, group: gl.int32,
    queries: gl.int32, keys: gl.int32, query_tiles: gl.int32, key_tiles: gl.int32, units: gl.int32, slots: gl.int32,
    together: gl.int32, tickets: gl.int32, STREAMED: gl.constexpr,
) -> None:  # fmt: skip
    """Each of a group's `parts` counts as a KV head. Whatever there are two of, steps use in turn."""
    told = gl.allocate_shared_memory(gl.int32, [1], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    own = boxes(key, 1), boxes(value, 1), told, barriers(1, 1), barriers(1, 4)
    ring = boxes(query, 2), boxes(grad, 2), boxes(notes, 4), barriers(2, 1), barriers(2, 2)
    passed = gl.allocate_shared_memory(key.dtype, [2, _KEYS, STREAMED], gl.NVMMASharedLayout(128, 16)), barriers(2, 2)
    shares = boxes(sums, 4), barriers(2, 2), barriers(2, 1)
    sizes = kv_heads, group, queries, keys, causal, query_tiles, key_tiles, units, slots, tickets, together
    results, scales = (d_key, d_value, depth, value_depth, by_token), (scale, exponent)
    gl.warp_specialize(
        [
            (_multiply, (results, scales, own, ring, passed, shares, sizes, gl.constexpr(0))),
            (_multiply, (results, scales, own, ring, passed, shares, sizes, gl.constexpr(1))),
            (_fetch, ((query, key, value, grad, notes), parts, turns, own, ring, sizes)),
            (_add_shares, (sums, turns, own, shares, sizes, gl.constexpr(STREAMED), gl.constexpr(0))),
            (_add_shares, (sums, turns, own, shares, sizes, gl.constexpr(STREAMED), gl.constexpr(1))),
        ],
        [4, 1, 1, 1],
        [240, 24, 24, 24],
    )


def sweep_launch(
    sizes: Sizes, parts: int, sweep: Sweep, strides: Sequence[Strides], dtype: torch.dtype, card: Card
) -> Function:
    """For mappable tensors."""
    streamed, depth, kv_heads = sizes.streamed, SLOT // sizes.streamed, sizes.kv_heads * parts
    matrices, tickets = sizes.batches * sizes.heads, sizes.batches * kv_heads * sweep.units
    heights, tiles = (streamed, SWEPT_KEYS, SWEPT_KEYS, streamed), matrices * sweep.query_tiles
    of_inputs = [
        describer(dtype, shape, steps, [1, 1, height, depth])
        for shape, steps, height in zip(sizes.shapes, strides, heights, strict=True)
    ]
    of_sums = describer(torch.float32, [matrices * sweep.slots * streamed, depth], [depth, 1], [64, 64])
    of_notes = describer(torch.float32, [2 * tiles * streamed], [1], [streamed])
    tiling = sizes.by_token, sweep.query_tiles, sweep.slots, streamed, depth
    note = Launch(
        _notes_kernel.aligned, tiles, hidden(strides[3]), sizes.heads, sizes.queries, sizes.value_depth, *tiling
    )
    round_sums = Launch(_rounding_kernel.aligned, tiles, sizes.heads, sizes.queries, sizes.depth, *tiling, num_warps=8)
    run = Launch(
        _sweep_kernel.aligned,
        min(tickets, card.multiprocessors),
        *(sizes.depth, sizes.value_depth, sizes.by_token, parts, kv_heads, sizes.heads // kv_heads),
        *(sizes.queries, sizes.keys, *sweep, tickets, streamed),
        num_warps=4,
    )

    def launch(
        gradients: Sequence[Tensor],
        room: Sequence[Tensor],
        saved: Sequence[Tensor],
        inputs: Sequence[Tensor],
        *options: float,
    ) -> None:
        notes, sums, turns = room
        note(notes, turns, *saved, inputs[3])
        maps = [describe(x) for describe, x in zip(of_inputs, inputs, strict=True)]
        run(*gradients[1:], of_sums(sums), turns, of_notes(notes), *maps, *options)
        round_sums(gradients[0], sums, options[0])

    return launch
