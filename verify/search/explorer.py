"""The search: saved cases, the example, the fixed list, then drawn cases, moving past each fault that it finds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from verify.cases.case import Case
from verify.cases.drawing import examples_of
from verify.cases.plan import opening_cases
from verify.cases.regimes import NON_FINITE
from verify.cases.strategies import cases
from verify.checks.outcome import ORACLE_ELEMENTS, Outcome
from verify.runner.supervisor import Runner
from verify.runner.target import DEFAULT_EXAMPLES, DEFAULT_TIMEOUT, Description
from verify.search.factors import cured
from verify.search.results import Found
from verify.search.stated import Stated
from verify.search.tally import Tally
from verify.search.tester import Tester
from verify.search.triage import Triage

MAX_ELEMENTS = 2**15  # of an ordinary case; the fixed list holds longer ones
_MOST_LISTED, _LEAST_DRAWN = 350, 25
_MOST_AFTER_A_REFUSAL = 2**21 + 2**18  # 70,001 rows of 32
_LEAST_CAP = 2**10
_DEAR = 0.25  # nominal seconds of emulation, above which later cases are drawn smaller
_GIVE_UP = 80  # cases in a row that yield nothing
_AFTER_A_FINDING = 20  # drawn cases that follow the fixed list once the verdict is settled


class Explorer:
    def __init__(self, runner: Runner, description: Description, show: Callable[["Explorer"], None]) -> None:
        assert description.signature is not None
        self.description, self.signature, self.options = description, description.signature, description.options
        self.wanted = self.options.examples or DEFAULT_EXAMPLES
        self.tester = Tester(runner, self.signature, self.options.timeout or DEFAULT_TIMEOUT, lambda: show(self))
        self.tally = Tally()
        self.triage = Triage(self.tester, frozenset(self.options.skip), self.options.strict)
        self._max_elements, self._barren, self._costly = MAX_ELEMENTS, 0, 0
        example = self.signature.example
        self._stated = Stated(self.tester, example, description.mode) if example else None

    @property
    def ran(self) -> int:
        return self.tally.statuses["ran"]

    @property
    def stuck(self) -> bool:
        """More cases would only repeat what is known, each at the price of a new worker or for no result."""
        return self._barren >= _GIVE_UP or self._costly >= 3 or self.triage.polluted >= 3

    def _prepared(self, case: Case) -> Case:
        if "special-values" in self.options.skip:
            case = replace(case.with_args(lambda arg: arg.regime in NON_FINITE, regime="normal"), untied=True)
        if "gradients" in self.options.skip:
            case = case.with_tensors(grad=False)
        if self.options.fixed_shapes:
            case = replace(case, probes=(*case.probes, "whole"))
        dear = [factor for known in self.triage.known if known.costly for factor in known.factors]
        return cured(self.signature, self.signature.resolve(case), dear)

    def _fails_when_small(self, case: Case) -> bool:
        """A huge case is judged only roughly, so it stands only for a fault that takes its size."""
        small = self.signature.capped(replace(case, probes=()), MAX_ELEMENTS)
        return small.elements <= ORACLE_ELEMENTS["cpu"] and bool(self.explore(small).failures)

    def explore(self, case: Case) -> Outcome:
        """Run a case. If it is refused or fails for a known reason, run the nearest one that avoids that reason."""
        case, first = self._prepared(case), None
        for _ in range(5):
            outcome = self.tester.run(case, hasty=bool(self.triage.found))
            first = first or outcome
            self.tally.add(case, outcome)
            self._barren = 0 if outcome.status == "ran" else self._barren + 1
            if "huge" in case.probes and outcome.failures and self._fails_when_small(case):
                break
            refusal, cures = outcome.status == "refused", []
            for failure in outcome.failures:
                costly = outcome.fatal or failure.kind == "hang"
                if costly and self.triage.is_hopeless(case, failure):
                    self._costly += 3 if failure.kind == "hang" else 1
                self.triage.examine(case, failure, refusal=refusal, costly=costly, count=self.ran)
                cures += self.triage.cures_for(failure, refusal)
                if failure.kind == "hang" and self.triage.is_hopeless(case, failure):
                    self._costly = 3
            if outcome.fatal and outcome.status == "unchecked":  # such as a compile that ran out of time
                self._max_elements = max(self._max_elements // 8, _LEAST_CAP)
            nearest = cured(self.signature, case, cures)
            if nearest == case or self.ran >= self.wanted:
                break
            # What a kernel refuses leaves its other axes worth their length. Past a fault, small cases will do.
            longest = max(case.sizes.values(), default=0)
            room = max(case.elements, self._max_elements, min(64 * longest, _MOST_AFTER_A_REFUSAL))
            most = room if refusal else self._max_elements // 8
            case = cured(self.signature, self.signature.capped(nearest, most), cures)
            if case.elements > 64 * max(most, self.signature.blank(case.form).elements):
                break
        assert first is not None
        return first

    def explore_all(self, listed: Iterable[Case]) -> None:
        for case in listed:
            if self.ran >= self.wanted or self.stuck:
                return
            self.explore(case)

    def _drawn(self, seed: int) -> Iterator[Case]:
        settled = bool(self.triage.found) and self.options.examples is None
        for batch in range(1 if settled else 4):
            count = _AFTER_A_FINDING if settled else self.wanted - self.ran
            # Hypothesis starts with its simplest examples, which the fixed list has covered.
            drawn = examples_of(cases(self.signature, MAX_ELEMENTS), min(count, 2000) + 10, seed * 4 + batch)
            yield from (self.signature.capped(case, self._max_elements) for case in drawn[min(10, len(drawn) // 2) :])

    def _can_add_something(self, case: Case) -> bool:
        if case.is_huge_backward:  # it starts with the huge forward pass, and would repeat its fault or refusal
            stopped = any("huge" in known.case.probes for known in self.triage.known)
            return bool(self.tally.sums["differentiated"]) and not stopped
        return case.upstream == ("contiguous",) or not self.tally.lacks_backward

    def open(self, saved: Iterable[Case]) -> None:
        """Everything that does not depend on luck."""
        signature, seed, mode = self.signature, self.options.seed or 0, self.description.mode
        self.explore_all(case for case in saved if signature.fits(case) and case.dtype in signature.dtypes)
        if self._stated and (example := self._stated.case(self.tally)):
            self._stated.outcome = self.explore(example)
        least = max(signature.blank().elements, 0 if signature.calls[0].names else signature.example_weight)
        if self._stated and least > ORACLE_ELEMENTS[mode]:
            self._barren = _GIVE_UP
        # Unless a count is asked for, a kernel with many arguments or forms gets its whole list.
        most = _MOST_LISTED if self.options.examples is None else max(self.wanted * 7 // 8, 1)
        listed = opening_cases(signature, MAX_ELEMENTS, most, huge=mode == "gpu")
        if self.options.examples is None:
            self.wanted = max(self.wanted, len(listed) + _LEAST_DRAWN)
        seeded = (replace(case, seed=(seed * 1009 + index) % 2**31) for index, case in enumerate(listed))
        self.explore_all(filter(self._can_add_something, seeded))

    def search(self, saved: Iterable[Case]) -> None:
        self.open(saved)
        if self.ran >= self.wanted or self.stuck:
            return self.close()
        for case in self._drawn(self.options.seed or 0):
            if self.explore(case).cost > _DEAR:
                self._max_elements = max(self._max_elements // 2, _LEAST_CAP)
            if self.ran >= self.wanted or self.stuck:
                break
        return self.close()

    def close(self) -> None:
        for case in self.tally.biased_cases():
            for failure in self.tester.run(case).failures:
                if failure.kind.endswith("bias") and not any("bias" in f.failure.kind for f in self.triage.found):
                    self.triage.examine(case, failure, refusal=False, costly=False, count=self.ran)

    def findings(self) -> list[Found]:
        stated = self._stated
        return [replace(found, at_stated_shape=stated.shows(found) if stated else None) for found in self.triage.found]
