"""Number formats. Floats narrower than float32 are held as float32 and rounded after every operation."""

import functools
from typing import Any

import ml_dtypes
import numpy as np

from verify.modes.observation import CannotEmulate

# Every value has a leading axis of programs. Any axis along which it does not vary may have length 1.
Array = np.ndarray[Any, np.dtype[Any]]

_STORED = {
    **{"i1": "?", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "ptr": "i8"},
    **dict.fromkeys(("descriptor", "memdesc"), "i8"),
    **{"f16": "f2", "bf16": "u2", "f32": "f4", "f64": "f8", "f8E5M2": "u1", "f8E4M3FN": "u1"},
}
_NARROW: dict[str, Any] = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
}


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


def _within_range(x: Array, element: str) -> Array:
    largest = float(ml_dtypes.finfo(_NARROW[element]).max)
    return x.clip(-largest, largest)


def _to_grid(x: Array, element: str, to_integer: np.ufunc) -> Array:
    limits = ml_dtypes.finfo(_NARROW[element])
    exponent = np.maximum(np.frexp(x)[1] - 1, limits.minexp) - limits.nmant
    return np.ldexp(to_integer(np.ldexp(x, -exponent)), exponent)


def rounded(x: Array, element: str) -> Array:
    """The nearest numbers of a format, ties to even."""
    if element not in _NARROW:
        return x.astype(stored(element), copy=False)
    if x.dtype != np.float32 and element != "f16":  # ml_dtypes goes through float32, and so would round twice
        x = _to_grid(x.astype(np.float64), element, np.rint)
    if stored(element).itemsize == 1:  # conversions to 8 bits saturate
        x = _within_range(x, element)
    return x.astype(_NARROW[element]).astype(np.float32)


def truncated(x: Array, element: str) -> Array:
    """The numbers of a format next toward zero."""
    if element not in _NARROW:
        nearest = rounded(x, element)
        return np.where(abs(nearest) > abs(x), np.nextafter(nearest, nearest.dtype.type(0)), nearest)
    return np.where(np.isinf(x), x, _within_range(_to_grid(x, element, np.trunc), element)).astype(np.float32)


def decode(raw: Array, element: str) -> Array:
    return raw.view(_NARROW[element]).astype(np.float32) if element in _NARROW else raw


def encode(x: Array, element: str) -> Array:
    if element == "bf16":  # by its bits, so that a NaN keeps its payload
        return (x.view(np.uint32) >> 16).astype(np.uint16)
    return x.astype(_NARROW[element]).view(stored(element)) if element in _NARROW else x


def to_integer(x: Array, dtype: np.dtype[Any]) -> Array:
    """Toward zero and saturating, as PTX converts. NaN becomes 0, or the top bit alone if either type has 64 bits."""
    if dtype.kind == "b":
        return np.trunc(x) != 0
    limits = np.iinfo(dtype)
    whole = np.nan_to_num(x.astype(np.float64)).clip(limits.min, limits.max)
    result = np.where(whole >= limits.max, dtype.type(limits.max), whole.astype(dtype))
    if 8 in (x.itemsize, dtype.itemsize):
        top_bit = dtype.type(limits.min or limits.max // 2 + 1)
        return np.where(np.isnan(x), top_bit, result)
    return result


def cast_to_integer(x: Array, dtype: np.dtype[Any]) -> Array:
    """As Triton compiles a cast. It has no registers of 8 bits, so it converts to 16 and keeps the low byte."""
    if dtype.itemsize == 1 and dtype.kind != "b":
        return to_integer(x, np.dtype(f"{dtype.kind}2")).astype(dtype)
    return to_integer(x, dtype)


def full(x: Array, shape: tuple[int, ...], programs: int | None = None) -> Array:
    """A value with all of its lanes spelled out."""
    target = (len(x) if programs is None else programs, *shape)
    return x if x.shape == target else np.broadcast_to(x, target)
