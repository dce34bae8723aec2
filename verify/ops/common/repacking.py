"""Copies of a product's operands that can be read 16 bytes at a time.

A large product reads each element many times, so one more pass over an operand is cheaper than reading it narrowly.
"""

import functools
import math

from torch import Tensor

from verify.ops.common.binding import Backend
from verify.ops.common.layout import Shape, Strides
from verify.ops.common.pointwise import unary_loop

PACK = 8  # elements of a half type
LEAST_WORK = 2**22  # multiply-adds that pay for another launch


def whole_packs(size: int) -> int:
    return size + -size % PACK


def is_in_packs(x: Tensor, axis: int) -> bool:
    """Whether every line along `axis` is contiguous, and starts at a multiple of 16 bytes."""
    strides, starts = x.stride(), x.data_ptr() // x.itemsize
    for other, size in enumerate(x.shape):
        if size > 1 and other != axis:
            starts |= strides[other]
    return strides[axis] == 1 and not starts * x.itemsize % 16


def copy(backend: Backend, out: Tensor, x: Tensor) -> None:
    backend.launcher("repack", "repack")(out, x, x.dtype, unary_loop(out, x))


@functools.lru_cache(maxsize=4096)
def _geometry(shape: Shape, axis: int, unit: int) -> tuple[Shape, Strides]:
    """With `axis` fastest, and made longer to fill its last pack. Its lines start at multiples of `unit`."""
    whole, pitch = (*shape[:axis], whole_packs(shape[axis]), *shape[axis + 1 :]), shape[axis] + -shape[axis] % unit
    others = [1 if other == axis else size for other, size in enumerate(whole)]
    strides = (1 if other == axis else pitch * math.prod(others[other + 1 :]) for other in range(len(shape)))
    return whole, tuple(strides)


def empty_in_packs(like: Tensor, shape: Shape, axis: int, unit: int = PACK) -> Tensor:
    return like.new_empty_strided(*_geometry(shape, axis, unit))


def repacked(backend: Backend, x: Tensor, axis: int, padded: bool = False, unit: int = PACK) -> Tensor:
    """`x` in packs along `axis`. If `padded`, zeros are added to make that axis whole packs."""
    size = x.shape[axis]
    if is_in_packs(x, axis) and not (padded and size % PACK):
        return x
    whole = empty_in_packs(x, x.shape, axis, unit)
    if padded and size % PACK:
        whole.narrow(axis, size, -size % PACK).zero_()
    used = whole.narrow(axis, 0, size) if size % PACK else whole
    copy(backend, used, x)
    return whole if padded else used
