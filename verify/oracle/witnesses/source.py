"""What an envelope asks of a reference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch

from verify.model.outputs import Output
from verify.oracle.selection import Pick
from verify.oracle.tape.graph import Decision
from verify.oracle.tape.slices import Operand
from verify.torch_private import without_modes

Results = Mapping[Output, torch.Tensor]
Convert = Callable[[torch.Tensor], torch.Tensor]
# Runs the reference on fresh copies of the inputs. Each input passes through the given conversion before it is copied.
Compute = Callable[[Convert], Results]


def on_other_inputs(compute: Compute, change: Convert) -> Compute:
    """The reference, with each of its float inputs changed where no tape sees it."""

    def changed(tensor: torch.Tensor) -> torch.Tensor:
        with without_modes():
            return change(tensor) if tensor.is_floating_point() else tensor

    return lambda convert: compute(lambda tensor: convert(changed(tensor)))


@dataclass
class Testimony:
    """The results of one run. A large one may be lazy."""

    results: Mapping[Output, Operand]
    picks: dict[Decision, Pick] = field(default_factory=dict)


class Source(ABC):
    seconds: float  # nominal, of one witness

    @abstractmethod
    def exact(self, turn: int = 0) -> Testimony | None:
        """In float64. With a `turn`, ties that are open fall another way. None if it cannot be had."""

    @abstractmethod
    def witness(self, number: int) -> Testimony | None:
        """The same for the same number. None if its rounding takes a value out of an op's domain."""

    def as_traced(self) -> Testimony | None:
        """What the traced steps alone give in the tested dtype, if there are any."""
        return None

    @abstractmethod
    def with_inputs(self, change: Convert) -> "Source":
        """The same reference, on other float inputs."""

    @abstractmethod
    def inputs(self) -> list[torch.Tensor]: ...
