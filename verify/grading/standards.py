"""Each problem's tolerances and standard are worked out once, in a worker that runs none of any solution's code."""

import contextlib
import hashlib
import math
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from concurrent.futures import Future, wait
from dataclasses import replace
from pathlib import Path

from verify.errors import UsageError
from verify.grading.phases import as_called, signs_taken, spare_the_oracle, timed_workloads, with_signs
from verify.grading.worker import GradingWorker
from verify.model.leeway import Leeway
from verify.model.options import Options
from verify.model.plan import Experiment, Extra
from verify.model.target import Target
from verify.problem.formats.problem_files import read_solution
from verify.problem.formats.problem_places import REFERENCE, is_solution_file, problem_of
from verify.problem.formats.task_files import submission_reference
from verify.problem.importing import split_target
from verify.search.explorer import Explorer
from verify.search.stated import Stated
from verify.timing.standard import Standard
from verify.workers.runner import OutOfTime
from verify.workers.sandbox import sources_of
from verify.workers.supervisor import WorkerEnded

MOST_KEPT = 4096  # problems, of some hundred bytes for each workload
MOST_LEEWAY_BYTES = 256 << 20  # of all problems together
_LEEWAY_OF = "verify.checks.leeway:leeway_of"
_MEASURE = "verify.timing.peers:measure"
_PATIENCE = 30.0  # seconds, for a leeway
_PEER_SECONDS = 600.0  # for one call, in which torch.compile may be at work unseen


def problem_target(target: Target) -> Target:
    """The same problem, with its reference in the solution's place where the two have files of their own."""
    if is_solution_file(target.path):
        return replace(target, attribute=REFERENCE)
    if reference := submission_reference(target):
        return Target(target.name, path=str(reference), attribute="ref_kernel", reference=str(reference))
    is_a_whole_file = target.reference.endswith(".py") and Path(target.reference).is_file()
    if is_a_whole_file and b"get_inputs" in Path(target.reference).read_bytes():
        return Target(target.name, path=target.reference, attribute="Model", reference=target.reference)
    return target


def _with_what_they_name(files: list[Path], beside: list[str]) -> list[bytes]:
    """Their content, and that of each file which they import or name. Solutions beside them do not count."""
    contents, others = [path.read_bytes() for path in files], sorted({*map(Path, beside)} - {*files})
    for content in contents:  # it grows
        text = content.decode(errors="replace")
        imported = set(re.findall(r"\w+", " ".join(re.findall(r".*\bimport\b.*", text))))
        named = [path for path in others if path.name in text or not imported.isdisjoint({path.stem, path.parent.name})]
        contents += [path.read_bytes() for path in named if path.is_file()]
        others = [path for path in others if path not in named]
    return contents


def _content(problem: Target) -> str:
    """The same for one problem, wherever its files lie."""
    if is_solution_file(problem.path):
        solution = read_solution(Path(problem.path))
        posed = problem_of(problem, solution.definition)
        parts: list[object] = [solution.is_flashinfer, posed.definition, list(posed.workloads.values())]
    else:
        paths = Path(problem.path), Path(problem.path).with_name("task.yml"), Path(split_target(problem.reference)[0])
        parts = [*_with_what_they_name([path for path in paths if path.is_file()], sources_of(problem))]
        parts.append("" if problem.reference == problem.path else problem.reference)
    return hashlib.sha256(ascii((problem.attribute, parts)).encode()).hexdigest()


