"""Tells of a long wait on stderr, where there is no progress bar to do so."""

import sys
import time

from verify.report.characters import visible

QUIET_SECONDS = 10.0


class Waiting:
    """Call it again and again with what a worker is doing. A build or a load that lasts gets a line now and then."""

    def __init__(self, name: str) -> None:
        self._name, self._activity = name, ""
        self._since = self._last_line = time.monotonic()

    def __call__(self, activity: str) -> None:
        now = time.monotonic()
        if activity != self._activity:
            self._activity, self._since, self._last_line = activity, now, now
        elif activity and now - self._last_line > QUIET_SECONDS:
            self._last_line = now
            print(visible(f"... {self._name}: {activity} ({now - self._since:.0f} s)"), file=sys.stderr)
