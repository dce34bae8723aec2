"""The timing stage: what a worker is asked to do with the kernel that it has loaded.

Each request stands alone, so a new worker can take over after a crash.
"""

import contextlib
import functools
import statistics
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import torch

from verify.checks.crash import interpret
from verify.checks.run import KernelRaised
from verify.errors import UsageError
from verify.model.case import Case
from verify.model.outcome import Status
from verify.model.target import Target
from verify.modes import clock
from verify.ops import contract_of
from verify.problem.problem import Candidate
from verify.report.failures import failure_text
from verify.report.remarks import remark_text
from verify.timing.contest import Contest
from verify.timing.expected import Expected
from verify.timing.job import PEERS, Job, Piece, Untimed
from verify.timing.machine import this_machine
from verify.timing.measure import WrongResult, first_call, measure
from verify.timing.sizes import sizes_of
from verify.timing.sweep.search import Sample
from verify.timing.timings import Benchmark
from verify.timing.work import TimedCall, work_of_case

T = TypeVar("T")
machine = this_machine
_latest: dict[tuple[Job, Piece], Contest] = {}  # never more than one, as it holds gigabytes


def explained(backward: bool, work: Callable[[], T]) -> T:
    """Raises Untimed, which tells a finding from a refusal and from a limit of the mode, as `check` does."""
    try:
        with clock.paused(""):
            return work()
    except (Untimed, UsageError):
        raise
    except WrongResult as error:
        raise Untimed(str(error), wrong=True) from None
    except Exception as error:
        outcome = interpret(KernelRaised(error, backward=backward), work)
        if outcome.why is None:
            raise Untimed(failure_text(outcome.failures[0]), wrong=True, fatal=outcome.fatal) from None
        why = remark_text(outcome.why)
        raise Untimed(f"it refuses this input: {why}" if outcome.status is Status.REFUSED else why) from None


def pieces(candidate: Candidate, job: Job) -> list[Piece]:
    found = []
    for index, size in enumerate(sizes_of(candidate, job)):
        found.append(Piece(index, f"{size.label}-forward", backward=False, only_plotted=size.only_plotted))
        if not size.only_plotted:
            found.append(Piece(index, f"{size.label}-backward", backward=True, only_plotted=False))
    return found


def release() -> None:
    _latest.clear()
    with contextlib.suppress(RuntimeError):  # after an illegal address every call to the GPU fails
        torch.cuda.empty_cache()


def _contest(candidate: Candidate, job: Job, piece: Piece) -> Contest:
    if (job, piece) not in _latest:
        _latest.clear()
        size, op = sizes_of(candidate, job)[piece.size], job.target.op
        flops = round(size.flops * size.backward_factor) if size.flops and piece.backward else size.flops
        work = work_of_case(size.candidate, size.case, piece.backward, flops)
        family = op or job.target.name
        labels = {"target": job.target.name, "group": f"{family}-{piece.label}", "series": f"{family}: {size.series}"}
        rivals = contract_of(op).peers if op and job.peers == PEERS else {}
        _latest[job, piece] = Contest(work, job.peers, labels, key=(job, piece), rivals=rivals)
    return _latest[job, piece]


def build(candidate: Candidate, job: Job, piece: Piece) -> None:
    try:
        explained(piece.backward, lambda: _contest(candidate, job, piece).build())
    finally:
        release()


def time(candidate: Candidate, job: Job, piece: Piece, target: Target) -> Benchmark:
    return explained(piece.backward, lambda: _contest(candidate, job, piece).run(piece.name(target)))


def rehearse(candidate: Candidate, job: Job, case: Case) -> None:
    """Compiles for a case of a sweep. It times nothing, so other processes may use the GPU meanwhile."""

    def call() -> None:
        first_call(functools.partial(TimedCall, work_of_case(candidate, case), candidate.kernel), None)

    try:
        explained(False, call)
    finally:
        release()


def beside_reference(candidate: Candidate, job: Job, case: Case) -> Sample:
    """The forward pass of a case of a sweep."""

    def timed() -> Sample:
        work = work_of_case(candidate, case)
        own = replace(measure(functools.partial(TimedCall, work, candidate.kernel), Expected(work)), replay=None)
        theirs = measure(functools.partial(TimedCall, work, candidate.problem.reference), None)
        return Sample(case, statistics.median(own.seconds), statistics.median(theirs.seconds), own.bytes)

    return explained(False, timed)


_TASKS: dict[str, Callable[..., Any]] = {x.__name__: x for x in (pieces, build, time, rehearse, beside_reference)}


def answer(candidate: Candidate, task: str, *args: Any) -> Any:
    """What `Worker.stage` calls. An Untimed is returned, as the worker would take it for a bug of ours."""
    try:
        return _TASKS[task](candidate, *args)
    except Untimed as untimed:
        return untimed
