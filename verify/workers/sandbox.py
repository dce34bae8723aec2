"""A bubblewrap sandbox for the workers of one target: what it shows, and its limits. docs/serving.md has the whole.

The fork server for sandboxes runs in an outer one, with no network, no secrets and the machine's files read-only, so
that a worker inherits nothing of worth. It opens an inner one for each target, which the workers that it forks enter.
"""

import contextlib
import glob
import importlib.util
import itertools
import math
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from verify.errors import UsageError
from verify.files import cache_dir
from verify.model.target import Target
from verify.modes.cache import is_whole
from verify.modes.turns import lock_folder
from verify.problem.formats.task_files import modules_of, read_task, submission_reference
from verify.problem.importing import split_target
from verify.problem.sources import source_files, source_folders

OWN_FOLDER = "/tmp"
MOST_PROCESSES = 256
_DEFAULT_GB, _FOLDER_BYTES = 16.0, 2 << 30
_LOOK_EVERY = 0.2  # seconds
_MOST_SOURCES = 1000  # each is a mount
_MOST_HANDED_OVER = 2**22  # bytes
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys", "/etc/alternatives", "/etc/ld.so.cache")
_TOOLKITS = ("CUDA_HOME", "CUDA_PATH", "CUTLASS_DIR")
_PASSED_ON = (
    *_TOOLKITS,
    *("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "LANG", "LC_ALL", "CC", "CXX", "MAX_JOBS"),
    *("CUDA_VISIBLE_DEVICES", "TORCH_CUDA_ARCH_LIST"),
)
# Builds that hold nothing of any kernel's.
_SHARED_BUILDS = ("the_CUDA_emulator-*", "stand_ins_for_CUDA_headers-*", "torch_s_headers-*")


def _bwrap() -> str:
    if found := shutil.which("bwrap"):
        return found
    raise UsageError("the sandbox needs bubblewrap 0.8 or newer, and there is no bwrap on the PATH")


def outer_command(scratch: str) -> list[str]:
    """Parts of torch cannot be imported without a folder for temporary files. No worker sees `scratch`."""
    everything = ["--ro-bind", "/", "/", "--dev-bind", "/dev", "/dev", "--bind", "/proc", "/proc"]
    everything += ["--bind", scratch, scratch, "--setenv", "TMPDIR", scratch]
    return [_bwrap(), "--unshare-user", "--unshare-net", "--uid", "1000", "--gid", "1000", *everything, "--chdir", "/"]


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    passed = {name: environment[name] for name in _PASSED_ON if name in environment}
    return passed | {"HOME": OWN_FOLDER, "USER": "solution", "KERNEL_VERIFY_CACHE": str(cache_dir().resolve())}


def installed_paths() -> list[str]:
    """What every sandbox can read."""
    paths = [*_SYSTEM, sys.prefix, sys.base_prefix, *filter(None, map(os.environ.get, _TOOLKITS))]
    paths += [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    for package in filter(None, map(importlib.util.find_spec, ("verify", "kernels_cuda", "kernels_triton"))):
        paths += package.submodule_search_locations or ()
    paths += filter(None, os.environ.get("KERNEL_VERIFY_SANDBOX_READS", "").split(os.pathsep))
    # A link that lies within another of them, as /usr/local/cuda does, shows there and cannot be mounted on.
    named = list(map(os.path.abspath, paths))
    outermost = (path for path in named if not any(Path(path).parent.is_relative_to(other) for other in named))
    real = (os.path.realpath(path) for path in named if path != os.path.realpath(path))
    return list(dict.fromkeys([*outermost, *real]))


def sources_of(target: Target) -> list[str]:
    named = [path for path in (target.path, split_target(target.reference)[0]) if os.path.isfile(path)]
    if named and (reference := submission_reference(target)) and reference.is_file():
        named += map(str, [reference, *modules_of(read_task(reference), reference).values()])
    beside = itertools.islice(source_files(source_folders([target])), _MOST_SOURCES)
    return list(dict.fromkeys([*named, *map(str, beside)]))


def to_hand_over(sources: Sequence[str]) -> dict[str, bytes] | None:
    """Their content, if a sandbox that is already open has a place for them all."""
    with contextlib.suppress(OSError):
        lie_within = all(Path(path).is_relative_to(OWN_FOLDER) for path in sources)
        if lie_within and sum(map(os.path.getsize, sources)) <= _MOST_HANDED_OVER:
            return {path: Path(path).read_bytes() for path in sources}
    return None


def inner_command(sources: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    cache = cache_dir().resolve()
    command = [_bwrap(), "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--new-session"]
    command += ["--proc", "/proc", "--dev", "/dev"]
    for device in glob.glob("/dev/nvidia*"):
        command += ["--dev-bind", device, device]
    for folder in (OWN_FOLDER, "/dev/shm", str(cache)):
        command += ["--size", str(_FOLDER_BYTES), "--tmpfs", folder]
    builds = [str(path) for pattern in _SHARED_BUILDS for path in (cache / "cuda").glob(pattern) if is_whole(path)]
    locks = [str(lock_folder({**os.environ, **environment}))] if glob.glob("/dev/nvidia*") else []
    for path in (*installed_paths(), *builds, *locks, *sources):
        command += ["--ro-bind-try", path, path]
    return [*command, "--remount-ro", "/dev", "--remount-ro", "/"]


def most_bytes() -> float:
    chosen = os.environ.get("KERNEL_VERIFY_SANDBOX_GB") or _DEFAULT_GB
    with contextlib.suppress(ValueError):
        if 0 < float(chosen) < math.inf:
            return float(chosen) * 2**30
    raise UsageError(f"KERNEL_VERIFY_SANDBOX_GB must be a number above 0, not {chosen!r}")


class Sandbox:
    """An open one, from outside. It outlasts its workers, so that a new one finds the builds of the last."""

    def __init__(self, first_pid: int, lifeline: int) -> None:
        """It ends with its first process, and that ends when `lifeline` closes."""
        self.pid, self._lifeline, self._first = first_pid, lifeline, psutil.Process(first_pid)
        self._its_own = self._first.children()
        self._most_bytes, self._looked_at = most_bytes(), time.monotonic()

    def _processes(self, worker: int) -> list[psutil.Process]:
        """An orphan becomes a child of the first process."""
        found = []
        for parent in (self.pid, worker):
            with contextlib.suppress(psutil.Error):
                found += psutil.Process(parent).children(recursive=True)
        return [process for process in found if process not in self._its_own]

    def excess(self, worker: int) -> str:
        """The limit that it has passed, if any. It looks only now and then."""
        if time.monotonic() - self._looked_at < _LOOK_EVERY:
            return ""
        processes, resident, self._looked_at = self._processes(worker), 0, time.monotonic()
        if len(processes) > MOST_PROCESSES:
            return f"{MOST_PROCESSES} processes"
        for process in processes:
            with contextlib.suppress(psutil.Error):
                resident += process.memory_info().rss
        return f"{self._most_bytes / 2**30:g} GB of memory" if resident > self._most_bytes else ""

    def clear(self, worker: int) -> None:
        for process in self._processes(worker):
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _kill(self) -> None:
        with contextlib.suppress(psutil.Error):
            self._first.kill()

    @contextlib.contextmanager
    def ended_after(self, seconds: float) -> Iterator[None]:
        """Around a message, which a worker could leave half sent or half read for ever."""
        (timer := threading.Timer(seconds, self._kill)).start()
        try:
            yield
        finally:
            timer.cancel()

    def close(self) -> None:
        self._kill()
        os.close(self._lifeline)
