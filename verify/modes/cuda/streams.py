"""Streams and events with no GPU. Work is done at once, so all that they keep is what each has waited for."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from verify.model.failure import Failure
from verify.model.symptoms import Symptom
from verify.modes import observation, overlap
from verify.modes.cuda import capture

DEVICE = torch.device("cuda", 0)

# Streams, events and the host are all known by a number. 1 and 2 are CUDA's other names for the default stream.
_DEFAULT, _HOST = 0, -1
_blocking: set[int] = set()  # streams that take turns with the default one. Those of torch do not


def callers_handle() -> int:
    seen = observation.current()
    return seen.conditions.stream if seen else _DEFAULT


def words_for(handle: int) -> str:
    return "the default stream" if canonical(handle) == _DEFAULT else "another stream"


@dataclass(frozen=True, eq=False)
class Work:
    name: str
    where: str
    stream: int


_INPUTS = Work("what the caller queued before the call", "", _HOST)


class _Call:
    """The order of one call's work."""

    def __init__(self) -> None:
        self.observation = observation.current()
        self.waited_for: dict[int, set[Work]] = collections.defaultdict(set, {callers_handle(): {_INPUTS}})
        self.on_other_streams: list[Work] = []

    def before(self, handle: int) -> set[Work]:
        """The work that has ended before anything that is now queued on `handle` begins."""
        partners = _blocking if handle == _DEFAULT else {_DEFAULT} if handle in _blocking else set()
        return set().union(*(self.waited_for[each] for each in (handle, _HOST, *partners)))


_call = _Call()


def _this_call() -> _Call:
    global _call
    if _call.observation is not observation.current():
        _call = _Call()
    return _call


def canonical(handle: int) -> int:
    return _DEFAULT if handle in (1, 2) else handle


def create(blocking: bool = False) -> int:
    """The handle of a new stream or event."""
    handle = next(capture.unused_handles)
    if blocking:
        _blocking.add(handle)
    return handle


def wait(waiter: int, awaited: int) -> None:
    if capture.join(canonical(waiter), canonical(awaited)):
        return
    overlap.interrupt()
    call = _this_call()
    call.waited_for[canonical(waiter)] |= call.before(canonical(awaited))


def record(event: int, stream: int) -> None:
    capture.forget(event)
    _this_call().waited_for.pop(event, None)
    wait(event, stream)


def host_waits(awaited: int) -> None:
    if capture.capture_of(awaited):
        capture.reject("the host waits for work that is being captured in a graph")
    wait(_HOST, awaited)


def synchronize(device: object = None) -> None:
    if capture.captures:
        capture.reject("the host waits for the device while a graph is captured")
    overlap.interrupt()
    call = _this_call()
    call.waited_for[_HOST] |= {_INPUTS, *call.on_other_streams}


def queue(handle: int, name: str, where: str) -> str | None:
    """Note work on the stream `handle`. Returns words for that stream, if the work may overtake the caller's."""
    handle, call = canonical(handle), _this_call()
    if callers_handle() == _DEFAULT != handle and call.observation and call.observation.conditions.must_join:
        note_work(handle, name, where)
    if callers_handle() in (_DEFAULT, handle):
        return None
    if _INPUTS not in call.before(handle):
        return words_for(handle)
    work = Work(name, where, handle)
    call.on_other_streams.append(work)
    call.waited_for[handle].add(work)
    return None


def note_work(handle: int, name: str, where: str) -> Work:
    """For whoever keeps their own account of what uses what."""
    work, call = Work(name, where, canonical(handle)), _this_call()
    call.waited_for[work.stream].add(work)
    call.on_other_streams.append(work)
    return work


def has_waited(handle: int, work: Work) -> bool:
    return canonical(handle) == work.stream or work in _this_call().before(canonical(handle))


def is_captured(handle: int) -> bool:
    """Before work is queued there. The default stream would have to wait for a blocking one that captures."""
    if canonical(handle) == _DEFAULT and any(map(capture.capture_of, _blocking)):
        capture.reject("work is queued on the default stream while a blocking stream is captured in a graph")
    return capture.capture_of(handle) is not None


def stray_stream(name: str = "a kernel", where: str = "") -> str | None:
    """The same for the stream that Python code has made current."""
    return queue(current().cuda_stream, name, where)


def end_call() -> None:
    """The caller goes on to use the results on its own stream, which by now must have waited for all the work."""
    global _call
    call, _call = _this_call(), _Call()
    joined = call.before(callers_handle())
    for work in call.on_other_streams:
        if work not in joined:
            message = f"{work.name} runs on {words_for(work.stream)}, and the caller's stream never waits for it"
            observation.report(Failure(Symptom.WRONG_STREAM, message, work.where))


class Event:
    device = DEVICE

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.cuda_event = create()

    def record(self, stream: Stream | None = None) -> None:
        record(self.cuda_event, (stream or current()).cuda_stream)

    def wait(self, stream: Stream | None = None) -> None:
        (stream or current()).wait_event(self)

    def synchronize(self) -> None:
        host_waits(self.cuda_event)

    def query(self) -> bool:
        self.synchronize()
        return True

    def elapsed_time(self, end: Event) -> float:
        return 1.0


class Stream:
    device = DEVICE
    device_index = 0
    device_type = 1  # c10::DeviceType::CUDA

    def __init__(self, device: object = None, priority: int = 0, **kwargs: object) -> None:
        self.priority = priority
        self._handle = create()
        self._outer: list[Stream] = []

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    @property
    def cuda_stream(self) -> int:
        return callers_handle() if self is CALLERS else self._handle

    stream_id = cuda_stream

    def wait_event(self, event: Event) -> None:
        wait(self.cuda_stream, event.cuda_event)

    def wait_stream(self, stream: Stream) -> None:
        wait(self.cuda_stream, stream.cuda_stream)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        host_waits(self.cuda_stream)

    def query(self) -> bool:
        self.synchronize()
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self.cuda_stream == other.cuda_stream

    def __hash__(self) -> int:
        return self.cuda_stream

    def __enter__(self) -> Stream:
        self._outer.append(current())
        select(self)
        return self

    def __exit__(self, *error: object) -> None:
        select(self._outer.pop())


class ExternalStream(Stream):
    def __init__(self, stream_ptr: int, device: object = None, **kwargs: object) -> None:
        super().__init__()
        self._handle = stream_ptr


CALLERS, DEFAULT = Stream(), ExternalStream(_DEFAULT)
_selected = CALLERS


def current(device: object = None) -> Stream:
    return _selected


def select(stream: Stream) -> None:
    global _selected
    _selected = stream


def select_handle(handle: int) -> None:
    select(CALLERS if handle == callers_handle() else ExternalStream(handle))


def selecting(stream: Stream | None) -> Any:
    return stream or contextlib.nullcontext()


@contextlib.contextmanager
def restoring_the_selection() -> Iterator[None]:
    try:
        yield
    finally:
        select(CALLERS)
