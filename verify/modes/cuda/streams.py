"""Streams and events with no GPU. All that they keep is whether work would wait for the caller's stream."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from verify.modes import observation

DEVICE = torch.device("cuda", 0)


def callers_handle() -> int:
    seen = observation.current()
    return seen.conditions.stream if seen else 0


class Event:
    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def record(self, stream: Stream | None = None) -> None:
        pass

    def wait(self, stream: Stream | None = None) -> None:
        (stream or current()).wait_event(self)

    def synchronize(self) -> None:
        synchronize()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: Event) -> float:
        return 1.0


class Stream:
    device = DEVICE

    def __init__(self, *args: object, **kwargs: object) -> None:
        self._outer: list[Stream] = []

    @property
    def cuda_stream(self) -> int:
        """A stream that has waited is as good as the caller's, and goes by its handle."""
        if self is CALLERS or self in _waited or CALLERS in _waited:
            return callers_handle()
        return 0 if self is DEFAULT else id(self)

    def wait_event(self, event: object) -> None:
        if self is not CALLERS:
            _waited.add(self)

    wait_stream = wait_event

    def record_event(self, event: Event | None = None) -> Event:
        return event or Event()

    def synchronize(self) -> None:
        _waited.add(self)

    def query(self) -> bool:
        return True

    def __enter__(self) -> Stream:
        self._outer.append(current())
        select(self)
        return self

    def __exit__(self, *error: object) -> None:
        select(self._outer.pop())


CALLERS, DEFAULT = Stream(), Stream()
_selected = CALLERS
_waited: set[Stream] = set()  # with CALLERS in it, the host has waited, and so in effect has every stream


def current(device: object = None) -> Stream:
    return _selected


def select(stream: Stream) -> None:
    global _selected
    _selected = stream


def selecting(stream: Stream | None) -> Any:
    return stream or contextlib.nullcontext()


def synchronize(device: object = None) -> None:
    _waited.add(CALLERS)


@contextlib.contextmanager
def one_call() -> Iterator[None]:
    try:
        yield
    finally:
        select(CALLERS)
        _waited.clear()


def stray(handle: int) -> str | None:
    """Words for the stream `handle`, if work on it may overtake the caller's."""
    if callers_handle() in (0, handle):
        return None
    return "the default stream" if handle <= 2 else "another stream"  # 1 and 2 are CUDA's own names for it


def stray_stream() -> str | None:
    """The same for the stream that Python code has made current."""
    return stray(current().cuda_stream)
