"""The cache of builds: entries that are checked before use, and pruned when there are too many."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import time
import zlib
from pathlib import Path

import filelock

from verify.errors import UsageError
from verify.files import cache_dir, write_atomically

FORMAT = 2
_MANIFEST = "finished"
_CHECKSUM_UP_TO = 32 << 20  # bytes; a precompiled header is known by its size alone
_DEFAULT_GB = 10.0
_IN_USE_SECONDS = 3600.0


def _fingerprint(path: Path) -> list[int]:
    size = path.stat().st_size
    return [size, zlib.crc32(path.read_bytes()) if size <= _CHECKSUM_UP_TO else 0]


def claim(folder: Path) -> None:
    """Mark a folder as ours to prune, though no finished build lies in it."""
    write_atomically(folder / _MANIFEST, json.dumps({"format": FORMAT, "files": None}))


def seal(folder: Path) -> None:
    """Mark a build as finished, with what it takes to notice damage."""
    files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    listed = {str(path.relative_to(folder)): _fingerprint(path) for path in files if path.name != _MANIFEST}
    write_atomically(folder / _MANIFEST, json.dumps({"format": FORMAT, "files": listed}))


def is_whole(folder: Path) -> bool:
    """Whether a finished build lies there, as it was left. It then counts as just used."""
    try:
        listed = json.loads((folder / _MANIFEST).read_bytes())["files"]
        whole = all(_fingerprint(folder / name) == known for name, known in listed.items())
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False
    with contextlib.suppress(OSError):  # a cache may be read-only
        os.utime(folder)
    return whole


def lock(folder: Path) -> filelock.BaseFileLock:
    """Held by the operating system, so it ends with a process that is killed."""
    return filelock.FileLock(folder.with_suffix(".flock"))


def _limit() -> float:
    chosen = os.environ.get("KERNEL_VERIFY_CACHE_GB") or _DEFAULT_GB
    try:
        return float(chosen) * 2**30
    except ValueError:
        raise UsageError(f"KERNEL_VERIFY_CACHE_GB must be a number, not {chosen!r}") from None


def _is_ours(entry: Path) -> bool:
    """The cache may share its folder with the user's files. Ours carry a manifest, or open with their own checksum."""
    if entry.is_symlink() or entry.parent.is_symlink():
        return False
    if entry.is_dir():
        manifest = json.loads((entry / _MANIFEST).read_bytes())
        return isinstance(manifest, dict) and manifest.keys() == {"format", "files"} and manifest["format"] == FORMAT
    if not entry.is_file() or not re.fullmatch("[0-9a-f]{40}", entry.name):
        return False
    heading, _, content = entry.read_bytes().partition(b"\n")
    return heading.endswith(b" " + hashlib.sha256(content).hexdigest().encode())


def _size(entry: Path) -> int:
    return sum(path.lstat().st_size for path in (entry, *entry.rglob("*")))


def prune() -> None:
    """Past the limit, delete our entries that have gone unused for longest. Those of the last hour may be in use."""
    entries = []
    for entry in cache_dir().glob("*/*"):
        with contextlib.suppress(OSError, ValueError):  # it has no manifest, or another process is pruning too
            if _is_ours(entry):
                entries.append((entry.stat().st_mtime, _size(entry), entry))
    excess = sum(size for _, size, _ in entries) - _limit()
    for used, size, entry in sorted(entries):
        if excess <= 0 or time.time() - used < _IN_USE_SECONDS:
            return
        with contextlib.suppress(OSError):
            if entry.is_dir():
                claim(entry)
                shutil.rmtree(entry)
                entry.with_suffix(".flock").unlink(missing_ok=True)
            else:
                entry.unlink()
        excess -= size


def prune_now_and_then() -> None:
    """Listing a large cache takes seconds, so each run does not."""
    stamp = cache_dir() / "pruned"
    with contextlib.suppress(OSError):
        if not stamp.exists() or time.time() - stamp.stat().st_mtime > 600:
            stamp.touch()
            prune()
