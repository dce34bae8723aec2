"""The loops of ops that work along some axes of a tensor, once for each position of the others."""

import functools
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from verify.ops.common.arguments import remembered, wrap_dim
from verify.ops.common.layout import Layout, Shape, Strides, memory_order, merged

_LEAST_ACROSS = 8  # fewer neighbouring rows do not fill a memory transaction
_TILE_ROWS = 64  # about how many rows a block takes when it works across them
_BUSY_BLOCKS = 128  # with fewer, multiprocessors stand idle
_SPLIT_BLOCKS = 1024
_SPLIT_TILES = 256  # fewer, because a block that works across rows has more to combine
_RAGGED_TILES = 528  # where they cannot be read in packs, it takes more blocks to keep as many bytes in flight
_LEAST_SPLIT = 16384  # elements that pay for a block of their own


@dataclass(frozen=True, eq=False)
class Rows:
    """Lines along one axis of some tensors. The first tensor decides the order."""

    kept: Layout  # where each row starts
    length: int
    steps: Strides  # each tensor's stride along a row
    across: bool  # neighbours in memory belong to neighbouring rows

    @functools.cached_property
    def packed(self) -> bytes:
        """As `Rows<tensors>` in rows.cuh."""
        return self.kept.packed + struct.pack(f"{2 + len(self.steps)}q", self.length, self.across, *self.steps)


@dataclass(frozen=True, eq=False)
class Reduction:
    """Many elements to one. With several splits, each reduces a stretch of every row into its own plane of output."""

    kept: Layout  # of the input and of the contiguous output
    reduced: Layout  # of the input
    across: bool
    splits: int

    @functools.cached_property
    def packed(self) -> bytes:
        """As `Reduction` in reduce.cuh."""
        return self.kept.packed + self.reduced.packed + struct.pack("2q", self.across, self.splits)


def _runs_across(kept: Layout, length: int, step: int) -> bool:
    return kept.sizes[0] >= _LEAST_ACROSS and (0 < kept.strides[0][0] < step or length == 1)


def _kept(shape: Shape, dims: tuple[int, ...], *strides: Strides) -> Layout:
    return merged(shape, strides, memory_order(strides[0], (axis for axis in range(len(shape)) if axis not in dims)))


def result_strides(shape: Shape, dims: tuple[int, ...]) -> Strides:
    """Of a contiguous tensor without `dims`, expanded to `shape`."""
    sizes = [1 if axis in dims else size for axis, size in enumerate(shape)]
    return tuple(0 if axis in dims else math.prod(sizes[axis + 1 :]) for axis in range(len(shape)))


@functools.lru_cache(maxsize=4096)
def rows_along(shape: Shape, dim: int, *strides: Strides) -> Rows:
    if not shape:
        return rows_along((1,), 0, *((1,) for _ in strides))
    dim %= len(shape)
    kept, steps = _kept(shape, (dim,), *strides), tuple(each[dim] for each in strides)
    return Rows(kept, shape[dim], steps, _runs_across(kept, shape[dim], steps[0]))


@functools.lru_cache(maxsize=4096)
def reduction_over(shape: Shape, strides: Strides, dims: tuple[int, ...], in_order: bool) -> Reduction:
    """`in_order` numbers the reduced elements as a flattened tensor would, and not as they lie in memory."""
    dims = tuple(dim % len(shape) for dim in dims) if shape else ()
    kept = _kept(shape, dims, strides, result_strides(shape, dims))
    reduced = merged(shape, (strides,), sorted(dims, reverse=True) if in_order else memory_order(strides, dims))
    across = _runs_across(kept, reduced.count, reduced.strides[0][0])
    blocks = -(-kept.count // _TILE_ROWS) if across else kept.count
    splits = 1
    is_ragged = across and reduced.strides[0][0] % 8
    if 0 < blocks < (_RAGGED_TILES if is_ragged else _BUSY_BLOCKS):
        most = _RAGGED_TILES if is_ragged else _SPLIT_TILES if across else _SPLIT_BLOCKS
        splits = max(1, min(most, kept.count * reduced.count // _LEAST_SPLIT) // blocks)
    return Reduction(kept, reduced, across, splits)


@remembered
def reduced_shape(shape: Shape, dims: Sequence[int], keepdim: bool) -> Shape:
    wrapped = [wrap_dim(dim, len(shape)) for dim in dims]
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"dim {max(wrapped, key=wrapped.count)} appears multiple times in the list of dims")
    return tuple(1 if axis in wrapped else size for axis, size in enumerate(shape) if keepdim or axis not in wrapped)
