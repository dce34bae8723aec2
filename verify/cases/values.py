"""The elements of each regime. They depend on the seed and the shape alone, never on the layout or the device."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from verify.cases.specs import TensorSpec

Shape = tuple[int, ...]
Array = NDArray[np.float64]


def _scatter(rng: Generator, values: Array, specials: list[float], share: float) -> Array:
    """Put specials at about `share` of the places, and at one at least."""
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


def _draw_floats(rng: Generator, shape: Shape, regime: str, dtype: torch.dtype) -> Array:
    normal = rng.standard_normal(shape)
    largest = 2e4 if dtype == torch.float16 else 1e6
    # Half types have too few digits for a spread of 1 around 1e4.
    mean, spread = (1e3, 8.0) if dtype.itemsize == 2 else (1e4, 1.0)
    rare = min(0.1, 0.5 / max(shape))  # leaves about half of the rows clean
    makers: dict[str, Callable[[], Array]] = {
        "positive": lambda: np.abs(normal) + 0.01,
        "negative": lambda: -np.abs(normal) - 0.01,
        "large": lambda: normal * 30,
        "integers": lambda: rng.integers(-3, 7, shape).astype(float),
        "zeros": lambda: _scatter(rng, normal, [0.0, 0.0, -0.0], 0.5),
        "ties": lambda: rng.choice([-1.5, 0.5, 2.5], shape, p=[0.2, 0.2, 0.6]),
        "constant": lambda: np.full(shape, normal.flat[0]),
        "sparse": lambda: _sparse(rng, normal),
        "large-mean": lambda: normal * spread + mean,
        "negative-mean": lambda: normal * spread - mean * 3,
        "small": lambda: normal * 1e-3,
        "tiny": lambda: normal * 1e-6,
        "huge": lambda: rng.uniform(-largest, largest, shape),
        "wide": lambda: _powers(rng, normal, -6, math.log10(largest)),
        "all-zero": lambda: np.zeros(shape),
        "masked": lambda: _masked(rng, normal),
        "nan": lambda: _scatter(rng, normal, [math.nan], rare),
        "inf": lambda: _scatter(rng, normal, [math.inf, math.inf, -math.inf], rare),
        "vast": lambda: _powers(rng, normal, 0, math.log10(6e4) if dtype == torch.float16 else 15),
        "minute": lambda: _powers(rng, normal, -15, 0),
    }
    return makers[regime]() if regime in makers else normal


def _fold(values: Array, low: float | None, high: float | None) -> Array:
    """Reflect values at the bounds, which keeps their variety where clamping would pile them up."""
    if low is not None and high is not None:
        width = high - low
        return high - np.abs((values - low) % (2 * width) - width) if width else np.full_like(values, low)
    if low is not None:
        return low + np.abs(values - low)
    return values if high is None else high - np.abs(high - values)


def _inward(bound: float, toward: float, dtype: torch.dtype) -> torch.Tensor:
    """The nearest value of `dtype` that is not beyond `bound`."""
    rounded = torch.tensor(bound, dtype=dtype)
    beyond = rounded.item() < bound if toward > 0 else rounded.item() > bound
    return torch.nextafter(rounded, torch.tensor(toward, dtype=dtype)) if beyond else rounded


def floats(
    rng: Generator, shape: Shape, regime: str, dtype: torch.dtype, spec: TensorSpec, untied: bool = False
) -> torch.Tensor:
    values = _draw_floats(rng, shape or (1,), regime, dtype)
    if untied:
        values = values * rng.uniform(0.75, 1, values.shape) + _powers(rng, values, -4, -3) * (values == 0)
    low, high = (None if bound is None or math.isinf(bound) else bound for bound in (spec.low, spec.high))
    result = torch.from_numpy(_fold(values, low, high)).to(dtype).reshape(shape)
    if low is not None:
        result = torch.maximum(result, _inward(low, math.inf, dtype))
    return result if high is None else torch.minimum(result, _inward(high, -math.inf, dtype))


def integers(rng: Generator, shape: Shape, regime: str, dtype: torch.dtype, spec: TensorSpec) -> torch.Tensor:
    if dtype == torch.bool:
        share = {"positive": 0.9, "negative": 0.1, "constant": 1.0, "all-zero": 0.0}.get(regime, 0.5)
        return torch.as_tensor(rng.random(shape) < share)
    info = torch.iinfo(dtype)
    reach = min(info.max, 2**40) if regime == "huge" else 20
    low = max(info.min, math.ceil(spec.low) if spec.low is not None else min(-reach, int(spec.high or 0) - reach))
    high = min(info.max, math.floor(spec.high) if spec.high is not None else max(reach, low + reach))
    values = rng.integers(low, max(low, high), shape or (1,), endpoint=True)
    shaped = {
        "positive": np.abs(values),
        "negative": -np.abs(values),
        "zeros": values * (rng.random(values.shape) < 0.5),
        "constant": np.full_like(values, values.flat[0]),
        "all-zero": np.zeros_like(values),
    }
    return torch.from_numpy(shaped.get(regime, values).clip(low, high)).to(dtype).reshape(shape)


def indices(rng: Generator, shape: Shape, regime: str, below: int, also: tuple[int, ...]) -> torch.Tensor:
    values = rng.integers(0, below, math.prod(shape))
    if regime == "constant":
        values[:] = values[0]
    elif regime == "ends":
        values = np.where(np.arange(values.size) % 3 == 1, 0, below - 1)
    elif regime in ("extras", "all-extras"):
        count = values.size if regime == "all-extras" else max(1, values.size // 3)
        values[rng.choice(values.size, count, replace=False)] = rng.choice(also, count)
    return torch.from_numpy(values).reshape(shape)
