"""Number formats. Floats narrower than float32 are held as float32 and rounded after every operation."""

import functools
from typing import Any

import numpy as np

from verify.modes.observation import CannotEmulate

# Every value has a leading axis of programs. Any axis along which it does not vary may have length 1.
Array = np.ndarray[Any, np.dtype[Any]]

_STORED = {
    **{"i1": "?", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "ptr": "i8", "descriptor": "i8"},
    **{"f16": "f2", "bf16": "u2", "f32": "f4", "f64": "f8", "f8E5M2": "u1", "f8E4M3FN": "u1"},
}
# Bits of mantissa, and the exponent of the smallest normal number.
_NARROW = {"f16": (10, -14), "bf16": (7, -126), "f8E5M2": (2, -14), "f8E4M3FN": (3, -6)}
_LARGEST = {"f16": 65504.0, "bf16": 2.0**127 * (2 - 2.0**-7), "f8E5M2": 57344.0, "f8E4M3FN": 448.0}


@functools.cache
def stored(element: str) -> np.dtype[Any]:
    """How an element lies in memory."""
    if element not in _STORED:
        raise CannotEmulate(f"the Triton type {element}")
    return np.dtype(_STORED[element])


def held(element: str) -> np.dtype[Any]:
    """How an element is held while a kernel runs."""
    return np.dtype("f4") if element in _NARROW else stored(element)


def is_narrow(element: str) -> bool:
    return element in _NARROW


def unsigned(x: Array) -> Array:
    """The bits of any value, as unsigned integers."""
    return x.view(f"u{x.itemsize}")


def signed(x: Array) -> Array:
    """A true bit counts as -1."""
    return -x.astype(np.int8) if x.dtype == bool else x


def _to_grid(x: Array, element: str, to_integer: np.ufunc) -> Array:
    mantissa, smallest = _NARROW[element]
    exponent = np.maximum(np.frexp(x)[1] - 1, smallest) - mantissa
    return np.ldexp(to_integer(np.ldexp(x, -exponent)), exponent)


def rounded(x: Array, element: str) -> Array:
    """The nearest numbers of a format, ties to even."""
    if element not in _NARROW:
        return x.astype(stored(element), copy=False)
    if element == "f16":
        return x.astype(np.float16).astype(np.float32)
    if element == "bf16" and x.dtype == np.float32:
        bits = x.view(np.uint32)
        nearest = ((bits + (((bits >> 16) & 1) + 0x7FFF)) & 0xFFFF0000).view(np.float32)
        nearest[x != x] = np.nan
        return nearest
    nearest = _to_grid(x.astype(np.float64), element, np.rint)
    # Conversions to 8 bits saturate.
    return (nearest if element == "bf16" else nearest.clip(-_LARGEST[element], _LARGEST[element])).astype(np.float32)


def truncated(x: Array, element: str) -> Array:
    """The numbers of a format next toward zero."""
    if element not in _NARROW:
        nearest = rounded(x, element)
        return np.where(abs(nearest) > abs(x), np.nextafter(nearest, nearest.dtype.type(0)), nearest)
    inside = _to_grid(x, element, np.trunc).clip(-_LARGEST[element], _LARGEST[element])
    return np.where(np.isinf(x), x, inside).astype(np.float32)


@functools.cache
def _byte_values(element: str) -> Array:
    codes = np.arange(256, dtype=np.uint16)
    if element == "f8E5M2":
        return (codes << 8).view(np.float16).astype(np.float32)
    values = (((codes & 0x80) << 8) | ((codes & 0x7F) << 7)).view(np.float16).astype(np.float32) * 256
    values[[0x7F, 0xFF]] = np.nan
    return values


def decode(raw: Array, element: str) -> Array:
    if element not in _NARROW:
        return raw
    if element == "bf16":
        return np.left_shift(raw, 16, dtype=np.uint32).view(np.float32)
    return raw.astype(np.float32) if element == "f16" else _byte_values(element)[raw]


def encode(x: Array, element: str) -> Array:
    if element not in _NARROW:
        return x
    if element == "bf16":
        return (x.view(np.uint32) >> 16).astype(np.uint16)
    if element == "f16":
        return x.astype(np.float16)
    magnitudes = _byte_values(element)[:128]
    codes = np.where(np.isnan(x), 0x7F, np.searchsorted(magnitudes[~np.isnan(magnitudes)], abs(x)))
    return (codes | (np.signbit(x) << 7)).astype(np.uint8)


def to_integer(x: Array, dtype: np.dtype[Any]) -> Array:
    """Toward zero and saturating, with 0 for NaN, as a GPU converts."""
    if dtype.kind == "b":
        return np.trunc(x) != 0
    limits = np.iinfo(dtype)
    whole = np.nan_to_num(x.astype(np.float64)).clip(limits.min, limits.max)
    return np.where(whole >= limits.max, dtype.type(limits.max), whole.astype(dtype))


def full(x: Array, shape: tuple[int, ...], programs: int | None = None) -> Array:
    """A value with all of its lanes spelled out."""
    target = (len(x) if programs is None else programs, *shape)
    return x if x.shape == target else np.broadcast_to(x, target)
