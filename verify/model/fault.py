"""A fault: a failure at its smallest, with the factors that it needs."""

from dataclasses import dataclass

from verify.model.case import Case
from verify.model.factors import Factor, Need
from verify.model.failure import Failure
from verify.model.plan import Experiment
from verify.model.reach import Reach


@dataclass(frozen=True)
class Cause:
    factors: tuple[Factor, ...] = ()
    partial: bool = False  # without its factors this error goes, but the case fails in another way
    narrow_type: str = ""  # in which the kernel computes, though its inputs are wider

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset(factor.need for factor in self.factors)


@dataclass(frozen=True)
class Fault:
    failure: Failure
    experiment: Experiment | None  # None if the kernel did not even load
    cause: Cause = Cause()
    reach: Reach = Reach.EDGE
    arguments: tuple[str, ...] = ()  # all those in which its strides, alignment or values bring it out
    refined: bool = True  # False while it has been seen, but not yet shrunk and explained
    presumed: bool = False  # the stated inputs could not be judged, but have all that it needs
    refusal: bool = False
    costly: bool = False  # each repeat takes a new worker, or a timeout
    shows: tuple[int, int] | None = None  # in so many replays of so many, if it depends on chance
    only_once: bool = False  # no new process showed it again, so it is a matter of luck
    emulated_access: Failure | None = None  # what an emulator saw of a fault that was found on a GPU
    sanitized_access: Failure | None = None  # and what compute-sanitizer saw
    at_stated_shape: bool | None = None
    way_around: tuple[Factor, ...] = ()  # better than to take its factors out of a case
    other_ids: tuple[str, ...] = ()  # accepted ones that other cases of it were seen to have
    realised: Case | None = None  # its case, with the shapes that the user's function built
    after_cases: int = 0
    seconds: float = 0.0  # spent shrinking and confirming

    @property
    def cures(self) -> tuple[Factor, ...]:
        return self.way_around or self.cause.factors
