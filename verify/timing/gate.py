"""The gate: whether benchmarks got slower, or their kernels larger."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from verify.errors import UsageError
from verify.timing.changes import Change, change_of
from verify.timing.timings import EMULATED, Benchmark, Machine, Timings
from verify.timing.units import duration

THRESHOLD = 3.0  # percent
_REMEASURES = 2


def check_threshold(percent: float) -> float:
    if not 0 <= percent < 1e6:
        raise UsageError(f"the threshold is a percentage of 0 or more, not {percent}")
    return percent


def require_same_gpu(old: Machine, new: Machine, source: str) -> None:
    if old.gpu != new.gpu:
        theirs, ours = (machine.gpu or "a machine whose GPU was not recorded" for machine in (old, new))
        raise UsageError(f"{source} is from another GPU: {theirs}, against {ours}")


@dataclass(frozen=True)
class Verdict:
    regressions: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    judged: int = 0


@dataclass(frozen=True)
class Gate:
    baseline: Timings
    machine: Machine  # of the run that it judges
    threshold: float = THRESHOLD
    live: bool = False

    @property
    def judges_time(self) -> bool:
        """An emulator's time says nothing of a kernel's. Whoever compares two files asks for it all the same."""
        return not (self.live and self.baseline.machine.gpu == EMULATED)

    def _old(self, name: str) -> Benchmark | None:
        return next((each for each in self.baseline.benchmarks if each.name == name), None)

    def _change(self, old: Benchmark, new: Benchmark) -> Change:
        return change_of(old, new, self.baseline.machine.versions.get("torch") == self.machine.versions.get("torch"))

    def _slower(self, old: Benchmark, new: Benchmark) -> bool:
        return self.judges_time and self._change(old, new).is_slower(self.threshold)

    def _told(self, old: Benchmark, new: Benchmark, change: Change) -> str:
        how = f"{change.ratio - 1:.1%} slower" if change.ratio > 1 else f"{1 / change.ratio - 1:.1%} faster"
        times = f"{duration(old.median)} before, {duration(new.median)} now"
        beside = f" beside {change.beside}" if change.beside else ""
        return f"{new.name} is {how}{beside}: {times} (noise {duration(change.noise * old.median)})"

    def _growth(self, old: Benchmark, new: Benchmark) -> Iterator[str]:
        if not old.resources:
            return
        for kernel, usage in new.resources.items():
            # A kernel under a new name is held to the most that any took before.
            before = [old.resources[kernel]] if kernel in old.resources else list(old.resources.values())
            for what, amount in usage.items():
                if amount > (most := max(each.get(what, 0) for each in before)) * (1 + self.threshold / 100 + 1e-12):
                    yield f"{new.name}: {what.replace('_', ' ')} of {kernel} went from {most} to {amount}"

    def regressions(self, new: Benchmark) -> list[str]:
        if (old := self._old(new.name)) is None:
            return []
        slower = [self._told(old, new, self._change(old, new))] if self._slower(old, new) else []
        return [*slower, *self._growth(old, new)]

    def confirmed(self, measure: Callable[[], Benchmark]) -> Benchmark:
        """The best of a few tries for a benchmark that looks slower: disturbances only ever add time."""
        new = measure()
        old, tries = self._old(new.name), [new]
        while old and len(tries) <= _REMEASURES and self._slower(old, new):
            tries.append(measure())
            new = min(tries, key=lambda each: self._change(old, each).ratio)
        return new

    def _remarks(self, old: Benchmark, new: Benchmark) -> Iterator[str]:
        if not self.judges_time:
            if not old.resources:
                yield f"{new.name} is not gated: the baseline knows no registers, spills or shared memory for it"
        elif (change := self._change(old, new)).is_past(self.threshold):
            if not self._slower(old, new) and new.median - old.median > new.info.get("resolution", 0):
                yield f"{self._told(old, new, change)}, which is within the noise"
        elif self._slower(new, old):
            back = self._change(new, old)
            yield self._told(old, new, Change(1 / back.ratio, back.noise / back.ratio, back.beside))

    def verdict(self, run: Timings, expected: Callable[[Benchmark], bool] = lambda old: True) -> Verdict:
        """`expected` tells which benchmarks of the baseline this run was meant to have."""
        names = {each.name for each in run.benchmarks}
        missing = [old for old in self.baseline.benchmarks if old.name not in names]
        pairs = [(old, new) for new in run.benchmarks if (old := self._old(new.name))]
        errors = [f"{old.name} vanished: it is in the baseline, and was not timed" for old in filter(expected, missing)]
        notes = [remark for pair in pairs for remark in self._remarks(*pair)]
        if left_out := len(missing) - len(errors):
            notes.append(f"{left_out} of the baseline's benchmarks were no part of this run")
        notes += [f"{new.name} is new: the baseline lacks it" for new in run.benchmarks if not self._old(new.name)]
        notes += _version_changes(self.baseline.machine, run.machine)
        if not self.judges_time:
            notes.append("with no GPU, time is not gated: only registers, spills and shared memory for sm_90 are")
            errors += [
                f"{new.name}: the baseline has its registers, spills and shared memory, and this run could not get them"
                for old, new in pairs
                if old.resources and not new.resources
            ]
        if not pairs:
            errors.append("nothing was compared: this run and the baseline have no benchmark in common")
        regressions = [found for new in run.benchmarks for found in self.regressions(new)]
        judged = sum(self.judges_time or bool(old.resources and new.resources) for old, new in pairs)
        return Verdict(tuple(regressions), tuple(errors), tuple(notes), judged)


def _version_changes(old: Machine, new: Machine) -> Sequence[str]:
    return [
        f"{name} was {version} for the baseline, and is {new.versions[name]} now"
        for name, version in old.versions.items()
        if new.versions.get(name, version) != version
    ]
