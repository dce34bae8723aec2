"""The one engine behind the API, the command line and the pytest plugin."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from verify.errors import UsageError
from verify.model.fault import Fault
from verify.model.options import Options
from verify.model.plan import Experiment
from verify.model.reach import Reach
from verify.model.remarks import Reason, Remark, gap, quoted, remark
from verify.model.symptoms import Check, Symptom
from verify.model.target import Target
from verify.problem.loaded import Loaded
from verify.report.findings import subject_report
from verify.report.model import SubjectReport
from verify.reproducers import Reproducers
from verify.search.evidence import Phase
from verify.search.explorer import Explorer
from verify.search.fuzz import Campaign, fuzz
from verify.search.ids import accepted_by
from verify.search.phases import search
from verify.search.sanitizing import with_sanitizer
from verify.search.second_look import HIDDEN_CHECKS, not_emulated, with_emulator
from verify.search.store.cases import saved_experiments
from verify.search.summary import Summary, summarize
from verify.workers.runner import OutOfTime, Runner
from verify.workers.supervisor import Worker


@dataclass(frozen=True)
class Progress:
    done: int = 0
    total: int = 0
    findings: int = 0
    activity: str = ""
    so_far: SubjectReport | None = None  # sent whenever the findings change: the report, were the run to end now


Show = Callable[[Progress], None]


def deadline_of(options: Options) -> float:
    """By the wall clock, for a run that starts now."""
    return time.time() + (options.over(options.defaults or Options()).time or math.inf)


def cut_short(name: str, why: Reason, seed: int = 0) -> SubjectReport:
    """The report of a target whose search had found nothing, or had not begun."""
    summary = Summary(obstacle=remark(why), gaps=(gap(Check.VALUES, Reason.CUT_SHORT, remark(why)),), complete=False)
    return replace(subject_report(name, Loaded("cpu"), summary, ()), mode="", seed=seed)


def unloaded(target: Target, loaded: Loaded) -> SubjectReport:
    if loaded.failure is None:
        return subject_report(target.name, loaded, Summary(obstacle=loaded.gaps[0].remark, gaps=loaded.gaps), ())
    is_stated = loaded.is_solution or loaded.options.fail_on is Reach.STATED
    reproducers = Reproducers(target, loaded)
    findings = reproducers.record([Fault(loaded.failure, None, reach=Reach.STATED if is_stated else Reach.ORDINARY)])
    summary = Summary(obstacle=remark(Reason.NO_CASE_RAN, loaded.failure), notes=tuple(reproducers.notes))
    return subject_report(target.name, loaded, summary, findings)


class _Examination:
    """One search of a target that has loaded."""

    def __init__(self, runner: Runner, target: Target, loaded: Loaded, show: Show, campaign: Campaign | None) -> None:
        self.runner, self.target, self.loaded, self.show, self.campaign = runner, target, loaded, show, campaign
        self.reproducers, self.faults = Reproducers(target, loaded), list[Fault]()
        self.explorer: Explorer = Explorer(runner, loaded, self._show, lambda: self._keep(self.explorer.faults()))

    def _show(self, activity: str = "", so_far: SubjectReport | None = None) -> None:
        total = 0 if self.campaign else self.explorer.wanted
        self.show(Progress(self.explorer.ran, total, len(self.faults), activity, so_far))

    def _keep(self, faults: list[Fault]) -> None:
        """A finding is saved and shown as soon as it is seen."""
        if faults != self.faults:
            self.faults = faults
            self._show(so_far=self.report(remark(Reason.INTERRUPTED)))

    def _saved(self) -> Iterator[Experiment]:
        for each in saved_experiments(self.target):
            if isinstance(each, UsageError):
                self.explorer.tally.notes[quoted(each)] = None
            else:
                yield each

    def _look_again(self, saved: list[Experiment], emulator: Callable[[], Worker] | None) -> None:
        """Add what the emulators see to a search on a GPU."""
        explorer, tally = self.explorer, self.explorer.tally
        is_settled = any(fault.failure.symptom is Symptom.COMPILE_ERROR for fault in self.faults) and bool(
            explorer.stopped
        )
        is_settled |= explorer.options.reach is Reach.STATED and explorer.has_failed
        if not tally.own_kernel or set(HIDDEN_CHECKS) <= set(explorer.options.skip) or is_settled:
            return
        if emulator is None or not tally.can_be_emulated:
            gaps = not_emulated(remark(Reason.NO_EMULATOR_FOR_IT if emulator else Reason.NO_WORKER))
        else:
            self._show("emulating")
            self.faults, gaps = with_emulator(emulator(), explorer, saved, lambda: self._show("emulating"), self._keep)
        tally.gaps.update(dict.fromkeys(gaps))

    def run(self, emulator: Callable[[], Worker] | None) -> None:
        explorer, saved = self.explorer, list(self._saved())
        if self.campaign is None:
            search(explorer, saved)
        else:
            fuzz(explorer, self.target, saved, self.campaign)
        self._keep(explorer.faults())
        if not self.loaded.device.is_emulated and self.campaign is None:
            self._look_again(saved, emulator)
        if self.loaded.options.sanitize:
            self._show("compute-sanitizer")
            self.faults, gaps = with_sanitizer(self.target, self.loaded, self.faults, explorer.tally.samples.values())
            explorer.tally.gaps.update(dict.fromkeys(gaps))
        explorer.evidence.finished.add(Phase.WHOLE_RUN)

    def report(self, why_cut_short: Remark | None = None) -> SubjectReport:
        worker = self.runner if why_cut_short is None and isinstance(self.runner, Worker) else None
        findings = self.reproducers.record(self.faults, worker)
        summary, accept = summarize(self.explorer, self.campaign is not None, why_cut_short), self.loaded.options.accept
        covering = accepted_by(self.faults, accept, self.loaded.mode)
        gone = [remark(Reason.NO_LONGER_SHOWS, each) for each in accept if each not in covering and summary.complete]
        summary = replace(summary, notes=(*summary.notes, *self.reproducers.notes, *gone))
        return subject_report(self.target.name, self.loaded, summary, findings)


@contextlib.contextmanager
def _emulator_beside(runner: Runner, is_wanted: bool) -> Iterator[Callable[[], Worker] | None]:
    """On a GPU, the worker for the second look. It builds its own copy of the kernel while the GPU's is searched."""
    if not isinstance(runner, Worker):
        yield None
        return
    with runner.without_gpu() as emulator:

        def load() -> None:
            with contextlib.suppress(UsageError, OutOfTime, RuntimeError):  # the second look will meet it again
                emulator.load()

        def loaded() -> Worker:
            emulator.show = runner.show  # first, as its build may have minutes to go
            if loading.is_alive():
                loading.join()
            return emulator

        loading = threading.Thread(target=load, daemon=True)
        if is_wanted and runner.mode() == "gpu":
            emulator.show = lambda activity: None
            loading.start()
        try:
            yield loaded
        finally:
            emulator.deadline = -math.inf
            if loading.is_alive():
                loading.join()


