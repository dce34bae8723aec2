"""Runs cases in the caller's own process, for a kernel that no worker could import."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import replace

from verify.model.case import Case
from verify.model.options import Options
from verify.model.outcome import Outcome, unchecked
from verify.model.plan import Experiment, Haste
from verify.model.remarks import Reason, remark
from verify.model.target import Target
from verify.modes import clock
from verify.oracle.chance import generator_states, generators
from verify.problem.definition import Definition
from verify.problem.loaded import Loaded
from verify.workers.host import Host
from verify.workers.runner import OutOfTime


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Interrupts a kernel that hangs in Python. Only the main thread gets signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def ring(*_: object) -> None:
        raise clock.TimeIsUp(seconds)

    def wind(activity: str | None) -> None:
        signal.setitimer(signal.ITIMER_REAL, seconds if activity is None else 0)

    handler, timer = signal.signal(signal.SIGALRM, ring), signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        with clock.listening(wind), clock.paused(""):
            yield
    finally:
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *timer)


@contextlib.contextmanager
def _seed_kept() -> Iterator[None]:
    states = generator_states()
    try:
        yield
    finally:
        for generator, state in zip(generators(), states, strict=True):
            with contextlib.suppress(RuntimeError):  # after an illegal address every call to the GPU fails
                generator.set_state(state)


class InProcess:
    isolated = False

    def __init__(self, target: Target, options: Options, definition: Definition, deadline: float = math.inf) -> None:
        self.history: list[Case] = []
        self.deadline = deadline
        self._host, self._lost = Host(), False
        with _seed_kept():
            loaded = self._host.load(target, options, definition)
        self._loaded = replace(loaded, notes=(*loaded.notes, remark(Reason.IN_PROCESS)))

    def load(self) -> Loaded:
        return self._loaded

    def run(self, experiment: Experiment, timeout: float, haste: Haste = Haste.NONE) -> Outcome:
        if self._lost:
            return unchecked(remark(Reason.GPU_LOST_IN_PROCESS))
        if (left := self.deadline - time.time()) <= 0:
            raise OutOfTime
        with _seed_kept(), _alarm(min(timeout, left)):
            outcome = self._host.run(experiment, haste)
        if time.time() >= self.deadline:
            raise OutOfTime
        self._lost = outcome.fatal
        return outcome

    def restart(self) -> None:
        """There is no other process to be had."""
