"""Runs one saved case again."""

from dataclasses import replace

from verify.cases.case import Case
from verify.checks.outcome import Failure, Outcome
from verify.engine import unloaded
from verify.errors import UsageError
from verify.report.evidence import finding_of
from verify.runner.supervisor import Worker
from verify.runner.target import DEFAULT_TIMEOUT
from verify.search.confirm import REPLAYS
from verify.search.emulating import EMULATED
from verify.search.results import Found, SubjectReport
from verify.search.sanitizing import with_sanitizer
from verify.search.store import Saved


def _run(worker: Worker, saved: Saved, case: Case) -> Outcome:
    """Several times if need be, as some faults depend on chance."""
    for _ in range(REPLAYS if saved.check in ("races", "random", "gradients") else 1):
        outcome = worker.run(case, saved.options.timeout or DEFAULT_TIMEOUT)
        if outcome.failures:
            break
    return outcome


def _found(failure: Failure, saved: Saved, case: Case) -> Found:
    if saved.kind in (failure.kind, failure.effect and failure.effect.kind) or case.after:
        return Found(replace(failure, check=saved.check), case, saved.cause)
    return Found(failure, case, "another fault than the one that was saved. `kernel-verify check` names it.")


def replay(saved: Saved) -> SubjectReport:
    target, name = saved.target, saved.target.name
    if not (target.path or target.op or target.parcel):
        raise UsageError(f"{name} lived in one process alone. Call verify.check on it again: this case is tried first.")
    worker = Worker(target, saved.options)
    with worker.without_gpu() if saved.case and EMULATED in saved.case.probes else worker as worker:
        description = worker.describe()
        if description.signature is None:
            return unloaded(target, worker, description)
        report = SubjectReport(name, "pass", mode=description.mode)
        if saved.case is None:
            return replace(report, notes=("it loads now; run `kernel-verify check` on it",))
        if not description.signature.fits(saved.case):
            raise UsageError(f"the case was saved for other inputs than {name} has now")
        case = description.signature.resolve(saved.case)
        outcome = _run(worker, saved, case)
    if outcome.status == "refused" and not saved.options.strict:
        return replace(report, refused=1, notes=(f"the kernel now refuses this case: {outcome.why}",))
    if outcome.status in ("dropped", "unchecked"):
        return replace(report, verdict="error", error=f"the case cannot be judged: {outcome.why}")
    same = outcome.failure(saved.kind)  # whatever else the case shows was a finding of its own
    faults = [_found(failure, saved, case) for failure in ([same] if same else outcome.failures)]
    gaps = list(outcome.gaps)
    if saved.options.sanitize:
        faults, more = with_sanitizer(target, description, faults, [case])
        gaps += more
    findings = tuple(finding_of(found, saved) for found in faults)
    return replace(report, verdict="fail" if faults else "pass", cases=1, findings=findings, not_checked=tuple(gaps))
