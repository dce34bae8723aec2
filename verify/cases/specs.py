"""The words in which a kernel's inputs are described."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from verify.cases.dtypes import dtype_name
from verify.cases.shapes import BATCH, parse_shape
from verify.errors import UsageError, unknown

# Plainest first: a failing case shrinks toward the start.
LAYOUTS = (
    "contiguous",
    "transposed",
    "stepped",
    "padded",
    "offset",
    "expanded",
    "sliced",
    "pitched",
    "permuted",
    "channels-last",
    "unit-stride",
    "expanded-rows",
    "expanded-columns",
    "far",
)


@dataclass(frozen=True)
class TensorSpec:
    axes: tuple[str, ...]
    dtype: str | None = None  # None: the dtype under test
    low: float | None = None
    high: float | None = None
    layouts: tuple[str, ...] = LAYOUTS
    grad: bool = True


@dataclass(frozen=True)
class IndexSpec:
    axes: tuple[str, ...]
    below: str
    also: tuple[int, ...] = ()
    dtype: str = "int64"
    layouts: tuple[str, ...] = LAYOUTS


@dataclass(frozen=True)
class Choice:
    """One of some plain values, the plainest first."""

    values: tuple[Any, ...]


@dataclass(frozen=True)
class SizeOf:
    """An int argument that equals an axis expression, as `groups` does in a convolution."""

    axis: str


@dataclass(frozen=True)
class SizeRange:
    min: int = 0
    max: int | None = None
    multiple_of: int = 1
    power_of_two: bool = False

    def nearest(self, size: int) -> int:
        """The least allowed size from `size` up, or else the greatest allowed."""
        size = max(size, self.min)
        if self.power_of_two:
            size = 1 << (max(size, self.multiple_of) - 1).bit_length()
            return size if self.max is None else min(size, 1 << self.max.bit_length() >> 1)
        size += -size % self.multiple_of
        return size if self.max is None else min(size, self.max - self.max % self.multiple_of)


@dataclass(frozen=True)
class Form:
    """One way to call a kernel. Inputs are written as for `verify.check`."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    mutates: tuple[int | str, ...] = ()  # positions and keywords
    sizes: Mapping[str, SizeRange] = field(default_factory=dict)


def form(
    *args: Any, mutates: Iterable[int | str] = (), sizes: Mapping[str, SizeRange] | None = None, **kwargs: Any
) -> Form:
    return Form(args, kwargs, tuple(mutates), sizes or {})


def choice(*values: Any) -> Choice:
    return Choice(values)


def _layouts(layouts: Iterable[str] | str | None) -> tuple[str, ...]:
    if layouts is None:
        return LAYOUTS
    names = [layouts] if isinstance(layouts, str) else list(layouts)
    for name in names:
        if name not in LAYOUTS:
            raise unknown("layout", name, LAYOUTS)
    if not names:
        raise UsageError("layouts is empty: name at least one, or leave it out for all")
    return tuple(name for name in LAYOUTS if name in names)


def tensor(
    shape: str,
    *,
    dtype: object = None,
    low: float | None = None,
    high: float | None = None,
    layouts: Iterable[str] | str | None = None,
    grad: bool = True,
) -> TensorSpec:
    """A tensor input, narrowed: to one `dtype`, to finite values within `low` and `high`, to some `layouts`."""
    for bound in (low, high):
        if bound is not None and (not isinstance(bound, int | float) or bound != bound):
            raise UsageError(f"low and high are numbers, not {bound!r}")
    if low is not None and high is not None and low > high:
        raise UsageError(f"low={low} is above high={high}")
    name = None if dtype is None else dtype_name(dtype)
    return TensorSpec(parse_shape(shape), name, low, high, _layouts(layouts), grad)


def indices(
    shape: str,
    *,
    below: str | int,
    also: Iterable[int] = (),
    dtype: object = "int64",
    layouts: Iterable[str] | str | None = None,
) -> IndexSpec:
    """A tensor of indices from 0 up to `below` (an axis or a number), mixed with the extras in `also`."""
    limit = parse_shape(str(below))
    if len(limit) != 1 or limit == (BATCH,):
        raise UsageError(f'below is one axis or a number, such as "c" or 10, not {below!r}')
    name = dtype_name(dtype)
    if "int" not in name:
        raise UsageError(f"indices need an integer dtype, not {name}")
    return IndexSpec(parse_shape(shape), limit[0], tuple(also), name, _layouts(layouts))


def sizes(*, min: int = 0, max: int | None = None, multiple_of: int = 1, power_of_two: bool = False) -> SizeRange:
    """The sizes that one axis may take."""
    if not all(isinstance(number, int) for number in (min, multiple_of, 0 if max is None else max)):
        raise UsageError("min, max and multiple_of are whole numbers")
    if min < 0 or multiple_of < 1:
        raise UsageError("sizes need min >= 0 and multiple_of >= 1")
    allowed = SizeRange(min, max, multiple_of, power_of_two)
    least = allowed.nearest(0)
    if least < min or least % multiple_of:
        raise UsageError(f"no size fits min={min}, max={max}, multiple_of={multiple_of}")
    return allowed


def size_of(axis: str) -> SizeOf:
    """An int argument that follows the shapes: `size_of("m*n")` for a kernel that is handed `x.numel()`."""
    parsed = parse_shape(axis)
    if len(parsed) != 1 or parsed == (BATCH,):
        raise UsageError(f'size_of takes one axis expression, such as "n" or "m*n", not {axis!r}')
    return SizeOf(parsed[0])
