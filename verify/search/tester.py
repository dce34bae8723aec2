"""Runs cases for the search, and remembers how each came out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from verify.cases.case import Case
from verify.cases.signature import Signature
from verify.checks.outcome import Failure, Outcome
from verify.runner.supervisor import Runner

NEEDS_A_NEW_PROCESS = ("first call", "later calls")
_HANG_WHILE_SHRINKING = 2.0  # seconds; the smallest case is confirmed with the full timeout
_GLANCE_FROM = 256  # elements


@dataclass
class Tester:
    __test__ = False

    runner: Runner
    signature: Signature
    timeout: float
    on_run: Callable[[], None] = lambda: None
    # One answer for each case, so that a search over a flaky kernel still moves one way.
    _outcomes: dict[Case, Outcome] = field(default_factory=dict)

    def run(self, case: Case, *, fresh: bool = False, hasty: bool = False) -> Outcome:
        """`fresh` is in a process that has run nothing. A failure by a `hasty` judgement is not yet sure."""
        if fresh:
            self.runner.restart()
        self.on_run()
        return self.runner.run(case, self.timeout, hasty)

    def probe(self, case: Case, failure: Failure) -> Outcome:
        """A quick judgement, on the way to a smaller case or a cause for `failure`."""
        case = self.signature.resolve(case)
        if case not in self._outcomes:
            if failure.kind in NEEDS_A_NEW_PROCESS or case.after:
                self.runner.restart()
            self.on_run()
            timeout = min(self.timeout, _HANG_WHILE_SHRINKING) if failure.kind == "hang" else self.timeout
            outcome = self.runner.run(case, timeout, hasty=True)
            self._outcomes[case] = replace(outcome, readings=(), launches=())
        return self._outcomes[case]

    def shows(self, case: Case, failure: Failure) -> bool:
        return self.probe(case, failure).failure(failure.kind) is not None

    def shows_on_seeds(self, case: Case, failure: Failure, count: int) -> Iterator[bool]:
        """With other values, in any kind of the failure's family."""
        for turn in range(1, count + 1):
            outcome = self.probe(replace(case, seed=case.seed + turn), failure)
            yield any(other.family == failure.family for other in outcome.failures)

    def forget(self) -> None:
        self._outcomes.clear()

    def passes(self, case: Case, failure: Failure) -> bool:
        """Whether `case` is free of `failure`. A case that stops short of where it would show proves nothing."""
        # Saying why a number is wrong takes three more calls, which a large case is spared.
        if failure.family in ("result", "gradient") and self.signature.resolve(case).elements > _GLANCE_FROM:
            glanced = self.probe(replace(case, probes=(*case.probes, "glance")), failure)
            if any(other.family == failure.family for other in glanced.failures):
                return False
        outcome = self.probe(case, failure)
        stopped = [other for other in outcome.failures if other.check in ("launch", "crash", "memory", "races")]
        return outcome.status == "ran" and not stopped and all(f.family != failure.family for f in outcome.failures)

    def gets_further(self, case: Case, failure: Failure) -> bool:
        """Refusals, compile errors and exceptions come one at a time, so for them another one is progress."""
        outcome = self.probe(case, failure)
        refusal = failure.kind.startswith(("refusal", "static assertion"))
        reached = ("ran", "refused") if refusal else ("ran", "unchecked") if failure.check == "launch" else ("ran",)
        return outcome.status in reached and outcome.failure(failure.kind) is None
