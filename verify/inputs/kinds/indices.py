"""`verify.indices`: a tensor of valid indices."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from verify.errors import UsageError
from verify.inputs.kinds import floats
from verify.inputs.kinds.base import (
    UNEXPANDED,
    Drawing,
    NoSuchInput,
    TensorKind,
    WholeNumbers,
    changed_keywords,
    integer_dtype,
    layouts_named,
    literal,
)
from verify.inputs.shapes import evaluate, parse_axis, parse_shape, shape_of
from verify.model.case import Argument
from verify.model.layouts import LAYOUTS, Layout
from verify.model.regimes import NORMAL, Regime, Trait
from verify.model.remarks import Reason, remark

ANY = replace(NORMAL, meaning="any valid indices")
CONSTANT = replace(floats.CONSTANT, meaning="one repeated index", trait=Trait.PLAIN)
ENDS = Regime("ends", "the first and last index")
EXTRAS = Regime("extras", trait=Trait.EXTRAS)
ALL_EXTRAS = Regime("all-extras", trait=Trait.EXTRAS)
BLOCK_ENDS = Regime("block-ends", "values around powers of two", Trait.LENGTHS)


def around_blocks(rng: Generator, count: int, most: int) -> NDArray[np.int64]:
    """Multiples of a block's size, and their neighbours."""
    blocks = 2 ** rng.integers(min(3, max(most, 1).bit_length() - 1), max(most, 1).bit_length(), count)
    return blocks * rng.integers(1, 3, count) + (np.arange(count) + rng.integers(3)) % 3 - 1


