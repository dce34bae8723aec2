"""The Python side of the emulator: it sets up each launch, and writes what happened to the observation."""

from __future__ import annotations

import array
import contextlib
import ctypes
import functools
import math
import os
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from verify.model.cards import SHOWN_MULTIPROCESSORS
from verify.model.failure import Failure
from verify.model.outcome import Launch
from verify.model.paths import Way
from verify.model.remarks import Gap, quoted
from verify.model.symptoms import Check, Symptom
from verify.modes import clock, observation, overlap, paths
from verify.modes.cuda import capture, emulated, graphs, limits, lines, streams
from verify.modes.device import emulated_card
from verify.modes.observation import CannotEmulate, KernelFault, lacked

if TYPE_CHECKING:
    import torch

_NANOSECONDS = 1e9
_SKIP, _START, _START_EARLY = range(3)  # what a launch may do


# Each is told the library that a launch comes from.
launch_listeners: list[Callable[[Path], None]] = []


def _geometry(tensor: torch.Tensor) -> list[int]:
    """The numbers that kv_add_view takes."""
    storage, width, start = tensor.untyped_storage(), tensor.element_size(), tensor.data_ptr()
    run = extent = width if tensor.numel() else 0
    axes: list[int] = []
    if run:
        for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
            if size == 1:
                continue
            step = stride * width
            reach = extent + (size - 1) * step
            if step < extent or (step == run and not axes):
                # Axes that touch are one run. Where they interleave, the gaps are given up.
                if step:
                    run, axes = reach, []
            else:
                axes = [size, step, *axes]
            extent = reach
    return [storage.data_ptr(), storage.data_ptr() + storage.nbytes(), start, start + extent, width, run, *axes]


def _fail(failure: Failure) -> None:
    # Recorded as well as raised, since the caller may catch every exception.
    observation.report(failure)
    raise KernelFault(failure)


class _Deferred:
    def __init__(self, library: ctypes.PyDLL, work: int) -> None:
        self._library, self._work = library, work
        weakref.finalize(self, library.kv_discard, work)

    def __call__(self) -> None:
        self._library.kv_perform(self._work, streams.current().cuda_stream)


def _where_it_lies_now(compiled: str) -> str:
    """Builds are cached by content, so one may have been made from a copy that is gone."""
    loaded = (each for each in reversed(emulated.sources.values()) if isinstance(each, Path))
    return next((str(each) for each in loaded if each.name == os.path.basename(compiled)), compiled)


