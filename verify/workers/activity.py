"""What a worker is doing, in a file that its supervisor reads. A message for each change would keep waking it."""

import os
import struct
import time
from typing import NamedTuple

from verify.modes.turns import WAITING

_RECORD = struct.Struct("dd?512s")


class Activity(NamedTuple):
    since: float  # by the monotonic clock
    kernel_ran_at: float
    pause: str | None  # None while the kernel's own time runs


class ActivityWriter:
    def __init__(self, file: int) -> None:
        self._file, self._kernel_ran_at = file, 0.0
        self._latest = Activity(0.0, 0.0, "")  # but for a wait
        self._waiting_since: float | None = None

    def __call__(self, pause: str | None) -> None:
        """A wait for the card stops the clock, where any other pause starts it anew: a hang must still run out."""
        since = now = time.monotonic()
        if pause == WAITING:
            self._waiting_since = now
        else:
            if self._waiting_since is not None and pause == self._latest.pause:
                since = self._latest.since + now - self._waiting_since
            self._latest, self._waiting_since = Activity(since, 0.0, pause), None
        if pause is None:
            self._kernel_ran_at = now
        text = (pause or "").encode(errors="replace")
        os.pwrite(self._file, _RECORD.pack(since, self._kernel_ran_at, pause is None, text), 0)


def activity_since(file: int, start: float) -> Activity:
    """A worker that has told nothing since then is at a pause with no name."""
    since, kernel_ran_at, is_running, text = _RECORD.unpack(os.pread(file, _RECORD.size, 0).ljust(_RECORD.size, b"\0"))
    if since < start:
        return Activity(start, 0.0, "")
    return Activity(since, kernel_ran_at, None if is_running else text.rstrip(b"\0").decode(errors="ignore"))
