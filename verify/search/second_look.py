"""Adds what the emulators see to a search on a GPU, which can win a race or get away with a small stray read."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from verify.errors import UsageError
from verify.model.case import Case
from verify.model.failure import Failure, Key
from verify.model.fault import Fault
from verify.model.options import DEFAULT_TIMEOUT
from verify.model.outcome import Outcome, Status
from verify.model.plan import Experiment, Haste, Question
from verify.model.remarks import PARTIAL_LAUNCH, Gap, Reason, Remark, gap, quoted, remark
from verify.model.symptoms import Check
from verify.problem.loaded import Loaded
from verify.search.explorer import Explorer
from verify.search.labels import check_of
from verify.search.phases import search
from verify.workers.runner import Runner

HIDDEN_CHECKS = (Check.MEMORY, Check.RACES)
_MAY_HAVE_AN_ACCESS = (*HIDDEN_CHECKS, Check.VALUES, Check.GRADIENTS, Check.CRASH, Check.STATE, Check.MUTATION)
_MOST_ELEMENTS = 2**22
_LONGEST_AXIS = 2**14  # longer ones are there for limits and offsets, which the GPU has seen to
_STOPPING_CHECKS = (Check.CRASH, Check.LAUNCH)
_CASES, _MOST_REASONS, _MOST_LOST_WORKERS = 100, 3, 3


class _Useless(Exception):
    """The emulators cannot run this target, and each try costs a worker."""


@dataclass
class _Accesses:
    """A runner that reports stray accesses and races alone. On anything else the GPU has the last word."""

    emulator: Runner
    stops_on_gpu: bool  # then a case that stops here too is no limit of the emulator
    known: set[Key] = field(default_factory=set)  # what a finding accounts for already
    isolated: bool = True
    gaps: list[Gap] = field(default_factory=list)
    _lost_workers: int = 0

    @property
    def history(self) -> list[Case]:
        return self.emulator.history

    @property
    def deadline(self) -> float:
        return self.emulator.deadline

    def load(self) -> Loaded:
        return self.emulator.load()

    def restart(self) -> None:
        self.emulator.restart()

    def accesses_in(self, outcome: Outcome) -> list[Failure]:
        return [seen for seen in outcome.failures if seen.check in HIDDEN_CHECKS and seen.key not in self.known]

    def run(self, experiment: Experiment, timeout: float, haste: Haste = Haste.NONE) -> Outcome:
        if experiment.case.longest_axis > _LONGEST_AXIS:
            return Outcome(Status.DROPPED)
        outcome = self.emulator.run(experiment.planned(question=Question.ACCESSES), timeout, haste)
        if outcome.status is Status.REFUSED:
            return replace(outcome, failures=()) if experiment.plan.stated else outcome
        self._lost_workers += outcome.fatal
        if self._lost_workers > _MOST_LOST_WORKERS:
            self.gaps = not_emulated(outcome.why or remark(Reason.QUOTED, outcome.failures[0]))
            raise _Useless
        kept = self.accesses_in(outcome)
        stopped = next((seen for seen in outcome.failures if seen.check in _STOPPING_CHECKS), None)
        if stopped and not kept:
            status = Status.DROPPED if self.stops_on_gpu else Status.UNCHECKED
            return Outcome(status, why=remark(Reason.QUOTED, stopped), fatal=outcome.fatal)
        return replace(outcome, failures=tuple(kept))


def not_emulated(why: Remark) -> list[Gap]:
    return [gap(check, Reason.NOT_EMULATED, why) for check in HIDDEN_CHECKS]


def _with_its_access(fault: Fault, runner: _Accesses, loaded: Loaded) -> list[Fault]:
    """The access names the source line. If the wrong result owes nothing to it, it is a fault of its own."""
    experiment, signature = fault.experiment, loaded.signature
    if experiment is None or experiment.plan.is_large or signature is None or not signature.fits(experiment.case):
        return [fault]
    if fault.failure.check not in _MAY_HAVE_AN_ACCESS or signature.weight(experiment.case) > _MOST_ELEMENTS:
        return [fault]
    outcome = runner.emulator.run(experiment, loaded.options.timeout or DEFAULT_TIMEOUT, haste=Haste.SOME)
    accesses = runner.accesses_in(outcome)
    if outcome.status is not Status.RAN or not accesses:
        return [fault]
    runner.known.add(accesses[0].key)
    emulated = outcome.relative_of(fault.failure)
    if emulated and emulated.is_independent:
        return [fault, replace(fault, failure=accesses[0], experiment=experiment.planned(emulated=True))]
    return [replace(fault, emulated_access=accesses[0])]


def _gaps(explorer: Explorer) -> list[Gap]:
    evidence, partial = explorer.evidence, PARTIAL_LAUNCH.remark
    reasons = [
        why for status in (Status.BROKEN, Status.UNCHECKED) for why in evidence.reasons(status) if why != partial
    ]
    if not reasons and explorer.ran < evidence.count(Status.UNCHECKED):
        reasons = [partial]  # the GPU has run the largest cases, so this matters only if most are that large
    return [each for why in reasons[:_MOST_REASONS] for each in not_emulated(why)]


def _with_those_of(explorer: Explorer, faults: list[Fault], cases_before: int) -> list[Fault]:
    emulated = [
        replace(fault, experiment=fault.experiment.planned(emulated=True), after_cases=cases_before + fault.after_cases)
        for fault in explorer.faults()
        if fault.experiment
    ]
    return [*faults, *emulated]


def with_emulator(
    emulator: Runner,
    on_gpu: Explorer,
    saved: Iterable[Experiment],
    on_run: Callable[[], None] = lambda: None,
    on_change: Callable[[list[Fault]], None] = lambda faults: None,
) -> tuple[list[Fault], list[Gap]]:
    """The faults of both searches, and what the emulators could not see."""
    faults = on_gpu.faults()
    try:
        loaded = emulator.load()
    except UsageError as error:
        return faults, not_emulated(quoted(error))
    if loaded.signature is None:
        return faults, not_emulated(remark(Reason.QUOTED, loaded.failure) if loaded.failure else loaded.gaps[0].remark)
    runner = _Accesses(emulator, stops_on_gpu=any(check_of(fault) in _STOPPING_CHECKS for fault in faults))
    examples = min(on_gpu.options.examples or _CASES, _CASES)
    is_alike = loaded.signature.overloads[0].slots == on_gpu.signature.overloads[0].slots
    signature = loaded.signature.with_ranges(on_gpu.signature.overloads[0].ranges if is_alike else {})
    loaded = replace(loaded, signature=signature, options=replace(on_gpu.options, examples=examples, strict=False))
    faults = [each for fault in faults for each in _with_its_access(fault, runner, loaded)]

    def report() -> None:
        on_change(_with_those_of(explorer, faults, on_gpu.ran))

    explorer = Explorer(runner, loaded, on_run, report, is_second_look=True)
    explorer.triage.known += [replace(known, way_around=()) for known in on_gpu.triage.known]
    with contextlib.suppress(_Useless):
        search(explorer, saved)
    return _with_those_of(explorer, faults, on_gpu.ran), _gaps(explorer) + runner.gaps
