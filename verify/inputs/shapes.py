"""Shape strings: "m k", "... n", "m 2*n", "b 3", "n+1", "k/128"."""

import functools
import math
import re
import string
from collections.abc import Mapping

from verify.errors import UsageError
from verify.model.case import BATCH_AXES

BATCH = "..."

_FACTOR = r"(?:[^\W\d]\w*|[0-9]{1,12})"
_TERM = rf"{_FACTOR}(?:\*{_FACTOR})*(?:/[1-9][0-9]{{0,11}})?"  # a quotient is rounded up, as a count of blocks is
_AXIS = re.compile(rf"{_TERM}(?:[+-]{_TERM})*")


def parse_shape(text: str) -> tuple[str, ...]:
    """One expression for each axis."""
    if not isinstance(text, str):
        raise UsageError(f'a shape is a string such as "m n", not {text!r}')
    axes = tuple(re.sub(r"\s*([*/+-])\s*", r"\1", text).split())
    for axis in axes:
        if axis != BATCH and not _AXIS.fullmatch(axis):
            raise UsageError(
                f"bad shape {text!r}: cannot read {axis!r}. Separate axes by spaces; "
                'each is a name, a number, "..." or an expression such as 2*n, n+1 or n/128.'
            )
    if axes.count(BATCH) > 1:
        raise UsageError(f'bad shape {text!r}: "..." can stand only once')
    return axes


def parse_axis(text: str, what: str) -> str:
    axes = parse_shape(text)
    if len(axes) != 1 or axes == (BATCH,):
        raise UsageError(f'{what} is one axis expression or a number, such as "n", "m*n" or 10, not {text!r}')
    return axes[0]


@functools.cache
def _terms(axis: str) -> tuple[tuple[int, int, tuple[str, ...], int], ...]:
    """The sign, the coefficient, the names and the divisor of each term."""
    terms = []
    for sign, term, divisor in re.findall(r"([+-]?)([^/+-]+)(?:/([0-9]+))?", axis):
        parts = term.split("*")
        coefficient = math.prod(int(part) for part in parts if part[0] in string.digits)
        names = tuple(part for part in parts if part[0] not in string.digits)
        terms.append((-1 if sign == "-" else 1, coefficient, names, int(divisor or 1)))
    return tuple(terms)


def names_in(axis: str) -> list[str]:
    return [] if axis == BATCH else [name for _, _, names, _ in _terms(axis) for name in names]


def evaluate(axis: str, sizes: Mapping[str, int]) -> int:
    total = 0
    for sign, coefficient, names, divisor in _terms(axis):
        total += sign * -(-coefficient * math.prod(sizes[name] for name in names) // divisor)
    return max(total, 0)


def shape_of(axes: tuple[str, ...], sizes: Mapping[str, int]) -> tuple[int, ...]:
    batch = [sizes[name] for name in BATCH_AXES if name in sizes]
    return tuple(size for axis in axes for size in (batch if axis == BATCH else [evaluate(axis, sizes)]))
