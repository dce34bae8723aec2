"""Each problem's standard is measured once, in a worker that runs none of any solution's code."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path

from verify.grading.card import TakingTurns
from verify.model.plan import Experiment
from verify.model.target import Target
from verify.problem.formats.problem_files import read_solution
from verify.problem.formats.problem_places import REFERENCE, is_solution_file, problem_of
from verify.problem.formats.task_files import submission_reference
from verify.problem.importing import split_target
from verify.timing.standard import Standard

MOST_KEPT = 4096  # problems, of some hundred bytes for each workload
_ONE_COMPILER = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
_PEER_SECONDS = 600.0  # for one call, in which torch.compile may be at work unseen


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    standards: list[Standard] | None = None


_kept: OrderedDict[Hashable, _Entry] = OrderedDict()
_keeping = threading.Lock()


def problem_target(target: Target) -> Target:
    """The same problem, with its reference in the solution's place where the two have files of their own."""
    if is_solution_file(target.path):
        return replace(target, attribute=REFERENCE)
    if reference := submission_reference(target):
        return Target(target.name, path=str(reference), attribute="ref_kernel", reference=str(reference))
    is_a_whole_file = target.reference.endswith(".py")
    if is_a_whole_file and b"get_inputs" in Path(target.reference).read_bytes():
        return Target(target.name, path=target.reference, attribute="Model", reference=target.reference)
    return target


def _content(problem: Target) -> str:
    """The same for one problem, wherever its files lie."""
    if is_solution_file(problem.path):
        solution = read_solution(Path(problem.path))
        posed = problem_of(problem, solution.definition)
        parts: list[object] = [solution.is_flashinfer, posed.definition, list(posed.workloads.values())]
    else:
        paths = Path(problem.path), Path(problem.path).with_name("task.yml"), Path(split_target(problem.reference)[0])
        parts = [path.read_bytes() for path in paths if path.is_file()]
        parts.append("" if problem.reference == problem.path else problem.reference)
    return hashlib.sha256(ascii((problem.attribute, parts)).encode()).hexdigest()


def _measured(problem: Target, beside: TakingTurns, experiments: list[Experiment]) -> list[Standard]:
    environment = {**_ONE_COMPILER, **beside.environment}
    with TakingTurns(problem, beside.options, beside.show, environment, deadline=beside.deadline) as worker:
        standards = []
        for experiment in experiments:
            with worker.turn(alone=False):
                worker.stage("verify.timing.peers:build", experiment, timeout=_PEER_SECONDS)
            with worker.turn(alone=True):
                standards.append(worker.stage("verify.timing.peers:measure", experiment, timeout=_PEER_SECONDS))
        return standards


def standards_for(worker: TakingTurns, experiments: list[Experiment]) -> list[Standard]:
    """One for each experiment of the solution that `worker` holds. Raises WorkerEnded and UsageError."""
    problem, options = problem_target(worker.target), worker.load().options
    workloads = tuple((each.case.form, each.case.dtype) for each in experiments)
    key = _content(problem), workloads, options.precision, worker.environment.get("CUDA_VISIBLE_DEVICES")
    with _keeping:
        entry = _kept.setdefault(key, _Entry())
        _kept.move_to_end(key)
        if len(_kept) > MOST_KEPT:
            _kept.popitem(last=False)
    with entry.lock:
        entry.standards = entry.standards or _measured(problem, worker, experiments)
        return entry.standards
