"""What a worker is asked to do. Each function stands alone, so a new worker can take over after a crash."""

import functools
import statistics
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import torch

from verify.checks.crash import interpret
from verify.checks.run import KernelRaised
from verify.errors import UsageError
from verify.inputs.building import Inputs
from verify.inputs.signature import Signature
from verify.model.case import Case
from verify.model.outcome import Status
from verify.model.target import Target
from verify.modes import clock
from verify.modes.active import running_kernels
from verify.ops import contract_of
from verify.problem.callee import Callee, Subject
from verify.problem.load import definition_of, load
from verify.report.failures import failure_text
from verify.report.remarks import remark_text
from verify.timing.contest import Contest
from verify.timing.expected import Expected
from verify.timing.job import PEERS, Job, Piece, Timed, Untimed
from verify.timing.machine import this_machine
from verify.timing.measure import WrongResult, first_call, measure
from verify.timing.sizes import Size, built_in_sizes, file_sizes
from verify.timing.sweep.search import Sample
from verify.timing.timings import Benchmark, Machine
from verify.timing.work import NotTimed, TimedCall, Work, work_of_case

T = TypeVar("T")
_latest: dict[tuple[Job, Piece], Contest] = {}  # never more than one, as it holds gigabytes


@functools.cache
def _subject(job: Job) -> tuple[Subject, tuple[str, ...] | None]:
    """Of the first target, and the dtypes that were asked for."""
    with running_kernels():
        subject, loaded = load(job.targets[0], job.options)
    if loaded.failure is not None:
        raise Untimed(failure_text(loaded.failure), wrong=True)
    if subject is None:
        raise Untimed(remark_text(loaded.gaps[0].remark))
    return subject, loaded.options.dtypes


@functools.cache
def _loaded(job: Job) -> tuple[dict[Target, Callee], list[Size]]:
    first = job.targets[0]
    if first.op:
        contract, kernels = contract_of(first.op), {each: Callee(definition_of(each).kernel) for each in job.targets}
        built_in = Subject(kernels[first], Callee(contract.reference), Inputs(Signature((), ())))
        dtypes = job.options.dtypes
        workloads = tuple(each for each in contract.workloads if not dtypes or each.dtype in dtypes)
        return kernels, list(built_in_sizes(built_in, workloads, job.for_a_plot))
    subject, dtypes = _subject(job)
    return {first: subject.kernel}, list(file_sizes(subject, dtypes, dict(job.sizes), job.for_a_plot))


def machine() -> Machine:
    return this_machine()


def pieces(job: Job) -> list[Piece] | Untimed:
    try:
        with clock.paused("loading"):
            sizes = _loaded(job)[1]
    except Untimed as untimed:
        return untimed
    return [
        Piece(index, f"{size.label}-{'backward' if backward else 'forward'}", backward, size.only_plotted)
        for index, size in enumerate(sizes)
        for backward in ([False] if size.only_plotted else [False, True])
    ]


def release() -> None:
    _latest.clear()
    torch.cuda.empty_cache()


def _contest(job: Job, piece: Piece) -> Contest:
    if (job, piece) not in _latest:
        _latest.clear()
        size = _loaded(job)[1][piece.size]
        flops = round(size.flops * size.backward_factor) if size.flops and piece.backward else size.flops
        with running_kernels():  # the user's code may make the inputs
            work = work_of_case(size.subject, size.case, piece.backward, flops)
        op = job.targets[0].op
        rivals = contract_of(op).peers if op and job.peers == PEERS else {}
        _latest[job, piece] = Contest(work, job.peers, (job, piece), rivals)
    return _latest[job, piece]


def explained(backward: bool, work: Callable[[], T]) -> T:
    """Tells a finding from a refusal and from a limit of the mode, as `check` does."""
    try:
        with clock.paused(""):
            return work()
    except WrongResult as error:
        raise Untimed(str(error), wrong=True) from None
    except NotTimed as error:
        raise Untimed(str(error)) from None
    except UsageError:
        raise
    except Exception as error:
        outcome = interpret(KernelRaised(error, backward=backward), work)
        if outcome.why is None:
            raise Untimed(failure_text(outcome.failures[0]), wrong=True, fatal=outcome.fatal) from None
        why = remark_text(outcome.why)
        raise Untimed(f"it refuses this input: {why}" if outcome.status is Status.REFUSED else why) from None


def build(job: Job, piece: Piece) -> Untimed | None:
    try:
        explained(piece.backward, lambda: _contest(job, piece).build(list(_loaded(job)[0].values())))
        release()
    except Untimed as untimed:
        _latest.clear()
        return untimed
    return None


def benchmark(job: Job, piece: Piece, target: Target) -> Benchmark:
    """Raises Untimed."""

    def work() -> Benchmark:
        kernels, sizes = _loaded(job)
        family = target.op or target.name
        labels = {"target": target.name, "group": f"{family}-{piece.label}"}
        labels["series"] = f"{family}: {sizes[piece.size].series}"
        return _contest(job, piece).run(piece.name(target), kernels[target], labels)

    return explained(piece.backward, work)


def time(job: Job, piece: Piece, target: Target) -> Timed:
    try:
        return benchmark(job, piece, target)
    except Untimed as untimed:
        return untimed


def signature(job: Job) -> Signature | Untimed:
    try:
        with clock.paused("loading"):
            return _subject(job)[0].inputs.signature
    except Untimed as untimed:
        return untimed


def _forward(job: Job, case: Case) -> Work:
    subject = _subject(job)[0]
    with running_kernels():
        return work_of_case(subject, case, backward=False)


def rehearse(job: Job, case: Case) -> Untimed | None:
    """It times nothing, so other processes may use the GPU meanwhile."""

    def call() -> None:
        work = _forward(job, case)
        first_call(functools.partial(TimedCall, work, work.subject.kernel), None)

    try:
        explained(False, call)
    except Untimed as untimed:
        return untimed if untimed.fatal else None
    finally:
        release()
    return None


def beside_reference(job: Job, case: Case) -> Sample | Untimed:
    """The forward pass of the first target."""

    def timed() -> Sample:
        work = _forward(job, case)
        subject = work.subject
        own = replace(measure(functools.partial(TimedCall, work, subject.kernel), Expected(work)), replay=None)
        theirs = measure(functools.partial(TimedCall, work, subject.reference), None)
        return Sample(case, statistics.median(own.seconds), statistics.median(theirs.seconds), own.bytes)

    try:
        return explained(False, timed)
    except Untimed as untimed:
        return untimed
