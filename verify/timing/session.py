"""A live run: workers build side by side, and then time one at a time with the GPU to themselves."""

import contextlib
import functools
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from verify.errors import UsageError
from verify.model.options import DEFAULT_TIMEOUT
from verify.model.target import Target
from verify.timing.gate import Gate
from verify.timing.job import Job, Piece, Timed, Untimed
from verify.timing.timings import Benchmark, Machine
from verify.workers.processes import stop_servers
from verify.workers.supervisor import Worker, WorkerEnded

Show = Callable[[str], None]

# Each worker would otherwise start a pool of compilers as large as the machine.
_ENVIRONMENT = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}


@dataclass(frozen=True)
class Event:
    target: Target
    piece: Piece | None  # None if the target did not load
    timed: Timed


class Timer:
    """A worker for one job."""

    def __init__(self, job: Job, show: Show) -> None:
        self.job, self._show, self.cancelled = job, show, False
        self.worker = Worker(job.targets[0], job.options, lambda doing: show(doing) if doing else None, _ENVIRONMENT)

    def ask(self, task: str, *args: Any) -> Any:
        """Raises Untimed."""
        if self.cancelled:
            raise Untimed("interrupted")
        timeout = self.job.options.timeout or DEFAULT_TIMEOUT
        try:
            answer = self.worker.apply(f"{self.job.tasks}:{task}", *args, timeout=timeout)
        except WorkerEnded as error:
            # Only the system sends SIGKILL, for want of memory.
            at_fault = task not in ("pieces", "signature") and error.status != -signal.SIGKILL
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
            for piece in self.ask("pieces", self.job):
                self._show(f"building {self.job.targets[0].op or self.job.targets[0].name}")
                with contextlib.suppress(Untimed):
                    self.ask("build", self.job, piece)

    def events(self, gate: Gate | None) -> Iterator[Event]:
        try:
            pieces = self.ask("pieces", self.job)
        except Untimed as untimed:
            yield from (Event(target, None, untimed) for target in self.job.targets)
            return
        for piece in pieces:
            for target in self.job.targets:
                self._show(f"timing {piece.name(target)}")
                measure: Callable[[], Benchmark] = functools.partial(self.ask, "time", self.job, piece, target)
                try:
                    timed: Timed = gate.confirmed(measure(), measure) if gate else measure()
                except Untimed as untimed:
                    timed = untimed
                yield Event(target, piece, timed)


def side_by_side(wave: Sequence[Timer], prepare: Callable[[Timer], None]) -> None:
    """A timer on its own gains nothing from it."""
    with ThreadPoolExecutor(len(wave)) as pool:
        try:
            list(pool.map(prepare, wave if len(wave) > 1 else ()))
        except BaseException:
            for timer in wave:
                timer.cancelled = True
            stop_servers()  # or the threads would wait for their compilers
            raise


class Session:
    def __init__(self, jobs: Sequence[Job], at_once: int, show: Show) -> None:
        self.timers, self._at_once = [Timer(job, show) for job in jobs], at_once

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        for timer in self.timers:
            timer.worker.restart()

    def machine(self) -> Machine:
        try:
            return self.timers[0].ask("machine")
        except Untimed as untimed:
            raise UsageError(f"cannot look at this machine: {untimed.why}") from None

    def waves(self) -> Iterator[Sequence[Timer]]:
        return (self.timers[start : start + self._at_once] for start in range(0, len(self.timers), self._at_once))

    def events(self, gate: Gate | None) -> Iterator[Event]:
        for wave in self.waves():
            side_by_side(wave, Timer.build)
            for timer in wave:
                yield from timer.events(gate)
                timer.worker.restart()
