"""What every kind of input provides. A kind imports no torch: the process that steers a search has none."""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from numpy.random import Generator

from verify.errors import UsageError, unknown
from verify.inputs.coordinates import generator_of
from verify.inputs.shapes import shape_of
from verify.model.case import Argument, Case
from verify.model.dtypes import DTYPES, Numbers, dtype_name
from verify.model.layouts import LAYOUTS, OVERLAPPING, Layout
from verify.model.regimes import FRESH, GIVEN, NORMAL, SIGNED, Regime
from verify.model.remarks import Remark

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

_MOST_LISTED = 12
UNEXPANDED = tuple(layout for layout in LAYOUTS if layout not in OVERLAPPING)  # a stride of 0 breaks any structure


class NoSuchInput(Exception):
    """The case asks for what cannot exist, such as an index into an empty axis."""

    def __init__(self, why: Remark) -> None:
        super().__init__(why)
        self.why = why


@dataclass(frozen=True)
class Drawing:
    """What one tensor's elements are drawn from."""

    case: Case
    arg: Argument
    shape: tuple[int, ...]  # the argument's own, or for a vast tensor that of the block which it repeats
    rng: Generator  # asked for an array of `shape`, it draws by coordinate
    earlier: Mapping[str, Any]  # the arguments before it, by name; all of them for a kind that follows another


class Kind(ABC):
    @property
    def source(self) -> str:
        """The argument that it is worked out from, if any."""
        return ""

    @property
    def expressions(self) -> tuple[str, ...]:
        """Every axis expression that it depends on."""
        return ()

    @abstractmethod
    def resolve(self, arg: Argument, dtype: str, sizes: Mapping[str, int]) -> Argument:
        """The nearest argument that this kind allows at these sizes. `dtype` is the one under test."""

    def room_needed(self, arg: Argument, sizes: Mapping[str, int]) -> Iterator[tuple[str, int]]:
        """Axis expressions, each with the least value at which such an argument can exist."""
        return iter(())

    def variants(self, arg: Argument) -> Iterator[Argument]:
        """The values of its own that every search must try."""
        return iter(())

    def plainer(self, arg: Argument) -> Iterator[Argument]:
        """What the shrinker may try in its place, the boldest first."""
        return iter(())

    @abstractmethod
    def shown(self, arg: Argument) -> str:
        """As a finding lists it."""

    @abstractmethod
    def spelled(self) -> str:
        """As a user would write it."""


class PlainKind(Kind):
    """An input that is no tensor."""

    @property
    def options(self) -> tuple[str, ...]:
        """The repr of each value that the search can choose among."""
        return ()

    @abstractmethod
    def build(self, arg: Argument, sizes: Mapping[str, int], held: tuple[Any, ...], earlier: Mapping[str, Any]) -> Any:
        """`held` has the value of each option, which never leaves the worker."""

    def shown(self, arg: Argument) -> str:
        return arg.shown


class TensorKind(Kind):
    axes: tuple[str, ...]
    dtype: str | None  # None: the dtype under test
    layouts: tuple[Layout, ...]

    @property
    def expressions(self) -> tuple[str, ...]:
        return self.axes

    def with_expressions(self, change: Callable[[str], str]) -> TensorKind:
        return replace(self, axes=tuple(map(change, self.axes)))  # type: ignore[type-var]

    @abstractmethod
    def regimes(self, dtype: str) -> tuple[Regime, ...]:
        """The plainest first, which is named as NORMAL is."""

    def stand_in(self, foreign: Regime, dtype: str) -> Regime:
        """What it holds where a case asks all its tensors for a regime that this kind lacks."""
        return self.regimes(dtype)[0]

    def takes_gradient(self, dtype: str) -> bool:
        return False

    @abstractmethod
    def draw(self, drawing: Drawing) -> NDArray[Any]:
        """The elements. They depend on the seed and the sizes alone, never on the layout or the device."""

    def draw_like(self, drawing: Drawing, sample: NDArray[Any]) -> NDArray[Any]:
        """Elements with the range, mean and spread of an example. `sample` has some of its own, in rising order."""
        return self.draw(drawing)

    def preview(self, case: Case, position: int) -> list[Any]:
        """Its elements, if a finding should list them."""
        return []

    def finish(self, elements: Tensor) -> Tensor:
        """For what must still hold once the elements are rounded to their dtype."""
        return elements

    def resolve(self, arg: Argument, dtype: str, sizes: Mapping[str, int]) -> Argument:
        dtype = self.dtype or dtype
        own = {regime: regime for regime in (*self.regimes(dtype), GIVEN, FRESH, SIGNED)}
        regime = own.get(arg.regime) or self.stand_in(arg.regime, dtype)
        grad = arg.grad and self.takes_gradient(dtype)
        return Argument(arg.name, shape_of(self.axes, sizes), dtype, arg.layout, regime, grad, arg.same_as)

    def shown(self, arg: Argument) -> str:
        parts = [f"{arg.shape} {arg.dtype} {'as given' if arg.layout == Layout.GIVEN else arg.layout}"]
        if arg.regime not in (NORMAL, GIVEN):
            parts.append(arg.regime.meaning)
        if arg.grad:
            parts.append("requires grad")
        return ", ".join(parts)


class WholeNumbers(TensorKind):
    """Indices and segments. Their structure is the point, so a finding lists a few in full."""

    def preview(self, case: Case, position: int) -> list[Any]:
        arg = case.args[position]
        is_drawn = arg.regime not in (GIVEN, FRESH, SIGNED) and not self.source and arg.layout not in OVERLAPPING
        if not (is_drawn and arg.shape and 0 < math.prod(arg.shape) <= _MOST_LISTED):
            return []
        drawing = Drawing(case, arg, arg.shape, generator_of(case, position), {})
        return self.draw(drawing).reshape(arg.shape).tolist()  # type: ignore[no-any-return]


def integer_dtype(dtype: object, what: str) -> str:
    if DTYPES[name := dtype_name(dtype)].numbers is not Numbers.INTEGER:
        raise UsageError(f"{what} need an integer dtype, not {name}")
    return name


def layouts_named(names: Iterable[str] | str | None) -> tuple[Layout, ...]:
    if names is None:
        return LAYOUTS
    listed = [names] if isinstance(names, str) else list(names)
    for name in listed:
        if name not in LAYOUTS:
            raise unknown("layout", name, map(str, LAYOUTS))
    if not listed:
        raise UsageError("layouts is empty: name at least one, or leave it out for all")
    return tuple(layout for layout in LAYOUTS if layout in listed)


def literal(value: Any) -> str:
    return json.dumps(value) if isinstance(value, str | tuple) else repr(value)


def changed_keywords(value: Any, *names: str) -> list[str]:
    """`name=value` for each of these fields of a dataclass that is not at its default."""
    defaults = {field.name: field.default for field in fields(value)}
    return [f"{name}={literal(getattr(value, name))}" for name in names if getattr(value, name) != defaults[name]]
