"""`verify.built_by`: arguments that a function of the user's makes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from verify.errors import UsageError
from verify.inputs.kinds.base import UNEXPANDED, Drawing, TensorKind
from verify.model.case import Argument
from verify.model.dtypes import FLOATS
from verify.model.layouts import Layout
from verify.model.regimes import NORMAL, Regime


@dataclass(frozen=True)
class Builder:
    make: Callable[..., Any]
    parameters: Mapping[str, Any]  # a range of sizes, a strategy or a plain value for each


def built_by(make: Callable[..., Any], /, **parameters: Any) -> Builder:
    """All the inputs of a check: `make(**parameters)` returns the arguments, under a seeded torch.

    Args:
        make: A function that returns the kernel's arguments.
        **parameters: Each is `verify.sizes(...)`, a hypothesis strategy or a plain value. They are searched and shrunk.
    """
    if not callable(make):
        raise UsageError(f"built_by takes a function that returns the arguments, not {make!r}")
    return Builder(make, parameters)


@dataclass(frozen=True)
class Built(TensorKind):
    """One thing that the function returns. Its shape is an estimate until the worker has called it."""

    axes: tuple[str, ...]
    dtype: str | None
    parameters: tuple[str, ...]  # those that are sizes
    grad: bool = False
    is_tensor: bool = True
    is_exact: bool = True  # the estimate has held at every size that was tried
    layouts: tuple[Layout, ...] = UNEXPANDED

    @property
    def expressions(self) -> tuple[str, ...]:
        return (*self.parameters, *self.axes)

    def regimes(self, dtype: str) -> tuple[Regime, ...]:
        return (NORMAL,)

    def takes_gradient(self, dtype: str) -> bool:
        return self.grad and dtype in FLOATS

    def resolve(self, arg: Argument, dtype: str, sizes: Mapping[str, int]) -> Argument:
        return super().resolve(arg, dtype, sizes) if self.is_tensor else Argument(arg.name)

    def draw(self, drawing: Drawing) -> NDArray[Any]:
        raise AssertionError("the user's function makes it")

    def shown(self, arg: Argument) -> str:
        return super().shown(arg) if self.is_tensor else "as built"

    def spelled(self) -> str:
        return "<built>"
