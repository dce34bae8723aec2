"""The fork server's side of a sandbox: opening one, and entering it as nsenter would, with torch already imported."""

import contextlib
import ctypes
import json
import os
import resource
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from verify.workers.sandbox import MOST_PROCESSES

_libc = ctypes.CDLL(None, use_errno=True)
# CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWUSER, CLONE_NEWPID and CLONE_NEWNET.
_NAMESPACES = 0x00020000 | 0x04000000 | 0x08000000 | 0x10000000 | 0x20000000 | 0x40000000
_PR_SET_NO_NEW_PRIVS, _CAPABILITY_VERSION_3 = 38, 0x20080522
_THREADS_A_PROCESS = 4


def opened(command: Sequence[str], lifeline: int) -> int | str:
    """The sandbox's first process once it is set up, or else what bubblewrap has said."""
    reader, writer = os.pipe()
    waiting = ["--info-fd", str(writer), "--", "sh", "-c", "echo; exec cat >/dev/null 2>&1"]
    pipe = subprocess.PIPE
    # It is not waited for: `subprocess` reaps it as a later one starts.
    process = subprocess.Popen([*command, *waiting], stdin=lifeline, stdout=pipe, stderr=pipe, pass_fds=[writer])
    os.close(writer)
    assert process.stdout and process.stderr
    with open(reader, "rb") as info, process.stdout, process.stderr:
        if not process.stdout.readline():
            return process.stderr.read().decode(errors="replace").strip() or "bubblewrap has ended"
        return int(json.load(info)["child-pid"])


def _require(status: int, call: str) -> None:
    if status:
        raise OSError(ctypes.get_errno(), f"{call}: {os.strerror(ctypes.get_errno())}")


def _end_as(child: int) -> NoReturn:
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status % 256)


def enter(first_pid: int) -> None:
    """Returns in a child, as only that gets the sandbox's process ids.

    The parent ends as the child does. It holds the worker's channel open until then, or it might be killed first.
    """
    Path("/proc/self/oom_score_adj").write_text("1000")
    sandbox = os.pidfd_open(first_pid)
    _require(_libc.setns(sandbox, _NAMESPACES), "setns")
    os.close(sandbox)
    # Entering a user namespace gives every capability within it.
    _require(_libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))), "prctl")
    _require(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()), "capset")
    for kind, most in ((resource.RLIMIT_NPROC, _THREADS_A_PROCESS * MOST_PROCESSES), (resource.RLIMIT_CORE, 0)):
        with contextlib.suppress(ValueError):  # it is lower already
            resource.setrlimit(kind, (most, most))
    if child := os.fork():
        _end_as(child)
    tempfile.tempdir = None  # the server's lies outside
