"""The user's own inputs: running them as far as this machine can, and telling which faults show on them."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from verify.inputs.signature import Signature, StatedCase
from verify.model.case import Case
from verify.model.factors import Need
from verify.model.fault import Fault
from verify.model.layouts import Layout
from verify.model.outcome import LARGE_FROM, MOST_EMULATED, Outcome, Status
from verify.model.plan import Experiment, Plan
from verify.model.reach import Reach
from verify.model.regimes import FRESH, GIVEN, NORMAL
from verify.model.remarks import PARTIAL_LAUNCH, Gap, Reason, Remark, gap, remark
from verify.model.symptoms import Check, Symptom
from verify.problem.loaded import Loaded
from verify.search.identity import lacked_by
from verify.search.tester import Tester

CASES = 6  # a pass needs five, and a bias six
_SECONDS, _WITNESSES_A_CASE = 20.0, 4  # nominal: dear stated cases are fewer, so that they take no more together
_STAND_IN_ELEMENTS = 2**16
_CHEAP = {"cpu": 2**18, "gpu": 2**22}  # elements
_CHEAP_SECONDS = 0.25  # nominal, of emulation
_TOO_COSTLY_TO_TRY = (Symptom.HANG, Symptom.WRONG_ON_A_SIDE_STREAM, Symptom.WRONG_IN_A_GRAPH)


class Fit(enum.Enum):
    WHOLE = enum.auto()
    LARGE = enum.auto()  # they are judged, with no further calls and no copies
    HOLLOW = enum.auto()  # they are launched, and smaller stand-ins are judged
    NONE = enum.auto()  # a GPU has run them, and the emulator's look gets the stand-ins alone


@dataclass
class Stated:
    tester: Tester
    loaded: Loaded
    is_second_look: bool = False
    workload: StatedCase | None = None
    gradients: bool = True
    outcomes: list[Outcome] = field(default_factory=list)
    judged: set[int | None] = field(default_factory=set)  # the digests of its cases, and of stand-ins that passed

    @property
    def signature(self) -> Signature:
        if self.workload:
            return replace(self.tester.signature, example=self.workload.like, full_size=self.workload.case)
        return self.tester.signature

    def _as_called(self, case: Case | None) -> Case:
        """KernelBench and its like call a solution with no gradients."""
        assert case is not None
        is_differentiated = (
            self.gradients and not self.loaded.is_solution and Check.GRADIENTS not in self.loaded.options.skip
        )
        return self.signature.resolve(case if is_differentiated else case.with_tensors(grad=False))

    @property
    def case(self) -> Case:
        return self._as_called(self.signature.full_size or self.signature.example)

    @property
    def fit(self) -> Fit:
        weight = self.signature.weight(self.case)
        if self.is_second_look:
            return Fit.WHOLE if weight <= _STAND_IN_ELEMENTS else Fit.NONE
        if weight <= LARGE_FROM[self.loaded.mode]:
            return Fit.WHOLE
        return Fit.LARGE if self.loaded.mode == "gpu" or weight <= MOST_EMULATED else Fit.HOLLOW

    @property
    def is_cheap(self) -> bool:
        is_small = self.signature.weight(self.case) <= _CHEAP[self.loaded.mode]
        return is_small and all(outcome.cost <= _CHEAP_SECONDS for outcome in self.outcomes)

    @property
    def was_judged(self) -> bool:
        return self.fit in (Fit.WHOLE, Fit.LARGE) and any(each.status is Status.RAN for each in self.outcomes)

    @property
    def wanted(self) -> int:
        """How many of its cases to run. A second one shows a result that was kept from the first."""
        seconds = max((x.cost + _WITNESSES_A_CASE * x.readings.witness_seconds for x in self.outcomes[:1]), default=0)
        least = 2 if self.loaded.mode == "gpu" else 1
        return least if self.fit is Fit.LARGE else max(min(int(_SECONDS / max(seconds, 1e-9)), CASES), least)

    @property
    def smallest(self) -> int:
        """The elements of the smallest case."""
        signature = self.signature
        return max(signature.blank().elements, 0 if signature.overloads[0].names else signature.example_weight)

    @property
    def has_small_cases(self) -> bool:
        return self.smallest <= LARGE_FROM[self.loaded.mode]

    @property
    def needs_stand_ins(self) -> bool:
        return not self.was_judged or self.wanted == 1

    def _like_them(self, case: Case, turn: int) -> Case:
        fresh = case.with_args(lambda arg: arg.regime == GIVEN, regime=FRESH)
        return replace(fresh, seed=(self.loaded.options.seed or 0) * CASES % 2**31 + turn)

    def _plan(self, turn: int) -> Plan:
        is_solution = self.loaded.is_solution
        provenance = is_solution and turn == 0 and not self.loaded.options.allow_torch
        return Plan(repeat=turn == 1, provenance=provenance, own_weights=is_solution)

    def next_experiment(self) -> Experiment | None:
        turn, case, fit = len(self.outcomes), self.case, self.fit
        if fit is Fit.NONE or turn >= self.wanted or (turn and not self.was_judged):
            return None
        if fit is Fit.HOLLOW:
            return Experiment(case.with_tensors(grad=False), Plan(stated=True, hollow=True))
        plan = replace(self._plan(turn), stated=True, unbudgeted=True, large=fit is Fit.LARGE)
        if turn and self.wanted <= 2:  # the first has judged the gradients, which cost most
            case = case.with_tensors(grad=False)
        return Experiment(self.signature.resolve(self._like_them(case, turn) if turn else case), plan)

    def add(self, experiment: Experiment, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        if outcome.status is Status.RAN and not experiment.plan.hollow:
            self.judged.add(outcome.readings.digest)

    def stand_ins(self) -> Iterator[Experiment]:
        """Small cases like the stated one. Halving keeps round sizes round, and each axis stays long in one of them."""
        example = self._as_called(self.signature.example)
        kept = ["", *example.sizes]
        for turn in range(max(CASES, len(kept)) if self.has_small_cases else 0):
            case = self._like_them(example, turn).with_tensors(layout=Layout.CONTIGUOUS)
            yield Experiment(self.signature.capped(case, _STAND_IN_ELEMENTS, kept[turn % len(kept)]), self._plan(turn))
        if self.workload and self.was_judged and self.has_small_cases:  # its own case cannot be shrunk
            yield Experiment(example, Plan(unbudgeted=True))

    def accepted_small_case(self) -> Case | None:
        """One like the stated case that the kernel takes, and that is cheap to vary."""
        example = self._like_them(self._as_called(self.signature.example), 0).with_tensors(layout=Layout.CONTIGUOUS)
        follows = {name: names[0] for names in self.signature.equal_axes for name in names[1:]}
        tied = self.signature.with_ranges({}, follows)
        for case in dict.fromkeys(tied.capped(example, most) for most in (2**14, 2**17, 2**20)):
            if self.tester.run(Experiment(case, Plan(accesses_only=True))).status in (Status.RAN, Status.UNCHECKED):
                return case
        return None

    def with_other_signs(self) -> Experiment:
        """A kernel that works in place may leave the stated values as they are, as ReLU does positive ones."""
        case = self._as_called(self.signature.example)
        case = case if self.was_judged and self.is_cheap else self.signature.capped(case, _STAND_IN_ELEMENTS)
        return Experiment(self.signature.resolve(case.with_tensors(regime=NORMAL)), self._plan(0))

    def remarks(self) -> Iterator[Gap | Remark]:
        if self.fit is Fit.HOLLOW:
            yield gap(Check.VALUES, Reason.STATED_TOO_LARGE, self.case.elements)
        if not self.has_small_cases and self.loaded.options.reach is not Reach.STATED:
            yield gap(Check.VALUES, Reason.NO_SMALL_CASES, self.smallest)

    def obstacle(self) -> Remark | None:
        """They must have been judged. On request, a launch for their limits and bounds will do."""
        if not self.outcomes:
            return remark(Reason.STATED_NOT_JUDGED, remark(Reason.OUT_OF_TIME))
        first = self.outcomes[0]
        if self.was_judged or (first.failures and self.fit is not Fit.HOLLOW):
            return None
        if first.failures or first.status is Status.RAN or first.why == PARTIAL_LAUNCH.remark:
            return None if self.loaded.options.allow_smaller else remark(Reason.NEEDS_SMALLER)
        return remark(Reason.STATED_NOT_JUDGED, first.why)

    def has_what_it_needs(self, fault: Fault) -> bool:
        """Whether the stated inputs have all the factors of a fault that smaller ones have shown."""
        if fault.reach is Reach.EDGE or fault.experiment is None or Need.OTHER_WEIGHTS in fault.cause.needs:
            return False
        example = self._as_called(self.signature.example)
        if fault.experiment.case.form != example.form or lacked_by(example, fault, self.signature):
            return False
        alike = (
            self._like_them(example, 0).with_tensors(layout=Layout.CONTIGUOUS).with_sizes(fault.experiment.case.sizes)
        )
        experiment = fault.experiment.on(alike).planned(own_weights=self.loaded.is_solution)
        return any(self.tester.shows_on_seeds(experiment, fault.failure, 3))

    def shows(self, fault: Fault) -> bool | None:
        """Whether the fault's own values, layout and dtype fail at the stated sizes too. None if that is not known."""
        experiment, failure = fault.experiment, fault.failure
        if fault.reach is Reach.STATED:
            return None if fault.presumed else True
        if experiment is None or not self.was_judged or self.signature.full_size or not fault.refined:
            return None
        if experiment.case.axes == self.case.axes:
            return True
        if not self.is_cheap or failure.symptom in _TOO_COSTLY_TO_TRY:
            return False if lacked_by(self.case, fault, self.signature) or Need.EMPTY in fault.cause.needs else None
        case = replace(experiment.case, axes=self.case.axes, seed=self.case.seed)
        outcome = self.tester.probe(experiment.on(case).planned(unbudgeted=True), failure)
        if outcome.status is not Status.RAN:
            return None if outcome.status is Status.UNCHECKED else False
        if lacked_by(case, fault, self.signature):  # then whatever else fails there is another fault
            return outcome.relative_of(failure) is not None
        return bool(outcome.failures)
