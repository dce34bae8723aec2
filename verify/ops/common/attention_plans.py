"""How attention's work is cut up for a card."""

import functools
from typing import NamedTuple

import torch

from verify.ops.common.card import Card
from verify.ops.common.layout import Shape

NOTED_TOGETHER = 128  # the backward pass may note two numbers for each query, in whole tiles
SWEPT_KEYS, SLOT = 128, 64 * 128  # of a sweep: the keys of a tile, and the float32 sums for a tile of queries
_LEAST_SWEPT, _LONG_SWEEP = 64, 32  # queries and keys; steps

# In the time of a step: starting and ending a tile of keys, writing a part's sums for it and reading them again, and
# the launches that add the parts.
_TILE_TIME, _SHARE_TIME, _JOINING_TIME = 3, 4, 4


class Sizes(NamedTuple):
    """As in attention.cuh."""

    batches: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    depth: int
    value_depth: int
    together: int  # KV heads whose tiles start side by side, the longest first
    by_token: int  # in the result and the gradients, the heads of a token lie together

    @property
    def shapes(self) -> list[Shape]:
        """Of the queries, the keys, the values and the result."""
        own, shared = (self.batches, self.heads, self.queries), (self.batches, self.kv_heads, self.keys)
        return [(*own, self.depth), (*shared, self.depth), (*shared, self.value_depth), (*own, self.value_depth)]

    @property
    def streamed(self) -> int:
        """The queries of a sweep's step."""
        return SLOT // (64 if max(self.depth, self.value_depth) <= 64 else 128)

    @property
    def tiles(self) -> tuple[int, int]:
        """Of a head's queries and keys, in a sweep."""
        return -(-self.queries // self.streamed), -(-self.keys // SWEPT_KEYS)

    def in_parts(self, parts: int) -> "Sizes":
        """As if each part of a group had a KV head of its own."""
        return self._replace(kv_heads=self.kv_heads * parts, together=self.together * parts)


class Sweep(NamedTuple):
    """Of a backward pass in one sweep, for each head. attention_backward_hopper.cuh describes it."""

    query_tiles: int = 0
    key_tiles: int = 0
    units: int = 0  # of work. Under a causal mask one may be two tiles of keys, one from either end
    slots: int = 0
    together: int = 0  # KV heads whose units start side by side


@functools.lru_cache(maxsize=4096)
def parts_of_a_group(sizes: Sizes, causal: bool, card: Card) -> int:
    """A block of the backward pass takes a tile of keys for all heads that share them. Where such blocks would leave
    multiprocessors idle, the heads are cut into parts, whose gradients of the keys and values are added afterwards.
    """
    if not all(sizes[:7]):
        return 1
    (query_tiles, key_tiles), group = sizes.tiles, sizes.heads // sizes.kv_heads
    paired = 2 if causal and key_tiles > 1 else 1  # one from either end, which together meet each query about once
    units = sizes.batches * sizes.kv_heads * -(-key_tiles // paired)

    def time(parts: int) -> float:
        waves = -(-units * parts // card.multiprocessors)
        adding = _JOINING_TIME + _SHARE_TIME * paired * units * parts / card.multiprocessors if parts > 1 else 0
        return waves * (query_tiles * group // parts + paired * _TILE_TIME) + adding

    return min((parts for parts in range(1, group + 1) if group % parts == 0), key=time)


def sweep_of(sizes: Sizes, dtype: torch.dtype, causal: bool, card: Card, is_choosy: bool) -> Sweep:
    """An empty one where there is no sweep, or two kernels are quicker."""
    depth, matrices = max(sizes.depth, sizes.value_depth), sizes.batches * sizes.kv_heads
    fits = card.hopper and dtype.itemsize == 2 and depth <= 128
    if not (fits and matrices and sizes.heads) or min(sizes.queries, sizes.keys) < _LEAST_SWEPT:
        return Sweep()
    (query_tiles, key_tiles), processors = sizes.tiles, card.multiprocessors
    steps, waves = query_tiles * sizes.heads // sizes.kv_heads, -(-matrices * key_tiles // processors)
    if key_tiles > 2 * steps * waves:  # tiles of keys wait for each other, which would take longer than their work
        return Sweep()
    if is_choosy and (waves == 1 or (depth > 64 and steps < _LONG_SWEEP)):
        return Sweep()
    units = -(-key_tiles // 2) if causal and waves > 1 else key_tiles
    second_slots = max(0, query_tiles - units * SWEPT_KEYS // sizes.streamed) if units < key_tiles else 0
    return Sweep(query_tiles, key_tiles, units, query_tiles + second_slots, max(1, processors // units))
