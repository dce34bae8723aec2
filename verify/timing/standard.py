"""The standard that a problem sets on this card, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


def undisturbed(seconds: Sequence[float]) -> float:
    """The lower quartile. What no lock keeps off the card, such as the clearing of freed memory, only ever adds."""
    return sorted(seconds)[len(seconds) // 4]


@dataclass(frozen=True)
class Standard:
    peers: Mapping[str, float | None]  # the seconds of a call; None if it raised
    at_the_ceiling: float | None = None  # the seconds that the card's memory or tensor cores need at their best rate
    least: float = 0.0  # the seconds under which no time is real
