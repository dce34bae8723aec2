"""Lets many workers use one GPU side by side, and gives each timing the card to itself.

The locks are the operating system's, so they hold between all that share a cache, and end with a worker that is killed.
Their files are opened for reading alone, which is all that a sandbox may do with them.
"""

import contextlib
import enum
import fcntl
import os
import re
import signal
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO

from verify.files import cache_dir
from verify.modes import clock

WAITING = "waiting for the card"
MOST_PLACES = 128  # in a card's memory
_LOOK_EVERY = 0.004  # seconds


def lock_folder(environment: Mapping[str, str] = os.environ) -> Path:
    """With every lock of the first visible card."""
    card = environment.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    folder = cache_dir().resolve() / f"card-{re.sub(r'[^A-Za-z0-9]', '_', card)}"
    if not (folder / "room").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for name in (*map(str, range(MOST_PLACES)), "queue", "gate", "room"):
            (folder / name).touch()
    return folder


def try_to_lock(file: IO[bytes], kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Hold(enum.Enum):
    NONE = enum.auto()
    SHARED = enum.auto()
    ALONE = enum.auto()


class Turns:
    """One worker's hold on the card. Whoever wants to be alone takes the gate, and the others then leave the room."""

    def __init__(self, gate: IO[bytes], room: IO[bytes], drain: Callable[[], bool]) -> None:
        """`drain` waits for what this worker has queued on the card. It returns False if that cannot be done now."""
        self._gate, self._room, self._drain = gate, room, drain
        self.wanted = self._held = Hold.NONE
        self._is_aside = self._is_changing = False

    def _leave(self) -> None:
        fcntl.flock(self._room, fcntl.LOCK_UN)
        fcntl.flock(self._gate, fcntl.LOCK_UN)

    def _enter(self, hold: Hold) -> None:
        kind = fcntl.LOCK_EX if hold is Hold.ALONE else fcntl.LOCK_SH
        for file in (self._gate, self._room):
            if not try_to_lock(file, kind):
                with clock.paused(WAITING):
                    fcntl.flock(file, kind)
        if hold is Hold.SHARED:
            fcntl.flock(self._gate, fcntl.LOCK_UN)

    def _is_asked_to_leave(self) -> bool:
        if self._held is not Hold.SHARED:
            return False
        is_open = try_to_lock(self._gate, fcntl.LOCK_SH)
        fcntl.flock(self._gate, fcntl.LOCK_UN)
        return not is_open

    def settle(self, may_give_way: bool = False) -> None:
        """Come to the hold that is wanted now."""
        if self._is_changing:
            return
        self._is_changing = True
        try:
            hold = Hold.NONE if self._is_aside else self.wanted
            if hold is self._held and not (may_give_way and self._is_asked_to_leave()):
                return
            if self._held is not Hold.NONE and not self._drain():
                return
            self._leave()
            if hold is not Hold.NONE:
                self._enter(hold)
            self._held = hold
        finally:
            self._is_changing = False

    def hear(self, activity: str | None) -> None:
        """A pause with a name, such as a compile, needs no card and holds nobody up."""
        if not self._is_changing:
            self._is_aside = bool(activity)
            self.settle()

    @contextlib.contextmanager
    def holding(self, hold: Hold) -> Iterator[None]:
        before, self.wanted = self.wanted, hold
        try:
            self.settle()
            yield
        finally:
            self.wanted = before
            self.settle()


_turns: list[Turns] = []


@contextlib.contextmanager
def _ringing(ring: Callable[..., None]) -> Iterator[None]:
    """Python runs a signal's handler between any two of its steps, so no code has to know of turns to give way."""
    before = signal.signal(signal.SIGALRM, ring)
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, _LOOK_EVERY, _LOOK_EVERY)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before or signal.SIG_IGN)


@contextlib.contextmanager
def sharing_the_card(drain: Callable[[], bool]) -> Iterator[None]:
    """For a worker's main thread. It gives way within milliseconds to a worker that wants to be `alone`."""
    import torch

    with (lock_folder() / "gate").open("rb") as gate, (lock_folder() / "room").open("rb") as room:
        _turns.append(turns := Turns(gate, room, drain))
        # Or torch.compile would trace it, where it rings within a compiled function.
        give_way = torch.compiler.disable(lambda *_: turns.settle(may_give_way=True))
        try:
            with clock.listening(turns.hear), _ringing(give_way), turns.holding(Hold.SHARED):
                yield
        finally:
            _turns.pop()


def alone() -> contextlib.AbstractContextManager[None]:
    """Within `sharing_the_card`, no other worker has anything on the card while this lasts."""
    return _turns[-1].holding(Hold.ALONE) if _turns else contextlib.nullcontext()
