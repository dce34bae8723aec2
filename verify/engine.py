"""The one engine behind the API, the command line and the pytest plugin."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from verify.cases.case import Case
from verify.errors import UsageError
from verify.report.evidence import record
from verify.runner.supervisor import Runner, Worker
from verify.runner.target import Description, Options, Target
from verify.search.emulating import HIDDEN_CHECKS, not_emulated, with_emulator
from verify.search.explorer import Explorer
from verify.search.fuzz import Campaign, fuzz
from verify.search.results import Found, SubjectReport
from verify.search.sanitizing import with_sanitizer
from verify.search.store import saved_cases
from verify.search.verdict import summarize


@dataclass(frozen=True)
class Progress:
    done: int = 0
    total: int = 0
    findings: int = 0
    activity: str = ""


Show = Callable[[Progress], None]


def unloaded(target: Target, runner: Runner, description: Description) -> SubjectReport:
    report = SubjectReport(target.name, "error", not_checked=description.gaps, mode=description.mode)
    if description.failure is None:
        return replace(report, error=description.gaps[0].why)
    notes: list[str] = []
    found = Found(description.failure, None, "its source, which does not build.")
    return replace(
        report, verdict="fail", findings=(record(found, target, runner, description, notes),), notes=tuple(notes)
    )


def _second_look(runner: Runner, explorer: Explorer, saved: list[Case], show: Show) -> list[Found]:
    """The findings of a search on a GPU, with those that the emulators add."""
    faults, tally = explorer.findings(), explorer.tally
    if not tally.sums["own kernel"] or set(HIDDEN_CHECKS) <= set(explorer.options.skip):
        return faults
    if isinstance(runner, Worker):
        progress = Progress(explorer.ran, explorer.ran, len(faults), "emulating")
        with runner.without_gpu() as emulator:
            faults, gaps = with_emulator(emulator, explorer, faults, saved, lambda _: show(progress))
    else:
        gaps = not_emulated("it takes a worker, which cannot import this kernel")
    tally.gaps.update(dict.fromkeys(gaps))
    return faults


def examine_with(
    runner: Runner, target: Target, show: Show = lambda progress: None, campaign: Campaign | None = None
) -> SubjectReport:
    """Raises UsageError for a target that cannot be loaded. With a `campaign` the search is a fuzzing run."""
    began, description = time.monotonic(), runner.describe()
    if description.signature is None:
        return unloaded(target, runner, description)
    explorer = Explorer(
        runner, description, lambda e: show(Progress(e.ran, 0 if campaign else e.wanted, len(e.triage.found)))
    )
    saved = list(saved_cases(target, explorer.tally.notes))
    if campaign is None:
        explorer.search(saved)
    else:
        fuzz(explorer, target, saved, campaign)
    twice = description.mode == "gpu" and campaign is None
    faults, notes = _second_look(runner, explorer, saved, show) if twice else explorer.findings(), list[str]()
    if description.options.sanitize:
        show(Progress(explorer.ran, explorer.ran, len(faults), "compute-sanitizer"))
        faults, gaps = with_sanitizer(target, description, faults, explorer.tally.samples.values())
        explorer.tally.gaps.update(dict.fromkeys(gaps))
    findings = tuple(record(found, target, runner, description, notes) for found in faults)
    explorer.tally.notes.update(dict.fromkeys(notes))
    return summarize(target.name, explorer, findings, round(time.monotonic() - began, 2))


@contextlib.contextmanager
def _worker(
    target: Target, options: Options, show: Show, environment: Mapping[str, str], max_bytes: int | None
) -> Iterator[tuple[Worker, Show]]:
    """The worker's own activity, such as a compile, is shown beside the latest count."""
    latest = Progress(activity="loading")

    def show_counts(progress: Progress) -> None:
        nonlocal latest
        show(latest := progress)

    def show_activity(activity: str) -> None:
        show(replace(latest, activity=activity))

    show(latest)
    with Worker(target, options, show_activity, environment, max_bytes) as worker:
        yield worker, show_counts


def examine(
    target: Target,
    options: Options,
    show: Show = lambda progress: None,
    environment: Mapping[str, str] | None = None,
    campaign: Campaign | None = None,
) -> SubjectReport:
    """Check one target in a worker of its own. A target that cannot be loaded is a report with the verdict "error"."""
    max_bytes = campaign.max_bytes if campaign else None
    try:
        with _worker(target, options, show, environment or {}, max_bytes) as (worker, show_counts):
            return examine_with(worker, target, show_counts, campaign)
    except UsageError as error:
        return SubjectReport(target.name, "error", error=str(error), seed=options.seed or 0)
