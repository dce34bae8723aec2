"""Runs cases in a worker, so that an illegal address, an abort or a hang is a finding and the search goes on."""

import contextlib
import math
import pickle
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any, Self

from verify.errors import UsageError
from verify.model.case import Case
from verify.model.failure import Failure
from verify.model.options import Options
from verify.model.outcome import Outcome, Status, unchecked
from verify.model.plan import Experiment, Haste
from verify.model.remarks import Reason, remark
from verify.model.spelled_out import ScriptError, SpelledOut
from verify.model.symptoms import Symptom
from verify.model.target import Target
from verify.modes.device import Mode
from verify.modes.turns import WAITING
from verify.problem.loaded import SLOW_IMPORTS, Loaded
from verify.problem.memo import Memo
from verify.workers.activity import activity_since
from verify.workers.processes import ForkServer, fork_server, is_compiling
from verify.workers.runner import OutOfTime
from verify.workers.sandbox import Sandbox, sources_of
from verify.workers.spares import Process
from verify.workers.untrusted import MOST_BYTES, plain_data

# Seconds for what is not the kernel's own time: loading and the first builds, a later compile, one while shrinking.
_FIRST_PAUSE, _PAUSE, _HASTY_PAUSE = 900.0, 180.0, 15.0

_MESSAGE_SECONDS = 30.0
_LOOK_EVERY = 1.0  # seconds, for a compiler among a worker's processes
_SLOW_FROM = 2**22  # elements, at which a kernel that runs out of time may be merely slow


class WorkerEnded(Exception):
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
        deadline: float = math.inf,
    ) -> None:
        self.target, self.options, self.show, self.environment = target, options, show, environment or {}
        if options.chosen_arch:
            self.environment = {**self.environment, "CUDA_VISIBLE_DEVICES": ""}
        self.max_bytes = max_bytes  # of device memory
        self.deadline = deadline  # by the wall clock. Past it every call raises OutOfTime
        self.history: list[Case] = []
        self._memo = Memo()
        self._process: Process | None = None
        self._loaded: Loaded | None = None
        self._warm = False
        self.is_sandboxed = options.wants_a_sandbox and not (target.op or target.parcel)
        self._sandbox: Sandbox | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restart()
        self._close_the_sandbox()

    def _close_the_sandbox(self) -> None:
        if self._sandbox:
            self._sandbox.close()
            self._sandbox = None

    def without_gpu(self) -> "Worker":
        """Another worker for the same target, in which the emulators run."""
        environment = {**self.environment, "CUDA_VISIBLE_DEVICES": ""}
        return Worker(self.target, self.options, self.show, environment, deadline=self.deadline)

    def _start(self) -> None:
        if self._sandbox and not self._server.alive:  # only the server that opened it can enter it
            self._close_the_sandbox()
        self._server: ForkServer = fork_server(self.is_sandboxed)
        if self.is_sandboxed and self._sandbox is None:
            self._sandbox = self._server.open_sandbox(sources_of(self.target), self.environment)
        self._process = Process.forked(self._server, self.environment, self._sandbox)

    def _end(self) -> tuple[int, str]:
        assert self._process is not None
        process, self._process, self._loaded, self.history = self._process, None, None, []
        ending = process.end()
        if self._sandbox:
            self._sandbox.clear(process.pid)
        return ending

    def restart(self) -> None:
        """The next call gets a process that has run nothing."""
        if self._process is not None:
            self._end()

    def _in_time(self) -> contextlib.AbstractContextManager[None]:
        return self._sandbox.ended_after(_MESSAGE_SECONDS) if self._sandbox else contextlib.nullcontext()

    def _received(self, channel: Connection) -> tuple[str, Any]:
        if self._sandbox is None:
            return channel.recv()
        try:
            with self._in_time():
                return plain_data(channel.recv_bytes(MOST_BYTES))
        except pickle.UnpicklingError as error:
            self._end()
            raise UsageError(f"its sandbox sent something that cannot be trusted: {error}") from None

    def _require_its_limits(self, pid: int) -> None:
        if self._sandbox and (excess := self._sandbox.excess(pid)):
            self._close_the_sandbox()
            self._end()
            raise UsageError(f"it was stopped, as it took more than its sandbox's {excess}")

    def _ask(self, method: str, *args: Any, timeout: float = _FIRST_PAUSE, pause: float = _FIRST_PAUSE) -> Any:
        assert self._process is not None
        pid, channel, log = self._process.pid, self._process.channel, self._process.log
        activities = self._process.activity.fileno()
        started = excused = looked_at = time.monotonic()
        has_a_compiler = False

        def ended(by_itself: bool) -> WorkerEnded:
            last = activity_since(activities, started)
            status, last_words = self._end()
            return WorkerEnded(status if by_itself else None, last.pause, last.kernel_ran_at >= started, last_words)

        try:
            with self._in_time():
                channel.send((method, args))
            while True:
                ready, now = wait([channel, log.reader], 0.1), time.monotonic()
                log.drain()
                if time.time() > self.deadline:
                    self._end()
                    raise OutOfTime
                self._require_its_limits(pid)
                if channel in ready:
                    kind, content = self._received(channel)
                    break
                activity = activity_since(activities, started)
                if now - looked_at > _LOOK_EVERY:  # the user's code may have started one itself
                    looked_at, has_a_compiler = now, is_compiling(pid)
                self.show(activity.pause or _unnamed_activity(method, has_a_compiler))
                is_running = activity.pause is None
                has_no_limit = method == "run" or activity.pause == WAITING  # it may launch or wait without end
                if has_no_limit and now - started > 2 * max(timeout, _FIRST_PAUSE):
                    raise ended(by_itself=False)
                if activity.pause != WAITING and now - max(activity.since, excused) > (
                    timeout if is_running else pause
                ):
                    if not (is_running and now - started < pause and is_compiling(pid)):
                        raise ended(by_itself=False)
                    excused = now
        except (EOFError, OSError):
            raise ended(by_itself=True) from None
        if kind == "usage":
            raise UsageError(content)
        if kind == "bug":
            raise RuntimeError(f"kernel-verify failed in its worker:\n{content}")
        return content

    def mode(self) -> Mode:
        """Known before the target is loaded."""
        return (
            self._loaded.mode if self._loaded else self.apply("verify.modes.device:current_mode", timeout=_FIRST_PAUSE)
        )

    def load(self) -> Loaded:
        if self._loaded is None:
            if self._process is None:
                self._start()
            try:
                self._loaded = self._ask("load", self.target, self.options, None, self._memo)
            except UsageError:
                self.restart()
                raise
            except WorkerEnded as ended:
                raise UsageError(f"loading {self.target.name} ended the process: {ended}") from None
            if self.is_sandboxed:
                self._loaded = _confined(self._loaded)
            self._memo = self._loaded.memo
            self._server.preload(self._loaded.slow_imports)
        return self._loaded

    def run(self, experiment: Experiment, timeout: float, haste: Haste = Haste.NONE) -> Outcome:
        if self.load().signature is None:
            raise UsageError(f"{self.target.name} no longer loads")
        self.history.append(experiment.case)
        pause = max(timeout, _HASTY_PAUSE if haste is not Haste.NONE else _PAUSE if self._warm else _FIRST_PAUSE)
        if experiment.plan.is_large or experiment.plan.stated:  # it may have to wait its turn for the GPU's memory
            pause = max(pause, _FIRST_PAUSE)
        try:
            outcome: Outcome = self._ask("run", experiment, haste, self.max_bytes, timeout=timeout, pause=pause)
        except WorkerEnded as ended:
            return _outcome_of(ended, experiment, timeout, pause)
        self._warm |= outcome.status is Status.RAN
        if outcome.fatal:
            self.restart()
        return outcome

    def spell_out(self, experiment: Experiment, backward: bool) -> SpelledOut | None:
        self.load()
        return self._ask("spell_out", experiment, backward)

    def stage(self, name: str, *args: Any, timeout: float) -> Any:
        """Call "module:function" in the worker, with the loaded candidate before `args`. Raises WorkerEnded."""
        if self.load().signature is None:
            raise UsageError(f"{self.target.name} no longer loads")
        return self._ask("stage", name, *args, timeout=timeout)

    def stage_on(self, name: str, experiment: Experiment, *args: Any, asks_the_oracle: bool, timeout: float) -> Any:
        """As `stage`, with the experiment before `args`, and with its share of the card. Raises WorkerEnded."""
        self.load()
        return self._ask("stage_on", name, experiment, asks_the_oracle, *args, timeout=timeout)

    def apply(self, name: str, *args: Any, timeout: float) -> Any:
        """Call "module:function" in the worker, with nothing loaded first. Raises WorkerEnded."""
        if self._process is None:
            self._start()
        return self._ask("apply", name, *args, timeout=timeout)

    def run_script(self, path: str, timeout: float) -> ScriptError | None:
        """How a script fails in a process of its own. None if it passes, or does not finish."""
        self.restart()
        self._start()
        try:
            return self._ask("script", path, pause=timeout)
        except WorkerEnded as ended:
            return None if ended.status is None else ScriptError()
        finally:
            self.restart()


