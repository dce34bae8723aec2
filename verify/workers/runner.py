"""What a search needs of whatever runs its experiments."""

from typing import Protocol

from verify.model.case import Case
from verify.model.outcome import Outcome
from verify.model.plan import Experiment, Haste
from verify.problem.loaded import Loaded


class OutOfTime(Exception):
    """The time that the user gave has run out."""


class Runner(Protocol):
    isolated: bool  # whether `restart` gives a process that has run nothing

    @property
    def deadline(self) -> float:
        """By the wall clock. Past it every call raises OutOfTime."""

    @property
    def history(self) -> list[Case]:
        """What the process has run."""

    def load(self) -> Loaded: ...
    def run(self, experiment: Experiment, timeout: float, haste: Haste = Haste.NONE) -> Outcome: ...
    def restart(self) -> None: ...
