"""Runs cases and notes their failures. Those are explained afterwards, and the search then goes around each fault."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from verify.checks.special_values import without_special_values
from verify.inputs.ranges import SizeRange
from verify.model.factors import Factor, Need
from verify.model.failure import Failure
from verify.model.fault import Fault
from verify.model.options import DEFAULT_EXAMPLES, DEFAULT_TIMEOUT
from verify.model.outcome import Outcome, Status
from verify.model.plan import Allowance, Experiment, Extra, Haste, Question
from verify.model.reach import Reach
from verify.model.remarks import Reason, Remark, remark
from verify.model.symptoms import Check, Symptom
from verify.problem.loaded import Loaded
from verify.search.evidence import Evidence, StatedRecord
from verify.search.identity import is_marginal
from verify.search.ids import accepted_by
from verify.search.reach import made_ordinary
from verify.search.sighting import Sighting
from verify.search.stated import Stated
from verify.search.tally import Tally
from verify.search.tester import Tester
from verify.search.triage import Triage
from verify.workers.runner import Runner

MAX_ELEMENTS = 2**15  # of an ordinary case; the fixed list holds longer ones
_LEAST_CAP = 2**10
_MOST_AFTER_A_REFUSAL = 2**21 + 2**18  # 70,001 rows of 32
_MOST_DETOURS = 5  # around known faults and refusals, from one case
_MOST_UNJUDGED = 80  # cases, before any is judged
_MOST_COSTLY_REPEATS, _MOST_IF_ACCEPTED = 3, 30  # of a known fault that takes a new worker each time
_AFTER_A_HANG = 1 / 10  # of the timeout, for each later case
_TRACED, _MARGINAL = 3, 8  # wrong results, after which further ones get less effort
_EXPLAINED_AT_ONCE = (Symptom.HANG, Symptom.COMPILE_ERROR)  # each further case may take as long again
_EXPLAIN_FROM = 1 / 2  # of the time that the user gave


class Explorer:
    def __init__(
        self,
        runner: Runner,
        loaded: Loaded,
        on_run: Callable[[], None] = lambda: None,
        on_change: Callable[[], None] = lambda: None,
        is_second_look: bool = False,
    ) -> None:
        """`on_change` is called whenever `faults` may have news."""
        assert loaded.signature is not None
        self.loaded, self.signature, self.options = loaded, loaded.signature, loaded.options
        self.is_second_look = is_second_look
        self.wanted = self.options.examples or DEFAULT_EXAMPLES
        self.tester = Tester(runner, self.signature, self.options.timeout or DEFAULT_TIMEOUT, on_run)
        self.evidence, self.tally = Evidence(), Tally()
        self.triage = Triage(self.tester, frozenset(self.options.skip), bool(self.options.strict), on_change)
        workloads = self.signature.workloads or ([None] if self.signature.example else [])
        self.stated = [
            Stated(self.tester, loaded, self.evidence.stated.setdefault(place, StatedRecord()), is_second_look, each)
            for place, each in enumerate(workloads)
        ]
        self.stopped: Remark | None = None  # why further cases would be of no use
        self.max_elements = MAX_ELEMENTS  # of a drawn case
        self._tried: set[Experiment] = set()
        self._costly_repeats = self._wrong_results = self._marginal_results = 0
        self._is_explaining = False

    @property
    def ran(self) -> int:
        return len(self.tally.cases)

    @property
    def keeps_to_the_stated(self) -> bool:
        return self.options.reach is Reach.STATED or any(not each.has_small_cases for each in self.stated[:1])

    def faults(self) -> list[Fault]:
        """Those within the reach that was asked for, with any that are yet to be explained."""
        faults = [*self.triage.found, *self.triage.unexplained()]
        return [fault for fault in faults if fault.reach.is_within(self.options.reach)]

    @property
    def has_failed(self) -> bool:
        """No failure is accepted until it has been explained."""
        return None in accepted_by(self.faults(), self.options.accept, self.loaded.mode)

    @property
    def _verdict_is_settled(self) -> bool:
        faults = [fault for fault in self.faults() if fault.refined or not self.options.accept]
        return None in accepted_by(faults, self.options.accept, self.loaded.mode)

    def stop(self, why: Remark) -> None:
        self.stopped = self.stopped or why

    def narrow(self, ranges: Mapping[str, SizeRange], follows: Mapping[str, str] | None = None) -> None:
        self.signature = self.tester.signature = self.signature.with_ranges(ranges, follows)

    def draw_smaller(self, by: int) -> None:
        self.max_elements = max(self.max_elements // by, _LEAST_CAP)

    def _prepared(self, experiment: Experiment) -> Experiment | None:
        """As the options ask, and clear of the known faults that are dear to meet. None if that leaves nothing."""
        case = experiment.case
        if Check.SPECIAL_VALUES in self.options.skip:
            case = without_special_values(case)
        if Check.GRADIENTS in self.options.skip:
            case = case.with_tensors(grad=False)
        if self.options.fixed_shapes:
            experiment = experiment.adding(Allowance.UNBUDGETED)
        avoided = [
            each for known in self.triage.known for each in known.cures if known.costly or each.need is Need.TF32
        ]
        experiment = self.signature.cured(experiment.on(self.signature.resolve(case)), avoided)
        return made_ordinary(experiment, self.signature) if self.options.reach is Reach.ORDINARY else experiment

    def _haste(self, experiment: Experiment) -> Haste:
        if experiment.plan.stated or not self._verdict_is_settled:
            return Haste.NONE
        is_known = self.triage.is_known(Sighting(experiment, Failure(Symptom.WRONG)))
        return Haste.MOST if is_known or self._marginal_results >= _MARGINAL else Haste.SOME

    def run(self, experiment: Experiment, is_main: bool = False, haste: Haste = Haste.NONE) -> Outcome:
        """Add one case to the evidence. `is_main` says that a pass needs the kernels which it launches judged."""
        asked = experiment.adding(Extra.RESOLUTION) if self.evidence.resolutions.wants(experiment) else experiment
        if haste is not Haste.NONE and self._wrong_results >= _TRACED and asked.plan.question is Question.WHY:
            asked = asked.planned(question=Question.WHETHER)
        has_hung = any(fault.failure.symptom is Symptom.HANG for fault in self.triage.found)
        outcome = self.tester.run(asked, haste=haste, patience=_AFTER_A_HANG if has_hung else 1)
        if is_main or not self.evidence.runs:
            self.evidence.add_to_the_main_path(outcome)
        self.evidence.add(asked, outcome)
        self.tally.add(asked, outcome)
        self._tried.add(_whatever_the_seed(experiment))
        if not self.tally.cases and self.evidence.runs.total() >= _MOST_UNJUDGED:
            self.stop(remark(Reason.NOTHING_RUNS))
        if outcome.fatal and outcome.status is Status.UNCHECKED:  # such as a compile that ran out of time
            self.draw_smaller(8)
        if has_hung and any(failure.symptom is Symptom.HANG for failure in outcome.failures):
            self._note_a_costly_repeat()
            return Outcome(Status.UNCHECKED)
        return outcome

    def _note_a_costly_repeat(self) -> None:
        self._costly_repeats += 1
        if self._costly_repeats >= (_MOST_COSTLY_REPEATS if self._verdict_is_settled else _MOST_IF_ACCEPTED):
            self.stop(remark(Reason.FAULT_IN_THE_WAY))

    def note(self, experiment: Experiment, outcome: Outcome, **details: object) -> None:
        """Keep each failure for `explain`. `details` are fields of a `Sighting`."""
        for failure in outcome.failures:
            sighting = Sighting(
                experiment,
                failure,
                refusal=outcome.status is Status.REFUSED,
                costly=outcome.fatal or failure.symptom is Symptom.HANG,
                after_cases=self.ran,
                history=tuple(self.tester.runner.history[:-1]),
            )
            self._wrong_results += failure.mismatch is not None
            self._marginal_results += is_marginal(failure)
            self.triage.add(replace(sighting, **details))  # type: ignore[arg-type]
        is_costly = outcome.fatal or any(failure.symptom in _EXPLAINED_AT_ONCE for failure in outcome.failures)
        if is_costly or self.tester.share_of_time_used >= _EXPLAIN_FROM:
            self.explain()

    def _around_a_refusal(self, experiment: Experiment, refusal: Failure) -> Experiment | None:
        """Refusals say which inputs there are to search, so they are explained at once."""
        sighting = Sighting(experiment, refusal, refusal=True, after_cases=self.ran)
        signature, case = self.signature, experiment.case
        cured = signature.cured(experiment, self.triage.cures_for(sighting))
        if not self.triage.is_known(sighting) and (cured == experiment or self.tester.shows(cured, refusal)):
            self.triage.examine(replace(sighting, experiment=cured))
        cures: list[Factor] = self.triage.cures_for(sighting)
        if (nearest := signature.cured(experiment, cures)) == experiment:
            return None
        # What a kernel refuses leaves its other axes worth their length.
        most = max(case.elements, self.max_elements, min(64 * case.longest_axis, _MOST_AFTER_A_REFUSAL))
        nearest = signature.cured(nearest.on(signature.capped(nearest.case, most)), cures)
        return nearest if nearest.case.elements <= 64 * max(most, signature.blank(case.form).elements) else None

    def explore(
        self, experiment: Experiment, is_main: bool = False, is_sure: bool = False, **details: object
    ) -> Outcome:
        """Run a case, or if it is refused, the nearest one that is not. Returns the first outcome."""
        outcomes: list[Outcome] = []
        current = self._prepared(experiment)
        while current is not None and len(outcomes) < _MOST_DETOURS:
            haste = Haste.NONE if is_sure else self._haste(current)
            outcomes.append(outcome := self.run(current, is_main, haste))
            if outcome.status is not Status.REFUSED:
                self.note(current, outcome, in_haste=haste is not Haste.NONE, **details)
                break
            current = self._around_a_refusal(current, outcome.failures[0]) if outcome.failures else None
        return outcomes[0] if outcomes else Outcome(Status.DROPPED)

    def explore_all(self, experiments: Iterable[Experiment]) -> None:
        for experiment in experiments:
            if self.stopped:
                return
            self.explore(experiment)

    def _go_around(self, sighting: Sighting, detour: Experiment) -> None:
        """What still fails with no known factor in it is another fault."""
        is_new = _whatever_the_seed(detour) not in self._tried and sighting.detours < _MOST_DETOURS
        is_small = detour.case.elements <= 64 * max(sighting.experiment.case.elements, self.max_elements)
        if is_new and is_small and not self.stopped:
            self.explore(detour, detours=sighting.detours + 1, is_drawn=sighting.is_drawn)

    def _fails_when_small(self, experiment: Experiment) -> bool:
        """A large case stands only for a fault that takes its size."""
        small = self.signature.capped(experiment.case, MAX_ELEMENTS)
        return (
            small.elements <= 256 * MAX_ELEMENTS
            and small != experiment.case
            and bool(self.explore(Experiment(small)).failures)
        )

    def _follow_up(self, sighting: Sighting) -> None:
        experiment, triage = sighting.experiment, self.triage
        detour = self.signature.cured(experiment, triage.cures_for(sighting))
        is_long = (
            experiment.case.elements > MAX_ELEMENTS and detour == experiment and triage.has_found_its_like(sighting)
        )
        if sighting.stated:
            triage.examine_stated(sighting)
        elif sighting.failure.rule and self.options.reach is not Reach.EDGE:
            return  # it lies beyond the reach that was asked for
        elif (experiment.plan.is_large or is_long) and self._fails_when_small(experiment):
            return
        elif detour != experiment:
            self._go_around(sighting, detour)
        elif triage.is_known(sighting):
            if sighting.costly:
                self._note_a_costly_repeat()
        elif triage.is_an_ordinary_fault_in_disguise(sighting):
            return
        elif sighting.is_unsure:
            self.explore(experiment, is_sure=True, detours=sighting.detours, is_drawn=sighting.is_drawn)
        elif triage.examine(sighting) and sighting.detours < _MOST_DETOURS:
            triage.add(replace(sighting, detours=sighting.detours + 1))  # it may hold a further fault

    def explain(self) -> None:
        """Shrink and explain what has failed, the nearest first."""
        if self._is_explaining:
            return
        self._is_explaining = True
        while sighting := self.triage.nearest():
            self._follow_up(sighting)
            self.triage.remove(sighting)
            if self.triage.obstacle:
                self.stop(self.triage.obstacle)
        self._is_explaining = False


def _whatever_the_seed(experiment: Experiment) -> Experiment:
    return experiment.on(replace(experiment.case, seed=0))
