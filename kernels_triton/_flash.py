"""What the attention kernels share. A program holds a tile of its own rows, and tiles of the other side stream past."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from kernels_triton._common import lowest, multiple, pack_width, shown
from kernels_triton._launch import described
from kernels_triton._lines import along
from kernels_triton._product import add_product, zero_sums
from verify.ops.common.attention_plans import Sizes
from verify.ops.common.binding import Function
from verify.ops.common.card import Card
from verify.ops.common.layout import Shape, Strides


class Tiling(NamedTuple):
    own: int
    streamed: int
    stages: int
    warps: int
    mapped: bool = False  # TMA fetches the tiles
    split: bool = False  # steps that need no mask have a loop of their own


def tile_depth(*depths: int) -> int:
    return max(32, triton.next_power_of_2(max(depths)))


def small_tiling(depth: int, dtype: torch.dtype) -> Tiling:
    side = 32 if depth * dtype.itemsize <= 512 else 16
    return Tiling(side, side, 1, 4)


def common_pack(aligned: bool, dtype: torch.dtype, *tensors: tuple[Shape, Strides]) -> int:
    """The width of an access that suits every row of these tensors."""
    pack = pack_width(dtype)
    for shape, strides in tensors:
        starts = [stride for size, stride in zip(shape[:-1], strides[:-1], strict=True) if size > 1]
        aligned = aligned and strides[-1] == 1 and not any(each % pack for each in (shape[-1], *starts))
    return pack if aligned else 1


def is_mappable(card: Card, *tensors: tuple[Shape, Strides]) -> bool:
    """Of tensors in packs: whether Hopper's TMA can read them."""
    axes = [axis for shape, strides in tensors for axis in zip(shape, strides, strict=True)]
    return card.hopper and all(size == 1 or (0 < size <= 2**30 and stride) for size, stride in axes)


def is_specialised(sizes: Sizes, pack: int, dtype: torch.dtype, card: Card, *tensors: tuple[Shape, Strides]) -> bool:
    """Whether the Gluon kernels can take these tensors. They count rows in 32 bits."""
    fits = max(sizes.depth, sizes.value_depth) <= 128 and sizes.batches * sizes.heads * (sizes.queries + 128) < 2**29
    return fits and dtype.itemsize == 2 and pack > 1 and is_mappable(card, *tensors)


def mapping(
    launch: Function, tensors: Sequence[tuple[Shape, Strides]], heights: Sequence[int], depth: int, first: int
) -> Function:
    """`launch`, with descriptors in place of the tensors from argument `first` on, in tiles of these heights."""
    maps = [
        (list(shape), [*(step if size > 1 else 8 for size, step in zip(shape[:3], strides, strict=False)), 1], block)
        for (shape, strides), block in zip(tensors, ([1, 1, height, depth] for height in heights), strict=True)
    ]

    def mapped(*arguments: Any) -> None:
        descriptors = [described(x, *each) for x, each in zip(arguments[first:], maps, strict=False)]
        launch(*arguments[:first], *descriptors, *arguments[first + len(maps) :])

    return mapped


def sign_and_exponent(scale: float) -> tuple[int, float]:
    """exp(scale * (a - b)) is 2 to the exponent * (sign * a - sign * b).

    Scores are subtracted before they are scaled, so that the greatest gives exactly 1 however large it is.
    """
    return (scale > 0) - (scale < 0), abs(scale) / math.log(2) if scale else 1.0


