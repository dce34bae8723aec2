"""One solution, from its load to its grade."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace

from verify.engine import Progress, Show, cut_short, unloaded
from verify.errors import UsageError
from verify.grading.phases import check_for_a_grade
from verify.grading.speed import timed
from verify.grading.standards import Study
from verify.grading.worker import GradingWorker, build_what_extensions_share
from verify.model.options import Options
from verify.model.reach import Reach
from verify.model.remarks import Reason, Remark, remark
from verify.model.target import Target
from verify.report.findings import subject_report
from verify.report.grade import Grade, Speed, grade_of
from verify.report.model import SubjectReport
from verify.reproducers import Reproducers
from verify.search.evidence import Phase
from verify.search.explorer import Explorer
from verify.search.second_look import not_emulated
from verify.search.summary import summarize
from verify.workers.runner import OutOfTime
from verify.workers.supervisor import WorkerEnded


def _checked_and_timed(explorer: Explorer, study: Study | None) -> Speed | Remark | None:
    """A remark denies the pass."""
    obstacle, signed = check_for_a_grade(explorer, study is not None, study.hand_over if study else lambda cases: None)
    explorer.evidence.finished.add(Phase.WHOLE_RUN)
    if obstacle or study is None or explorer.has_failed or summarize(explorer, is_fuzzing=False).obstacle:
        return obstacle
    return timed(explorer, signed, study)


def grade_with(worker: GradingWorker, show: Show = lambda progress: None, wants_a_time: bool | None = None) -> Grade:
    """By default it is timed where there is a GPU. Raises UsageError, and OutOfTime if loading takes all the time."""
    if not (worker.mode() == "gpu" if wants_a_time is None else wants_a_time):
        return _graded(worker, show, None)
    with Study(worker) as study:
        return _graded(worker, show, study)


def _graded(worker: GradingWorker, show: Show, study: Study | None) -> Grade:
    target, loaded = worker.target, worker.load()
    if loaded.signature is None:
        return grade_of(unloaded(target, loaded))
    explorer: Explorer = Explorer(worker, loaded, lambda: show(Progress(explorer.ran)))
    if loaded.has_cuda and not loaded.device.is_emulated:
        build_what_extensions_share()
    if not loaded.device.is_emulated:
        explorer.tally.gaps.update(dict.fromkeys(not_emulated(remark(Reason.GRADED_ON_A_GPU))))
    try:
        ending = _checked_and_timed(explorer, study)
        summary = summarize(explorer, is_fuzzing=False)
    except OutOfTime:
        ending = remark(Reason.OUT_OF_TIME)
        summary = summarize(explorer, is_fuzzing=False, cut_short=ending)
    reproducers = Reproducers(target, loaded)
    findings = reproducers.record(explorer.faults())
    obstacle = summary.obstacle or (ending if isinstance(ending, Remark) else None)
    summary = replace(summary, obstacle=obstacle, notes=(*summary.notes, *reproducers.notes))
    speed = ending if isinstance(ending, Speed) else None
    return grade_of(subject_report(target.name, loaded, summary, findings), speed)


def grade_target(
    target: Target,
    options: Options,
    show: Show = lambda progress: None,
    environment: Mapping[str, str] | None = None,
    deadline: float = math.inf,
) -> Grade:
    """In a worker of its own. A target that cannot be loaded gets the verdict "error"."""
    began, options = time.monotonic(), replace(options, fail_on=Reach.STATED)

    def show_activity(activity: str) -> None:
        show(Progress(activity=activity))

    try:
        with GradingWorker(target, options, show_activity, environment, deadline=deadline) as worker:
            grade = grade_with(worker, show)
    except OutOfTime:
        grade = grade_of(cut_short(target.name, Reason.OUT_OF_TIME, options.seed or 0))
    except (UsageError, WorkerEnded) as error:
        grade = grade_of(SubjectReport(target.name, "error", error=str(error), seed=options.seed or 0))
    return replace(grade, seconds=round(time.monotonic() - began, 2))
