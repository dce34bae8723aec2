"""The search: saved cases, the example, the fixed list, then drawn cases, moving past each fault that it finds."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from verify.checks.special_values import without_special_values
from verify.inputs.drawing import examples_of
from verify.inputs.fixed_list import aligned_cases, around_constants, constants_of, fixed_list, is_long_tie
from verify.inputs.ranges import SizeRange
from verify.inputs.strategies import experiments
from verify.model.factors import Factor, Need
from verify.model.failure import Failure
from verify.model.fault import Fault
from verify.model.options import DEFAULT_EXAMPLES, DEFAULT_TIMEOUT
from verify.model.outcome import LARGE_FROM, Outcome, Status
from verify.model.plan import Experiment, Haste
from verify.model.reach import Reach
from verify.model.remarks import Reason, gap, remark
from verify.model.symptoms import Check, Symptom
from verify.problem.loaded import Loaded
from verify.search.ids import accepted_by
from verify.search.narrowing import accepted_sizes
from verify.search.reach import made_ordinary
from verify.search.stated import Stated
from verify.search.tally import Tally
from verify.search.tester import Tester
from verify.search.triage import Sighting, Triage, may_be_behind
from verify.workers.runner import Runner

MAX_ELEMENTS = 2**15  # of an ordinary case; the fixed list holds longer ones
_MOST_LISTED, _LEAST_DRAWN = 420, 25
_MOST_AFTER_A_REFUSAL = 2**21 + 2**18  # 70,001 rows of 32
_LEAST_CAP = 2**10
_COSTLY_SECONDS = 0.25  # nominal, of emulation: past this, later cases are drawn smaller
_MOST_UNJUDGED = 80  # cases in a row
_MOST_COSTLY_REPEATS = 3
_MOST_DETOURS = 5  # around known faults and refusals, from one case
_AFTER_A_HANG = 1 / 10  # of the timeout, for each later case
_OVER_MANY_CALLS = (Check.STATE, Check.RACES, Check.RANDOM)
_AFTER_A_FINDING = 20  # drawn cases that follow the fixed list once the verdict is settled


class Explorer:
    def __init__(
        self,
        runner: Runner,
        loaded: Loaded,
        show: Callable[["Explorer"], None],
        on_change: Callable[["Explorer"], None] = lambda explorer: None,
        is_second_look: bool = False,
    ) -> None:
        """`show` is called before each run, and `on_change` whenever `faults` has news."""
        assert loaded.signature is not None
        self.loaded, self.signature, self.options = loaded, loaded.signature, loaded.options
        self.wanted = self.options.examples or DEFAULT_EXAMPLES
        self.tester = Tester(runner, self.signature, self.options.timeout or DEFAULT_TIMEOUT, lambda: show(self))
        self.tally = Tally()
        self.triage = Triage(
            self.tester, frozenset(self.options.skip), bool(self.options.strict), lambda: on_change(self)
        )
        first, *further = [Stated(self.tester, loaded, is_second_look, x) for x in self.signature.workloads or [None]]
        self.stated, self.further_stated = first if self.signature.example else None, further
        self.launches_nothing = False  # a solution that must: it cannot pass, and has no kernel to search
        self._first_outcomes: list[Outcome] = []
        self._max_elements, self._unjudged_in_a_row, self._costly_repeats = MAX_ELEMENTS, 0, 0

    @property
    def ran(self) -> int:
        return len(self.tally.judged)

    @property
    def stuck(self) -> bool:
        """More cases would only repeat what is known, each at the price of a new worker or for no result."""
        repeats = max(self._costly_repeats, self.triage.polluted)
        is_futile = self.triage.never_compiles or self.launches_nothing
        return is_futile or self._unjudged_in_a_row >= _MOST_UNJUDGED or repeats >= _MOST_COSTLY_REPEATS

    @property
    def done(self) -> bool:
        return self.ran >= self.wanted or self.stuck

    @property
    def keeps_to_the_stated(self) -> bool:
        return self.options.reach is Reach.STATED or (self.stated is not None and not self.stated.has_small_cases)

    def faults(self) -> list[Fault]:
        """Those within the reach that was asked for, the one that is being refined among them."""
        faults = [*self.triage.found, *filter(None, [self.triage.awaited or self.triage.pending])]
        return [fault for fault in faults if fault.reach.is_within(self.options.reach)]

    @property
    def has_failed(self) -> bool:
        return None in accepted_by(self.faults(), self.options.accept, self.loaded.mode)

    def _prepared(self, experiment: Experiment) -> Experiment | None:
        case = experiment.case
        if Check.SPECIAL_VALUES in self.options.skip:
            case = without_special_values(case)
        if Check.GRADIENTS in self.options.skip:
            case = case.with_tensors(grad=False)
        if self.options.fixed_shapes:
            experiment = experiment.planned(unbudgeted=True)
        avoided = [
            factor
            for known in self.triage.known
            for factor in known.cause.factors
            if known.costly or factor.need is Need.TF32
        ]
        experiment = self.signature.cured(experiment.on(self.signature.resolve(case)), avoided)
        return made_ordinary(experiment, self.signature) if self.options.reach is Reach.ORDINARY else experiment

    def _fails_when_small(self, experiment: Experiment) -> bool:
        """A large case stands only for a fault that takes its size."""
        small = self.signature.capped(experiment.case, MAX_ELEMENTS)
        return small.elements <= LARGE_FROM["cpu"] and bool(self.explore(Experiment(small)).failures)

    def _haste(self, experiment: Experiment) -> Haste:
        if not self.triage.found or experiment.plan.stated:
            return Haste.NONE
        return Haste.GLANCE if self.triage.is_hopeless(Sighting(experiment, Failure(Symptom.WRONG))) else Haste.SOME

    def _run(self, experiment: Experiment, is_main: bool) -> Outcome:
        has_hung = any(fault.failure.symptom is Symptom.HANG for fault in self.triage.found)
        experiment = experiment.planned(resolution=self.tally.resolutions.wants(experiment))
        outcome = self.tester.run(experiment, haste=self._haste(experiment), patience=_AFTER_A_HANG if has_hung else 1)
        self.tally.add(experiment, outcome)
        self._first_outcomes += [outcome][: _MOST_LISTED - len(self._first_outcomes)]
        if is_main:
            self.tally.require(outcome)
        self._unjudged_in_a_row = 0 if outcome.status is Status.RAN else self._unjudged_in_a_row + 1
        if has_hung and any(failure.symptom is Symptom.HANG for failure in outcome.failures):
            self._costly_repeats += 1
            return Outcome(Status.UNCHECKED)
        return outcome

    def _examined(self, experiment: Experiment, outcome: Outcome) -> list[Factor]:
        """Hand each failure to triage. Returns the factors that may be behind them."""
        refusal, cures = outcome.status is Status.REFUSED, []
        for failure in outcome.failures:
            hangs = failure.symptom is Symptom.HANG
            sighting = Sighting(experiment, failure, refusal, outcome.fatal or hangs, experiment.plan.stated, self.ran)
            if sighting.costly and self.triage.is_hopeless(sighting):
                self._costly_repeats += 1
            self.triage.examine(sighting)
            cures += self.triage.cures_for(sighting)
            if hangs and self.triage.is_hopeless(replace(sighting, stated=False)):
                self._costly_repeats = _MOST_COSTLY_REPEATS
        return cures

    def _detour(self, experiment: Experiment, cures: list[Factor], refusal: bool) -> Experiment | None:
        """The nearest experiment without these factors, if there is one that is worth its cost."""
        signature, case = self.signature, experiment.case
        if (nearest := signature.cured(experiment, cures)) == experiment:
            return None
        # What a kernel refuses leaves its other axes worth their length. Past a fault, small cases will do.
        most = self._max_elements // 8
        if refusal:
            most = max(case.elements, self._max_elements, min(64 * case.longest_axis, _MOST_AFTER_A_REFUSAL))
        nearest = signature.cured(nearest.on(signature.capped(nearest.case, most)), cures)
        return nearest if nearest.case.elements <= 64 * max(most, signature.blank(case.form).elements) else None

    def explore(self, experiment: Experiment, is_main: bool = False) -> Outcome:
        """Run a case. If it is refused or fails for a known reason, run the nearest one that avoids that reason.

        `is_main` says that a pass needs the kernels which it launches judged.
        """
        outcomes: list[Outcome] = []
        current = self._prepared(experiment)
        while current is not None and len(outcomes) < _MOST_DETOURS:
            outcomes.append(outcome := self._run(current, is_main))
            if current.plan.large and outcome.failures and self._fails_when_small(current):
                break
            cures = self._examined(current, outcome)
            if outcome.fatal and outcome.status is Status.UNCHECKED:  # such as a compile that ran out of time
                self._max_elements = max(self._max_elements // 8, _LEAST_CAP)
            if self.ran >= self.wanted:
                break
            current = self._detour(current, cures, refusal=outcome.status is Status.REFUSED)
        return outcomes[0] if outcomes else Outcome(Status.DROPPED)

    def explore_all(self, listed: Iterable[Experiment]) -> None:
        for experiment in listed:
            if self.done:
                return
            self.explore(experiment)

    def _drawn(self, seed: int) -> Iterator[Experiment]:
        settled = self.has_failed and self.options.examples is None
        for batch in range(1 if settled else 4):
            count = _AFTER_A_FINDING if settled else self.wanted - self.ran
            # Hypothesis starts with its simplest examples, which the fixed list has covered.
            drawn = examples_of(experiments(self.signature, MAX_ELEMENTS), min(count, 2000) + 10, seed * 4 + batch)
            for experiment in drawn[min(10, len(drawn) // 2) :]:
                yield experiment.on(self.signature.capped(experiment.case, self._max_elements))

    def _can_add_something(self, experiment: Experiment) -> bool:
        if experiment.is_large_backward:  # it starts with the huge forward pass, and would repeat its fault or refusal
            stopped = any(known.experiment and known.experiment.plan.large for known in self.triage.known)
            return self.tally.differentiated and not stopped
        if is_long_tie(experiment.case):
            return self.tally.picks
        return experiment.case.has_plain_upstream or not self.tally.lacks_backward

    def _bring_nearer(self, stated: Stated, matches: Callable[[Fault], bool], presumed: bool) -> bool:
        """Faults of small cases become stated ones, if the stated inputs have all that they need. Did any?"""
        before = self.triage.found
        nearer = [each for each in before if each.reach is not Reach.STATED and matches(each)]
        nearer = [each for each in nearer if stated.has_what_it_needs(each)]
        self.triage.found = [replace(x, reach=Reach.STATED, presumed=presumed) if x in nearer else x for x in before]
        self.triage.known += [fault for fault in self.triage.found if fault not in before]
        self.triage.on_change()
        return bool(nearer)

    def _explore_stand_ins(self, stated: Stated, until_one_fails: bool = False) -> None:
        for experiment in stated.stand_ins():
            if self.stuck:
                return
            outcome = self.explore(experiment)
            if outcome.status is Status.RAN and not outcome.failures and stated.needs_stand_ins:
                stated.judged.add(outcome.readings.digest)
            if outcome.status is Status.RAN and outcome.failures and until_one_fails:
                return

    def _examine_stated(self, stated: Stated, experiment: Experiment, outcome: Outcome) -> None:
        """A large case is dear to shrink, so its fault is first sought in small ones."""
        first = Sighting(experiment, outcome.failures[0], stated=True, after_cases=self.ran)
        is_hard_to_shrink = not stated.is_cheap or stated.workload is not None
        if outcome.status is Status.RAN and is_hard_to_shrink and not self.triage.is_hopeless(first):
            self.triage.awaited = first.fault
            self.triage.on_change()
            self._explore_stand_ins(stated, until_one_fails=True)
            is_explained = self._bring_nearer(stated, lambda x: may_be_behind(x.failure, first.failure), presumed=False)
            self.triage.awaited = None
            if is_explained:
                outcome = replace(outcome, failures=outcome.failures[1:])
        self._examined(experiment, outcome)
        self.triage.on_change()

    def _explore_stated(self, stated: Stated, thoroughly: bool) -> None:
        while not self.stuck and (experiment := stated.next_experiment()):
            outcome = self._run(experiment, is_main=True)
            if outcome.status is Status.REFUSED and experiment.case.wants_gradients:  # the user may ask for none
                stated.gradients = False
                continue
            stated.add(experiment, outcome)
            if outcome.failures:
                self._examine_stated(stated, experiment, outcome)
            if (outcome.failures and self.has_failed) or not (
                thoroughly or (stated.is_cheap and stated is self.stated and not self.options.examples)
            ):
                return

    def _open_with_stated(self, stated: Stated) -> None:
        self._explore_stated(stated, thoroughly=self.keeps_to_the_stated)
        if stated.needs_stand_ins and not self.has_failed:
            self._explore_stand_ins(stated)
        for further in self.further_stated:
            if not self.has_failed:
                self._explore_stated(further, thoroughly=False)
        if self.loaded.is_solution and not self.tally.own_stores and not self.has_failed and stated.has_small_cases:
            self.explore(stated.with_other_signs())
        if self.loaded.is_solution and not self.options.allow_torch and not stated.is_second_look:
            self.launches_nothing = self.ran > 0 and not self.tally.any_launch
        self.wanted += max(self.ran - 1, 0)  # all but one of these come on top of the search

    def open(self, saved: Iterable[Experiment]) -> None:
        """Everything that does not depend on luck."""
        if self.stated:
            self._open_with_stated(self.stated)
        if self.keeps_to_the_stated:
            return
        if self.stated and not self.options.strict and not self.stuck and not self.stated.is_second_look:
            self._learn_from_refusals(self.stated)
        self.explore_all(each.planned(stated=False) for each in saved if self.can_vary(each))
        self._explore_the_list()

    def _narrow(self, ranges: Mapping[str, SizeRange], follows: Mapping[str, str] | None = None) -> None:
        self.signature = self.tester.signature = self.signature.with_ranges(ranges, follows)

    def _learn_from_refusals(self, stated: Stated) -> None:
        if any(outcome.status is Status.REFUSED or outcome.fatal for outcome in stated.outcomes):
            return
        if case := stated.accepted_small_case():
            ranges, follows = accepted_sizes(self.tester, case)
            self._narrow(ranges, follows)
            notes = [remark(Reason.REFUSED_SIZES, *each) for each in (*ranges.items(), *follows.items())]
            self.tally.notes.update(dict.fromkeys(notes))

    def _fall_back_on_the_example(self, stated: Stated) -> None:
        """Where inference has freed what the kernel or the reference does not take after all."""
        turned_down = self.tally.statuses[Status.REFUSED] + self.tally.statuses[Status.DROPPED]
        is_settled = self.triage.found or self.launches_nothing
        if turned_down <= self.ran or not stated.was_judged or self.signature.full_size or is_settled:
            return
        example = stated.workload.like if stated.workload else stated.case
        self._narrow({name: SizeRange(size, size) for name, size in example.axes})
        self.tally.gaps[gap(Check.VALUES, Reason.ONLY_THE_EXAMPLES_SIZES)] = None
        self._unjudged_in_a_row, self.wanted = 0, min(self.wanted, self.ran + 2 * _LEAST_DRAWN + _AFTER_A_FINDING)
        self.explore_all(self._drawn((self.options.seed or 0) + 1))

    def _explore_the_list(self) -> None:
        signature, seed, mode = self.signature, self.options.seed or 0, self.loaded.mode
        # Unless a count is asked for, a kernel with many arguments or forms gets its whole list.
        most = _MOST_LISTED if self.options.examples is None else max(self.wanted * 7 // 8, 1)
        listed = fixed_list(signature, MAX_ELEMENTS, most, huge=mode == "gpu")
        if self.options.examples is None:
            self.wanted = max(self.wanted, len(listed) + _LEAST_DRAWN)
        main = [] if self.stated else aligned_cases(signature, MAX_ELEMENTS)
        for index, each in enumerate(listed):
            if not self.done and self._can_add_something(each):
                self.explore(each.on(replace(each.case, seed=(seed * 1009 + index) % 2**31)), each.case in main)
        around = around_constants(signature, constants_of(self._first_outcomes))
        if self.options.examples is None:
            self.wanted = max(self.wanted, len(listed) + len(around) + _LEAST_DRAWN)
        self.explore_all(around)

    def open_with_what_users_call(self) -> None:
        """For a search that has no fixed list: a pass needs these cases all the same."""
        if self.stated:
            self._open_with_stated(self.stated)
        for case in () if self.stated else aligned_cases(self.signature, MAX_ELEMENTS):
            self.explore(Experiment(case), is_main=True)

    def can_vary(self, saved: Experiment) -> bool:
        case, signature = saved.case, self.signature
        return signature.fits(case) and case.form < signature.forms and case.dtype in signature.dtypes

    def search(self, saved: Iterable[Experiment]) -> None:
        self.open(saved)
        for experiment in () if self.done or self.keeps_to_the_stated else self._drawn(self.options.seed or 0):
            if self.explore(experiment).cost > _COSTLY_SECONDS:
                self._max_elements = max(self._max_elements // 2, _LEAST_CAP)
            if self.done:
                break
        if self.stated and not self.keeps_to_the_stated and self.ran < min(2 * _LEAST_DRAWN, self.wanted):
            self._fall_back_on_the_example(self.stated)
        self.close()

    def close(self) -> None:
        for experiment in self.tally.biased_cases():  # a bias shows only over many cases
            for failure in self.tester.run(experiment).failures:
                is_known = any(fault.failure.symptom is Symptom.BIAS for fault in self.triage.found)
                if failure.symptom is Symptom.BIAS and not is_known:
                    self.triage.examine(
                        Sighting(experiment, failure, stated=experiment.plan.stated, after_cases=self.ran)
                    )
        for further in self.further_stated:
            if further.outcomes and not further.was_judged:
                self._close_with_stated(further)
        if self.stated:
            self._close_with_stated(self.stated)

    def _close_with_stated(self, stated: Stated) -> None:
        if stated.was_judged:
            if any(x.reach is Reach.ORDINARY and x.failure.check in _OVER_MANY_CALLS for x in self.triage.found):
                self._explore_stated(stated, thoroughly=True)
        elif stated.is_second_look:  # the GPU's guard pages have had their say on bounds
            self._bring_nearer(stated, lambda fault: fault.failure.check is Check.RACES, presumed=True)
        elif not any(outcome.failures for outcome in stated.outcomes):
            self._bring_nearer(stated, lambda fault: not fault.refusal, presumed=True)
        self.triage.found = [replace(fault, at_stated_shape=stated.shows(fault)) for fault in self.triage.found]
