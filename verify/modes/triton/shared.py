"""The shared memory of one Gluon program, and the order of what is done to it.

Everything happens at once. It then counts as under way for each partition that has not waited for it, or heard through
an mbarrier from one that has. Within a partition the compiler puts the barriers between warps.
"""

from __future__ import annotations

import bisect
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from verify.model.failure import Failure
from verify.model.symptoms import Symptom
from verify.modes.observation import CannotEmulate
from verify.modes.triton import formats
from verify.modes.triton.formats import Array
from verify.modes.triton.ir import Op

Clock = Counter[Hashable]  # for each partition, mbarrier and queue, how much of its work is known to be done


@dataclass(eq=False)
class Queue:
    """Asynchronous work that is waited for in groups."""

    issued: int = 0
    groups: list[int] = field(default_factory=list)  # how much had been issued at each commit

    def commit(self) -> None:
        self.groups.append(self.issued)


@dataclass(eq=False)
class Partition:
    """Warps that run the same code. A kernel with no `warp_specialize` has one."""

    program: SharedMemory
    warps: int
    clock: Clock = field(default_factory=Counter)
    stores: Queue = field(default_factory=Queue)
    copies: Queue = field(default_factory=Queue)
    products: Queue = field(default_factory=Queue)
    sums: list[tuple[Array, Event]] = field(default_factory=list)  # of products that are under way
    fences: list[tuple[int, int]] = field(default_factory=list)  # each with the count of events, and its own time
    is_specialised: bool = False  # others run beside it
    waits_at: tuple[Op, Barrier] | None = None

    def release(self) -> Clock:
        self.clock[self] += 1
        return self.clock

    def event(self, op: Op) -> Event:
        """An ordinary access, which is known to whoever hears of this partition's next release."""
        return Event(op, self, self.clock[self] + 1)

    def queued(self, op: Op, queue: Queue) -> Event:
        queue.issued += 1
        return Event(op, queue, queue.issued)

    def wait(self, queue: Queue, groups_left: int) -> None:
        if len(queue.groups) > groups_left:
            self.clock[queue] = max(self.clock[queue], queue.groups[-1 - groups_left])

    def knows(self, event: Event) -> bool:
        return event.source is self or self.clock[event.source] >= event.time


@dataclass(eq=False)
class Barrier:
    expected: int
    pending: int
    size: int = 0  # bytes that the phase still waits for
    phase: int = 0
    copied: int = 0  # the last phase that has had a copy, counted from 1
    last_copied: int = 0  # the same, of the complete ones
    gathered: Clock = field(default_factory=Counter)
    passed: Clock = field(default_factory=Counter)

    def signal(self, by: Partition, arrivals: int, size: int) -> None:
        self.gathered |= by.release()
        self.pending, self.size = self.pending - arrivals, self.size + size
        by.program.signals += 1
        if size < 0:
            self.copied = self.phase + 1
        if not self.pending and not self.size:
            self.phase, self.pending = self.phase + 1, self.expected
            self.gathered[self], self.last_copied = self.phase, self.copied
            self.passed = self.gathered.copy()

    def __str__(self) -> str:
        if self.size < 0:
            return f"whose phase {self.phase} has had {-self.size} bytes more than it expects"
        return f"whose phase {self.phase} lacks {self.pending} of {self.expected} arrivals and {self.size} bytes"


@dataclass(frozen=True)
class Event:
    op: Op
    source: Partition | Barrier | Queue
    time: int  # it is done once a clock has this for its source


class Buffer:
    def __init__(self, op: Op) -> None:
        self.op, element = op, op.type.pointee
        self.values = np.full(op.type.shape, np.nan if element[0] in "fb" else -1, formats.held(element))
        self.writes = np.zeros(op.type.shape, np.int32)  # numbers of events
        self.reads: dict[Hashable, Array] = {}  # the same, by source


@dataclass(frozen=True)
class View:
    buffer: Buffer
    of: Callable[[Array], Array]  # picks its elements from any array of the buffer's shape
    reading: Op | None = None  # the reinterpretation that it is seen through

    def then(self, pick: Callable[[Array], Array]) -> View:
        return View(self.buffer, lambda whole: pick(self.of(whole)), self.reading)

    def reinterpreted(self, op: Op) -> View | None:
        """The same start with the operation's shape, which may reach on into the next stages of the buffer."""
        start = (self.address - self.buffer.values.ctypes.data) // self.values.itemsize
        end = start + math.prod(op.type.shape)
        if not self.values.flags.c_contiguous or end > self.buffer.values.size:
            return None
        return View(self.buffer, lambda whole: whole.reshape(-1)[start:end].reshape(op.type.shape), op)

    @property
    def values(self) -> Array:
        return self.of(self.buffer.values)

    @property
    def address(self) -> int:
        return int(self.values.ctypes.data)


