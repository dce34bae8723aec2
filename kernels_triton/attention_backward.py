"""The gradients of attention, with no atomics. Both kernels find the weights P again from the scores and the levels.

    dV = P^T grad      dS = P * (grad V^T - pull)      dQ = scale * dS K      dK = scale * dS^T Q

A query's pull is the dot product of its result and its gradient. The kernel of the queries comes first, and notes it
beside the level.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import hidden, multiple, store, widen
from kernels_triton._flash import (
    Tiling,
    common_pack,
    dense_rows,
    head_of,
    hide_keys,
    is_mappable,
    is_specialised,
    key_bounds,
    load_rows,
    mapping,
    place_of,
    result_rows,
    scores_of,
    sign_and_exponent,
    small_tiling,
    tile_depth,
)
from kernels_triton._launch import Kernel, all_aligned, kernel, launch_tiles, planned
from kernels_triton._product import add_product, zero_sums
from verify.ops.common.attention_plans import NOTED_TOGETHER, Sizes, Sweep
from verify.ops.common.binding import Function
from verify.ops.common.card import Card, card
from verify.ops.common.layout import Strides

_NOTED_TOGETHER = tl.constexpr(NOTED_TOGETHER)


@triton.jit
def _padded(queries: tl.tensor) -> tl.tensor:
    return tl.cdiv(queries, _NOTED_TOGETHER) * _NOTED_TOGETHER


@triton.jit
def _notes_of(notes: tl.tensor, matrix: tl.tensor, queries: tl.tensor, first: tl.tensor) -> tl.tensor:
    """A head has a padded row of levels, and then one of pulls."""
    return notes + 2 * matrix * _padded(queries) + first


@kernel("d_query", "notes", "out", "query", "key", "value", "grad")
def _queries_kernel(
    d_query: tl.tensor, out: tl.tensor, notes: tl.tensor, levels: tl.tensor, query: tl.tensor, key: tl.tensor,
    value: tl.tensor, grad: tl.tensor, scale: tl.float64, exponent: tl.float64, causal: tl.int32, strides: tl.tuple,
    batches: tl.int64, heads: tl.int64, kv_heads: tl.int64, queries: tl.int64, keys: tl.int64, depth: tl.int32,
    value_depth: tl.int32, together: tl.int64, by_token: tl.int32, first_program: tl.int64, SIGN: tl.constexpr,
    DEPTH: tl.constexpr, PACK: tl.constexpr, OWN: tl.constexpr, STREAMED: tl.constexpr, STAGES: tl.constexpr,
    SPLIT: tl.constexpr,
) -> None:  # fmt: skip
    batch, head, first, start = place_of(
        first_program, batches, heads, queries, together * (heads // kv_heads), OWN, True
    )
    kv_head, row = head // (heads // kv_heads), tl.arange(0, OWN)
    own = load_rows(head_of(query, strides[0], batch, head, queries, depth, PACK), first, OWN, DEPTH, PACK)
    upstream = load_rows(head_of(grad, strides[3], batch, head, queries, value_depth, PACK), first, OWN, DEPTH, PACK)
    results = result_rows(batch, head, first, heads, queries, by_token)
    address, inside = dense_rows(out, results, queries - first, value_depth, OWN, DEPTH, PACK)
    pull = tl.sum(widen(tl.load(address, inside, other=0)) * widen(upstream), 1)
    level = tl.load(levels + start + row, row < queries - first, other=0)
    noted = _notes_of(notes, batch * heads + head, queries, first) + row
    tl.store(noted, level)
    tl.store(noted + _padded(queries), pull)
    all_keys = head_of(key, strides[1], batch, kv_head, keys, depth, PACK)
    all_values = head_of(value, strides[2], batch, kv_head, keys, value_depth, PACK)
    sums = zero_sums(d_query, OWN, DEPTH)
    exponent = tl.cast(exponent, sums.dtype)
    bounds = key_bounds(first, queries, keys, causal, OWN, STREAMED, SPLIT)
    for MASKED in tl.static_range(1 - SPLIT, 2):
        for at in tl.range(bounds[MASKED], bounds[MASKED + 1], STREAMED, num_stages=STAGES):
            some_keys = load_rows(all_keys, at, STREAMED, DEPTH, PACK)
            scores = scores_of(own, some_keys, SIGN)
            slopes = scores_of(upstream, load_rows(all_values, at, STREAMED, DEPTH, PACK), 1)
            slopes = tl.exp2((scores - level[:, None]) * exponent) * (slopes - pull[:, None])
            if MASKED:
                slopes = hide_keys(slopes, first, at, keys, causal, 0.0)
            sums = add_product(sums, slopes.to(own.dtype), some_keys, False)
    address, inside = dense_rows(d_query, results, queries - first, depth, OWN, DEPTH, PACK)
    store(address, sums * tl.cast(scale, sums.dtype), inside)


@kernel("d_key", "d_value", "notes", "query", "key", "value", "grad")
def _keys_kernel(
    d_key: tl.tensor, d_value: tl.tensor, notes: tl.tensor, query: tl.tensor, key: tl.tensor,
    value: tl.tensor, grad: tl.tensor, scale: tl.float64, exponent: tl.float64, causal: tl.int32, strides: tl.tuple,
    batches: tl.int64, heads: tl.int64, kv_heads: tl.int64, queries: tl.int64, keys: tl.int64, depth: tl.int32,
    value_depth: tl.int32, together: tl.int64, by_token: tl.int32, parts: tl.int64, first_program: tl.int64,
    SIGN: tl.constexpr, DEPTH: tl.constexpr, PACK: tl.constexpr, OWN: tl.constexpr, STREAMED: tl.constexpr,
    STAGES: tl.constexpr, SPLIT: tl.constexpr,
) -> None:  # fmt: skip
    """The queries of every head in a part of the group stream past. Each part counts as a KV head."""
    batch, kv_head, first, _start = place_of(first_program, batches, kv_heads, keys, together, OWN, False)
    source = kv_head // parts
    own_keys = load_rows(head_of(key, strides[1], batch, source, keys, depth, PACK), first, OWN, DEPTH, PACK)
    own_values = load_rows(head_of(value, strides[2], batch, source, keys, value_depth, PACK), first, OWN, DEPTH, PACK)
    of_keys, of_values = zero_sums(d_key, OWN, DEPTH), zero_sums(d_key, OWN, DEPTH)
    exponent, group = tl.cast(exponent, of_keys.dtype), heads // kv_heads
    row, column = tl.arange(0, OWN)[:, None], tl.arange(0, STREAMED)
    # A head's steps: those on the diagonal, then `plain` ones that need no mask, then perhaps a short one.
    earliest = tl.minimum((first // STREAMED * STREAMED if OWN < STREAMED else first) * causal, queries)
    steps, diagonal, plain = tl.cdiv(queries - earliest, STREAMED), tl.cdiv(OWN, STREAMED) * causal, 0
    if SPLIT:
        plain = tl.maximum((queries - earliest) // STREAMED - diagonal, 0)
    for MASKED in tl.static_range(1 - SPLIT, 2):
        each = steps - plain if MASKED else plain
        member, step = group * 0, steps * 0
        for _ in tl.range(0, group * each, num_stages=STAGES):
            head = kv_head * group + member
            at = earliest + STREAMED * (step + (tl.where(step < diagonal, 0, plain) if MASKED else diagonal))
            member, step = member + (step + 1 == each), tl.where(step + 1 == each, 0, step + 1)
            count = tl.minimum(queries - at, STREAMED).to(tl.int32) if MASKED else STREAMED
            all_queries = head_of(query, strides[0], batch, head, queries, depth, PACK)
            some_queries = load_rows(all_queries, at, STREAMED, DEPTH, PACK)
            all_upstream = head_of(grad, strides[3], batch, head, queries, value_depth, PACK)
            upstream = load_rows(all_upstream, at, STREAMED, DEPTH, PACK)
            noted = _notes_of(notes, batch * heads + head, queries, multiple(at, STREAMED)) + column
            is_noted = multiple(column, 16) < count  # the notes are padded, and what lies past `count` is hidden
            level, pull = tl.load(noted, is_noted, other=0), tl.load(noted + _padded(queries), is_noted, other=0)
            weights = tl.exp2((scores_of(own_keys, some_queries, SIGN) - level[None, :]) * exponent)
            slopes = weights * (scores_of(own_values, upstream, 1) - pull[None, :])
            if MASKED:
                lead = tl.where(causal != 0, tl.minimum(at - first, OWN), OWN).to(tl.int32)
                if (count < STREAMED) | (lead < OWN):
                    is_visible = (column[None, :] < count) & (row <= column[None, :] + lead)
                    weights, slopes = tl.where(is_visible, weights, 0), tl.where(is_visible, slopes, 0)
            of_values = add_product(of_values, weights.to(upstream.dtype), upstream, False)
            of_keys = add_product(of_keys, slopes.to(upstream.dtype), some_queries, False)
    results = result_rows(batch, kv_head, first, kv_heads, keys, by_token)
    address, inside = dense_rows(d_key, results, keys - first, depth, OWN, DEPTH, PACK)
    store(address, of_keys * tl.cast(scale, of_keys.dtype), inside)
    address, inside = dense_rows(d_value, results, keys - first, value_depth, OWN, DEPTH, PACK)
    store(address, of_values, inside)


def _tiling(rows: int, depth: int, dtype: torch.dtype, pack: int, card: Card, mappable: bool, of_keys: bool) -> Tiling:
    """Larger tiles spill registers. Off Hopper they fit in 99 KiB of shared memory."""
    if dtype.itemsize > 2 and depth > 64:
        return Tiling(16 if card.hopper or depth * dtype.itemsize <= 1024 else 8, 16, 1, 8)
    if dtype.itemsize > 2 or pack == 1 or rows <= 32 or (depth > 128 and not mappable):
        return small_tiling(depth, dtype)
    if depth > 128:
        return Tiling(64, 64, 2, 8, True) if of_keys else Tiling(128, 32, 3, 8, True)
    if not card.hopper:
        return Tiling(64, 32, 2, 4)
    return Tiling(64, 64, 3 if depth <= 64 else 2, 4, True, True)


@planned
def _plan(
    sizes: Sizes, parts: int, strides: tuple[Strides, ...], sign: int, aligned: bool, dtype: torch.dtype, card: Card
) -> tuple[Function, Function]:
    tensors = list(zip(sizes.shapes, strides, strict=True))
    pack, depth = common_pack(aligned, dtype, *tensors), tile_depth(sizes.depth, sizes.value_depth)

    def over(function: Kernel, heads: int, rows: int, *counts: int) -> Function:
        mappable, of_keys = is_mappable(card, *tensors), function is _keys_kernel
        tiling = _tiling(rows, depth, dtype, pack, card, mappable, of_keys)
        launch = launch_tiles(
            function.aligned if pack > 1 else function.general,
            sizes.batches * heads * triton.cdiv(rows, tiling.own),
            (tuple(map(hidden, strides)), *counts),
            (sign, depth, pack, *tiling[:3], int(tiling.split)),
            tiling.warps,
        )
        if not (tiling.mapped and mappable):
            return launch
        queries, keys = (tiling.streamed, tiling.own) if of_keys else (tiling.own, tiling.streamed)
        return mapping(launch, tensors, (queries, keys, keys, queries), depth, first=3 if of_keys else 4)

    cut = sizes.in_parts(parts)
    return (
        over(_queries_kernel, sizes.heads, sizes.queries, *sizes),
        over(_keys_kernel, cut.kv_heads, cut.keys, *cut, parts),
    )


@planned
def _single_sweep(
    sizes: Sizes, parts: int, sweep: Sweep, strides: tuple[Strides, ...], aligned: bool, dtype: torch.dtype, card: Card
) -> Function | None:
    tensors = list(zip(sizes.shapes, strides, strict=True))
    if not is_specialised(sizes, common_pack(aligned, dtype, *tensors), dtype, card, *tensors):
        return None
    from kernels_triton._gluon.attention_backward import sweep_launch

    return sweep_launch(sizes, parts, sweep, strides, dtype, card)


def attention_backward(
    d_query: Tensor, d_key: Tensor, d_value: Tensor, notes: Tensor, out: Tensor, levels: Tensor, query: Tensor,
    key: Tensor, value: Tensor, grad: Tensor, query_strides: Strides, key_strides: Strides, value_strides: Strides,
    grad_strides: Strides, sizes: Sizes, parts: int, scale: float, causal: bool, dtype: torch.dtype,
    sums: Tensor | None, turns: Tensor | None, sweep: Sweep,
) -> None:  # fmt: skip
    (sign, exponent), inputs = sign_and_exponent(scale), (query, key, value, grad)
    strides = query_strides, key_strides, value_strides, grad_strides
    aligned = all_aligned(d_query, d_key, d_value, notes, out, *inputs)
    own_card = card(out.get_device())
    if sweep.slots and sign > 0 and (launch := _single_sweep(sizes, parts, sweep, strides, aligned, dtype, own_card)):
        launch((d_query, d_key, d_value), (notes, sums, turns), (out, levels), inputs, scale, exponent, int(causal))
        return
    of_queries, of_keys = _plan(sizes, parts, strides, sign, aligned, dtype, own_card)
    of_queries(d_query, out, notes, levels, *inputs, scale, exponent, int(causal))
    of_keys(d_key, d_value, notes, *inputs, scale, exponent, int(causal))
