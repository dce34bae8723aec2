"""What the oracle allows on one set of inputs, small enough to keep and to hand to each solution's worker."""

from collections.abc import Mapping
from dataclasses import dataclass

from verify.model.outputs import Output


@dataclass(frozen=True)
class Bounds:
    """How far a result may surely lie from torch's own. Each holds one float32 for each stretch of elements."""

    absolute: bytes
    relative: bytes
    resolution: float | None


@dataclass(frozen=True)
class Leeway:
    fingerprint: int  # of the inputs and of torch's results
    bounds: Mapping[Output, Bounds]

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(len(each.absolute) + len(each.relative) for each in self.bounds.values())
