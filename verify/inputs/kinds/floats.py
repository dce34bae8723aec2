"""The regimes of a float tensor, and their elements."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from verify.inputs.coordinates import ByCoordinate
from verify.model.dtypes import DTYPES
from verify.model.regimes import NORMAL, Regime, Trait

Array = NDArray[np.float64]

POSITIVE = Regime("positive", "positive values", Trait.ONE_SIGN)
NEGATIVE = Regime("negative", "negative values", Trait.ONE_SIGN)
LARGE = Regime("large", "values of size 30", Trait.EXTREME)
INTEGERS = Regime("integers", "small integers", Trait.TIED)
ZEROS = Regime("zeros", "exact zeros", Trait.TIED)
TIES = Regime("ties", "tied values", Trait.TIED)
CONSTANT = Regime("constant", "one repeated value", Trait.TIED)
SPARSE = Regime("sparse", "a few spikes among zeros", Trait.TIED)
LARGE_MEAN = Regime("large-mean", "a large mean", Trait.EXTREME)
NEGATIVE_MEAN = Regime("negative-mean", "a large negative mean", Trait.EXTREME)
ALMOST_EQUAL = Regime("almost-equal", "almost equal values", Trait.EXTREME)
SMALL = Regime("small", "values of size 1e-3", Trait.EXTREME)
TINY = Regime("tiny", "values of size 1e-6", Trait.EXTREME)
HUGE = Regime("huge", "huge values", Trait.EXTREME)
WIDE = Regime("wide", "values from 1e-6 to 1e6", Trait.EXTREME)
ALL_ZERO = Regime("all-zero", "nothing but zeros", Trait.TIED)
SPREAD = Regime("spread", "values from one end of their range to the other")  # of a bounded input
MASKED = Regime("masked", "runs of -inf", Trait.MASKED, includes=(Trait.ONE_SIGN,))
NAN = Regime("nan", "NaN", Trait.NON_FINITE)
INF = Regime("inf", "infinities", Trait.NON_FINITE, includes=(Trait.MASKED, Trait.ONE_SIGN, Trait.EXTREME))
UNREAD = Regime("unread", "NaN where the reference reads nothing", Trait.UNREAD, fuzz_only=True)
VAST = Regime("vast", "values up to 1e15", Trait.EXTREME, fuzz_only=True)
MINUTE = Regime("minute", "values down to 1e-15", Trait.EXTREME, fuzz_only=True)

# Plainest first.
FINITE = (
    *(NORMAL, POSITIVE, NEGATIVE, LARGE, INTEGERS, ZEROS, TIES, CONSTANT, SPARSE),
    *(LARGE_MEAN, NEGATIVE_MEAN, SMALL, TINY, HUGE, WIDE, ALL_ZERO, ALMOST_EQUAL),
)
NON_FINITE = (MASKED, NAN, INF)
FUZZ_ONLY = (VAST, MINUTE)
UPSTREAM = (NORMAL, SPARSE, CONSTANT, LARGE, SMALL, POSITIVE)  # for the gradients that are handed back


def scatter(rng: Generator, values: NDArray[Any], specials: Sequence[float], share: float) -> NDArray[Any]:
    """Put specials at about `share` of the places, and at one at least. A smaller array keeps those that it has."""
    if isinstance(rng, ByCoordinate):
        luck = rng.random(values.shape)
        return np.where(luck <= max(share, luck.min()), rng.choice(specials, values.shape), values)
    flat = values.reshape(-1)
    places = rng.choice(flat.size, max(1, int(flat.size * share)), replace=False)
    flat[places] = rng.choice(specials, places.size)
    return values


def _along_longest(values: Array) -> Array:
    return np.moveaxis(values, values.ndim - 1 - int(np.argmax(values.shape[::-1])), -1)


def _sparse(rng: Generator, normal: Array) -> Array:
    """So few terms that a sum's tolerance is far below any one of them, with spikes where loops start and end."""
    keep = rng.random(normal.shape) < min(0.25, 8 / max(normal.shape))
    _along_longest(keep)[..., [0, -1]] = True  # type: ignore[arg-type]
    return np.where(keep, normal + np.copysign(2, normal), 0)


