"""The forward pass of attention."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import hidden, store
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
    no_keys_yet,
    place_of,
    reciprocal_or_zero,
    result_rows,
    scores_of,
    sign_and_exponent,
    small_tiling,
    take_keys,
    tile_depth,
)
from kernels_triton._launch import all_aligned, kernel, launch_tiles, planned
from verify.ops.common.attention_plans import Sizes
from verify.ops.common.binding import Function
from verify.ops.common.card import Card, card
from verify.ops.common.layout import Strides

_MODERATE = tl.constexpr(1024)  # a power of two that float32 holds to 2^-14, far finer than a half type holds a weight
_ON_HOPPER = {
    64: Tiling(64, 64, 3, 4, True),
    128: Tiling(128, 64, 2, 4, True, True),
    256: Tiling(128, 64, 2, 8, True, True),
}
_FEW_KEYS, _FOR_FEW_KEYS = 256, Tiling(64, 32, 2, 4)  # a program of few steps needs others beside it to hide its start


@kernel("out", "query", "key", "value")
def _attention_kernel(
    out: tl.tensor, levels: tl.tensor, query: tl.tensor, key: tl.tensor, value: tl.tensor, exponent: tl.float64,
    causal: tl.int32, strides: tl.tuple, batches: tl.int64, heads: tl.int64, kv_heads: tl.int64, queries: tl.int64,
    keys: tl.int64, depth: tl.int32, value_depth: tl.int32, together: tl.int64, by_token: tl.int32,
    first_program: tl.int64, SIGN: tl.constexpr, DEPTH: tl.constexpr, PACK: tl.constexpr, OWN: tl.constexpr,
    STREAMED: tl.constexpr, STAGES: tl.constexpr, SPLIT: tl.constexpr,
) -> None:  # fmt: skip
    """A query's level is the score that would have weight 1: the logarithm of its softmax's divisor, before scaling."""
    batch, head, first, start = place_of(
        first_program, batches, heads, queries, together * (heads // kv_heads), OWN, True
    )
    kv_head = head // (heads // kv_heads)
    own = load_rows(head_of(query, strides[0], batch, head, queries, depth, PACK), first, OWN, DEPTH, PACK)
    all_keys = head_of(key, strides[1], batch, kv_head, keys, depth, PACK)
    all_values = head_of(value, strides[2], batch, kv_head, keys, value_depth, PACK)
    top, total, sums = no_keys_yet(out, OWN, DEPTH)
    exponent = tl.cast(exponent, sums.dtype)
    bounds = key_bounds(first, queries, keys, causal, OWN, STREAMED, SPLIT)
    for MASKED in tl.static_range(1 - SPLIT, 2):
        begin = bounds[MASKED]
        if MASKED and SPLIT:
            is_sound = (tl.abs(top * exponent) < _MODERATE) & (tl.sum(sums * 0, 1) == 0)
            if tl.min(is_sound.to(tl.int32)) == 0:  # go again from the start
                top, total, sums = no_keys_yet(out, OWN, DEPTH)
                begin = begin * 0
        for at in tl.range(begin, bounds[MASKED + 1], STREAMED, num_stages=STAGES):
            scores = scores_of(own, load_rows(all_keys, at, STREAMED, DEPTH, PACK), SIGN)
            if MASKED:
                scores = hide_keys(scores, first, at, keys, causal, -float("inf"))
            values = load_rows(all_values, at, STREAMED, DEPTH, PACK)
            top, total, sums = take_keys(top, total, sums, scores, values, exponent, not MASKED)
    results = result_rows(batch, head, first, heads, queries, by_token)
    address, inside = dense_rows(out, results, queries - first, value_depth, OWN, DEPTH, PACK)
    store(address, sums * reciprocal_or_zero(total)[:, None], inside)
    level, row = tl.where(total == 0, float("inf"), top + tl.log2(total) / exponent), tl.arange(0, OWN)
    tl.store(levels + start + row, level, row < queries - first)


def _tiling(sizes: Sizes, depth: int, dtype: torch.dtype, pack: int, card: Card) -> Tiling:
    """Off Hopper the tiles fit in 99 KiB of shared memory."""
    if dtype.itemsize > 2 or pack == 1 or sizes.queries <= 32:
        return small_tiling(depth, dtype)
    if card.hopper:
        return _FOR_FEW_KEYS if depth == 128 and sizes.keys <= _FEW_KEYS else _ON_HOPPER[max(depth, 64)]
    if depth <= 64:
        return Tiling(128, 64, 3, 4)
    return Tiling(128, 32, 3, 8) if depth == 128 else Tiling(64, 32, 2, 8)


@planned
def _plan(
    sizes: Sizes, strides: tuple[Strides, ...], sign: int, aligned: bool, dtype: torch.dtype, card: Card
) -> Function:
    tensors = list(zip(sizes.shapes[:3], strides, strict=True))
    pack, depth = common_pack(aligned, dtype, *tensors), tile_depth(sizes.depth, sizes.value_depth)
    if sign > 0 and is_specialised(sizes, pack, dtype, card, *tensors) and min(sizes.queries, sizes.keys) > 128:
        from kernels_triton._gluon.attention import resident_launch

        return resident_launch(sizes, strides, max(depth, 64), dtype, card)
    tiling = _tiling(sizes, depth, dtype, pack, card)
    launch = launch_tiles(
        _attention_kernel.aligned if pack > 1 else _attention_kernel.general,
        sizes.batches * sizes.heads * triton.cdiv(sizes.queries, tiling.own),
        (tuple(map(hidden, strides)), *sizes),
        (sign, depth, pack, *tiling[:3], int(tiling.split)),
        tiling.warps,
    )
    if tiling.mapped and is_mappable(card, *tensors):
        return mapping(launch, tensors, (tiling.own, tiling.streamed, tiling.streamed), depth, first=2)
    return launch


def attention_forward(
    out: Tensor, levels: Tensor, query: Tensor, key: Tensor, value: Tensor, query_strides: Strides,
    key_strides: Strides, value_strides: Strides, sizes: Sizes, scale: float, causal: bool, dtype: torch.dtype,
) -> None:  # fmt: skip
    (sign, exponent), strides = sign_and_exponent(scale), (query_strides, key_strides, value_strides)
    launch = _plan(sizes, strides, sign, all_aligned(out, query, key, value), dtype, card(out.get_device()))
    launch(out, levels, query, key, value, exponent, int(causal))
