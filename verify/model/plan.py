"""A plan: how to run a case."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

from verify.model.case import Case


class Haste(enum.Enum):
    """How soon a result that is outside its tolerance so far is given up. Only with none is the failure sure."""

    NONE = enum.auto()
    SOME = enum.auto()  # for a failure that will be confirmed
    GLANCE = enum.auto()  # for a kernel that is known to be wrong there, and is run for what else it may show


@dataclass(frozen=True)
class Plan:
    # Costly checks that only some cases get.
    repeat: bool = False  # call it again: with other poison, another schedule, new values and each autotune config
    streams: bool = False  # call it on a side stream and on a second device
    graph: bool = False  # capture it in a graph, and replay that on new inputs
    gradcheck: bool = False
    bias: bool = False  # a lean to one side is a failure, where it is otherwise only measured
    other_configs: bool = False  # if the result is wrong, see whether another autotune config is right
    provenance: bool = False  # see whether the stores of a kernel of the target's own reach the result
    low_bits: bool = False  # if the result is wrong, see whether it was computed in a narrower type
    resolution: bool = False  # if it is right, measure how small an error would have shown
    # The user's own inputs.
    stated: bool = False  # the kernel must take them: asking for more memory than any card has is a failure
    own_weights: bool = False  # each module keeps the parameters that it was built with
    # How much effort to spend.
    unbudgeted: bool = False  # emulate each launch in full, at up to twenty times the usual cost
    values_only: bool = False  # ask only whether the result is right, and not why it is wrong
    accesses_only: bool = False  # ask only about stray accesses and races, and emulate dear launches in part
    large: bool = False  # there is no room for copies or further calls: judge one call and its backward pass
    hollow: bool = False  # too large to emulate: launch it on untouched memory, for limits and bounds alone
    # The tolerance and the mode.
    forgive_tf32: bool = False
    finite_where_unread: bool = False  # for a kernel that is known to trip on what the reference never reads
    emulated: bool = False  # run on the emulators, even where there is a GPU


@dataclass(frozen=True)
class Experiment:
    """A case and its plan: the unit that a worker runs."""

    case: Case
    plan: Plan = Plan()

    def on(self, case: Case) -> Experiment:
        return Experiment(case, self.plan)

    def planned(self, **changes: bool) -> Experiment:
        return Experiment(self.case, replace(self.plan, **changes))

    @property
    def is_large_backward(self) -> bool:
        return self.plan.large and self.case.wants_gradients
