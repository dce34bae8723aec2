"""Strided index spaces and accumulator types, for every op."""

from collections.abc import Iterable

import torch
import triton
import triton.language as tl

from verify.ops.common.layout import Layout

Axes = tuple[tuple[int, ...], ...]

# Triton specialises on the integers inside a tuple whatever it is told. Doubled and added to this, every one is an
# odd 64-bit number, and all layouts of one rank share their code.
_BIAS = tl.constexpr(2**40 + 1)


def hidden(numbers: Iterable[int]) -> tuple[int, ...]:
    return tuple(2 * number + _BIAS.value for number in numbers)


@triton.jit
def shown(number: tl.tensor, TYPE: tl.constexpr = tl.int64) -> tl.tensor:
    """An int32 must lie within 2^30 of zero. It is narrowed first, or widening it again becomes a shift by 31 and an
    addition, which ptxas 12.8 to 13.3 may fuse into a product with -2^31."""
    return (number - _BIAS).to(TYPE) >> 1


def axes_of(layout: Layout, which: Iterable[int] | None = None) -> Axes:
    """Each axis as its size and every tensor's stride, for `locate`. Ranks are padded, so that they share code."""
    every = list(zip(layout.sizes, *layout.strides, strict=True))
    axes = every if which is None else [every[axis] for axis in which]
    padding = [(1,) + (0,) * len(layout.strides)] * (triton.next_power_of_2(len(axes) or 1) - len(axes))
    return tuple(hidden(axis) for axis in axes + padding)


@triton.jit
def coordinates(index: tl.tensor, axes: tl.tuple) -> tl.tuple:
    """Position `index` of `axes`, as one number for each."""
    found: tl.tuple = ()
    for axis in tl.static_range(len(axes) - 1):
        rest = index * 0
        if shown(axes[axis + 1][0]) > 1:  # otherwise only padding follows, and division is slow
            rest = index // shown(axes[axis][0])
        found += (index - rest * shown(axes[axis][0]),)
        index = rest
    return found + (index,)  # noqa: RUF005 (Triton has no unpacking)


@triton.jit
def offset_of(at: tl.tuple, axes: tl.tuple, TENSOR: tl.constexpr) -> tl.tensor:
    offset = at[0] * shown(axes[0][TENSOR + 1])
    for axis in tl.static_range(1, len(axes)):
        offset += at[axis] * shown(axes[axis][TENSOR + 1])
    return offset


@triton.jit
def locate(index: tl.tensor, axes: tl.tuple, TENSOR: tl.constexpr) -> tl.tensor:
    """Where tensor number TENSOR holds position `index` of `axes`."""
    return offset_of(coordinates(index, axes), axes, TENSOR)


@triton.jit
def multiple(number: tl.tensor, OF: tl.constexpr) -> tl.tensor:
    """`number`, which is a multiple of OF, in a form that tells the compiler so."""
    return number // OF * OF


@triton.jit
def store(pointer: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    tl.store(pointer, values.to(pointer.dtype.element_ty), mask)


@triton.jit
def widen(values: tl.tensor) -> tl.tensor:
    return values if values.dtype == tl.float64 else values.to(tl.float32)


@triton.constexpr_function
def lowest(accumulator: tl.dtype) -> float:
    return -1.7976931348623157e308 if accumulator == tl.float64 else -3.4028234663852886e38


@triton.jit
def exact_quotient(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Rounded correctly, which `/` is not in float32."""
    return a / b if a.dtype == tl.float64 else tl.div_rn(a, b)


def pack_width(dtype: torch.dtype) -> int:
    """How many elements make 16 bytes, the widest access."""
    return 16 // dtype.itemsize


def holds_packs(layout: Layout, tensor: int, pack: int, axis: int = 0) -> bool:
    """Whether an aligned tensor is whole aligned packs along `axis`."""
    strides = layout.strides[tensor]
    others = (layout.sizes[axis], *strides[:axis], *strides[axis + 1 :])
    return strides[axis] == 1 and not any(each % pack for each in others)
