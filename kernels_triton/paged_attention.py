"""paged_attention. A program takes up to 16 query heads that share a KV head, and one split of their sequence."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import hidden, multiple, shown, store
from kernels_triton._flash import (
    common_pack,
    dense_rows,
    head_of,
    load_rows,
    no_keys_yet,
    reciprocal_or_zero,
    scores_of,
    sign_and_exponent,
    take_keys,
    tile_depth,
)
from kernels_triton._launch import Launch, all_aligned, kernel, launch_tiles, planned
from kernels_triton._lines import along
from verify.ops.common.binding import Function
from verify.ops.common.layout import Strides
from verify.ops.paged_attention import Paging

_HEADS = tl.constexpr(16)
_TILE_BYTES = 32768  # of keys, and again of values
_USUAL_PAGES = (16, 32, 64, 128, 256)  # each is worth a compile that spares the divisions
_JOINED = tl.constexpr(8)  # splits at a time


@triton.jit
def _gather(
    cache: tl.tensor, strides: tl.tuple, tokens: tl.tuple, depth: tl.tensor, DEPTH: tl.constexpr, PACK: tl.constexpr
) -> tl.tensor:
    page, kv_head, slot, exists = tokens
    start, column = (
        page * shown(strides[0]) + kv_head * shown(strides[1]) + slot * shown(strides[2]),
        tl.arange(0, DEPTH),
    )
    inside = exists[:, None] & (column[None, :] < multiple(depth, PACK))
    return tl.load(along(cache, start[:, None], column[None, :], strides[3], PACK), inside, other=0)


@kernel("out", "query", "key", "value")
def _paged_kernel(
    out: tl.tensor, parts: tl.tensor, query: tl.tensor, key: tl.tensor, value: tl.tensor, table: tl.tensor,
    lengths: tl.tensor, exponent: tl.float64, strides: tl.tuple, steps: tl.tuple, heads: tl.int64, kv_heads: tl.int64,
    depth: tl.int32, value_depth: tl.int32, pages: tl.int64, page_size: tl.int64, table_width: tl.int64,
    splits: tl.int64, first_program: tl.int64, SIGN: tl.constexpr, DEPTH: tl.constexpr,
    PACK: tl.constexpr, TOKENS: tl.constexpr, STAGES: tl.constexpr, PAGE_SIZE: tl.constexpr,
) -> None:  # fmt: skip
    if PAGE_SIZE:
        page_size = PAGE_SIZE
    program, group = first_program + tl.program_id(0), heads // kv_heads
    tiles = tl.cdiv(group, _HEADS)
    member, kv_head = program % tiles * _HEADS, program // tiles % kv_heads
    split, batch = program // (tiles * kv_heads) % splits, program // (tiles * kv_heads * splits)
    length = tl.load(lengths + batch * shown(steps[2])).to(tl.int64)
    length = tl.minimum(tl.maximum(length, 0), table_width * page_size)
    share = tl.cdiv(length, splits * TOKENS) * TOKENS
    end = tl.minimum((split + 1) * share, length)

    own = load_rows(head_of(query, strides[0], batch, kv_head, group, depth, PACK), member, _HEADS, DEPTH, PACK)
    top, total, sums = no_keys_yet(out, _HEADS, DEPTH)
    exponent = tl.cast(exponent, sums.dtype)
    for first in tl.range(split * share, end, TOKENS, num_stages=STAGES):
        token = first + tl.arange(0, TOKENS)
        column = token // page_size
        page = tl.load(table + batch * shown(steps[0]) + column * shown(steps[1]), token < end, other=0).to(tl.int64)
        is_known = (page >= 0) & (page < pages)
        tokens = page, kv_head, token - column * page_size, (token < end) & is_known
        scores = scores_of(own, _gather(key, strides[1], tokens, depth, DEPTH, PACK), SIGN)
        scores = tl.where((token < end)[None, :], tl.where(is_known[None, :], scores, float("nan")), -float("inf"))
        values = _gather(value, strides[2], tokens, value_depth, DEPTH, PACK)
        top, total, sums = take_keys(top, total, sums, scores, values, exponent)

    start = batch * heads + kv_head * group + member
    if parts is None:
        address, inside = dense_rows(out, (start, 1), group - member, value_depth, _HEADS, DEPTH, PACK)
        store(address, sums * reciprocal_or_zero(total)[:, None], inside)
    else:
        row, feature = tl.arange(0, _HEADS), tl.arange(0, DEPTH)[None, :]
        part, exists = parts + ((start + row) * splits + split) * (value_depth + 2), row < group - member
        tl.store(part[:, None] + feature, sums, exists[:, None] & (feature < value_depth))
        tl.store(part + value_depth, top, exists)
        tl.store(part + value_depth + 1, total, exists)


@kernel()
def _join_kernel(
    out: tl.tensor, parts: tl.tensor, exponent: tl.float64, depth: tl.int32, splits: tl.int32, DEPTH: tl.constexpr
) -> None:
    """A program joins the splits of one head, in as many running sums as it takes splits at a time."""
    row, feature = tl.program_id(0).to(tl.int64), tl.arange(0, DEPTH)
    top, total, sums = no_keys_yet(parts, _JOINED, DEPTH)
    exponent = tl.cast(exponent, sums.dtype)
    for first in range(0, splits, _JOINED):
        split = first + tl.arange(0, _JOINED)
        part, exists = parts + (row * splits + split) * (depth + 2), split < splits
        theirs = tl.load(part + depth, exists, other=-float("inf"))
        most = tl.maximum(top, theirs)
        weight, decay = tl.exp2((theirs - most) * exponent), tl.exp2((top - most) * exponent)
        values = tl.load(part[:, None] + feature[None, :], exists[:, None] & (feature[None, :] < depth), other=0)
        top, total = most, total * decay + tl.load(part + depth + 1, exists, other=0) * weight
        sums = sums * decay[:, None] + values * weight[:, None]
    weight = tl.exp2((top - tl.max(top, 0)) * exponent)
    result = tl.sum(sums * weight[:, None], 0) * reciprocal_or_zero(tl.sum(total * weight, 0))
    store(out + row * depth + feature, result, feature < depth)


@planned
def _plan(
    sizes: Paging, strides: tuple[Strides, ...], steps: Strides, sign: int, aligned: bool, dtype: torch.dtype,
    *_index_dtypes: torch.dtype,
) -> tuple[Function, Function]:  # fmt: skip
    group, cache = sizes.heads // sizes.kv_heads, (sizes.pages, sizes.kv_heads, sizes.page_size)
    shapes = (sizes.batches, sizes.kv_heads, group, sizes.depth), (*cache, sizes.depth), (*cache, sizes.value_depth)
    pack = common_pack(aligned, dtype, *zip(shapes, strides, strict=True))
    depth, is_fast = tile_depth(sizes.depth, sizes.value_depth), pack > 1 and dtype.itemsize == 2
    tokens = min(128, _TILE_BYTES // (2 * depth)) if is_fast else 16
    usual = is_fast and sizes.page_size in _USUAL_PAGES
    attend = launch_tiles(
        _paged_kernel.aligned if pack > 1 else _paged_kernel.general,
        sizes.batches * sizes.splits * sizes.kv_heads * triton.cdiv(group, _HEADS.value),
        (tuple(map(hidden, strides)), hidden(steps), *sizes[1:]),
        (sign, depth, pack, tokens, 2 if is_fast else 1, sizes.page_size if usual else 0),
        4,
    )
    return attend, Launch(_join_kernel.general, sizes.batches * sizes.heads, sizes.value_depth, sizes.splits, depth)


def paged_attention_forward(
    out: Tensor, parts: Tensor | None, query: Tensor, key: Tensor, value: Tensor, table: Tensor, lengths: Tensor,
    query_strides: Strides, key_strides: Strides, value_strides: Strides, steps: Strides, sizes: Paging, scale: float,
    *dtypes: torch.dtype,
) -> None:  # fmt: skip
    (sign, exponent), strides = sign_and_exponent(scale), (query_strides, key_strides, value_strides)
    attend, join = _plan(sizes, strides, steps, sign, all_aligned(out, query, key, value), *dtypes)
    attend(out, parts, query, key, value, table, lengths, exponent)
    if parts is not None:
        join(out, parts, exponent)
