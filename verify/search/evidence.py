"""The record of what a search has judged. It starts empty, runs add to it, and the verdict reads nothing else."""

import enum
from collections import Counter
from dataclasses import dataclass, field

from verify.model.outcome import Outcome, Status, function_of
from verify.model.plan import Experiment, Fit
from verify.model.remarks import PARTIAL_LAUNCH, Reason, Remark, remark
from verify.search.resolutions import Resolutions

# Beside the names of kernel functions: the Python around them, and whatever torch.compile would have made.
WRAPPER, COMPILED = "<wrapper>", "<compiled>"
LEAST_STATED_CASES = 5
_MOST_REASONS = 100


class Phase(enum.Enum):
    FIXED_LIST = enum.auto()
    WHOLE_RUN = enum.auto()


@dataclass
class StatedRecord:
    """Of one set of stated inputs. Cases go by the digests of their inputs."""

    judged: set[int | None] = field(default_factory=set)
    stand_ins: set[int | None] = field(default_factory=set)  # smaller cases like them that were judged
    wanted: int = LEAST_STATED_CASES  # fewer, if they are dear to judge
    was_launched: bool = False  # for limits and bounds, where they are too large to judge
    why_not_judged: Remark | None = None

    def add(self, experiment: Experiment, outcome: Outcome) -> None:
        if is_judged(outcome):
            self.judged.add(outcome.readings.digest)
        is_dry = experiment.plan.fit is Fit.DRY and outcome.status is Status.RAN
        self.was_launched |= is_dry or outcome.why == PARTIAL_LAUNCH.remark
        self.why_not_judged = self.why_not_judged or _why_not_judged(outcome)


def is_judged(outcome: Outcome) -> bool:
    """A value that is wrong has been judged too."""
    return outcome.status is Status.RAN and outcome.readings.values_judged


def _why_not_judged(outcome: Outcome) -> Remark | None:
    if is_judged(outcome):
        return None
    if outcome.readings.unjudged:
        return remark(Reason.OUTPUT_NOT_JUDGED, outcome.readings.unjudged[0])
    if outcome.why is None and outcome.failures:
        return remark(Reason.BEHIND_A_FINDING)
    return outcome.why


@dataclass
class Evidence:
    runs: Counter[tuple[Status, Remark | None]] = field(default_factory=Counter)  # with why they were not judged
    cases: set[object] = field(default_factory=set)  # the digest of each case whose values were all judged
    stated: dict[int, StatedRecord] = field(default_factory=dict)  # by workload
    main_path: dict[str, Remark | None] = field(default_factory=dict)  # what users' own calls run, and any obstacle
    judged_kernels: set[str] = field(default_factory=set)
    own_stores: bool = False  # what a kernel of the candidate's own stored has reached a result
    resolutions: Resolutions = field(default_factory=Resolutions)
    finished: set[Phase] = field(default_factory=set)

    def count(self, status: Status) -> int:
        return sum(count for (each, _), count in self.runs.items() if each is status)

    def reasons(self, status: Status) -> list[Remark]:
        """Why runs that ended so were not judged, the commonest first."""
        return [why for (each, why), _ in self.runs.most_common() if each is status and why]

    def add(self, experiment: Experiment, outcome: Outcome) -> None:
        why = _why_not_judged(outcome)
        if (outcome.status, why) not in self.runs and len(self.reasons(outcome.status)) >= _MOST_REASONS:
            why = None
        self.runs[outcome.status, why] += 1
        self.own_stores |= bool(outcome.readings.own_stores)
        if not is_judged(outcome):
            return
        self.cases.add(digest_of(outcome))
        self.resolutions.add(experiment, outcome)
        self.judged_kernels.update([WRAPPER], (function_of(launch.kernel) for launch in outcome.launches))
        if outcome.launches:
            self.judged_kernels.add(COMPILED)

    def add_to_the_main_path(self, outcome: Outcome) -> None:
        """For a stated case or a plain aligned one, which is what users call."""
        self.main_path[WRAPPER] = None
        self.main_path |= {function_of(launch.kernel): outcome.why for launch in outcome.launches}
        if outcome.not_emulated is not None:
            self.main_path[function_of(outcome.not_emulated)] = outcome.why
        if outcome.readings.skipped_compiled_code:
            self.main_path[COMPILED] = remark(Reason.COMPILED_CODE_SKIPPED)


def digest_of(outcome: Outcome) -> object:
    """Cases that share one count once."""
    return object() if outcome.readings.digest is None else outcome.readings.digest
