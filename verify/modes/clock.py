"""Tells whoever times a case about work that is no hang: compiling, and emulation that is slow but advancing."""

import contextlib
import time
from collections.abc import Callable, Iterator

# Called with a description when the clock must stop, and with None when it must start again from zero.
Listener = Callable[[str | None], None]

_listeners: list[Listener] = []
_pauses: list[str] = []
_last_beat = 0.0


def _tell() -> None:
    for listener in _listeners:
        listener(_pauses[-1] if _pauses else None)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextlib.contextmanager
def paused(activity: str) -> Iterator[None]:
    """Stop the case's clock. `activity` is shown as progress: "compiling softmax.cu"."""
    _pauses.append(activity)
    _tell()
    try:
        yield
    finally:
        _pauses.pop()
        _tell()


def advancing() -> None:
    """Restart the case's clock, because a finite piece of work has ended. Cheap enough for any loop."""
    global _last_beat
    if (now := time.monotonic()) - _last_beat > 0.2:
        _last_beat = now
        _tell()