def _confined(loaded: Loaded) -> Loaded:
    """Without what would have code run outside the sandbox, whatever its worker has said."""
    if loaded.options.sanitize:
        raise UsageError("compute-sanitizer cannot run in a sandbox: leave out --sanitize or --sandbox")
    slow_imports = tuple(name for name in SLOW_IMPORTS if name in loaded.slow_imports)
    return replace(loaded, options=replace(loaded.options, sandbox=True), slow_imports=slow_imports)


def _unnamed_activity(method: str, has_a_compiler: bool) -> str:
    if has_a_compiler:
        return "compiling"
    return "loading" if method == "load" else ""


def _outcome_of(ended: WorkerEnded, experiment: Experiment, timeout: float, pause: float) -> Outcome:
    if ended.status == -signal.SIGKILL:
        return unchecked(remark(Reason.WORKER_KILLED), fatal=True)
    if ended.status is not None:
        if not ended.kernel_ran:
            return Outcome(Status.DROPPED, why=remark(Reason.REFERENCE_ENDED_THE_PROCESS, str(ended)), fatal=True)
        return Outcome(Status.RAN, (Failure(Symptom.PROCESS_ENDED, str(ended), site=str(ended.status)),), fatal=True)
    if ended.activity:
        return unchecked(remark(Reason.STEP_TOO_SLOW, ended.activity, pause), fatal=True)
    if ended.activity is not None:
        return unchecked(remark(Reason.REFERENCE_TOO_SLOW, pause), fatal=True)
    if experiment.plan.is_large or experiment.case.elements > _SLOW_FROM:
        return unchecked(remark(Reason.LARGE_CASE_TOO_SLOW, experiment.case.elements, timeout), fatal=True)
    return Outcome(Status.RAN, (Failure(Symptom.HANG, got=timeout),), fatal=True)
