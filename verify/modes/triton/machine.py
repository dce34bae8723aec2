"""The state of a launch under way."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from verify.model.failure import Failure
from verify.model.paths import Way
from verify.model.remarks import Gap, quoted
from verify.model.symptoms import Check
from verify.modes import clock, paths
from verify.modes.observation import Observation, report
from verify.modes.triton.binary import Binary
from verify.modes.triton.formats import Array
from verify.modes.triton.ir import Op
from verify.modes.triton.memory import Memory
from verify.modes.triton.shared import Partition

if TYPE_CHECKING:
    from verify.modes.triton.dependent import Predecessor

_MOST_REMEMBERED = 1 << 23  # the search for races takes up to 100 bytes an access


class Abandoned(Exception):
    """The programs under way are given up: the budget is spent, or they depend on results that were not computed."""


@dataclass(frozen=True)
class Lanes:
    """The active lanes of one memory operation, in a flat row."""

    programs: Array
    shape: tuple[int, ...]
    mask: Array | None

    def pick(self, x: Array) -> Array:
        x = x if x.shape == self.shape else np.broadcast_to(x, self.shape)
        return x.ravel() if self.mask is None else x[self.mask]

    def owners(self) -> Array:
        return self.pick(self.programs.reshape(-1, *[1] * (len(self.shape) - 1)))


@dataclass(frozen=True)
class Touch:
    """One operation's accesses to one region, kept for the search for races."""

    op: Op
    region: int
    phase: int
    indices: Array  # into the region, in units of `size`
    size: int
    lanes: Lanes
    kept: Array | slice  # which of the lanes these are
    values: Array | None = None  # the bits stored
    changed: Array | None = None  # whether they differed from those that were there


@dataclass
class Run:
    grid: tuple[int, int, int]
    memory: Memory
    observation: Observation | None
    compiled: Binary
    sanitize: bool
    allowance: float
    cost: float = 0.0
    shared: frozenset[int] = frozenset()  # the arguments on which programs could race
    touches: list[Touch] = field(default_factory=list)
    remembered: int = 0
    false_hint: Op | None = None
    phase: int = 0  # grows at every barrier, reduction and scan
    open_loops: int = 0  # while loops under way that are not known to end
    predecessor: Predecessor | None = None  # of a dependent launch
    has_triggered: bool = False  # and so lets a dependent launch start before it ends

    @property
    def partial(self) -> bool:
        return self.observation is not None and self.observation.partial

    def trusts(self, op: Op) -> bool:
        """After a launch that ran in part, memory holds values that no GPU would have left."""
        return not (op.data_dependent and self.partial)

    def report(self, op: Op, failure: Failure) -> None:
        if self.trusts(op):
            report(failure)

    def went(self, op: Op, way: Way, was_taken: bool) -> None:
        paths.note(self.compiled.call.kernel.__name__, op.where, op.source, way, was_taken)

    def note(self, text: str) -> None:
        if self.observation and text not in self.observation.notes:
            self.observation.notes.append(text)

    def gap(self, gap: Gap) -> None:
        if self.observation and gap not in self.observation.gaps:
            self.observation.gaps.append(gap)

    def remember(self, touch: Touch) -> None:
        self.touches.append(touch)
        self.remembered += touch.indices.size
        if self.remembered > _MOST_REMEMBERED:
            self.shared, self.touches = frozenset(), []
            self.gap(
                Gap(Check.RACES, quoted(f"in launches of more than {_MOST_REMEMBERED:,} accesses to their outputs"))
            )

    def progress(self) -> None:
        """A finite piece of work has ended."""
        if not self.open_loops:
            if self.cost > self.allowance:
                raise Abandoned
            clock.advancing()


@dataclass(slots=True)
class Frame:
    """Programs that run in step, and their values."""

    run: Run
    programs: Array
    values: list[Any]
    partition: Partition | None = None  # of a Gluon program that has shared memory

    def subset(self, chosen: Array, slots: Iterable[int]) -> Frame:
        values = self.values.copy()
        for slot in slots:
            if values[slot] is not None:
                values[slot] = rows(values[slot], chosen)
        return Frame(self.run, self.programs[chosen], values, self.partition)


def rows(x: Array, chosen: Array) -> Array:
    return x if len(x) == 1 else x[chosen]


# Running code yields when it waits for another program: True if its last try changed nothing at all.
Running = Generator[bool, None, list[Array]]
Step = Callable[[Frame], Running | None]
Body = Callable[[Frame, list[Array]], Running]
