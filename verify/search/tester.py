"""Runs experiments for the search, and remembers how each came out."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from verify.inputs.signature import Signature
from verify.model.case import Case
from verify.model.failure import Failure
from verify.model.outcome import Outcome, Status
from verify.model.plan import Allowance, Experiment, Haste, Question
from verify.model.symptoms import IN_A_NEW_PROCESS, Check, Symptom
from verify.workers.runner import Runner

# Once a call has hung for the whole timeout, its shrinking and confirming together may hang for as long again.
_MOST_HANGS, _SHARE_OF_A_PROBE, _LEAST_SECONDS = 10, 1 / 20, 0.2
_WITNESSES_A_RUN = 8  # so many cost about as much as the rest of a small case
_VALUES_FIRST_FROM = 256  # elements
_STOPPING_CHECKS = (Check.LAUNCH, Check.CRASH, Check.MEMORY, Check.RACES)


@dataclass
class Tester:
    __test__ = False

    runner: Runner
    signature: Signature
    timeout: float
    on_run: Callable[[], None] = lambda: None
    is_brief: bool = False  # failures are confirmed as they were seen, and are not shrunk
    work: float = 0.0  # of all probes so far, in runs of a case that passes
    emulated_seconds: float = 0.0  # nominal, of all probes so far
    has_launched: bool = False  # any kernel of the target's own
    realised: dict[Case, Case] = field(default_factory=dict)  # the shapes that a user's function has built
    passed: list[Case] = field(default_factory=list)  # those of them that were right
    _began: float = field(default_factory=time.time)
    _hangs: int = 0
    # One answer for each experiment, so that a search over a flaky kernel still moves one way.
    _outcomes: dict[Experiment, Outcome] = field(default_factory=dict)

    @property
    def seconds_left(self) -> float:
        return self.runner.deadline - time.time()

    @property
    def share_of_time_used(self) -> float:
        """Of what was left of the user's time when the search began. 0 with no limit."""
        return 1 - self.seconds_left / (self.runner.deadline - self._began) if self.seconds_left < math.inf else 0

    def run(
        self, experiment: Experiment, *, fresh: bool = False, haste: Haste = Haste.NONE, patience: float = 1
    ) -> Outcome:
        """`fresh` is in a process that has run nothing.

        `patience` is the share of the timeout that the kernel gets.
        """
        if fresh:
            self.runner.restart()
        self.on_run()
        outcome = self.runner.run(experiment, max(self.timeout * patience, min(self.timeout, _LEAST_SECONDS)), haste)
        self.has_launched |= bool(outcome.launches) and not outcome.failures
        if outcome.realised:
            self.realised[experiment.case] = outcome.realised
            self.passed += [outcome.realised] if outcome.readings.values_judged and not outcome.failures else []
        return outcome

    def probe(self, experiment: Experiment, failure: Failure) -> Outcome:
        """A quick judgement, on the way to a smaller case or a cause for `failure`."""
        experiment = experiment.on(self.signature.resolve(experiment.case))
        hangs = failure.symptom is Symptom.HANG
        if experiment not in self._outcomes:
            if hangs and self._hangs >= _MOST_HANGS:
                return Outcome(Status.UNCHECKED)
            fresh = failure.symptom in IN_A_NEW_PROCESS or bool(experiment.case.after)
            outcome = self.run(experiment, fresh=fresh, haste=Haste.SOME, patience=_SHARE_OF_A_PROBE if hangs else 1)
            self._outcomes[experiment] = replace(outcome, launches=())
            self._hangs += any(seen.symptom is Symptom.HANG for seen in outcome.failures)
            self.emulated_seconds += outcome.cost
            self.work += 1 + outcome.readings.witnesses / _WITNESSES_A_RUN
        return self._outcomes[experiment]

    def shows(self, experiment: Experiment, failure: Failure) -> bool:
        return self.probe(experiment, failure).failure(failure.key) is not None

    def shows_on_seeds(self, experiment: Experiment, failure: Failure, count: int) -> Iterator[bool]:
        """With other values, as any symptom of the failure's family, or as the effect of a stray access."""
        for turn in range(1, count + 1):
            seen = self.probe(experiment.on(experiment.case.reseeded(turn)), failure).failures
            yield any(failure.family in (each.family, each.effect and each.effect.family) for each in seen)

    def forget(self) -> None:
        self._outcomes.clear()

    def passes(self, experiment: Experiment, failure: Failure) -> bool:
        """Whether it is free of `failure`. A case that stops short of where that would show proves nothing."""
        # Saying why a number is wrong takes three more calls, which a large case is spared.
        is_large = self.signature.resolve(experiment.case).elements > _VALUES_FIRST_FROM
        values_only = experiment.planned(question=Question.WHETHER)
        if failure.is_wrong_number and is_large and self.probe(values_only, failure).relative_of(failure):
            return False
        outcome = self.probe(experiment, failure)
        stopped = any(other.check in _STOPPING_CHECKS for other in outcome.failures)
        stopped |= failure.backward and bool(outcome.failures) and not outcome.readings.differentiated
        return outcome.status is Status.RAN and not stopped and outcome.relative_of(failure) is None

    def is_right(self, experiment: Experiment, failure: Failure) -> bool:
        """Whether it passes, and has no wrong number either."""
        tries = (self.probe(each, failure) for each in (experiment, experiment.adding(Allowance.FORGIVE_TF32)))
        return self.passes(experiment, failure) and not all(
            any(x.is_wrong_number for x in each.failures) for each in tries
        )

    def gets_further(self, experiment: Experiment, failure: Failure) -> bool:
        """Refusals, compile errors and exceptions come one at a time, so for them another one is progress."""
        outcome, further = self.probe(experiment, failure), [Status.RAN]
        if failure.symptom in (Symptom.REFUSED, Symptom.STATIC_ASSERTION):
            further.append(Status.REFUSED)
        elif failure.check is Check.LAUNCH:
            further.append(Status.UNCHECKED)
        return outcome.status in further and outcome.failure(failure.key) is None
