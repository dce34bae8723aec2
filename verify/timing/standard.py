"""The standard that a problem sets on this card, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Standard:
    peers: Mapping[str, float | None]  # the seconds of a call; None if it raised
    at_the_ceiling: float | None = None  # the seconds that the card's memory or tensor cores need at their best rate
    least: float = 0.0  # the seconds under which no time is real
