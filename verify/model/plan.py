"""A plan: how to run a case."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from typing import Any

from verify.model.case import Case

REAL_UP_TO = 2**20  # elements of a tensor that has its values in a dry run


class Haste(enum.Enum):
    """How soon a result that is outside its tolerance so far is given up. Only with none is the failure sure."""

    NONE = enum.auto()
    SOME = enum.auto()  # for a failure that will be confirmed
    MOST = enum.auto()  # for a kernel that is wrong on case after case


class Extra(enum.StrEnum):
    """Costly checks that only some cases get."""

    REPEAT = enum.auto()  # call it again: with other poison, another schedule, new values and each autotune config
    STREAMS = enum.auto()  # call it on a side stream and on a second device
    GRAPH = enum.auto()  # capture it in a graph, and replay that on new inputs
    GRADCHECK = enum.auto()
    BIAS = enum.auto()  # a lean to one side is a failure, where it is otherwise only measured
    OTHER_CONFIGS = enum.auto()  # if the result is wrong, see whether another autotune config is right
    PROVENANCE = enum.auto()  # see whether the stores of a kernel of the candidate's own reach the result
    LOW_BITS = enum.auto()  # if the result is wrong, see whether it was computed in a narrower type
    RESOLUTION = enum.auto()  # if it is right, measure how small an error would have shown
    REFILLS = enum.auto()  # judge many further calls on one set of tensors, refilled in place
    TIMED = enum.auto()  # time calls on one set of tensors, each with fresh values and judged


class Allowance(enum.StrEnum):
    """What the candidate is granted in this run."""

    OWN_WEIGHTS = enum.auto()  # each module keeps the parameters that it was built with
    UNBUDGETED = enum.auto()  # each launch is emulated in full, at up to twenty times the usual cost
    # These take the search around a known fault.
    FORGIVE_TF32 = enum.auto()
    FINITE_WHERE_UNREAD = enum.auto()
    ROOM_PAST_THE_END = enum.auto()  # on a GPU, no guard page follows a tensor


class Fit(enum.StrEnum):
    """How the case fits the machine."""

    WHOLE = enum.auto()
    LARGE = enum.auto()  # there is no room for copies or further calls: judge one call and its backward pass
    DRY = enum.auto()  # too large to emulate: launch it on untouched memory, for limits and bounds alone


class Question(enum.StrEnum):
    WHY = enum.auto()  # a wrong result is traced to stale memory, to luck or to the kernel, by further calls
    WHETHER = enum.auto()  # it is not
    ACCESSES = enum.auto()  # only stray accesses and races count, and dear launches are emulated in part


Flag = Extra | Allowance


@dataclass(frozen=True)
class Plan:
    flags: frozenset[Flag] = frozenset()
    fit: Fit = Fit.WHOLE
    question: Question = Question.WHY
    stated: bool = False  # the user's own inputs, which the kernel must take
    emulated: bool = False  # run on the emulators, even where there is a GPU

    def __contains__(self, flag: Flag) -> bool:
        return flag in self.flags

    @property
    def is_large(self) -> bool:
        """The case is run for its size, and cannot be varied. A stated one that is launched dry has stand-ins."""
        return self.fit is Fit.LARGE or (self.fit is Fit.DRY and not self.stated)

    @property
    def is_refilled(self) -> bool:
        return Extra.REFILLS in self or Extra.TIMED in self

    def adding(self, *flags: Flag) -> Plan:
        return replace(self, flags=self.flags.union(flags))

    def without(self, *flags: Flag) -> Plan:
        return replace(self, flags=self.flags.difference(flags))


def plan_with(*flags: Flag) -> Plan:
    return Plan(frozenset(flags))


@dataclass(frozen=True)
class Experiment:
    """A case and its plan: the unit that a worker runs."""

    case: Case
    plan: Plan = Plan()

    def on(self, case: Case) -> Experiment:
        return Experiment(case, self.plan)

    def planned(self, **changes: Any) -> Experiment:
        return Experiment(self.case, replace(self.plan, **changes))

    def adding(self, *flags: Flag) -> Experiment:
        return Experiment(self.case, self.plan.adding(*flags))

    def without(self, *flags: Flag) -> Experiment:
        return Experiment(self.case, self.plan.without(*flags))

    @property
    def is_large_backward(self) -> bool:
        return self.plan.is_large and self.case.wants_gradients
