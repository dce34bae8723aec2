"""What a worker is doing, in a file that its supervisor reads. A message for each change would keep waking it."""

import os
import struct
import time
from typing import NamedTuple

_RECORD = struct.Struct("dd?512s")


class Activity(NamedTuple):
    since: float  # by the monotonic clock
    kernel_ran_at: float
    pause: str | None  # None while the kernel's own time runs


class ActivityWriter:
    def __init__(self, file: int) -> None:
        self._file, self._kernel_ran_at = file, 0.0

    def __call__(self, pause: str | None) -> None:
        now = time.monotonic()
        if pause is None:
            self._kernel_ran_at = now
        text = (pause or "").encode(errors="replace")
        os.pwrite(self._file, _RECORD.pack(now, self._kernel_ran_at, pause is None, text), 0)


def activity_since(file: int, start: float) -> Activity:
    """A worker that has told nothing since then is at a pause with no name."""
    since, kernel_ran_at, is_running, text = _RECORD.unpack(os.pread(file, _RECORD.size, 0).ljust(_RECORD.size, b"\0"))
    if since < start:
        return Activity(start, 0.0, "")
    return Activity(since, kernel_ran_at, None if is_running else text.rstrip(b"\0").decode(errors="ignore"))
