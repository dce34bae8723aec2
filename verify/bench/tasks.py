"""What a worker is asked to do. Each function stands alone, so a new worker can take over after a crash."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace

import torch

from verify.bench.contest import Contest
from verify.bench.job import Job, Piece, Timed, Untimed
from verify.bench.machine import this_machine
from verify.bench.measure import WrongResult
from verify.bench.sizes import Size, built_in_sizes, file_sizes
from verify.bench.timings import Benchmark, Machine
from verify.bench.work import NotTimed, work_of_case
from verify.cases.signature import Signature
from verify.cases.tensors import Inputs
from verify.checks.crash import interpret
from verify.checks.run import KernelRaised, Run, Setting
from verify.checks.subject import Callee, Subject
from verify.errors import UsageError
from verify.modes import clock
from verify.modes.active import running_kernels
from verify.ops import contract_of
from verify.runner.loading import load, request_of
from verify.runner.target import Target

_latest: dict[tuple[Job, Piece], Contest] = {}  # never more than one, as it holds gigabytes


@functools.cache
def _loaded(job: Job) -> tuple[dict[Target, Callee], list[Size]]:
    first = job.targets[0]
    if first.op:
        contract, kernels = contract_of(first.op), {each: Callee(request_of(each).kernel) for each in job.targets}
        subject = Subject(kernels[first], Callee(contract.reference), Inputs(Signature((), ())))
        dtypes = job.options.dtypes
        workloads = tuple(each for each in contract.workloads if not dtypes or each.dtype in dtypes)
        return kernels, list(built_in_sizes(subject, workloads, job.sweep))
    with running_kernels():
        loaded, description = load(first, job.options)
    if description.failure is not None:
        raise Untimed(description.failure.message, wrong=True)
    if loaded is None:
        raise Untimed(description.gaps[0].why)
    return {first: loaded.kernel}, list(file_sizes(loaded, description.options.dtypes, dict(job.sizes), job.sweep))


def machine() -> Machine:
    return this_machine()


def pieces(job: Job) -> list[Piece] | Untimed:
    try:
        with clock.paused("loading"):
            sizes = _loaded(job)[1]
    except Untimed as untimed:
        return untimed
    return [
        Piece(index, f"{size.label}-{name}", name == "backward", size.swept)
        for index, size in enumerate(sizes)
        for name in ("forward", "backward")[: 1 if size.swept else 2]
    ]


def release() -> None:
    _latest.clear()
    torch.cuda.empty_cache()


def _contest(job: Job, piece: Piece) -> Contest:
    if (job, piece) not in _latest:
        _latest.clear()
        size = _loaded(job)[1][piece.size]
        # A product's backward pass is one of the same size for each operand.
        work = work_of_case(size.subject, size.case, piece.backward, size.flops and size.flops * (1 + piece.backward))
        _latest[job, piece] = Contest(work, job.peers, (job, piece))
    return _latest[job, piece]


@contextlib.contextmanager
def _explained(job: Job, piece: Piece) -> Iterator[None]:
    """Tells a finding from a refusal and from a limit of the mode, as `check` does."""
    try:
        with clock.paused(""):
            yield
    except WrongResult as error:
        raise Untimed(str(error), wrong=True) from None
    except NotTimed as error:
        raise Untimed(str(error)) from None
    except UsageError:
        raise
    except Exception as error:
        size = _loaded(job)[1][piece.size]
        idle = Run(size.subject, replace(size.case, args=()), {}, Setting())
        outcome = interpret(KernelRaised(error, idle, launched=False, backward=piece.backward))
        if outcome.status == "ran":
            raise Untimed(outcome.failures[0].message, wrong=True, fatal=outcome.fatal) from None
        raise Untimed(f"{'it refuses this input: ' * (outcome.status == 'refused')}{outcome.why}") from None


def build(job: Job, piece: Piece) -> Untimed | None:
    try:
        with _explained(job, piece):
            _contest(job, piece).build(list(_loaded(job)[0].values()))
            release()
    except Untimed as untimed:
        _latest.clear()
        return untimed
    return None


def benchmark(job: Job, piece: Piece, target: Target) -> Benchmark:
    """Raises Untimed."""
    with _explained(job, piece):
        kernels, sizes = _loaded(job)
        family = target.op or target.name
        labels = {"target": target.name, "group": f"{family}-{piece.label}"}
        labels["series"] = f"{family}: {sizes[piece.size].series}"
        return _contest(job, piece).run(piece.name(target), kernels[target], labels)


def time(job: Job, piece: Piece, target: Target) -> Timed:
    try:
        return benchmark(job, piece, target)
    except Untimed as untimed:
        return untimed
