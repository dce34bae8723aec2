"""Runs cases in a worker, so that an illegal address, an abort or a hang is a finding and the search goes on."""

import re
import signal
import tempfile
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any, Protocol

from verify.cases.case import Case
from verify.checks.outcome import Claim, Failure, Outcome, hang
from verify.errors import UsageError
from verify.modes.observation import Gap
from verify.runner.exhibit import Exhibit
from verify.runner.processes import fork_server, session_members
from verify.runner.target import Description, Options, Target

# Seconds for what is not the kernel's own time: loading and the first builds, a later compile, one while shrinking.
_FIRST_PAUSE, _PAUSE, _HASTY_PAUSE = 900.0, 180.0, 15.0


class Runner(Protocol):
    isolated: bool  # whether `restart` gives a process that has run nothing

    @property
    def history(self) -> list[Case]:
        """What the process has run."""

    def describe(self) -> Description: ...
    def run(self, case: Case, timeout: float, hasty: bool = False) -> Outcome: ...
    def restart(self) -> None: ...


class _Ended(Exception):
    """The worker died or was stopped."""

    def __init__(self, status: int | None, activity: str | None, kernel_ran: bool, last_words: str) -> None:
        self.status, self.activity, self.kernel_ran, self.last_words = status, activity, kernel_ran, last_words

    def __str__(self) -> str:
        if self.status is None:
            return "it did not finish"
        how = f"killed by {signal.Signals(-self.status).name}" if self.status < 0 else f"exit status {self.status}"
        return f"{how}: {self.last_words}" if self.last_words else how


class Worker:
    isolated = True

    def __init__(
        self,
        target: Target,
        options: Options,
        show: Callable[[str], None] = lambda activity: None,
        environment: Mapping[str, str] | None = None,
        max_bytes: int | None = None,
    ) -> None:
        self.target, self.options, self.show, self.environment = target, options, show, environment or {}
        self.max_bytes = max_bytes  # of device memory
        self.history: list[Case] = []
        self._process: tuple[int, Connection] | None = None
        self._description: Description | None = None
        self._warm = False

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.restart()

    def without_gpu(self) -> "Worker":
        """Another worker for the same target, in which the emulators run."""
        return Worker(self.target, self.options, self.show, {**self.environment, "CUDA_VISIBLE_DEVICES": ""})

    def _start(self) -> None:
        self._server, self._log = fork_server(), tempfile.TemporaryFile()  # noqa: SIM115
        self._process = self._server.fork(self._log, self.environment)

    def _end(self) -> tuple[int, str]:
        assert self._process is not None
        (pid, channel), self._process, self._description, self.history = self._process, None, None, []
        status = self._server.reap(pid)
        channel.close()
        with self._log:
            self._log.seek(max(self._log.seek(0, 2) - 20_000, 0))
            said = self._log.read().decode(errors="replace").partition("Fatal Python error")[0]
        telling = [line for line in said.splitlines() if re.search(r"Assertion|what\(\)|corrupt|free\(\)|smash", line)]
        return status, telling[-1].strip()[:300] if telling else ""

    def restart(self) -> None:
        """The next call gets a process that has run nothing."""
        if self._process is not None:
            self._end()

    def _ask(self, method: str, *args: Any, timeout: float = _FIRST_PAUSE, pause: float = _FIRST_PAUSE) -> Any:
        assert self._process is not None
        pid, channel = self._process
        activity: str | None = ""
        started = began = time.monotonic()
        kernel_ran = False
        try:
            channel.send((method, args))
            while True:
                if channel.poll(0.1):
                    kind, content = channel.recv()
                    if kind != "clock":
                        break
                    activity, began, kernel_ran = content, time.monotonic(), kernel_ran or content is None
                    self.show(activity or "")
                elif (now := time.monotonic()) - began > (timeout if activity is None else pause):
                    # A process of the worker's own is a compiler that the kernel started behind our back.
                    if activity is None and now - started < pause and len(session_members(pid)) > 1:
                        began = now
                        continue
                    raise _Ended(None, activity, kernel_ran, self._end()[1])
        except (EOFError, OSError):
            status, last_words = self._end()
            raise _Ended(status, activity, kernel_ran, last_words) from None
        if kind == "usage":
            raise UsageError(content)
        if kind == "bug":
            raise RuntimeError(f"kernel-verify failed in its worker:\n{content}")
        return content

    def describe(self) -> Description:
        if self._description is None:
            self.restart()
            self._start()
            try:
                self._description = self._ask("load", self.target, self.options)
            except _Ended as ended:
                raise UsageError(f"loading {self.target.name} ended the process: {ended}") from None
            self._server.preload(self._description.slow_imports)
        return self._description

    def run(self, case: Case, timeout: float, hasty: bool = False) -> Outcome:
        if self.describe().signature is None:
            raise UsageError(f"{self.target.name} no longer loads")
        self.history.append(case)
        pause = max(timeout, _HASTY_PAUSE if hasty else _PAUSE if self._warm else _FIRST_PAUSE)
        try:
            outcome: Outcome = self._ask("run", case, hasty, self.max_bytes, timeout=timeout, pause=pause)
        except _Ended as ended:
            return _outcome_of(ended, case, timeout, pause)
        self._warm |= outcome.status == "ran"
        if outcome.fatal:
            self.restart()
        return outcome

    def exhibit(self, case: Case, backward: bool) -> Exhibit | None:
        self.describe()
        return self._ask("exhibit", case, backward)

    def apply(self, name: str, *args: Any, timeout: float) -> Any:
        """Call "module:function" in the worker, with nothing loaded first."""
        if self._process is None:
            self._start()
        try:
            return self._ask("apply", name, *args, timeout=timeout)
        except _Ended as ended:
            raise ChildProcessError(str(ended)) from None

    def run_script(self, path: str, timeout: float) -> str:
        """How a script ends in a process of its own: "" for success."""
        self.restart()
        self._start()
        try:
            return self._ask("script", path, pause=timeout)
        except _Ended as ended:
            return str(ended)
        finally:
            self.restart()


def _outcome_of(ended: _Ended, case: Case, timeout: float, pause: float) -> Outcome:
    why = ""
    if ended.status == -signal.SIGKILL:
        why = "the system killed the worker, most likely for want of memory"
    elif ended.status is None and ended.activity is not None:
        why = f"{ended.activity or 'the reference'} took more than {pause:g} s"
    elif ended.status is None and "huge" in case.probes:
        why = f"a case of {case.elements:,} elements took more than {timeout:g} s"
    elif ended.status is None:
        return Outcome("ran", (hang(f"{timeout:g} s"),), fatal=True)
    elif not ended.kernel_ran:
        return Outcome("dropped", why=f"the reference ended the process ({ended})", fatal=True)
    if why:
        return Outcome("unchecked", why=why, gaps=(Gap("values", f"some cases: {why}"),), fatal=True)
    failure = Failure("crash", f"status {ended.status}", f"the kernel ended the process ({ended})", Claim("runs"))
    return Outcome("ran", (failure,), fatal=True)
