"""Workers that were started ahead of need. Each serves one solution and ends with it, as any worker does."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import IO

from verify.errors import UsageError
from verify.workers.log import Log
from verify.workers.processes import ForkServer
from verify.workers.sandbox import Sandbox

MOST_SPARES = 8  # each holds a CUDA context, of under 1 GB
_IDLE_SECONDS = 60.0
WARM_UP = "verify.workers.warming:warm_up"


@dataclass(eq=False)
class Process:
    """A worker's process, from outside."""

    server: ForkServer
    pid: int
    channel: Connection
    log: Log
    activity: IO[bytes]

    @classmethod
    def forked(cls, server: ForkServer, environment: Mapping[str, str], sandbox: Sandbox | None) -> "Process":
        log, activity = Log(), open(os.memfd_create("activity"), "rb")  # noqa: SIM115
        return cls(server, *server.fork(log.writer, activity.fileno(), environment, sandbox), log, activity)

    def end(self) -> tuple[int, str]:
        """Returns its exit status and its last complaint."""
        status = self.server.reap(self.pid)
        self.channel.close()
        self.activity.close()
        return status, self.log.last_complaint()


@dataclass(eq=False)
class Spare:
    kind: Hashable
    process: Process
    sandbox: Sandbox | None
    expiry: threading.Timer = field(init=False)

    def discard(self) -> None:
        self.process.end()
        if self.sandbox:
            self.sandbox.close()


_spares: list[Spare] = []
_lock = threading.Lock()


def _kind(server: ForkServer, environment: Mapping[str, str]) -> Hashable:
    """All that a worker takes from its caller as it starts."""
    return server, os.getcwd(), tuple(sys.path), frozenset({**os.environ, **environment}.items())


def _removed(is_wanted: Callable[[Spare], bool]) -> Spare | None:
    with _lock:
        if spare := next(filter(is_wanted, _spares), None):
            _spares.remove(spare)
            spare.expiry.cancel()
    return spare


def _expire(spare: Spare) -> None:
    if _removed(lambda each: each is spare):
        spare.discard()


def take(server: ForkServer, environment: Mapping[str, str]) -> Spare | None:
    """The one that has had longest to warm up."""
    kind = _kind(server, environment)
    while (spare := _removed(lambda each: each.kind == kind)) and spare.process.channel.poll():
        spare.discard()  # it has nothing to say, so it has died
    return spare


def add(server: ForkServer, environment: Mapping[str, str], is_sandboxed: bool) -> None:
    """One more, unless its card has enough. It is ended if nobody wants it for a minute."""
    kind = _kind(server, environment)
    with _lock, contextlib.suppress(UsageError, OSError), contextlib.ExitStack() as on_failure:
        if sum(spare.kind == kind for spare in _spares) >= MOST_SPARES:
            return
        if sandbox := server.open_sandbox((), environment) if is_sandboxed else None:
            on_failure.callback(sandbox.close)
        spare = Spare(kind, Process.forked(server, environment, sandbox), sandbox)
        on_failure.callback(spare.process.end)
        spare.process.channel.send(("unanswered", (WARM_UP,)))
        on_failure.pop_all()
        spare.expiry = threading.Timer(_IDLE_SECONDS, _expire, [spare])
        spare.expiry.daemon = True
        spare.expiry.start()
        _spares.append(spare)
