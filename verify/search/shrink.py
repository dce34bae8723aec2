"""Makes a failing case plain, one factor at a time, and small, by a descent along each axis."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from verify.cases.case import Case
from verify.cases.shapes import BATCH_AXES
from verify.cases.signature import Signature

_SECONDS = 45.0  # past this a case stays as small as it has become
_LADDER = (1, 2, 3, 4, 5, *(2**k + d for k in range(3, 33) for d in (0, 1)))
_LOW_RUNGS = 4097
DENSE_SUMS_BLUR = 512  # terms, beyond which the tolerance of a sum nears the size of one of them


def _plainer(case: Case, signature: Signature) -> Iterator[Callable[[Case], Case]]:
    """Edits, the boldest first."""
    for probe in case.probes:
        if probe not in ("whole", "huge"):
            yield lambda c, probe=probe: replace(c, probes=tuple(p for p in c.probes if p != probe))  # type: ignore[misc]
    yield lambda c: replace(c, no_grad=False)
    yield lambda c: replace(c, upstream=("contiguous",))
    yield lambda c: replace(c, upstream_regime="normal")
    for layout in case.upstream:
        yield lambda c, layout=layout: replace(c, upstream=(layout,)) if len(c.upstream) > 1 else c  # type: ignore[misc]
    for change in ({"grad": False}, {"same_as": ""}, {"layout": "contiguous"}, {"regime": "normal"}):
        yield lambda c, change=change: c.with_tensors(**change)  # type: ignore[misc]
        for arg in case.tensors:
            yield lambda c, name=arg.name, change=change: c.with_arg(name, **change)  # type: ignore[misc]
    for arg in case.args:
        for choice in range(min(arg.choice, 4)):
            yield lambda c, name=arg.name, choice=choice: c.with_args(  # type: ignore[misc]
                lambda a: a.name == name and a.choice > choice, choice=choice, shown=""
            )
    yield lambda c: replace(c, dtype=signature.dtypes[0])
    for axis in reversed(BATCH_AXES):
        yield lambda c, axis=axis: c.with_sizes({k: v for k, v in c.axes if k != axis})  # type: ignore[misc]


@dataclass
class _Shrinker:
    signature: Signature
    fails: Callable[[Case], bool]
    case: Case
    runs_left: int
    seeds: int
    deadline: float

    def attempt(self, candidate: Case) -> bool:
        """Take the candidate if it still fails. Other sizes mean other values, so a tiny case gets more seeds."""
        candidate = self.signature.resolve(candidate)
        if candidate == self.case:
            return False
        for turn in range(self.seeds if candidate.elements <= 32 and candidate.axes != self.case.axes else 1):
            if self.runs_left <= 0 or time.monotonic() > self.deadline:
                return False
            self.runs_left -= 1
            if self.fails(reseeded := replace(candidate, seed=candidate.seed + turn)):
                self.case = reseeded
                return True
        return False

    def resize(self, name: str, size: int) -> bool:
        allowed = self.signature.calls[self.case.form].range_of(name).nearest(size)
        now = self.case.sizes[name]
        return (allowed < now or now == 0) and self.attempt(self.case.with_sizes({**self.case.sizes, name: allowed}))

    def descend(self, name: str) -> None:
        """Up a ladder of block boundaries, since failure is often modular; then by halves, for a threshold."""
        size = self.case.sizes[name]
        if size == 0:  # prefer a case that has elements
            self.resize(name, 1)
            return
        passing = 0
        for rung in (rung for rung in _LADDER if rung < size):
            if rung > _LOW_RUNGS >= passing and not self.resize(name, size - 1) and size - 1 in _LADDER:
                return  # one past a power of two is a threshold already
            if self.resize(name, rung):
                break
            passing = rung
        if self.case.sizes[name] - passing > 1 and self.resize(name, self.case.sizes[name] - 1):
            while self.case.sizes[name] - passing > 1:
                if not self.resize(name, middle := (self.case.sizes[name] + passing) // 2):
                    passing = middle

    def round(self) -> None:
        for size in (1, 2, 3, 16, 64):  # all axes at once, for kernels that tie them
            sizes = {name: min(now, size) for name, now in self.case.axes}
            if self.attempt(self.case.with_sizes(sizes)):
                break
        for edit in _plainer(self.case, self.signature):
            self.attempt(edit(self.case))
        if "huge" not in self.case.probes:
            if self.seeds > 1 and max(self.case.sizes.values(), default=0) > DENSE_SUMS_BLUR:
                self.attempt(self.case.with_args(lambda arg: arg.regime == "normal", regime="sparse"))
            for name in sorted(self.case.sizes, key=lambda name: self.case.sizes[name] > _LOW_RUNGS):
                self.descend(name)


def shrink(signature: Signature, case: Case, fails: Callable[[Case], bool], runs: int = 400, seeds: int = 1) -> Case:
    shrinker = _Shrinker(signature, fails, case, runs, seeds, time.monotonic() + _SECONDS)
    for _ in range(3):
        before = shrinker.case
        shrinker.round()
        if shrinker.case == before:
            break
    shrinker.attempt(shrinker.case.with_args(lambda arg: arg.regime == "sparse", regime="normal"))
    return shrinker.case