def _masked(rng: Generator, normal: Array) -> Array:
    """Rows that start or end with -inf, as causal and padding masks leave them. Now and then a whole row."""
    length = normal.shape[-1]
    cut = rng.integers(1, max(length, 2), (*normal.shape[:-1], 1))
    cut.reshape(-1)[0] = max(length - 1, 1)
    if cut.size > 1 and rng.random() < 0.4:
        cut.reshape(-1)[-1] = length
    at_start = (np.arange(cut.size).reshape(cut.shape) + (rng.random() < 0.25)) % 2 == 0
    position = np.arange(length)
    return np.where(np.where(at_start, position < cut, position >= length - cut), -np.inf, normal)


def _powers(rng: Generator, normal: Array, low: float, high: float) -> Array:
    return np.copysign(10 ** rng.uniform(low, high, normal.shape), normal)


def largest_of(dtype: str) -> float:
    return float(ml_dtypes.finfo(getattr(ml_dtypes, dtype, dtype)).max)


def _within_8_bits(values: Array, dtype: str) -> Array:
    """Large values are scaled into the range. Of these dtypes only e5m2 has infinities."""
    largest, finite = largest_of(dtype), np.isfinite(values)
    scaled = values * min(largest / np.abs(values[finite]).max(initial=1.0), 1)
    return scaled if dtype == "float8_e5m2" else np.clip(scaled, -largest, largest)


def draw_floats(rng: Generator, shape: tuple[int, ...], regime: Regime, dtype: str) -> Array:
    shape = shape or (1,)
    normal = rng.standard_normal(shape)
    overflows_early = dtype == "float16"
    largest = 2e4 if overflows_early else 1e6
    if DTYPES[dtype].is_8_bit_float:
        return _within_8_bits(draw_floats(rng, shape, regime, "float32"), dtype)
    # Half types have too few digits for a spread of 1 around 1e4.
    mean, spread = (1e3, 8.0) if DTYPES[dtype].is_half else (1e4, 1.0)
    rare = min(0.1, 0.5 / max(shape))  # leaves about half of the rows clean
    makers: dict[Regime, Callable[[], Array]] = {
        POSITIVE: lambda: np.abs(normal) + 0.01,
        NEGATIVE: lambda: -np.abs(normal) - 0.01,
        LARGE: lambda: normal * 30,
        INTEGERS: lambda: rng.integers(-3, 7, shape).astype(float),
        ZEROS: lambda: scatter(rng, normal, [0.0, 0.0, -0.0], 0.5),
        TIES: lambda: rng.choice([-1.5, 0.5, 2.5], shape, p=[0.2, 0.2, 0.6]),
        CONSTANT: lambda: np.full(shape, normal.flat[0]),
        SPARSE: lambda: _sparse(rng, normal),
        LARGE_MEAN: lambda: normal * spread + mean,
        NEGATIVE_MEAN: lambda: normal * spread - mean * 3,
        ALMOST_EQUAL: lambda: 1.1 + normal * spread / mean,
        SMALL: lambda: normal * 1e-3,
        TINY: lambda: normal * 1e-6,
        HUGE: lambda: rng.uniform(-largest, largest, shape),
        WIDE: lambda: _powers(rng, normal, -6, math.log10(largest)),
        ALL_ZERO: lambda: np.zeros(shape),
        MASKED: lambda: _masked(rng, normal),
        NAN: lambda: scatter(rng, normal, [math.nan], rare),
        INF: lambda: scatter(rng, normal, [math.inf, math.inf, -math.inf], rare),
        VAST: lambda: _powers(rng, normal, 0, math.log10(6e4) if overflows_early else 15),
        MINUTE: lambda: _powers(rng, normal, -15, 0),
    }
    return makers[regime]() if regime in makers else normal


def untie(rng: Generator, values: Array) -> Array:
    """Nudged, so that none is zero or equal to another."""
    return values * rng.uniform(0.75, 1, values.shape) + _powers(rng, values, -4, -3) * (values == 0)
