"""`verify.offsets` and `verify.counts`: an axis that is cut into segments, as in a ragged batch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from verify.errors import UsageError
from verify.inputs.kinds.base import UNEXPANDED, Drawing, NoSuchInput, TensorKind, WholeNumbers, integer_dtype, literal
from verify.inputs.kinds.indices import around_blocks
from verify.inputs.shapes import evaluate, parse_axis
from verify.model.case import Argument
from verify.model.layouts import Layout
from verify.model.regimes import GIVEN, NORMAL, Regime, Trait
from verify.model.remarks import Reason, remark

Spelling = Literal["offsets", "counts", "starts", "ends"]

ANY = replace(NORMAL, meaning="segments of any lengths")
LONG_FIRST = Regime("long-first", "one long segment, then single elements", Trait.LENGTHS)
LONG_LAST = Regime("long-last", "single elements, then one long segment", Trait.LENGTHS)
AROUND_BLOCKS = Regime("around-blocks", "lengths around powers of two", Trait.LENGTHS)
EMPTY_BETWEEN = Regime("empty-between", "an empty segment", Trait.EMPTY_SEGMENTS)
MOSTLY_EMPTY = Regime("mostly-empty", "mostly empty segments", Trait.EMPTY_SEGMENTS)


def spelled_as(lengths: Any, spelling: Spelling) -> NDArray[Any]:
    bounds = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    return {"offsets": bounds, "counts": np.diff(bounds), "starts": bounds[:-1], "ends": bounds[1:]}[spelling]


def lengths_in(values: Any, spelling: Spelling) -> NDArray[Any]:
    assert spelling != "starts", "they leave the last length open"
    return np.asarray(values) if spelling == "counts" else np.diff(values if spelling == "offsets" else [0, *values])


def _shared_out(rng: Generator, total: int, count: int) -> NDArray[Any]:
    return np.diff([0, *np.sort(rng.integers(0, total, count - 1, endpoint=True)), total])


def _lengths(rng: Generator, regime: Regime, count: int, total: int, least: int) -> NDArray[Any]:
    lengths = np.full(count, least)
    spare = total - least * count
    if regime in (LONG_FIRST, LONG_LAST):
        lengths[0 if regime == LONG_FIRST else -1] += spare
    elif regime == AROUND_BLOCKS:
        wanted = (around_blocks(rng, count, total // count) - least).clip(0)
        lengths += np.diff(np.minimum(np.cumsum(wanted), spare), prepend=0)
        lengths[-1] += total - lengths.sum()
    elif regime.trait is Trait.EMPTY_SEGMENTS and count > 1:
        used = rng.choice(count, max(count // 3, 1), replace=False)
        if regime == EMPTY_BETWEEN:  # with one that is not empty after it
            used = np.delete(np.arange(count), (count - 1) // 2)
        lengths[used] = _shared_out(rng, max(total - len(used), 0), len(used)) + (np.arange(len(used))[::-1] < total)
    else:
        lengths += _shared_out(rng, spare, count)
    return lengths


@dataclass(frozen=True)
class Segments(WholeNumbers):
    axes: tuple[str, ...]
    total: str
    spelling: Spelling
    dtype: str
    min_length: int = 0
    layouts: tuple[Layout, ...] = UNEXPANDED

    @property
    def expressions(self) -> tuple[str, ...]:
        return (*self.axes, self.total)

    def with_expressions(self, change: Callable[[str], str]) -> TensorKind:
        return replace(self, axes=tuple(map(change, self.axes)), total=change(self.total))

    def regimes(self, dtype: str) -> tuple[Regime, ...]:
        return (ANY, LONG_FIRST, LONG_LAST, AROUND_BLOCKS, *(() if self.min_length else (EMPTY_BETWEEN, MOSTLY_EMPTY)))

    def variants(self, arg: Argument) -> Iterator[Argument]:
        return (replace(arg, regime=regime) for regime in self.regimes(self.dtype)[1:])

    def _least_length(self, regime: Regime) -> int:
        """Only the regimes that say so have empty segments, so that a finding can tell whether it needs one."""
        return self.min_length or int(regime.trait is not Trait.EMPTY_SEGMENTS)

    def _count(self, sizes: Mapping[str, int]) -> int:
        return evaluate(self.axes[0], sizes) - (self.spelling == "offsets")

    def room_needed(self, arg: Argument, sizes: Mapping[str, int]) -> Iterator[tuple[str, int]]:
        own = {regime: regime for regime in self.regimes(self.dtype)}
        least = 0 if arg.regime == GIVEN else self._least_length(own.get(arg.regime, ANY))
        yield self.axes[0], 1 + (self.spelling == "offsets")
        yield self.total, max(self._count(sizes), 1) * least

    def draw(self, drawing: Drawing) -> NDArray[Any]:
        count, total = self._count(drawing.case.sizes), evaluate(self.total, drawing.case.sizes)
        if count < 1 or count * self.min_length > total or total > np.iinfo(self.dtype).max:
            raise NoSuchInput(remark(Reason.EMPTY_INDEX_RANGE, drawing.arg.name))
        least = min(self._least_length(drawing.arg.regime), total // count)
        return spelled_as(_lengths(drawing.rng, drawing.arg.regime, count, total, least), self.spelling)

    def draw_like(self, drawing: Drawing, sample: NDArray[Any]) -> NDArray[Any]:
        """The example's own lengths in another order, where they fit."""
        lengths, sizes = lengths_in(sample, self.spelling), drawing.case.sizes
        if (len(lengths), lengths.sum()) != (self._count(sizes), evaluate(self.total, sizes)):
            return self.draw(drawing)
        return spelled_as(drawing.rng.permutation(lengths), self.spelling)

    def spelled(self) -> str:
        keywords = [f"total={literal(self.total)}", f"dtype={literal(self.dtype)}"]
        keywords += [f"min_length={self.min_length}"] if self.min_length else []
        keywords += ["from_zero=False"] if self.spelling == "ends" else []
        function = "counts" if self.spelling == "counts" else "offsets"
        return f"verify.{function}({literal(self.axes[0])}, {', '.join(keywords)})"


def _segments(shape: str, total: str | int, spelling: Spelling, dtype: object, min_length: int) -> Segments:
    if type(min_length) is not int or min_length < 0:
        raise UsageError(f"min_length is a whole number of 0 or more, not {min_length!r}")
    axis, limit = parse_axis(str(shape), f"the shape of {spelling}"), parse_axis(str(total), "total")
    return Segments((axis,), limit, spelling, integer_dtype(dtype, spelling), min_length)


def offsets(
    shape: str, *, total: str | int, dtype: object = "int32", min_length: int = 0, from_zero: bool = True
) -> Segments:
    """cu_seqlens or indptr, as in `offsets("b+1", total="t")`: it rises from 0 to `total`.

    Args:
        shape: Its one axis.
        total: Its last value: a number, or an expression of axes.
        dtype: An integer dtype.
        min_length: The least length of a segment.
        from_zero: With `False` it holds only the end of each segment.
    """
    return _segments(shape, total, "offsets" if from_zero else "ends", dtype, min_length)


def counts(shape: str, *, total: str | int, dtype: object = "int64", min_length: int = 0) -> Segments:
    """Lengths that add up to `total`, such as the tokens of each expert.

    Args:
        shape: Its one axis.
        total: Their sum: a number, or an expression of axes.
        dtype: An integer dtype.
        min_length: The least length of a segment.
    """
    return _segments(shape, total, "counts", dtype, min_length)
