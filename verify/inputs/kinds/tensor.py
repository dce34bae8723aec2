"""`verify.tensor`, and a bare shape such as "m n": a tensor of any values."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from verify.errors import UsageError
from verify.inputs.kinds import floats
from verify.inputs.kinds.base import Drawing, TensorKind, changed_keywords, layouts_named, literal
from verify.inputs.shapes import parse_shape
from verify.model.case import Argument
from verify.model.dtypes import DTYPES, FLOATS, Numbers, dtype_name
from verify.model.layouts import LAYOUTS, Layout
from verify.model.regimes import NORMAL, Regime, Trait

if TYPE_CHECKING:
    from torch import Tensor

_WHOLE_NUMBER_REGIMES = (
    *(NORMAL, floats.POSITIVE, floats.NEGATIVE, floats.ZEROS),
    *(floats.CONSTANT, floats.HUGE, floats.ALL_ZERO),
)
_SHARE_OF_TRUE = {floats.POSITIVE: 0.9, floats.NEGATIVE: 0.1, floats.CONSTANT: 1.0, floats.ALL_ZERO: 0.0}


def _fold(values: floats.Array, low: float | None, high: float | None) -> floats.Array:
    """Reflect values at the bounds, which keeps their variety where clamping would pile them up."""
    if low is not None and high is not None:
        width = high - low
        return high - np.abs((values - low) % (2 * width) - width) if width else np.full_like(values, low)
    if low is not None:
        return low + np.abs(values - low)
    return values if high is None else high - np.abs(high - values)


def _with_both_ends(values: NDArray[Any], low: float, high: float) -> NDArray[Any]:
    """The least and the greatest move out to the bounds. Many there would be ties."""
    if values.size > 2:
        values.flat[[values.argmin(), values.argmax()]] = low, high
    return values


def _inward(like: Tensor, bound: float, toward: float) -> Tensor:
    """The nearest value in the dtype of `like` that is not beyond `bound`."""
    rounded = like.new_tensor(bound)
    beyond = rounded.item() < bound if toward > 0 else rounded.item() > bound
    return rounded.nextafter(like.new_tensor(toward)) if beyond else rounded


def _within(codes: Tensor, low: float | None, high: float | None) -> Tensor:
    """For 8-bit floats. What rounding has taken past a bound gives way to the nearest element that is inside."""
    wide = codes.float()
    inside = wide[(wide >= (-math.inf if low is None else low)) & (wide <= (math.inf if high is None else high))]
    if (low is None and high is None) or not len(inside):
        return codes
    return wide.clamp(inside.min(), inside.max()).to(codes.dtype)


@dataclass(frozen=True)
class AnyValues(TensorKind):
    axes: tuple[str, ...]
    dtype: str | None = None
    low: float | None = None
    high: float | None = None
    layouts: tuple[Layout, ...] = LAYOUTS
    grad: bool = True
    _: KW_ONLY
    open_ends: bool = False  # the bounds are those of the reference's domain, where it may have a pole
    sign: int = 0  # that of all the example's values. Everyday values keep it

    @property
    def is_bounded(self) -> bool:
        return self.low is not None or self.high is not None

    @property
    def _finite_bounds(self) -> tuple[float | None, float | None]:
        low, high = (None if bound is None or math.isinf(bound) else bound for bound in (self.low, self.high))
        return low, high

    def regimes(self, dtype: str) -> tuple[Regime, ...]:
        spread = () if self._finite_bounds == (None, None) else (floats.SPREAD,)
        if not DTYPES[dtype].is_float:
            return (*_WHOLE_NUMBER_REGIMES, *spread)
        unbounded = () if self.is_bounded else (*floats.NON_FINITE, floats.UNREAD)
        foreign = {1: floats.NEGATIVE, -1: floats.POSITIVE}.get(self.sign)
        finite = (replace(regime, is_foreign=True) if regime == foreign else regime for regime in floats.FINITE)
        return (*finite, *spread, *unbounded, *floats.FUZZ_ONLY)

    def takes_gradient(self, dtype: str) -> bool:
        return self.grad and dtype in FLOATS

    def plainer(self, arg: Argument) -> Iterator[Argument]:
        """Of many odd values it may be the sign alone that matters. Sparse ones are there to be seen, and stay."""
        if arg.regime.trait in (Trait.TIED, Trait.EXTREME) and arg.regime != floats.SPARSE:
            yield from (replace(arg, regime=sign) for sign in (floats.NEGATIVE, floats.POSITIVE))

    def draw(self, drawing: Drawing) -> NDArray[Any]:
        rng, arg = drawing.rng, drawing.arg
        if DTYPES[arg.dtype].numbers is Numbers.BOOL:
            return np.asarray(rng.random(drawing.shape) < _SHARE_OF_TRUE.get(arg.regime, 0.5))
        if DTYPES[arg.dtype].numbers is Numbers.INTEGER:
            return self._integers(drawing)
        if arg.regime == floats.SPREAD:
            return self._spread(drawing)
        values = floats.draw_floats(rng, drawing.shape, arg.regime, arg.dtype)
        if drawing.case.untied:
            values = floats.untie(rng, values)
        if self.sign and arg.regime in (NORMAL, floats.SPARSE) and not drawing.case.sequential:
            values = self.sign * np.abs(values)
        return _fold(values, *self._finite_bounds)

    def _spread(self, drawing: Drawing) -> floats.Array:
        """Evenly between two bounds, or close to a single one. Folded normal values stay near zero."""
        (low, high), shape = self._finite_bounds, drawing.shape or (1,)
        if low is None or high is None:
            return _fold((low or high or 0) + drawing.rng.standard_normal(shape), low, high)
        largest = min(floats.largest_of(drawing.arg.dtype), 1e300)
        low, high = np.clip([float(low), float(high)], -largest, largest)
        margin = (high - low) / 256 if self.open_ends else 0
        return _with_both_ends(drawing.rng.uniform(low + margin, high - margin, shape), low + margin, high - margin)

    def draw_like(self, drawing: Drawing, sample: NDArray[Any]) -> NDArray[Any]:
        places = drawing.rng.uniform(0, len(sample) - 1, drawing.shape or (1,))
        nearest = sample[np.rint(places).astype(np.intp)]
        if not DTYPES[drawing.arg.dtype].is_float or 2 * len(np.unique(sample)) < len(sample):
            return nearest
        return np.where(np.isfinite(between := np.interp(places, np.arange(len(sample)), sample)), between, nearest)

    def _integers(self, drawing: Drawing) -> NDArray[Any]:
        rng, regime, limits = drawing.rng, drawing.arg.regime, np.iinfo(drawing.arg.dtype)
        reach = min(limits.max, 2**40) if regime == floats.HUGE else 20
        low, high = self._finite_bounds
        low = max(limits.min, min(-reach, int(high or 0) - reach) if low is None else math.ceil(low))
        high = min(limits.max, max(reach, low + reach) if high is None else math.floor(high))
        values = rng.integers(low, max(low, high), drawing.shape or (1,), endpoint=True)
        if regime == floats.SPREAD:
            return _with_both_ends(values, low, max(low, high))
        shaped = {
            floats.POSITIVE: np.abs(values),
            floats.NEGATIVE: -np.abs(values),
            floats.ZEROS: values * (rng.random(values.shape) < 0.5),
            floats.CONSTANT: np.full_like(values, values.flat[0]),
            floats.ALL_ZERO: np.zeros_like(values),
        }
        return shaped.get(regime, values).clip(low, high)

    def finish(self, elements: Tensor) -> Tensor:
        low, high = self._finite_bounds
        if elements.is_floating_point() and elements.element_size() == 1:  # torch cannot compare these
            return _within(elements, low, high)
        if elements.is_floating_point() and low is not None:
            elements = elements.maximum(_inward(elements, low, math.inf))
        if elements.is_floating_point() and high is not None:
            elements = elements.minimum(_inward(elements, high, -math.inf))
        return elements

    def spelled(self) -> str:
        shape = literal(" ".join(self.axes))
        narrowed = changed_keywords(self, "dtype", "low", "high", "layouts", "grad")
        return f"verify.tensor({', '.join([shape, *narrowed])})" if narrowed else shape


def tensor(
    shape: str,
    *,
    dtype: object = None,
    low: float | None = None,
    high: float | None = None,
    layouts: Iterable[str] | str | None = None,
    grad: bool = True,
) -> AnyValues:
    """A tensor input that is narrower than a plain shape.

    Args:
        shape: Its axes, such as `"m n"`.
        dtype: One dtype for every case, which may be an integer, bool or fp8 one. By default the dtype under test.
        low: The least value. With either bound, all values are finite.
        high: The greatest value.
        layouts: The layouts to try, such as `["contiguous", "transposed"]`. By default all.
        grad: With `False` its gradient is neither asked for nor checked.
    """
    for bound in (low, high):
        if bound is not None and (not isinstance(bound, int | float) or bound != bound):
            raise UsageError(f"low and high are numbers, not {bound!r}")
    if low is not None and high is not None and low > high:
        raise UsageError(f"low={low} is above high={high}")
    name = None if dtype is None else dtype_name(dtype)
    return AnyValues(parse_shape(shape), name, low, high, layouts_named(layouts), grad)