_NAMES = {
    "ttng.async_tma_copy_global_to_local": "TMA load",
    "ttng.async_tma_copy_local_to_global": "TMA store",
    "ttng.async_tma_reduce": "TMA reduction",
    "ttg.async_copy_global_to_local": "asynchronous copy",
    "ttng.warp_group_dot": "warpgroup_mma",
    "ttg.local_load": "load",
}


def _name(op: Op) -> str:
    return _NAMES.get(op.name, "store")


def _conflict(op: Op, view: View, earlier: Event, earlier_writes: bool) -> Failure:
    if not earlier_writes:  # a read of what was never written came too early, and not too late
        symptom = Symptom.BUFFER_IN_USE if view.of(view.buffer.writes).any() else Symptom.COPY_NOT_LANDED
    else:
        symptom = Symptom.RACE_ON_SHARED_MEMORY if isinstance(earlier.source, Partition) else Symptom.COPY_NOT_LANDED
    message = (
        f"a {_name(op)} uses the shared memory from {view.buffer.op.where} with no wait for the "
        f"{_name(earlier.op)} that {'fills' if earlier_writes else 'reads'} it ({earlier.op.where})"
    )
    return Failure(symptom, message, op.where)


def _is_unfenced(write: Event, number: int, reader: Partition) -> bool:
    """Whether TMA and wgmma may not see an ordinary store. Either side may have the fence."""
    if not isinstance(writer := write.source, Partition) or (reader.fences and reader.fences[-1][0] >= number):
        return False
    following = bisect.bisect_left(writer.fences, (number, 0))
    return following == len(writer.fences) or reader.clock[writer] < writer.fences[following][1]


class SharedMemory:
    def __init__(self) -> None:
        self.views: list[View] = []  # a memory descriptor is a place in this list
        self.handles: dict[Hashable, int] = {}
        self.barriers: dict[int, Barrier] = {}  # by address
        self.events: list[tuple[Event, Op | None]] = []  # numbered from 1, each with the reading of its view
        self.signals = 0

    def handle(self, key: Hashable, make: Callable[[], View]) -> Array:
        if key not in self.handles:
            self.handles[key] = len(self.views)
            self.views.append(make())
        return np.array([self.handles[key]])

    def _among(self, numbers: Array) -> Iterator[tuple[int, Event, Op | None]]:
        low, high = int(numbers.min()), int(numbers.max())
        for number in filter(None, [low] if low == high else np.unique(numbers).tolist()):
            yield number, *self.events[number - 1]

    def read(self, by: Partition, view: View, event: Event) -> list[Failure]:
        found = []
        for number, write, reading in self._among(view.of(view.buffer.writes)):
            if reading is not view.reading:  # what it finds there depends on both swizzles
                raise CannotEmulate(f"a read of shared memory that was written as another type ({event.op.where})")
            if not by.knows(write):
                found.append(_conflict(event.op, view, write, earlier_writes=True))
            elif event.source is not by and _is_unfenced(write, number, by):
                message = (
                    f"a {_name(event.op)} reads shared memory that a store wrote ({write.op.where}), "
                    "with no fence_async_shared() between them"
                )
                found.append(Failure(Symptom.MISSING_FENCE, message, event.op.where))
        if event.source not in view.buffer.reads:
            view.buffer.reads[event.source] = np.zeros_like(view.buffer.writes)
        self.events.append((event, view.reading))
        view.of(view.buffer.reads[event.source])[...] = len(self.events)
        return found

    def write(self, by: Partition, view: View, event: Event) -> list[Failure]:
        found = []
        for numbers in (view.buffer.writes, *view.buffer.reads.values()):
            for _, earlier, _ in self._among(view.of(numbers)):
                if not by.knows(earlier):
                    found.append(_conflict(event.op, view, earlier, numbers is view.buffer.writes))
        self.events.append((event, view.reading))
        view.of(view.buffer.writes)[...] = len(self.events)
        return found
