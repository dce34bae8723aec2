"""A live run: workers build side by side, and then time one at a time with the GPU to themselves."""

import contextlib
import functools
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from verify.errors import UsageError
from verify.inputs.signature import Signature
from verify.model.options import DEFAULT_TIMEOUT
from verify.model.target import Target
from verify.report.failures import failure_text
from verify.report.remarks import remark_text
from verify.timing.gate import Gate
from verify.timing.job import DECODER, Job, Piece, Timed, Untimed
from verify.timing.timings import Machine
from verify.workers.processes import stop_servers
from verify.workers.supervisor import Worker, WorkerEnded

Event = tuple[Target, Piece | None, Timed]  # with no piece if the target did not load

# Each worker would otherwise start a pool of compilers as large as the machine.
_ENVIRONMENT = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}


class Timer:
    """Times the kernel that a worker holds. The same worker may have checked it first."""

    def __init__(self, job: Job, worker: Worker) -> None:
        self.job, self.worker, self.cancelled = job, worker, False

    def load(self) -> Signature:
        """Raises Untimed."""
        try:
            loaded = self.worker.load()
        except UsageError as error:
            raise Untimed(str(error)) from None
        if loaded.failure is not None:
            raise Untimed(failure_text(loaded.failure), wrong=True)
        if loaded.signature is None:
            raise Untimed(remark_text(loaded.gaps[0].remark))
        if not self.job.target.op:  # a file has a say in its options
            self.job = replace(self.job, options=loaded.options)
        return loaded.signature

    def _request(self, task: str, *args: Any) -> Any:
        if self.job.target.op == DECODER:  # it has no kernel to load
            request = functools.partial(self.worker.apply, f"verify.timing.steps:{task}")
        else:
            self.load()
            request = functools.partial(self.worker.stage, "verify.timing.tasks:answer", task)
        return request(self.job, *args, timeout=self.job.options.timeout or DEFAULT_TIMEOUT)

    def ask(self, task: str, *args: Any) -> Any:
        """Raises Untimed."""
        if self.cancelled:
            raise Untimed("interrupted")
        try:
            answer = self._request(task, *args)
        except WorkerEnded as error:
            # Only the system sends SIGKILL, for want of memory.
            at_fault = task != "pieces" and error.status != -signal.SIGKILL
            raise Untimed(f"its process was lost ({error})", wrong=at_fault) from None
        except UsageError as error:
            raise Untimed(str(error)) from None
        if isinstance(answer, Untimed):
            if answer.fatal:
                self.worker.restart()
            raise answer
        return answer

    def build(self) -> None:
        """Whatever goes wrong here goes wrong again when it is timed, and is reported then."""
        with contextlib.suppress(Untimed):
            for piece in self.ask("pieces"):
                self.worker.show(f"building {self.job.target.name}")
                with contextlib.suppress(Untimed):
                    self.ask("build", piece)

    def events(self, gate: Gate | None = None) -> Iterator[Event]:
        try:
            pieces = self.ask("pieces")
        except Untimed as untimed:
            yield from ((target, None, untimed) for target in self.job.targets)
            return
        for piece in pieces:
            for target in self.job.targets:
                self.worker.show(f"timing {piece.name(target)}")
                measure = functools.partial(self.ask, "time", piece, target)
                try:
                    timed: Timed = gate.confirmed(measure) if gate else measure()
                except Untimed as untimed:
                    timed = untimed
                yield target, piece, timed


@contextlib.contextmanager
def timers_for(jobs: Sequence[Job], show: Callable[[str], None]) -> Iterator[list[Timer]]:
    """A worker starts only when it is first asked something."""
    with contextlib.ExitStack() as stack:
        yield [Timer(job, stack.enter_context(Worker(job.target, job.options, show, _ENVIRONMENT))) for job in jobs]


def machine_of(timer: Timer) -> Machine:
    try:
        return timer.worker.apply("verify.timing.machine:this_machine", timeout=DEFAULT_TIMEOUT)
    except WorkerEnded as error:
        raise UsageError(f"cannot look at this machine: its process was lost ({error})") from None


def in_waves(timers: Sequence[Timer], at_once: int, prepare: Callable[[Timer], None]) -> Iterator[Timer]:
    """Prepares `at_once` timers side by side, then hands them out in turn. Each worker ends with its turn."""
    for start in range(0, len(timers), at_once):
        wave = timers[start : start + at_once]
        if len(wave) > 1:
            _side_by_side(wave, prepare)
        for timer in wave:
            yield timer
            timer.worker.restart()


def _side_by_side(wave: Sequence[Timer], prepare: Callable[[Timer], None]) -> None:
    with ThreadPoolExecutor(len(wave)) as pool:
        try:
            list(pool.map(prepare, wave))
        except BaseException:
            for timer in wave:
                timer.cancelled = True
            stop_servers()  # or the threads would wait for their compilers
            raise
