"""Times drawn cases, and for each slow one finds a change that fixes it."""

import enum
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from verify.inputs.signature import Signature
from verify.model.case import Case
from verify.timing.sweep.conditions import Condition, conditions_of
from verify.timing.sweep.drawing import Room, scaled

SLOW = 0.6  # of the reference's speed
_MENDED = 1.5  # times as fast, against the reference
_PROBE_ROOM = 4  # a changed case may be so many times larger than a drawn one


@dataclass(frozen=True)
class Sample:
    case: Case
    seconds: float
    reference_seconds: float
    bytes: int

    @property
    def speed(self) -> float:
        """Above 1 the kernel beats its reference."""
        return self.reference_seconds / self.seconds


def _mends(changed: Sample | None, slow: Sample | None) -> bool:
    return changed is not None and slow is not None and changed.speed >= _MENDED * slow.speed


class Untried(enum.Enum):
    """Why a cliff without a cause may still have one."""

    NO_TIME = enum.auto()
    NOT_TIMED = enum.auto()  # a changed case was refused, or did not fit


@dataclass
class Cliff:
    condition: Condition | None  # None if no one change fixes it
    worst: Sample
    mended: Sample | None
    count: int = 1  # of drawn cases
    untried: Untried | None = None


@dataclass
class Sweep:
    signature: Signature
    dtypes: Sequence[str]
    room: Room
    time: Callable[[Case], Sample | None]  # None for a case that cannot be timed
    has_time: Callable[[], bool]
    samples: list[Sample] = field(default_factory=list)  # drawn ones only
    cliffs: list[Cliff] = field(default_factory=list)

    @property
    def mean(self) -> float | None:
        return statistics.geometric_mean(each.speed for each in self.samples) if self.samples else None

    def _changes(self, case: Case) -> Iterator[tuple[Condition, Case]]:
        """Known conditions first."""
        known, tried = [cliff.condition for cliff in self.cliffs if cliff.condition], {case}
        for condition in (*known, *conditions_of(case, self.signature, self.dtypes)):
            if (changed := self.signature.resolve(condition.without(case))) not in tried:
                tried.add(changed)
                yield condition, changed

    def _with_room(self, condition: Condition, slow: Case, changed: Case) -> tuple[Case, Case] | None:
        """Both cases, with their other long axes halved alike until the changed one fits."""
        room = replace(
            self.room, most_elements=_PROBE_ROOM * self.room.most_elements, most_work=_PROBE_ROOM * self.room.most_work
        )
        while not room.holds(self.signature, changed):
            others = sorted((axis for axis in slow.axes if axis[0] not in condition.names), key=lambda axis: -axis[1])
            halved = (self.signature.resolve(slow.resized({name: scaled(size, 0.5)})) for name, size in others)
            smaller = next((case for case in halved if self.signature.work(case) < self.signature.work(slow)), None)
            if smaller is None:
                return None
            slow, changed = smaller, self.signature.resolve(condition.without(smaller))
        return slow, changed

    def _explained(self, slow: Sample) -> Cliff:
        untried = None
        for condition, whole in self._changes(slow.case):
            if not self.has_time():
                return Cliff(None, slow, None, untried=Untried.NO_TIME)
            pair = self._with_room(condition, slow.case, whole)
            if pair is None or (first := self.time(pair[1])) is None:
                untried = Untried.NOT_TIMED
            elif _mends(first, slow):
                again = self.time(pair[1])
                if _mends(again, self.time(pair[0])):
                    return Cliff(condition, slow, again)
        return Cliff(None, slow, None, untried=untried)

    def _keep(self, new: Cliff) -> None:
        for known in self.cliffs:
            if (known.condition, known.untried) == (new.condition, new.untried):
                known.count += 1
                if new.worst.speed < known.worst.speed:
                    known.worst, known.mended = new.worst, new.mended
                return
        self.cliffs.append(new)

    def take(self, case: Case) -> None:
        """A slow case is timed twice, and the better time of each side counts: disturbances only ever add time."""
        if (sample := self.time(case)) is None:
            return
        if sample.speed < SLOW and (again := self.time(case)):
            seconds, theirs = min(sample.seconds, again.seconds), min(sample.reference_seconds, again.reference_seconds)
            sample = replace(sample, seconds=seconds, reference_seconds=theirs)
        self.samples.append(sample)
        if sample.speed < SLOW:
            self._keep(self._explained(sample))
