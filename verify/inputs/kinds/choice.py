"""One of some plain values: a constant, or the examples of a hypothesis strategy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from verify.inputs.kinds.base import PlainKind
from verify.model.case import Argument

MOST_TRIED = 8  # of its values, by the fixed list and in the search for a cause
_MOST_PLAINER = 4


@dataclass(frozen=True)
class OneOf:
    """The values as they are written in a form, the plainest first."""

    values: tuple[Any, ...]


def choice(*values: Any) -> OneOf:
    return OneOf(values)


def one_of(first: Any, *others: Any) -> OneOf:
    """An argument that takes each of these values in turn. `one_of("mean")` is a string, where "mean" is a shape.

    Args:
        first: The value that most cases use.
        *others: The other values.
    """
    return OneOf((first, *others))


@dataclass(frozen=True)
class Choice(PlainKind):
    reprs: tuple[str, ...]

    @classmethod
    def among(cls, values: tuple[Any, ...]) -> "Choice":
        return cls(tuple(map(_repr, values)))

    @property
    def options(self) -> tuple[str, ...]:
        return self.reprs

    def resolve(self, arg: Argument, dtype: str, sizes: Mapping[str, int]) -> Argument:
        # By repr first: a stored case keeps its value when the list of choices changes.
        index = arg.choice % len(self.reprs)
        if arg.shown in self.reprs and self.reprs[index] != arg.shown:
            index = self.reprs.index(arg.shown)
        return Argument(arg.name, choice=index, shown=self.reprs[index])

    def variants(self, arg: Argument) -> Iterator[Argument]:
        return (replace(arg, choice=index, shown="") for index in range(1, min(len(self.reprs), MOST_TRIED)))

    def plainer(self, arg: Argument) -> Iterator[Argument]:
        return (replace(arg, choice=index, shown="") for index in range(min(arg.choice, _MOST_PLAINER)))

    def build(self, arg: Argument, sizes: Mapping[str, int], held: tuple[Any, ...], earlier: Mapping[str, Any]) -> Any:
        return held[arg.choice]

    def spelled(self) -> str:
        return f"st.sampled_from([{', '.join(self.reprs)}])"


def _repr(value: Any) -> str:
    text = " ".join(repr(value).split())
    # An address would differ from one process to the next.
    return f"<{getattr(value, '__name__', type(value).__name__)}>" if " at 0x" in text else text
