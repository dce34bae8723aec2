"""Runs cases in the caller's own process, for a kernel that no worker could import."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import replace

from verify.cases.case import Case
from verify.checks.outcome import Outcome
from verify.modes import clock
from verify.modes.observation import Gap
from verify.oracle.chance import generator_states, generators
from verify.runner.host import Host
from verify.runner.request import Request
from verify.runner.target import Description, Options, Target

_IN_PROCESS = "the kernel cannot be imported by name, so it ran in process, where a crash cannot be contained"
_LOST = "the GPU was left unusable by an earlier case: put the kernel in an importable file, so that it gets a worker"


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Interrupts a kernel that hangs in Python. Only the main thread gets signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def ring(*_: object) -> None:
        raise clock.TimeIsUp(f"{seconds:g} s")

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

    def __init__(self, target: Target, options: Options, request: Request) -> None:
        self.history: list[Case] = []
        self._host, self._lost = Host(), False
        with _seed_kept():
            description = self._host.load(target, options, request)
        self._description = replace(description, notes=(*description.notes, _IN_PROCESS))

    def describe(self) -> Description:
        return self._description

    def run(self, case: Case, timeout: float, hasty: bool = False) -> Outcome:
        if self._lost:
            return Outcome("unchecked", why=_LOST, gaps=(Gap("values", _LOST),))
        with _seed_kept(), _alarm(timeout):
            outcome = self._host.run(case, hasty)
        self._lost = outcome.fatal
        return outcome

    def restart(self) -> None:
        """There is no other process to be had."""
