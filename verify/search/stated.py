"""The user's own inputs: running them as far as this machine can, and telling which faults show on them."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from verify.inputs.signature import Signature, StatedCase
from verify.model.case import Case
from verify.model.factors import Need
from verify.model.fault import Fault
from verify.model.layouts import Layout
from verify.model.outcome import Outcome, Status
from verify.model.plan import Allowance, Experiment, Extra, Fit, Plan, Question, plan_with
from verify.model.reach import Reach
from verify.model.regimes import FRESH, GIVEN, NORMAL
from verify.model.remarks import Gap, Reason, gap
from verify.model.symptoms import Check, Symptom
from verify.problem.loaded import Loaded
from verify.search.evidence import LEAST_STATED_CASES, StatedRecord
from verify.search.identity import lacked_by
from verify.search.tester import Tester

CASES = 6  # a pass needs five, and a bias six
_SECONDS, _WITNESSES_A_CASE = 20.0, 4  # nominal: dear stated cases are fewer, so that they take no more together
_STAND_IN_ELEMENTS, _LEAST_STAND_IN = 2**16, 2**6
_CHEAP_SECONDS = 0.25  # nominal, of emulation
_TOO_COSTLY_TO_TRY = (Symptom.HANG, Symptom.WRONG_ON_A_SIDE_STREAM, Symptom.WRONG_IN_A_GRAPH)


@dataclass(eq=False)
class Stated:
    tester: Tester
    loaded: Loaded
    record: StatedRecord
    is_second_look: bool = False
    workload: StatedCase | None = None
    gradients: bool = True
    is_refilled_later: bool = False  # as in a grade: many more calls will be judged, so one case will do here
    stand_in_elements: int = _STAND_IN_ELEMENTS
    outcomes: list[Outcome] = field(default_factory=list)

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
    def fit(self) -> Fit | None:
        """None if a GPU has run them, and the emulators' look gets the stand-ins alone."""
        weight, device = self.signature.weight(self.case), self.loaded.device
        if self.is_second_look:
            return Fit.WHOLE if weight <= _STAND_IN_ELEMENTS else None
        if weight <= device.large_from:
            return Fit.WHOLE
        return Fit.LARGE if weight <= device.most_judged else Fit.DRY

    @property
    def is_cheap(self) -> bool:
        is_small = self.signature.weight(self.case) <= self.loaded.device.cheap_up_to
        return is_small and all(outcome.cost <= _CHEAP_SECONDS for outcome in self.outcomes)

    @functools.cached_property
    def is_hard_to_shrink(self) -> bool:
        """Once they have failed."""
        return not self.is_cheap or self.workload is not None

    @property
    def has_run(self) -> bool:
        """In full, to a result or to a failure."""
        return self.fit in (Fit.WHOLE, Fit.LARGE) and any(each.status is Status.RAN for each in self.outcomes)

    @property
    def wanted(self) -> int:
        """How many of its cases to run. A second one shows a result that was kept from the first."""
        if self.is_refilled_later:
            return 1
        seconds = max((x.cost + _WITNESSES_A_CASE * x.readings.witness_seconds for x in self.outcomes[:1]), default=0)
        least = 1 if self.loaded.device.is_emulated else 2
        return least if self.fit is Fit.LARGE else max(min(int(_SECONDS / max(seconds, 1e-9)), CASES), least)

    @functools.cached_property
    def smallest(self) -> int:
        """The elements of the smallest case."""
        signature = self.signature
        return max(signature.blank().elements, 0 if signature.overloads[0].names else signature.example_weight)

    @property
    def has_small_cases(self) -> bool:
        return self.smallest <= self.loaded.device.large_from

    @property
    def needs_stand_ins(self) -> bool:
        return not self.has_run or (self.wanted == 1 and not self.is_refilled_later)

    def like_them(self, case: Case, turn: int) -> Case:
        fresh = case.with_args(lambda arg: arg.regime == GIVEN, regime=FRESH)
        return replace(fresh, seed=(self.loaded.options.seed or 0) * CASES % 2**31 + turn)

    def _plan(self, turn: int) -> Plan:
        plan = plan_with(Extra.REPEAT) if turn == 1 else Plan()
        if not self.loaded.is_solution:
            return plan
        if turn == 0 and not self.loaded.options.allow_torch:
            plan = plan.adding(Extra.PROVENANCE)
        return plan.adding(Allowance.OWN_WEIGHTS)

    def next_experiment(self) -> Experiment | None:
        turn, case, fit = len(self.outcomes), self.case, self.fit
        if fit is None or turn >= self.wanted or (turn and not self.has_run):
            return None
        if fit is Fit.DRY:
            return Experiment(case.with_tensors(grad=False), Plan(fit=fit, stated=True))
        plan = replace(self._plan(turn).adding(Allowance.UNBUDGETED), fit=fit, stated=True)
        if turn and self.wanted <= 2:  # the first has judged the gradients, which cost most
            case = case.with_tensors(grad=False)
        return Experiment(self.signature.resolve(self.like_them(case, turn) if turn else case), plan)

    def add(self, experiment: Experiment, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self.record.add(experiment, outcome)
        self.record.wanted = min(LEAST_STATED_CASES, self.wanted if self.has_run else CASES)

    def draw_smaller(self) -> None:
        """The latest stand-in was too dear to emulate."""
        self.stand_in_elements = max(self.stand_in_elements // 4, _LEAST_STAND_IN)

    @functools.cached_property
    def stand_ins(self) -> Iterator[Experiment]:
        """Those that have not been run."""
        return self.small_cases_like_them()

    def small_cases_like_them(self) -> Iterator[Experiment]:
        """Small cases like the stated one. Halving keeps round sizes round, and each axis stays long in one of them."""
        example = self._as_called(self.signature.example)
        if not self.has_small_cases:
            return
        kept = ["", *example.sizes]
        for turn in range(max(CASES, len(kept))):
            case, tried = self.like_them(example, turn).with_tensors(layout=Layout.CONTIGUOUS), set[Case]()
            while (small := self.signature.capped(case, self.stand_in_elements, kept[turn % len(kept)])) not in tried:
                tried.add(small)  # it is tried again if `draw_smaller` has been called meanwhile
                yield Experiment(small, self._plan(turn))
        if self.workload and self.has_run:  # its own case cannot be shrunk
            yield Experiment(example, plan_with(Allowance.UNBUDGETED))

    def accepted_small_case(self) -> Case | None:
        """One like the stated case that the kernel takes, and that is cheap to vary."""
        example = self.like_them(self._as_called(self.signature.example), 0).with_tensors(layout=Layout.CONTIGUOUS)
        follows = {name: names[0] for names in self.signature.equal_axes for name in names[1:]}
        tied = self.signature.with_ranges({}, follows)
        for case in dict.fromkeys(tied.capped(example, most) for most in (2**14, 2**17, 2**20)):
            if self.tester.run(Experiment(case, Plan(question=Question.ACCESSES))).status in (
                Status.RAN,
                Status.UNCHECKED,
            ):
                return case
        return None

    def with_other_signs(self) -> Experiment:
        """A kernel that works in place may leave the stated values as they are, as ReLU does positive ones."""
        case = self._as_called(self.signature.example)
        case = case if self.has_run and self.is_cheap else self.signature.capped(case, _STAND_IN_ELEMENTS)
        return Experiment(self.signature.resolve(case.with_tensors(regime=NORMAL)), self._plan(0))

    def gaps(self) -> Iterator[Gap]:
        if self.fit is Fit.DRY:
            yield gap(Check.VALUES, Reason.STATED_TOO_LARGE, self.case.elements)
        if not self.has_small_cases and self.loaded.options.reach is not Reach.STATED:
            yield gap(Check.VALUES, Reason.NO_SMALL_CASES, self.smallest)

    def has_what_it_needs(self, fault: Fault) -> bool:
        """Whether the stated inputs have all the factors of a fault that smaller ones have shown."""
        if fault.reach is Reach.EDGE or fault.experiment is None or Need.OTHER_WEIGHTS in fault.cause.needs:
            return False
        example = self._as_called(self.signature.example)
        if fault.experiment.case.form != example.form or lacked_by(example, fault, self.signature):
            return False
        alike = (
            self.like_them(example, 0).with_tensors(layout=Layout.CONTIGUOUS).with_sizes(fault.experiment.case.sizes)
        )
        experiment = fault.experiment.on(alike)
        if self.loaded.is_solution:
            experiment = experiment.adding(Allowance.OWN_WEIGHTS)
        return any(self.tester.shows_on_seeds(experiment, fault.failure, 3))

    def shows(self, fault: Fault) -> bool | None:
        """Whether the fault's own values, layout and dtype fail at the stated sizes too. None if that is not known."""
        experiment, failure = fault.experiment, fault.failure
        if fault.reach is Reach.STATED:
            return None if fault.presumed else True
        if experiment is None or not self.has_run or self.signature.full_size or not fault.refined:
            return None
        if experiment.case.axes == self.case.axes:
            return True
        if not self.is_cheap or failure.symptom in _TOO_COSTLY_TO_TRY:
            return False if lacked_by(self.case, fault, self.signature) or Need.EMPTY in fault.cause.needs else None
        case = replace(experiment.case, axes=self.case.axes, seed=self.case.seed)
        outcome = self.tester.probe(experiment.on(case).adding(Allowance.UNBUDGETED), failure)
        if outcome.status is not Status.RAN:
            return None if outcome.status is Status.UNCHECKED else False
        if lacked_by(case, fault, self.signature):  # then whatever else fails there is another fault
            return outcome.relative_of(failure) is not None
        return bool(outcome.failures)
