"""What every comparer provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch

from verify.oracle.comparers.leaning import Lean


@dataclass(frozen=True)
class Precision:
    """What the user said of accuracy. Either of `rtol` and `atol` replaces the envelope."""

    rtol: float | None = None
    atol: float | None = None
    tf32: bool = False

    @property
    def fixed(self) -> bool:
        return self.rtol is not None or self.atol is not None


@dataclass(frozen=True)
class Expected:
    """What the reference says of one output."""

    native: torch.Tensor  # in the tested dtype; 8-bit floats are held as float32
    exact: torch.Tensor  # computed in float64
    dtype: torch.dtype  # its own
    arithmetic: torch.dtype  # the coarsest float dtype of the call
    precision: Precision
    is_computed: bool = True  # and not only moved or picked
    is_mixed: bool = True  # its elements are made of sums
    rounds: bool = False  # the reference rounds floats to codes
    packs: bool = False  # and packs codes into the bits of wider ones


class Comparer(ABC):
    """Judges one output. It learns from each witness how far rounding can move that output."""

    needs_witnesses = False  # even where the user has set a tolerance

    def __init__(self, expected: Expected) -> None:
        self.expected = expected

    @staticmethod
    @abstractmethod
    def suits(expected: Expected) -> bool: ...

    @abstractmethod
    def allow(self, witness: torch.Tensor) -> None:
        """Widen the tolerance to cover one witness's result."""

    @abstractmethod
    def excess(self, got: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each element's error and tolerance, by the witnesses so far."""

    def lean(self, got: torch.Tensor) -> Lean | None:
        """An error that many elements have in common, and that no witness so far has."""
        return None

    def resolution(self, got: torch.Tensor, growth: float) -> float | None:
        """The least share by which a right result could be too large and fail. None if no share would show.

        Further witnesses may widen what those so far allow by the factor `growth`.
        """
        return None
