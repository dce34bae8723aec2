"""The fork server's handle, and the processes under a worker."""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle

import psutil

from verify.errors import UsageError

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


class ForkServer:
    def __init__(self) -> None:
        self._control, theirs = Pipe()
        self._lock, self._log = threading.Lock(), tempfile.TemporaryFile()  # noqa: SIM115
        # -P keeps the working folder off the path, where a user's random.py would shadow the real one.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "verify.workers.server", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env={**_HUGE_PAGES, **os.environ, **_ONE_THREAD, "PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        )
        theirs.close()
        self._owner, self._forked = os.getpid(), False

    @property
    def alive(self) -> bool:
        return self._owner == os.getpid() and not self._control.closed and self._process.poll() is None

    def fork(self, log: Connection, activity: int, environment: Mapping[str, str]) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        path = [os.path.abspath(entry) for entry in sys.path]
        with self._lock, theirs:
            try:
                self._control.send(("fork", (os.getcwd(), path, {**os.environ, **environment})))
                for handle in (theirs.fileno(), log.fileno(), activity):
                    send_handle(self._control, handle, self._process.pid)
                pid = self._control.recv()
            except (EOFError, OSError):
                self._log.seek(0)
                last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise UsageError(f"cannot start a worker: {last or 'the server has stopped'}") from None
            except BaseException:  # an interrupt in mid-conversation leaves the channel out of step
                self.stop()
                raise
        self._forked = True
        return pid, ours

    def preload(self, modules: tuple[str, ...]) -> None:
        """Later workers start with these imported."""
        with self._lock, contextlib.suppress(OSError):
            self._control.send(("import", modules))

    def reap(self, pid: int) -> int:
        """Kill a worker if it still runs. Returns its exit status, negative for a signal."""
        with self._lock:
            try:
                self._control.send(("reap", pid))
                return int(self._control.recv())
            except (EOFError, OSError):
                kill_session(pid)
                return -signal.SIGKILL

    def stop(self) -> None:
        if self._owner == os.getpid():
            self._control.close()
            if not self._forked:  # it may still be importing torch
                self._process.kill()
            self._process.wait()
            self._log.close()


_servers: list[ForkServer] = []
_starting = threading.Lock()


def fork_server() -> ForkServer:
    """The one server of this process. Calling this early lets its imports overlap other work."""
    with _starting:
        if not _servers or not _servers[-1].alive:
            _servers.append(ForkServer())
        return _servers[-1]


@atexit.register
def stop_servers(for_good: bool = False) -> None:
    """`for_good` is for a process that is about to end: a thread that wants another server waits for ever."""
    if for_good:
        _starting.acquire()
    for server in _servers:
        server.stop()
