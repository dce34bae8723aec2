"""`verify.size_of`: an int that follows the shapes, as `groups` does in a convolution."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from verify.inputs.kinds.base import PlainKind, literal
from verify.inputs.shapes import evaluate, parse_axis
from verify.model.case import Argument


@dataclass(frozen=True)
class SizeOf(PlainKind):
    axis: str

    @property
    def expressions(self) -> tuple[str, ...]:
        return (self.axis,)

    def resolve(self, arg: Argument, dtype: str, sizes: Mapping[str, int]) -> Argument:
        return Argument(arg.name, shown=str(evaluate(self.axis, sizes)))

    def build(self, arg: Argument, sizes: Mapping[str, int], held: tuple[Any, ...], earlier: Mapping[str, Any]) -> int:
        return evaluate(self.axis, sizes)

    def spelled(self) -> str:
        return f"verify.size_of({literal(self.axis)})"


def size_of(axis: str) -> SizeOf:
    """An int argument that follows the shapes: `size_of("m*n")` for a kernel that is handed `x.numel()`.

    Args:
        axis: An axis, or an expression of axes.
    """
    return SizeOf(parse_axis(axis, "the argument of size_of"))
