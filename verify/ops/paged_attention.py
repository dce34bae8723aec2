"""paged_attention: one new token of each sequence attends to that sequence's tokens in a cache of pages.

Few sequences would leave the GPU idle, so each is cut into splits. A split leaves its weighted values, then its
greatest score and its sum of weights, and a second launch joins them.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from verify.ops.common.arguments import accumulator, autocast_lower, require_same_dtype
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.heads import require_groups, require_head_sizes, scale_of

_MOST_SPLITS = 64


class Paging(NamedTuple):
    """As in paged_attention.cu."""

    batches: int
    heads: int
    kv_heads: int
    depth: int
    value_depth: int
    pages: int
    page_size: int
    table_width: int
    splits: int


def _allocate(query: Tensor, keys: Tensor, values: Tensor, table: Tensor, lengths: Tensor, _scale: Any) -> Tensor:
    require_same_dtype("paged_attention", query, keys, values)
    if (query.dim(), keys.dim(), values.dim(), table.dim(), lengths.dim()) != (3, 4, 4, 2, 1):
        raise RuntimeError(
            "paged_attention(): expected query (batch, heads, dim), caches (pages, page_size, kv_heads, dim), "
            "block_table (batch, pages of a sequence) and seq_lens (batch)"
        )
    if keys.shape[:3] != values.shape[:3]:
        raise RuntimeError(f"paged_attention(): the caches differ: {list(keys.shape)} and {list(values.shape)}")
    if not query.shape[0] == table.shape[0] == lengths.shape[0]:
        raise RuntimeError(
            f"paged_attention(): {query.shape[0]} queries, but {table.shape[0]} rows of block_table "
            f"and {lengths.shape[0]} lengths"
        )
    for each in (table, lengths):
        if each.dtype not in (torch.int32, torch.int64):
            raise IndexError(f"paged_attention(): block_table and seq_lens are int32 or int64, not {each.dtype}")
    require_head_sizes("paged_attention", query.shape[2], keys.shape[3], values.shape[3])
    require_groups("paged_attention", query.shape[1], keys.shape[2])
    return query.new_empty((*query.shape[:2], values.shape[3]))


def _launch(
    backend: Backend, out: Tensor, query: Tensor, keys: Tensor, values: Tensor, table: Tensor, lengths: Tensor,
    scale: float | None,
) -> None:  # fmt: skip
    if not out.numel():
        return
    (batches, heads, depth), (pages, page_size, kv_heads, value_depth) = query.shape, values.shape
    width = table.shape[1]
    wanted = min(round(backend.busy_splits / (batches * kv_heads)), backend.most_splits // (batches * kv_heads))
    splits = max(1, min(wanted, width * page_size // backend.least_split, _MOST_SPLITS))
    parts = (
        out.new_empty((batches, heads, splits, value_depth + 2), dtype=accumulator(out.dtype)) if splits > 1 else None
    )
    # All as (batch or page, KV head, row, column): the rows of a query are the heads of its group.
    of_batch, of_head, of_column = query.stride()
    strides = [(of_batch, of_head * (heads // kv_heads), of_head, of_column)]
    strides += [(page, head, slot, column) for page, slot, head, column in (keys.stride(), values.stride())]
    backend.launcher("paged_attention", "paged_attention_forward")(
        *(out, parts, query, keys, values, table, lengths, *strides, (*table.stride(), *lengths.stride())),
        Paging(batches, heads, kv_heads, depth, value_depth, pages, page_size, width, splits),
        *(scale_of(scale, depth), out.dtype, table.dtype, lengths.dtype),
    )


PAGED_ATTENTION = Primitive(
    "paged_attention(Tensor query, Tensor keys, Tensor values, Tensor table, Tensor lengths, float? scale) -> Tensor",
    _allocate,
    _launch,
)


def bind(backend: Backend) -> Function:
    call = backend.operator(PAGED_ATTENTION)

    def paged_attention(
        query: Tensor,
        key_cache: Tensor,
        value_cache: Tensor,
        block_table: Tensor,
        seq_lens: Tensor,
        scale: float | None = None,
    ) -> Tensor:
        """Attention of `query[i]` to the first `seq_lens[i]` tokens in the pages `block_table[i]`."""
        floats = [autocast_lower(x.detach() if x.requires_grad else x) for x in (query, key_cache, value_cache)]
        return call(*floats, block_table, seq_lens, scale)

    return paged_attention


def reference(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    scale: float | None = None,
) -> Tensor:
    page_size = key_cache.shape[1]
    token = torch.arange(block_table.shape[1] * page_size, device=query.device)
    is_live = token < seq_lens[:, None]
    # The first token stands in past the end, so that no stale page is read and no NaN leaks through the mask.
    token, is_empty = token.where(is_live, 0), seq_lens[:, None, None, None] <= 0
    place = block_table.gather(1, token // page_size), token % page_size
    keys = key_cache.detach()[place].masked_fill(is_empty, 0).transpose(1, 2)
    values = value_cache.detach()[place].where(is_live[..., None, None], 0).transpose(1, 2)
    queries, mask = query.detach()[:, :, None], is_live[:, None, None]
    return F.scaled_dot_product_attention(queries, keys, values, mask, scale=scale, enable_gqa=True)[:, :, 0]