def examine_with(
    runner: Runner, target: Target, show: Show = lambda progress: None, campaign: Campaign | None = None
) -> SubjectReport:
    """Raises UsageError for a target that cannot be loaded. With a `campaign` the search is a fuzzing run."""
    began, examination = time.monotonic(), None
    try:
        with _emulator_beside(runner, is_wanted=campaign is None and bool(target.path)) as emulator:
            if (loaded := runner.load()).signature is None:
                return replace(unloaded(target, loaded), seconds=round(time.monotonic() - began, 2))
            (examination := _Examination(runner, target, loaded, show, campaign)).run(emulator)
        report = examination.report()
    except OutOfTime:
        report = (
            examination.report(remark(Reason.OUT_OF_TIME))
            if examination
            else cut_short(target.name, Reason.OUT_OF_TIME)
        )
    return replace(report, seconds=round(time.monotonic() - began, 2))


def examine(
    target: Target,
    options: Options,
    show: Show = lambda progress: None,
    environment: Mapping[str, str] | None = None,
    campaign: Campaign | None = None,
    deadline: float = math.inf,
) -> SubjectReport:
    """Check one target in a worker of its own. A target that cannot be loaded is a report with the verdict "error"."""
    latest = Progress(activity="loading")

    def show_counts(progress: Progress) -> None:
        nonlocal latest
        latest = replace(progress, so_far=None)
        show(progress)

    def show_activity(activity: str) -> None:
        """The worker's own, such as a compile, beside the latest count."""
        show(replace(latest, activity=activity))

    if time.time() > deadline:
        return cut_short(target.name, Reason.OUT_OF_TIME, options.seed or 0)
    show(latest)
    try:
        with Worker(
            target, options, show_activity, environment, campaign.max_bytes if campaign else None, deadline
        ) as worker:
            return examine_with(worker, target, show_counts, campaign)
    except UsageError as error:
        return SubjectReport(target.name, "error", error=str(error), seed=options.seed or 0)