class _Measuring:
    """It goes on for as long as some grade may want its result."""

    def __init__(self, worker: GradingWorker) -> None:
        self.worker: GradingWorker | None = worker
        self.leeways: list[Leeway] = []
        self.cases_done = threading.Event(), threading.Event()  # the stated case, and the one that is refilled
        self.result: Future[list[Standard]] = Future()
        self.wanted_by = 0
        self._thread = threading.Thread(target=self._work, args=[worker], daemon=True)
        self._thread.start()

    def _takes(self, worker: GradingWorker, experiment: Experiment, wants_a_leeway: bool) -> bool:
        try:
            is_taken, leeway = worker.stage_on(
                _LEEWAY_OF, experiment, wants_a_leeway, asks_the_oracle=wants_a_leeway, timeout=_PEER_SECONDS
            )
        except (WorkerEnded, RuntimeError):  # as on a failed assertion on the device
            worker.restart()
            return False
        if leeway:
            self.leeways.append(leeway)
        return bool(is_taken)

    def _signs_taken(self, worker: GradingWorker, stated: Stated) -> list[str]:
        """On the way it works out the leeways."""
        plain, is_dear, signed = as_called(stated), stated.is_refilled_later, list[str]()
        if is_dear and (first := stated.next_experiment()):
            self._takes(worker, first, is_dear)
        self.cases_done[0].set()
        if stated.loaded.takes_either_sign:
            signed = signs_taken(plain, lambda names: self._takes(worker, with_signs(plain, names), is_dear))
        if is_dear and not signed:
            self._takes(worker, plain, is_dear)
        self.cases_done[1].set()
        return signed

    def _measured(self, worker: GradingWorker) -> list[Standard]:
        if (loaded := worker.load()).signature is None:
            raise UsageError(f"{worker.target.name} does not load")
        spare_the_oracle(explorer := Explorer(worker, loaded))
        signed = self._signs_taken(worker, explorer.stated[0])
        experiments = [with_signs(as_called(each), signed).adding(Extra.TIMED) for each in timed_workloads(explorer)]
        return [worker.stage_on(_MEASURE, each, asks_the_oracle=False, timeout=_PEER_SECONDS) for each in experiments]

    def _work(self, worker: GradingWorker) -> None:
        try:
            with worker:
                standards = self._measured(worker)
            self.worker = None
            self.result.set_result(standards)
        except Exception as error:
            self.result.set_exception(error)
        for done in self.cases_done:
            done.set()

    @property
    def has_failed(self) -> bool:
        return self.result.done() and self.result.exception() is not None

    def call_off(self) -> None:
        if worker := self.worker:
            worker.deadline = -math.inf
        self._thread.join()


_kept: OrderedDict[Hashable, _Measuring] = OrderedDict()
_keeping = threading.Lock()


def _keep_within_the_limits() -> None:
    if len(_kept) > MOST_KEPT:
        _kept.popitem(last=False)
    size = 0
    for measuring in reversed(_kept.values()):
        size += sum(leeway.size for leeway in measuring.leeways)
        if size > MOST_LEEWAY_BYTES:
            measuring.leeways.clear()


class Study(contextlib.ExitStack):
    """The standard of one solution's problem. Unless it is known, it is measured while the solution is checked."""

    def __init__(self, beside: GradingWorker) -> None:
        super().__init__()
        self._beside, self._problem = beside, problem_target(beside.target)
        options = beside.options.over(beside.options.defaults or Options())
        settings = replace(options, seed=None, time=None, defaults=None)
        self._key = _content(self._problem), repr(settings), beside.environment.get("CUDA_VISIBLE_DEVICES")
        self._measuring = self._joined()

    def _joined(self) -> _Measuring:
        with _keeping:
            if self._key not in _kept or _kept[self._key].has_failed:
                _kept[self._key] = _Measuring(
                    GradingWorker(self._problem, self._beside.options, environment=self._beside.environment)
                )
            _kept.move_to_end(self._key)
            (measuring := _kept[self._key]).wanted_by += 1
            _keep_within_the_limits()
        self.callback(self._leave, measuring)
        return measuring

    def _leave(self, measuring: _Measuring) -> None:
        with _keeping:
            measuring.wanted_by -= 1
            is_unwanted = not measuring.wanted_by and measuring.worker is not None
            if is_unwanted and _kept.get(self._key) is measuring:
                del _kept[self._key]
        if is_unwanted:
            measuring.call_off()

    def hand_over(self, case: int) -> None:
        """Give the solution's worker a copy of the leeways, once that of this case is known. It can do without."""
        self._measuring.cases_done[case].wait(min((self._beside.deadline - time.time()) / 4, _PATIENCE))
        if leeways := tuple(self._measuring.leeways):
            self._beside.stage("verify.checks.leeway:keep", leeways, timeout=_PEER_SECONDS)

    def _waited_for(self) -> list[Standard]:
        left = self._beside.deadline - time.time()
        if not wait([self._measuring.result], None if left == math.inf else left).done:
            raise OutOfTime
        return self._measuring.result.result()

    def standards(self) -> list[Standard]:
        """One for each timed workload. It ends the solution's worker. Raises WorkerEnded, UsageError and OutOfTime."""
        self._beside.dismiss()
        with contextlib.suppress(UsageError):  # it was begun for another solution, whose files may have gone since
            return self._waited_for()
        self._measuring = self._joined()
        return self._waited_for()
