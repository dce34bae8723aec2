"""A sighting: a failure as the search met it, before it is shrunk."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from verify.model.case import Case
from verify.model.failure import Failure
from verify.model.fault import Fault
from verify.model.plan import Experiment
from verify.model.reach import Reach
from verify.model.symptoms import Check
from verify.search.identity import is_marginal
from verify.search.reach import has_sparse_values, reach_of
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

    @functools.cached_property
    def rank(self) -> tuple[float, float]:
        """Nearest first. Then those with a source line, and of marginal errors the one that most elements have."""
        distance: float = self.fault.reach.distance
        if self.stated and self.stated.is_hard_to_shrink:  # small cases may explain it
            distance = Reach.ORDINARY.distance + 0.5
        elif not self.stated and has_sparse_values(self.experiment.case):  # it may turn out to need the zeros
            distance += 0.25
        if self.failure.check in (Check.MEMORY, Check.RACES) and self.failure.where:
            return distance, -1
        mismatch = self.failure.mismatch
        if mismatch is None or not is_marginal(self.failure) or not mismatch.wrong:
            return distance, 0
        return distance, mismatch.total / mismatch.wrong
