"""Runs one saved case again."""

from dataclasses import replace

from verify.engine import unloaded
from verify.errors import UsageError
from verify.model.failure import Failure
from verify.model.fault import Fault
from verify.model.options import DEFAULT_TIMEOUT
from verify.model.outcome import Outcome, Status
from verify.model.plan import Experiment
from verify.model.remarks import Reason, remark
from verify.model.symptoms import Check
from verify.report.causes import ANOTHER_FAULT
from verify.report.findings import finding_of, subject_report
from verify.report.model import SubjectReport
from verify.search.confirm import REPLAYS
from verify.search.ids import UNEXPLAINED
from verify.search.reach import reach_of
from verify.search.sanitizing import with_sanitizer
from verify.search.store.cases import Heading, SavedCase
from verify.search.summary import Summary
from verify.workers.supervisor import Worker

_BY_CHANCE = (Check.RACES, Check.RANDOM, Check.GRADIENTS)


def _run(worker: Worker, saved: SavedCase, experiment: Experiment) -> Outcome:
    """Several times if need be, as some faults depend on chance."""
    for _ in range(REPLAYS if saved.found.check in _BY_CHANCE else 1):
        outcome = worker.run(experiment, saved.options.timeout or DEFAULT_TIMEOUT)
        if outcome.failures:
            break
    return outcome


def _is_the_saved_one(failure: Failure, saved: SavedCase) -> bool:
    wanted = saved.found.symptom, saved.found.backward
    return any((each.symptom, each.key.backward) == wanted for each in (failure, failure.effect) if each)


def _faults(outcome: Outcome, saved: SavedCase, experiment: Experiment) -> list[Fault]:
    if outcome.status is Status.REFUSED and not saved.options.strict:
        return []
    # Whatever else the case shows was a finding of its own.
    failures = [failure for failure in outcome.failures if _is_the_saved_one(failure, saved)] or outcome.failures
    return [Fault(failure, experiment, realised=outcome.realised) for failure in failures]


def _summary(outcome: Outcome, saved: SavedCase) -> Summary:
    if outcome.status is Status.REFUSED and not saved.options.strict:
        return Summary(None, refused=1, notes=(remark(Reason.REFUSES_NOW, outcome.why),))
    if outcome.status not in (Status.RAN, Status.REFUSED):
        return Summary(remark(Reason.CANNOT_BE_JUDGED, outcome.why))
    return Summary(None, cases=1, gaps=outcome.gaps)


def _as_found_now(failure: Failure, saved: SavedCase) -> SavedCase:
    if _is_the_saved_one(failure, saved) or (saved.experiment and saved.experiment.case.after):
        return saved
    found = Heading(
        failure.check, failure.symptom, failure.key.backward, ANOTHER_FAULT, f"{failure.check}:{UNEXPLAINED}"
    )
    return replace(saved, found=replace(found, reach=reach_of(Fault(failure, saved.experiment))))


def replay(saved: SavedCase) -> SubjectReport:
    target, name, experiment = saved.target, saved.target.name, saved.experiment
    if not (target.path or target.op or target.parcel):
        raise UsageError(f"{name} lived in one process alone. Call verify.check on it again: this case is tried first.")
    worker = Worker(target, saved.options)
    with worker.without_gpu() if experiment and experiment.plan.emulated else worker as worker:
        loaded = worker.load()
        if loaded.signature is None:
            return unloaded(target, loaded)
        if experiment is None:
            return subject_report(name, loaded, Summary(None, notes=(remark(Reason.LOADS_NOW),)), ())
        if not loaded.signature.fits(experiment.case):
            raise UsageError(f"the case was saved for other inputs than {name} has now")
        experiment = experiment.on(loaded.signature.resolve(experiment.case))
        outcome = _run(worker, saved, experiment)
    summary, faults = _summary(outcome, saved), _faults(outcome, saved, experiment)
    if saved.options.sanitize and summary.cases:
        faults, gaps = with_sanitizer(target, loaded, faults, [experiment.case])
        summary = replace(summary, gaps=(*summary.gaps, *gaps))
    findings = [finding_of(fault, _as_found_now(fault.failure, saved), loaded.signature) for fault in faults]
    return subject_report(name, loaded, summary, findings)
