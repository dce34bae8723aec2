"""Arguments that say again what another says of its segments: where each starts, or how long the longest is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from verify.inputs.kinds.base import UNEXPANDED, Drawing, PlainKind, WholeNumbers, literal
from verify.inputs.kinds.segments import Spelling, lengths_in, spelled_as
from verify.model.case import Argument
from verify.model.layouts import Layout
from verify.model.regimes import NORMAL, Regime


@dataclass(frozen=True)
class Respelled(WholeNumbers):
    axes: tuple[str, ...]
    dtype: str
    spelling: Spelling
    of: str
    spelling_there: Spelling
    layouts: tuple[Layout, ...] = UNEXPANDED

    @property
    def source(self) -> str:
        return self.of

    def regimes(self, dtype: str) -> tuple[Regime, ...]:
        return (NORMAL,)

    def draw(self, drawing: Drawing) -> NDArray[Any]:
        return spelled_as(lengths_in(drawing.earlier[self.of].tolist(), self.spelling_there), self.spelling)

    def spelled(self) -> str:
        """Only an example can say it."""
        return f"<the {self.spelling} that go with {self.of}>"


@dataclass(frozen=True)
class Longest(PlainKind):
    of: str
    spelling_there: Spelling = "counts"

    @property
    def source(self) -> str:
        return self.of

    def resolve(self, arg: Argument, dtype: str, sizes: Mapping[str, int]) -> Argument:
        return Argument(arg.name, shown=f"the longest of {self.of}")

    def build(self, arg: Argument, sizes: Mapping[str, int], held: tuple[Any, ...], earlier: Mapping[str, Any]) -> int:
        return int(lengths_in(earlier[self.of].tolist(), self.spelling_there).max(initial=0))

    def spelled(self) -> str:
        return f"verify.longest({literal(self.of)})"


def longest(argument: str) -> Longest:
    """An int such as max_seqlen: the length of the longest segment.

    Args:
        argument: The name of the argument that holds the offsets, counts or lengths.
    """
    return Longest(argument)
