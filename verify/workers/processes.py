"""The fork server's handle, and the processes under a worker."""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import send_handle
from typing import Any

import psutil

from verify.errors import UsageError
from verify.workers.sandbox import OWN_FOLDER, Sandbox, inner_command, outer_command, without_secrets

_COMPILERS = frozenset({"nvcc", "cicc", "ptxas", "cudafe++", "cc1", "cc1plus", "clang", "clang++", "ld", "as"})
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# The oracle makes and frees large tensors, and with small pages can spend a third of its time on page faults.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def session_members(leader: int) -> list[int]:
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            if os.getsid(pid) == leader:
                members.append(pid)
    return members


def is_compiling(leader: int) -> bool:
    """Whether a worker has started a compiler behind our back."""
    for pid in session_members(leader):
        with contextlib.suppress(psutil.Error):
            if psutil.Process(pid).name() in _COMPILERS:
                return True
    return False


def kill_session(leader: int) -> None:
    """A worker and all that it started. Ninja puts each compiler in a process group of its own."""
    for pid in (leader, *session_members(leader)):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _kill_and_wait(leader: int) -> None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as closing:
        closing.callback(os.close, process := os.pidfd_open(leader))
        kill_session(leader)
        wait([process])


class ForkServer:
    def __init__(self, for_sandboxes: bool = False) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="kernel-verify-") if for_sandboxes else None
        outer = outer_command(self._scratch.name) if self._scratch else []
        environment = without_secrets(os.environ) if for_sandboxes else os.environ
        self._control, theirs = Pipe()
        self._lock, self._log = threading.Lock(), tempfile.TemporaryFile()  # noqa: SIM115
        # -P keeps the working folder off the path, where a user's random.py would shadow the real one.
        self._process = subprocess.Popen(
            [*outer, sys.executable, "-P", "-m", "verify.workers.server", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env={**_HUGE_PAGES, **environment, **_ONE_THREAD, "PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        )
        theirs.close()
        self._owner, self._forked = os.getpid(), False

    @property
    def alive(self) -> bool:
        return self._owner == os.getpid() and not self._control.closed and self._process.poll() is None

    def _request(self, request: str, detail: object, *handles: int) -> Any:
        with self._lock:
            try:
                self._control.send((request, detail))
                for handle in handles:
                    send_handle(self._control, handle, self._process.pid)
                return self._control.recv()
            except (EOFError, OSError):
                self._log.seek(0)
                last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise UsageError(f"cannot start a worker: {last or 'the server has stopped'}") from None
            except BaseException:  # an interrupt in mid-conversation leaves the channel out of step
                self.stop()
                raise

    def open_sandbox(self, sources: Sequence[str], environment: Mapping[str, str]) -> Sandbox:
        command, (theirs, lifeline) = inner_command(sources, environment), os.pipe()
        try:
            if isinstance(answer := self._request("open", command, theirs), str):
                raise UsageError(f"cannot open a sandbox: {answer}")
            return Sandbox(answer, lifeline)
        except BaseException:
            os.close(lifeline)
            raise
        finally:
            os.close(theirs)

    def fork(
        self, log: Connection, activity: int, environment: Mapping[str, str], sandbox: Sandbox | None = None
    ) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        path = [os.path.abspath(entry) for entry in sys.path]
        folder, inherited = (OWN_FOLDER, without_secrets(os.environ)) if sandbox else (os.getcwd(), os.environ)
        with theirs:
            detail = folder, path, {**inherited, **environment}, sandbox and sandbox.pid
            pid = self._request("fork", detail, theirs.fileno(), log.fileno(), activity)
        self._forked = True
        return pid, ours

    def preload(self, modules: tuple[str, ...]) -> None:
        """Later workers start with these imported."""
        with self._lock, contextlib.suppress(OSError):
            self._control.send(("import", modules))

    def reap(self, pid: int) -> int:
        """Kill a worker if it still runs. Returns its exit status, negative for a signal."""
        if self.alive:  # a CUDA context takes long to end, and nobody else could reach the server meanwhile
            _kill_and_wait(pid)
        with self._lock:
            try:
                self._control.send(("reap", pid))
                return int(self._control.recv())
            except (EOFError, OSError, TypeError):  # the last if another thread closes the channel meanwhile
                kill_session(pid)
                return -signal.SIGKILL

    def stop(self) -> None:
        if self._owner == os.getpid():
            self._control.close()
            if not self._forked:  # it may still be importing torch
                kill_session(self._process.pid)
            self._process.wait()
            self._log.close()
            if self._scratch:
                self._scratch.cleanup()


_servers: list[ForkServer] = []
_latest: dict[bool, ForkServer] = {}  # by whether it is for sandboxes
_refusing = threading.Event()
_starting = threading.Lock()


def fork_server(for_sandboxes: bool = False) -> ForkServer:
    """The one server of this process. Calling this early lets its imports overlap other work."""
    with _starting:
        if _refusing.is_set():
            raise UsageError("cannot start a worker: this process is ending")
        if for_sandboxes not in _latest or not _latest[for_sandboxes].alive:
            _latest[for_sandboxes] = ForkServer(for_sandboxes)
            _servers.append(_latest[for_sandboxes])
        return _latest[for_sandboxes]


@atexit.register
def stop_servers(for_good: bool = False, then_refuse: bool = False) -> None:
    """`for_good` is for a process that is about to end: a thread that wants another server waits for ever.

    With `then_refuse` such a thread gets a UsageError.
    """
    if then_refuse:
        _refusing.set()
    if for_good:
        _starting.acquire()
    for server in _servers:
        server.stop()