class Supervisor:
    """The runtime calls these methods by name. Each returns a number."""

    def __init__(self, library: ctypes.PyDLL) -> None:
        self._library = library
        self._kernel, self._launched_at = "", 0  # of the launch under way

    def _locate(self, site: int) -> tuple[str, int]:
        offset = ctypes.c_uint64()
        return os.fsdecode(self._library.kv_locate(site, ctypes.byref(offset)) or b""), offset.value

    def _where(self, site: int) -> str:
        file, offset = self._locate(site)
        return lines.where(file, offset) if file else ""

    def _add_view(self, name: str, tensor: torch.Tensor) -> None:
        try:
            numbers = array.array("Q", _geometry(tensor))
        except (RuntimeError, NotImplementedError):  # sparse, or otherwise with no memory of its own
            return
        if numbers[0]:
            self._library.kv_add_view(name.encode(), *numbers.buffer_info())

    def stream_request(self, request: bytes, first: int, second: int, third: int) -> int:
        """The numbers are handles of streams, events or graphs, and so is the answer."""
        if request in graphs.REQUESTS:
            return int(graphs.REQUESTS[request](first, second, third) or 0)
        actions: dict[bytes, Callable[[], int | None]] = {
            b"current": lambda: streams.current().cuda_stream,
            b"select": lambda: streams.select_handle(first),
            b"create": streams.create,
            b"create blocking": lambda: streams.create(blocking=True),
            b"record": lambda: streams.record(first, second),
            b"wait": lambda: streams.wait(first, second),
            b"host waits": lambda: streams.host_waits(first),
            b"synchronize": streams.synchronize,
        }
        return actions[request]() or 0

    def is_captured(self, stream: int) -> int:
        return int(streams.is_captured(stream))

    def keep(self, stream: int, work: int) -> int:
        """`work` is a launch or a transfer that the runtime has put aside."""
        return int(capture.keep(stream, _Deferred(self._library, work)))

    def advancing(self) -> int:
        clock.advancing()
        return 1

    def queued(self, name: bytes, stream: int, site: int) -> int:
        if seen := observation.current():
            seen.launching(
                name.decode(), stream, "" if stream == streams.current().cuda_stream == 0 else self._where(site)
            )
        if streams.callers_handle() in (0, stream):  # spares the search for the line
            return 0
        if used := streams.queue(stream, name.decode(), self._where(site)):
            message = f"{name.decode()} runs on {used}, not on torch's current stream"
            observation.report(Failure(Symptom.WRONG_STREAM, message, self._where(site)))
        return 0

    def _prepare(self) -> int:
        seen = observation.current()
        if seen is None:
            return _START
        if seen.partial:  # what this launch would read, indices too, was never computed
            return _SKIP
        conditions = seen.conditions
        budget = max(int(min(conditions.budget * _NANOSECONDS, 2**62)), 1)
        self._library.kv_configure(budget, conditions.schedule % 2**64, conditions.sanitize)
        if conditions.sanitize:
            for name, tensor in (*seen.arguments, *seen.other_tensors()):
                self._add_view(name, tensor)
        return _START

    def begin_transfer(self) -> int:
        overlap.interrupt()
        return self._prepare()

    def begin(self, name: bytes, described: tuple[Any, ...], stream: int, site: int) -> int:
        """Returns whether to run the launch, and whether the one before it may still be running."""
        request = limits.Request(*described)
        grid, block = request.grid, request.block
        seen, self._kernel, self._launched_at = observation.current(), name.decode(), site
        if seen is not None:
            sizes = dict.fromkeys(size for size in (math.prod(block), *block) if size > 1)
            seen.launches.append(Launch("cuda", name.decode(), grid, tuple(sizes)))
        for listener in launch_listeners:
            listener(Path(self._locate(site)[0]))
        if broken := limits.violation(request):
            symptom, ending = broken
            # After a partial launch, a count that the host read back may be zero for that reason alone.
            if not (seen and seen.partial and symptom is Symptom.EMPTY_LAUNCH):
                _fail(Failure(symptom, f"{name.decode()} is launched with {ending}", self._where(site)))
        starts_early = request.is_dependent and overlap.predecessor("cuda", stream)
        overlap.note_launch("cuda", stream, self._kernel)  # the runtime keeps the record of its accesses
        permission = self._prepare()
        return _START_EARLY if starts_early and permission == _START else permission

    def went(self, file: bytes, line: int, ways: int) -> int:
        """`ways` has the bits of `Way` in runtime/paths.h."""
        is_loop, source = ways >= 4, (_where_it_lies_now(os.fsdecode(file)), line)
        for way, bit in [(Way.LOOP_REPEATED, 8)] if is_loop else [(Way.CONDITION_FALSE, 1), (Way.CONDITION_TRUE, 2)]:
            paths.note(self._kernel, lines.first_own([source]), source, way, bool(ways & bit))
        return 0

    def problem(self, check: bytes, kind: bytes, words: bytes, site: int, other_site: int, fatal: int) -> int:
        where, message = self._where(site) or self._where(self._launched_at), words.decode(errors="replace")
        if check == b"unsupported":
            lacked.append(CannotEmulate(f"the CUDA emulator cannot run {message}" + (f" ({where})" if where else "")))
            lacked[-1].kernel = self._kernel
            raise lacked[-1]
        if check in (b"gap", b"note"):
            seen = observation.current() or observation.Observation()
            if check == b"gap" and (gap := Gap(Check(kind.decode()), quoted(message))) not in seen.gaps:
                seen.gaps.append(gap)
            if check == b"note" and (note := f"{message} ({where})") not in seen.notes:
                seen.notes.append(note)
            return 0
        if (other := self._where(other_site)) and other != where:
            message += f"; the other is at {other}"
        failure = Failure(Symptom(kind.decode()), message, where)
        if fatal:
            _fail(failure)
        observation.report(failure)
        return 0

    def end(self, nanoseconds: int, partial: int) -> int:
        self._kernel, self._launched_at = "", 0
        if seen := observation.current():
            seen.cost += nanoseconds / _NANOSECONDS
            seen.partial |= bool(partial)
        return self.advancing()


@functools.cache
def attach() -> tuple[ctypes.PyDLL, Supervisor]:
    """Load the runtime. This comes before any library that was built against it."""
    library = ctypes.PyDLL(str(emulated.runtime_library()))
    for function, parameters, result in (
        (library.kv_attach, [ctypes.py_object], None),
        (library.kv_raise, [], None),
        (library.kv_perform, [ctypes.c_void_p, ctypes.c_void_p], None),
        (library.kv_discard, [ctypes.c_void_p], None),
        (library.kv_configure, [ctypes.c_uint64, ctypes.c_uint64, ctypes.c_bool], None),
        (library.kv_add_view, [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t], None),
        (library.kv_locate, [ctypes.c_void_p, ctypes.c_void_p], ctypes.c_char_p),
    ):
        function.argtypes, function.restype = parameters, result  # type: ignore[assignment]
    supervisor = Supervisor(library)
    library.kv_attach(supervisor)
    _choose_card(library)
    return library, supervisor


def _choose_card(library: ctypes.PyDLL) -> None:
    card = emulated_card()
    numbers = (card.arch, card.shared_bytes, card.threads, card.blocks, card.gigabytes, SHOWN_MULTIPROCESSORS)
    library.kv_choose_card((ctypes.c_int * len(numbers))(*numbers))


def follow_the_card() -> None:
    """A process may emulate one card after another."""
    if attach.cache_info().currsize:
        _choose_card(attach()[0])


def raise_pending() -> None:
    """Raise the exception that ended this thread's last launch, if one did."""
    if attach.cache_info().currsize:
        attach()[0].kv_raise()


@contextlib.contextmanager
def pending_first() -> Iterator[None]:
    """Puts that exception in the place of the RuntimeError that C++ threw for it."""
    try:
        yield
    except RuntimeError:
        try:
            raise_pending()
        except BaseException as pending:
            raise pending from None
        raise
