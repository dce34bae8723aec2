"""How a check file describes each tensor, by the values that all the calls had there."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from verify.inputs.kinds.base import literal
from verify.inputs.shapes import names_in
from verify.model.dtypes import DTYPES, FLOATS
from verify.record.axes import Axes, Series, holds, lists_of_ints
from verify.record.calls import Call, Tensor, Values

_LEAST_SHOWN = 16  # nonzero elements, before a sign or a bound is more than chance
_UNLIKELY = 1e-3


class NotUnderstood(Exception):
    """Drawn values might break a structure that the kernel rightly counts on."""


def dtype_under_test(call: Call) -> str:
    return next((each.dtype for each in call.tensors().values() if each.dtype in FLOATS), "float32")


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value))
    return next(float(f"{step * unit:g}") for step in (1, 2, 5, 10) if step * unit >= value)


def _bounds(seen: Sequence[Values]) -> dict[str, float]:
    """Signs are kept, and so are magnitudes below 1, which gates, probabilities and weights have."""
    if sum(each.nonzero for each in seen) < _LEAST_SHOWN:
        return {}
    low, high = min(each.low for each in seen), max(each.high for each in seen)
    largest, bounds = max(-low, high), {}
    if largest <= 1 and any(each.low < each.high for each in seen):
        bounds = {"low": -_round_up(largest), "high": _round_up(largest)}
    return bounds | ({"low": 0} if low >= 0 else {"high": 0} if high <= 0 else {})


def _patterns(seen: Sequence[Values]) -> list[str]:
    telling = [each for each in seen if each.nonzero >= _LEAST_SHOWN and each.low < each.high] or seen
    return [name for name in (telling[0].patterns if telling else ()) if all(name in each.patterns for each in telling)]


def _switches(call: Call) -> frozenset[tuple[str, str]]:
    return frozenset(
        (name, text) for name, text in call.options().items() if text in ("True", "False") or text[0] == '"'
    )


def _series(seen: Sequence[Tensor | None], number: Callable[[Values], float]) -> Series:
    return tuple(int(number(each.values)) if each and each.values else None for each in seen)


def _spelled(function: str, shape: str, *words: str, **keywords: object) -> str:
    parts = [*map(literal, (shape, *words)), *(f"{key}={literal(x)}" for key, x in keywords.items() if x is not None)]
    return parts[0] if len(parts) == 1 and function == "tensor" else f"verify.{function}({', '.join(parts)})"


@dataclass
class Describer:
    """Of the calls that pass one set of tensors."""

    calls: Sequence[Call]  # those that pass others too
    members: Sequence[int]
    axes: Axes
    longest: dict[str, str] = field(default_factory=dict)  # an int argument, and whose longest segment it is
    _described: dict[object, str] = field(default_factory=dict)

    def _seen(self, name: str, like: Tensor) -> list[Tensor | None]:
        found = (call.tensors().get(name) for call in self.calls)
        is_float = DTYPES[like.dtype].is_float
        return [
            x if x and len(x.shape) == len(like.shape) and DTYPES[x.dtype].is_float == is_float else None for x in found
        ]

    def _dtype(self, name: str, call: Call, seen: Sequence[Tensor | None]) -> str | None:
        """None for the dtype under test."""
        own = call.tensors()[name].dtype
        pairs = {(x.dtype, dtype_under_test(other)) for x, other in zip(seen, self.calls, strict=True) if x}
        is_fixed = {dtype for dtype, _ in pairs} == {own} and any(dtype != tested for dtype, tested in pairs)
        return own if is_fixed or own != dtype_under_test(call) else None

    def _floats(self, name: str, call: Call, shape: str, seen: Sequence[Tensor | None]) -> str:
        """A switch may change what a tensor means, as one does that has the kernel normalise it."""
        dtype, grad = self._dtype(name, call, seen), None if any(each and each.grad for each in seen) else False
        every = [(x.values, other) for x, other in zip(seen, self.calls, strict=True) if x and x.values]
        if getattr(call.arguments.get(name), "goes_to", "") == "state":  # a weight that starts as ones will not stay so
            every = [(values, other) for values, other in every if values.low < values.high]
        alike = [values for values, other in every if _switches(other) == _switches(call)]
        if patterns := _patterns(alike or [values for values, _ in every]):
            return _spelled("patterned", shape, *patterns, dtype=dtype, grad=grad)
        bounds, own = _bounds([values for values, _ in every]), _bounds(alike)
        return _spelled(
            "tensor",
            shape,
            dtype=dtype,
            **(own if 0 in own.values() and 0 not in bounds.values() else bounds),
            grad=grad,
        )

    def _note_the_longest(self, name: str, lengths: Series) -> None:
        for option in self.calls[next(at for at, each in enumerate(lengths) if each is not None)].options():
            texts = [call.options().get(option, "") for call in self.calls]
            numbers = tuple(int(text) if text.isdigit() else None for text in texts)
            if holds(lengths, numbers, lambda a, b: a == b > 1) and option not in self.axes.counts:
                self.longest.setdefault(option, name)

    def _segments(self, name: str, shape: str, dtype: str, seen: Sequence[Tensor | None]) -> str | None:
        values = [each.values if each else None for each in seen]
        total = self.axes.expression_for(_series(seen, lambda x: x.high))
        if total and all(each.looks_like_offsets for each in seen if each):
            self._note_the_longest(name, _series(seen, lambda x: x.steps[1]))
            least = 1 if all(each.steps[0] for each in values if each) else None
            return _spelled("offsets", shape, total=total, dtype=dtype, min_length=least)
        totals = _series(seen, lambda x: x.total)
        is_telling = all(x.values and x.values.total > x.shape[0] > 1 and not x.values.extras for x in seen if x)
        if is_telling and (total := self.axes.expression_for(totals)):
            self._note_the_longest(name, _series(seen, lambda x: x.high))
            least = 1 if all(each.low for each in values if each) else None
            return _spelled("counts", shape, total=total, dtype=dtype, min_length=least)
        return None

    def _limit(self, shape: str, seen: Sequence[Tensor | None], are_lengths: bool) -> str:
        """The axis that indices point into. If that is in doubt it is a number, and each such axis stays above it."""
        tops = _series(seen, lambda x: x.high + (not are_lengths))
        spans = {
            text: series for text, series in self.axes.spans() if holds(tops, series, lambda top, size: top <= size)
        }

        def room(series: Series) -> float:
            """The logarithm of how unlikely the indices are to stay so low, if they are drawn below these sizes."""
            pairs = ((x, size) for x, size in zip(seen, series, strict=True) if x and size)
            return sum(math.prod(x.shape) * math.log(size) for x, size in pairs)

        ranked = sorted(spans, key=lambda text: room(spans[text]))
        if ranked and ranked[0] not in shape.split():
            is_alone = len(ranked) == 1 or room(spans[ranked[0]]) - room(spans[ranked[1]]) < math.log(_UNLIKELY)
            is_reached = holds(tops, spans[ranked[0]], lambda top, size: 2 * top >= size)
            if is_alone and is_reached:
                return ranked[0]
        top = min(filter(None, tops), default=1)
        for name in (name for text in ranked for name in names_in(text)):
            least = min(top, *filter(None, self.axes.sizes[name]))
            if not self.axes.is_pinned(name):
                self.axes.narrow(name, min=max(least, self.axes.ranges[name].min if name in self.axes.ranges else 0))
        return str(top)

    def _integers(self, name: str, call: Call, shape: str, seen: Sequence[Tensor | None]) -> str:
        own = call.tensors()[name]
        seen = [each if each and each.values and at in self.members else None for at, each in enumerate(seen)]
        if not (values := [each.values for each in seen if each and each.values]):
            raise NotUnderstood(f"the values of {name} were never computed")
        low, high = int(min(each.low for each in values)), int(max(each.high for each in values))
        are_offsets = all(each.looks_like_offsets for each in seen if each)
        if are_offsets and lists_of_ints(call):
            raise NotUnderstood(f"a list of sizes may follow from the offsets in {name}")
        if len(own.shape) == 1 and (segments := self._segments(name, shape, own.dtype, seen)):
            return segments
        if are_offsets and shape.removesuffix("+1") in self.axes.expressions.values():  # one segment for each row
            raise NotUnderstood(f"{name} looks like offsets, and ends at the size of no axis")
        extras = list(own.values.extras) if own.values and own.values.extras else None
        if low < 0 or DTYPES[own.dtype].bytes == 1 or (high <= 1 and not extras):
            return _spelled("tensor", shape, dtype=own.dtype, low=min(low, *extras or [low]), high=high)
        rows = sum(math.prod(x.shape) for x in seen if x and x.shape and x.shape[-1] > 1)
        rising = (rows > 5 or are_offsets) and all(each.rising for each in values)
        # Few indices into a long axis differ by chance. Keeping them apart all the same only tries less.
        unique = all(each.unique for each in values) or ("rows" if all(each.unique_rows for each in values) else None)
        are_lengths = (
            low > 0
            and len(own.shape) == 1
            and any(
                holds(_series(seen, lambda x: x.high), series, lambda top, size: top == size)
                for _, series in self.axes.spans()
            )
        )
        limit = self._limit(shape, seen, are_lengths)
        if are_lengths:
            self._note_the_longest(name, _series(seen, lambda x: x.high))
            return _spelled("indices", shape, low=1, below=f"{limit}+1", also=extras, dtype=own.dtype)
        if any(each.looks_like_offsets for each in call.tensors().values()) and len(own.shape) == 2 == own.shape[1]:
            raise NotUnderstood(f"{name} may be worked out from the offsets")
        if limit.isdigit() and unique:
            for axis in names_in(shape.replace(" ", "*")):
                self.axes.pin(axis)
        is_dense = high < 20 * max(math.prod(x.shape) ** 2 for x in seen if x) and rows > 1
        keywords = {"unique": unique if is_dense or rising else None, "rising": rising or None, "also": extras}
        return _spelled("indices", shape, below=limit, **keywords, dtype=own.dtype)

    def tensor(self, name: str, call: Call) -> str:
        own = call.tensors()[name]
        key = name, len(own.shape), own.dtype, dtype_under_test(call), own.values and own.values.extras, _switches(call)
        if key not in self._described:
            self._described[key] = self._tensor(name, call)
        return self._described[key]

    def _tensor(self, name: str, call: Call) -> str:
        own = call.tensors()[name]
        shape, seen = self.axes.shape(name, len(own.shape)), self._seen(name, own)
        if DTYPES[own.dtype].is_float:
            return self._floats(name, call, shape, seen)
        if own.dtype == "bool":
            return _spelled("tensor", shape, dtype="bool")
        return self._integers(name, call, shape, seen)