@dataclass(frozen=True)
class Indices(WholeNumbers):
    axes: tuple[str, ...]
    below: str
    also: tuple[int, ...] = ()
    dtype: str = "int64"
    layouts: tuple[Layout, ...] = LAYOUTS
    low: int = 0
    unique: bool | Literal["rows"] = False  # "rows": along the last axis alone
    rising: bool = False

    @property
    def expressions(self) -> tuple[str, ...]:
        return (*self.axes, self.below)

    def with_expressions(self, change: Callable[[str], str]) -> TensorKind:
        return replace(self, axes=tuple(map(change, self.axes)), below=change(self.below))

    def _distinct(self, shape: tuple[int, ...]) -> int:
        """How many elements in a row must differ."""
        return math.prod(shape[-1:] if self.unique == "rows" else shape) if self.unique else 1

    def room_needed(self, arg: Argument, sizes: Mapping[str, int]) -> Iterator[tuple[str, int]]:
        if (self.unique or self.low) and 0 not in (shape := shape_of(self.axes, sizes)):
            yield self.below, self.low + self._distinct(shape)

    def _extras(self) -> tuple[Regime, ...]:
        if not self.also:
            return ()
        extras = " or ".join(map(str, self.also))
        trait = Trait.EMPTY_SEGMENTS if self.also == (0,) and self.low else Trait.EXTRAS  # these are lengths
        return replace(EXTRAS, meaning=extras, trait=trait), replace(
            ALL_EXTRAS, meaning=f"nothing but {extras}", trait=trait
        )

    def regimes(self, dtype: str) -> tuple[Regime, ...]:
        if self.unique:
            return (ANY, ENDS, *self._extras())
        return (ANY, CONSTANT, ENDS, *self._extras(), *([BLOCK_ENDS] if self.low else []))

    def stand_in(self, foreign: Regime, dtype: str) -> Regime:
        """Sparse values have their spikes at both ends of an axis, and so should the indices into them."""
        return ENDS if foreign == floats.SPARSE else ANY

    def variants(self, arg: Argument) -> Iterator[Argument]:
        return (replace(arg, regime=regime) for regime in (*self._extras(), *([BLOCK_ENDS, ENDS] if self.low else [])))

    def _without_repeats(self, drawing: Drawing, below: int) -> NDArray[Any]:
        length, span = self._distinct(drawing.shape), below - self.low
        if length > span or drawing.shape != drawing.arg.shape:
            raise NoSuchInput(remark(Reason.EMPTY_INDEX_RANGE, drawing.arg.name))
        row = drawing.rng.choice(span, length, replace=False)
        shifts = drawing.rng.integers(0, span, (math.prod(drawing.shape) // length, 1))
        if drawing.arg.regime == ENDS:  # each row starts with the last index
            shifts[:] = span - 1 - row[0]
        return self.low + ((row + shifts) % span).reshape(-1)

    def draw(self, drawing: Drawing) -> NDArray[Any]:
        rng, regime, count = drawing.rng, drawing.arg.regime, math.prod(drawing.shape)
        below = min(evaluate(self.below, drawing.case.sizes), np.iinfo(self.dtype).max)
        if below <= self.low:
            raise NoSuchInput(remark(Reason.EMPTY_INDEX_RANGE, drawing.arg.name))
        shape = drawing.shape or (1,)
        values = self._without_repeats(drawing, below) if self.unique else rng.integers(self.low, below, shape)
        if regime == CONSTANT:
            values[:] = values.flat[0]
        elif regime == ENDS and not self.unique:
            values = np.where(np.arange(count) % 3 == 1, self.low, below - 1)
        elif regime == BLOCK_ENDS:
            values = around_blocks(rng, count, below).clip(self.low, below - 1)
        elif regime in (EXTRAS, ALL_EXTRAS):
            values = floats.scatter(rng, values.reshape(shape), self.also, 1 if regime == ALL_EXTRAS else 1 / 3)
        return np.sort(values.reshape(shape)) if self.rising else values

    def draw_like(self, drawing: Drawing, sample: NDArray[Any]) -> NDArray[Any]:
        values, usual = self.draw(drawing), sample[sample >= self.low]
        if self.unique or self.rising or not len(usual) or usual[-1] >= evaluate(self.below, drawing.case.sizes):
            return values
        return drawing.rng.integers(usual[0], usual[-1], values.shape, endpoint=True)

    def spelled(self) -> str:
        keywords = changed_keywords(self, "low", "below", "unique", "rising", "also", "dtype")
        keywords += changed_keywords(self, "layouts") if self.layouts != UNEXPANDED else []
        return f"verify.indices({', '.join([literal(' '.join(self.axes)), *keywords])})"

    def narrowed(self, unique: bool | Literal["rows"], rising: bool = False) -> "Indices":
        layouts = tuple(layout for layout in self.layouts if layout in UNEXPANDED or not unique)
        return replace(self, unique=unique, rising=rising, layouts=layouts or (Layout.CONTIGUOUS,))


def indices(
    shape: str,
    *,
    below: str | int,
    low: int = 0,
    unique: bool | Literal["rows"] = False,
    rising: bool = False,
    also: Iterable[int] = (),
    dtype: object = "int64",
    layouts: Iterable[str] | str | None = None,
) -> Indices:
    """A tensor of valid indices.

    Args:
        shape: Its axes, such as `"b"`.
        below: The limit that each index stays under: a number, or an expression of axes such as `"c"`.
        low: The least index.
        unique: With `True` no index repeats, and with `"rows"` none along the last axis. Those in `also` may.
        rising: The indices are sorted.
        also: Further values to mix in, such as `[-100]` for an ignored index.
        dtype: An integer dtype.
        layouts: The layouts to try, such as `"contiguous"`. By default all.
    """
    if type(low) is not int or low < 0:
        raise UsageError(f"low is a whole number of 0 or more, not {low!r}: list negative indices in `also`")
    if unique not in (False, True, "rows"):
        raise UsageError(f'unique is True, False or "rows", not {unique!r}')
    axes, limit, name = parse_shape(shape), parse_axis(str(below), "below"), integer_dtype(dtype, "indices")
    return Indices(axes, limit, tuple(also), name, layouts_named(layouts), low).narrowed(unique, rising)
