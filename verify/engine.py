"""The one engine behind the API, the command line and the pytest plugin."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from verify.errors import UsageError
from verify.report.evidence import finding_of, record
from verify.runner.supervisor import Runner, Worker
from verify.runner.target import DEFAULT_TIMEOUT, Description, Options, Target
from verify.search.confirm import REPLAYS
from verify.search.explorer import Explorer
from verify.search.fuzz import Campaign, fuzz
from verify.search.results import Found, SubjectReport
from verify.search.store import Saved, saved_cases
from verify.search.verdict import summarize


@dataclass(frozen=True)
class Progress:
    done: int = 0
    total: int = 0
    findings: int = 0
    activity: str = ""


Show = Callable[[Progress], None]


def _unloaded(target: Target, runner: Runner, description: Description) -> SubjectReport:
    report = SubjectReport(target.name, "error", not_checked=description.gaps, mode=description.mode)
    if description.failure is None:
        return replace(report, error=description.gaps[0].why)
    notes: list[str] = []
    found = Found(description.failure, None, "its source, which does not build.")
    return replace(
        report, verdict="fail", findings=(record(found, target, runner, description, notes),), notes=tuple(notes)
    )


def examine_with(
    runner: Runner, target: Target, show: Show = lambda progress: None, campaign: Campaign | None = None
) -> SubjectReport:
    """Raises UsageError for a target that cannot be loaded. With a `campaign` the search is a fuzzing run."""
    began, description = time.monotonic(), runner.describe()
    if description.signature is None:
        return _unloaded(target, runner, description)
    explorer = Explorer(
        runner, description, lambda e: show(Progress(e.ran, 0 if campaign else e.wanted, len(e.triage.found)))
    )
    saved = list(saved_cases(target, explorer.tally.notes))
    if campaign is None:
        explorer.search(saved)
    else:
        fuzz(explorer, target, saved, campaign)
    notes: list[str] = []
    findings = tuple(record(found, target, runner, description, notes) for found in explorer.findings())
    explorer.tally.notes.update(dict.fromkeys(notes))
    return summarize(target.name, explorer, findings, round(time.monotonic() - began, 2))


@contextlib.contextmanager
def _worker(
    target: Target, options: Options, show: Show, environment: Mapping[str, str]
) -> Iterator[tuple[Worker, Show]]:
    """The worker's own activity, such as a compile, is shown beside the latest count."""
    latest = Progress(activity="loading")

    def show_counts(progress: Progress) -> None:
        nonlocal latest
        show(latest := progress)

    show(latest)
    with Worker(target, options, lambda activity: show(replace(latest, activity=activity)), environment) as worker:
        yield worker, show_counts


def examine(
    target: Target,
    options: Options,
    show: Show = lambda progress: None,
    environment: Mapping[str, str] | None = None,
    campaign: Campaign | None = None,
) -> SubjectReport:
    """Check one target in a worker of its own. A target that cannot be loaded is a report with the verdict "error"."""
    try:
        with _worker(target, options, show, environment or {}) as (worker, show_counts):
            return examine_with(worker, target, show_counts, campaign)
    except UsageError as error:
        return SubjectReport(target.name, "error", error=str(error), seed=options.seed or 0)


def replay(saved: Saved) -> SubjectReport:
    """Run one saved case again, several times if need be, as some faults depend on chance."""
    name = saved.target.name
    if not (saved.target.path or saved.target.op or saved.target.parcel):
        raise UsageError(f"{name} lived in one process alone. Call verify.check on it again: this case is tried first.")
    with Worker(saved.target, saved.options) as worker:
        description = worker.describe()
        report = SubjectReport(name, "pass", cases=1, mode=description.mode)
        if description.failure is not None:
            return replace(
                report, verdict="fail", findings=(finding_of(Found(description.failure, None, saved.cause), saved),)
            )
        if description.signature is None:
            return _unloaded(saved.target, worker, description)
        if saved.case is None:
            return replace(report, cases=0, notes=("it loads now; run `kernel-verify check` on it",))
        if not description.signature.fits(saved.case):
            raise UsageError(f"the case was saved for other inputs than {name} has now")
        case = description.signature.resolve(saved.case)
        for _ in range(REPLAYS if saved.check in ("races", "random", "gradients") else 1):
            outcome = worker.run(case, saved.options.timeout or DEFAULT_TIMEOUT)
            if outcome.failures:
                break
    if outcome.status == "refused" and not saved.options.strict:
        return replace(report, cases=0, refused=1, notes=(f"the kernel now refuses this case: {outcome.why}",))
    if outcome.status in ("dropped", "unchecked"):
        return replace(report, verdict="error", cases=0, error=f"the case cannot be judged: {outcome.why}")
    findings = []
    for failure in outcome.failures:
        same = saved.kind in (failure.kind, failure.effect and failure.effect.kind) or bool(case.after)
        cause = saved.cause if same else "another fault than the one that was saved. `kernel-verify check` names it."
        findings.append(finding_of(Found(replace(failure, check=saved.check) if same else failure, case, cause), saved))
    return replace(report, verdict="fail" if findings else "pass", findings=tuple(findings), not_checked=outcome.gaps)
