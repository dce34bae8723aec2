"""A sighting: a failure as the search met it, before it is shrunk."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from verify.model.case import Case
from verify.model.failure import Failure
from verify.model.fault import Fault
from verify.model.plan import Experiment
from verify.model.reach import Reach
from verify.search.reach import reach_of
from verify.search.stated import Stated


@dataclass(frozen=True, eq=False)
class Sighting:
    experiment: Experiment
    failure: Failure
    refusal: bool = False
    costly: bool = False  # each repeat takes a new worker, or a timeout
    stated: Stated | None = None  # the user's own inputs, if it is on those
    in_haste: bool = False
    is_drawn: bool = False  # at random, so that another seed may not meet it
    detours: int = 0  # how many known faults were taken out of its case
    after_cases: int = 0
    history: tuple[Case, ...] = ()  # what its process had run before

    @functools.cached_property
    def fault(self) -> Fault:
        fault = Fault(self.failure, self.experiment, refusal=self.refusal, costly=self.costly, refined=False)
        return replace(fault, reach=Reach.STATED if self.stated else reach_of(fault), after_cases=self.after_cases)

    @property
    def is_unsure(self) -> bool:
        """More witnesses may yet cover it, or further calls give it another symptom."""
        return self.in_haste and self.failure.mismatch is not None

    @property
    def rank(self) -> float:
        """Nearest first. Stated inputs that are dear to shrink wait for the small cases that may explain them."""
        if self.stated and self.stated.is_hard_to_shrink:
            return Reach.ORDINARY.distance + 0.5
        return self.fault.reach.distance