@triton.jit
def head_of(
    data: tl.tensor, strides: tl.tuple, batch: tl.tensor, head: tl.tensor, rows: tl.tensor, depth: tl.tensor,
    PACK: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """One matrix of a tensor of (batch, head, row, column), which may be given as a descriptor."""
    if isinstance(data, tl.tensor_descriptor):
        return data, batch.to(tl.int32), head.to(tl.int32)
    else:
        start = multiple(batch * shown(strides[0]) + head * shown(strides[1]), PACK)
        return data + start, multiple(shown(strides[2]), PACK), strides[3], rows, multiple(depth, PACK)


@triton.jit
def load_rows(
    matrix: tl.tuple, first: tl.tensor, ROWS: tl.constexpr, DEPTH: tl.constexpr, PACK: tl.constexpr
) -> tl.tensor:
    """With zeros past the last row and column."""
    if len(matrix) == 3:
        return matrix[0].load([matrix[1], matrix[2], first.to(tl.int32), 0]).reshape(ROWS, DEPTH)
    else:
        data, row_step, column_step, rows, depth = matrix
        row, column = tl.arange(0, ROWS)[:, None], tl.arange(0, DEPTH)[None, :]
        inside = (row < tl.minimum(rows - first, ROWS).to(tl.int32)) & (column < depth)
        return tl.load(along(data + first * row_step, row * row_step, column, column_step, PACK), inside, other=0)


@triton.jit
def result_rows(
    batch: tl.tensor, head: tl.tensor, first: tl.tensor, heads: tl.tensor, rows: tl.tensor, by_token: tl.tensor
) -> tl.tuple:
    """In a dense tensor whose heads may lie together by token: the number of row `first`, and the step to the next."""
    start = tl.where(by_token != 0, (batch * rows + first) * heads + head, (batch * heads + head) * rows + first)
    return start, tl.where(by_token != 0, heads, 1)


@triton.jit
def dense_rows(
    data: tl.tensor, rows: tl.tuple, count: tl.tensor, depth: tl.tensor, ROWS: tl.constexpr, DEPTH: tl.constexpr,
    PACK: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The addresses of `count` rows of a dense tensor, and their mask. `rows` are the first one's number and a step."""
    row, column, depth = tl.arange(0, ROWS)[:, None], tl.arange(0, DEPTH)[None, :], multiple(depth, PACK)
    return data + (rows[0] + row * rows[1]) * depth + column, (row < count) & (column < depth)


@triton.jit
def scores_of(own: tl.tensor, streamed: tl.tensor, SIGN: tl.constexpr) -> tl.tensor:
    sums = tl.zeros([own.shape[0], streamed.shape[0]], tl.float64 if own.dtype == tl.float64 else tl.float32)
    scores = add_product(sums, own, tl.trans(streamed), False)
    return scores if SIGN == 1 else scores * SIGN


@triton.jit
def no_keys_yet(like: tl.tensor, ROWS: tl.constexpr, DEPTH: tl.constexpr) -> tl.tuple:
    """Each query's greatest score, which starts finite, its sum of weights, and its weighted values."""
    sums = zero_sums(like, ROWS, DEPTH)
    return tl.full([ROWS], lowest(sums.dtype), sums.dtype), tl.zeros([ROWS], sums.dtype), sums


@triton.jit
def take_keys(
    top: tl.tensor, total: tl.tensor, sums: tl.tensor, scores: tl.tensor, values: tl.tensor, exponent: tl.tensor,
    QUICK: tl.constexpr = False,
) -> tl.tuple:  # fmt: skip
    """QUICK scales before it subtracts. That saves an instruction, and holds only for scores of moderate size."""
    most = tl.maximum(top, tl.max(scores, 1))
    powers = scores * exponent - (most * exponent)[:, None] if QUICK else (scores - most[:, None]) * exponent
    weights, decay = tl.exp2(powers), tl.exp2((top - most) * exponent)
    sums = add_product(sums * decay[:, None], weights.to(values.dtype), values, False)
    return most, total * decay + tl.sum(weights, 1), sums


@triton.jit
def reciprocal_or_zero(total: tl.tensor) -> tl.tensor:
    """A query that saw no key gives zeros."""
    return tl.where(total == 0, 0, 1 / total)


@triton.jit
def place_of(
    first_program: tl.tensor, batches: tl.tensor, heads: tl.tensor, rows: tl.tensor, together: tl.tensor,
    OWN: tl.constexpr, BACKWARDS: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """The batch, the head, the first own row, and that row's number among those of all heads.

    So many heads start `together`, tile by tile.
    """
    program, tiles = first_program + tl.program_id(0), tl.cdiv(rows, OWN)
    section = program // (together * tiles) * together
    within, size = program - section * tiles, tl.minimum(together, batches * heads - section)
    matrix, tile = section + within % size, within // size
    first = (tiles - 1 - tile if BACKWARDS else tile) * OWN
    return matrix // heads, matrix % heads, first, matrix * rows + first


@triton.jit
def key_bounds(
    first: tl.tensor, queries: tl.tensor, keys: tl.tensor, causal: tl.tensor, OWN: tl.constexpr, STREAMED: tl.constexpr,
    SPLIT: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """For a tile of queries: where its keys begin, where they begin to need a mask, and where they end."""
    end = tl.where(causal != 0, tl.minimum(keys, tl.minimum(first + OWN, queries)), keys)
    if SPLIT:
        return 0, multiple(tl.where(causal != 0, tl.minimum(keys, first + 1), keys), STREAMED), end
    else:
        return 0, 0, end


@triton.jit
def hide_keys(
    tile: tl.tensor, first: tl.tensor, key: tl.tensor, keys: tl.tensor, causal: tl.tensor, HIDDEN: tl.constexpr
) -> tl.tensor:
    """In a tile of the queries from `first` on by the keys from `key` on."""
    OWN: tl.constexpr = tile.shape[0]
    STREAMED: tl.constexpr = tile.shape[1]
    count = tl.minimum(keys - key, STREAMED).to(tl.int32)
    lead = tl.where(causal != 0, tl.minimum(first - key, STREAMED), STREAMED).to(tl.int32)
    if tl.minimum(count, lead + 1) < STREAMED:
        row, column = tl.arange(0, OWN)[:, None], tl.arange(0, STREAMED)[None, :]
        tile = tl.where((column < count) & (column <= row + lead), tile, HIDDEN)
    return tile
