"""A problem, and a candidate that is to solve it. One problem can serve any number of candidates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import torch

from verify.inputs.building import Inputs
from verify.model.case import Case
from verify.model.failure import Failure
from verify.model.leeway import Leeway
from verify.model.options import Options
from verify.model.outputs import Output
from verify.model.plan import Allowance, Experiment
from verify.modes.memory.placement import Placed
from verify.oracle.comparers.base import Precision
from verify.problem.callee import Callee
from verify.problem.no_reference import OwnReference
from verify.problem.reference import Reference

T = TypeVar("T")


@dataclass
class FullSize(Generic[T]):
    """Builds a module at its stated sizes, where it was scaled down for the search."""

    build: Callable[[], T]
    built: T | None = None

    def instead_of(self, scaled_down: T, is_wanted: bool) -> T:
        if not is_wanted:
            self.built = None  # its parameters take too much memory to keep
            return scaled_down
        self.built = self.built or self.build()
        return self.built


@dataclass(frozen=True)
class Problem:
    """Inputs, what is expected of them, and what else the user asks of a candidate."""

    inputs: Inputs
    reference: Callee
    options: Options = field(default_factory=Options)
    compare: Callable[..., object] | None = None  # the user's own, in place of the oracle
    unvaried: Mapping[str, torch.Tensor] = field(default_factory=dict)  # a module's constants, which `inputs` varies
    full_size: FullSize[Problem] | None = None
    support: Callable[..., torch.Tensor] | None = None  # given a sampler's arguments, further tokens that it may draw
    kept: dict[object, Reference] = field(default_factory=dict, init=False)  # expected results, for the next to ask

    @property
    def has_reference(self) -> bool:
        return not isinstance(self.reference, OwnReference)

    def for_case(self, case: Case) -> Problem:
        is_stated = not self.inputs.signature.overloads[case.form].searched
        return self.full_size.instead_of(self, is_stated) if self.full_size else self

    def run_reference(self, experiment: Experiment, values: Mapping[str, Any], turn: int = 0) -> Reference:
        """Raises whatever the reference raises. `turn` is added to the case's seed."""
        tf32 = self.options.precision == "tf32" or Allowance.FORGIVE_TF32 in experiment.plan
        precision = Precision(self.options.rtol, self.options.atol, tf32)
        return Reference(self.reference, self.inputs.slots(experiment.case), experiment, values, precision, turn)


@dataclass(frozen=True)
class Candidate:
    """The code under test, and what has been learned of it in this process."""

    problem: Problem
    kernel: Callee
    is_solution: bool = False  # to somebody else's problem, so it must launch a kernel of its own
    lacks: tuple[Output, ...] = ()  # buffers that the reference updates, and its module does not have
    full_size: FullSize[Callee] | None = None
    swallowed: list[Failure] = field(default_factory=list)  # a compile error that the wrapper has caught
    copied_weights: set[str] = field(default_factory=set)  # they keep their first values: a module holds a copy
    weight_memory: dict[object, Placed] = field(default_factory=dict)  # where stated calls find its own weights
    leeways: list[Leeway] = field(default_factory=list)  # what another worker has found the oracle to allow

    def for_case(self, case: Case) -> Candidate:
        problem = self.problem.for_case(case)
        if self.full_size is None:
            return self
        kernel = self.full_size.instead_of(self.kernel, problem is not self.problem)
        return replace(self, problem=problem, kernel=kernel, full_size=None)

    def weights_left_alone(self, case: Case) -> set[str]:
        """The constants that are not to be varied. A case of format 1 or 2 gets the tensors that it was saved with."""
        if not case.sequential:
            return self.copied_weights
        buffers = {slot.name for slot in self.problem.inputs.slots(case) if slot.mutable}
        holds_others = self.kernel.held_apart() or self.problem.reference.held_apart()
        return {name for name, x in self.problem.unvaried.items() if holds_others or name in buffers or x.numel() == 1}
