"""Lets many solutions be checked on one GPU side by side, and gives each timing the card to itself."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator
from typing import IO

from verify.files import cache_dir
from verify.model.outcome import Outcome
from verify.model.plan import Experiment, Extra, Haste
from verify.workers.runner import OutOfTime
from verify.workers.supervisor import Worker

_POLL = 0.005  # seconds


def _lock(file: IO[bytes], kind: int, deadline: float) -> None:
    while time.time() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(file, kind | fcntl.LOCK_NB)
        time.sleep(_POLL)
    raise OutOfTime


@contextlib.contextmanager
def turn_on(card: str, alone: bool, deadline: float) -> Iterator[None]:
    """It holds between threads and processes. Whoever waits to be alone holds the gate, so that no more come in."""
    cache_dir().mkdir(parents=True, exist_ok=True)
    stem = cache_dir() / f"card-{re.sub(r'[^A-Za-z0-9]', '_', card)}"
    with stem.with_suffix(".lock").open("ab") as room:
        with stem.with_suffix(".gate").open("ab") as gate:
            _lock(gate, fcntl.LOCK_EX, deadline)
            _lock(room, fcntl.LOCK_EX if alone else fcntl.LOCK_SH, deadline)
        yield


class TakingTurns(Worker):
    """Loading, which is where extensions are built, waits for nobody and holds nobody up."""

    def turn(self, alone: bool) -> contextlib.AbstractContextManager[None]:
        if self.load().device.is_emulated:
            return contextlib.nullcontext()
        visible = {**os.environ, **self.environment}.get("CUDA_VISIBLE_DEVICES", "0")
        return turn_on(visible.partition(",")[0].strip(), alone, self.deadline)

    def run(self, experiment: Experiment, timeout: float, haste: Haste = Haste.NONE) -> Outcome:
        with self.turn(alone=Extra.TIMED in experiment.plan):
            return super().run(experiment, timeout, haste)
