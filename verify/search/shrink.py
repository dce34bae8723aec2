"""Makes a failing case plain, one factor at a time, and small, by a descent along each axis."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from verify.cases import regimes
from verify.cases.case import Case
from verify.cases.layouts import OVERLAPPING
from verify.cases.shapes import BATCH_AXES
from verify.cases.signature import Signature

_SECONDS = 45.0  # past this a case stays as small as it has become
_LADDER = (1, 2, 3, 4, 5, 6, *(2**k + d for k in range(3, 33) for d in (-1, 0, 1) if d >= 0 or k < 8))
_LOW_RUNGS = 4097
TOO_LARGE_TO_VARY = 2**26  # elements
DENSE_SUMS_BLUR = 512  # terms, beyond which the tolerance of a sum nears the size of one of them


def _plainer(now: Callable[[], Case], signature: Signature) -> Iterator[Case]:
    """Candidates, the boldest first. Each is an edit of the case as it stands by then."""
    for probe in sorted(set(now().probes) - {"whole", "huge"}):
        yield replace(now(), probes=tuple(kept for kept in now().probes if kept != probe))
    yield replace(now(), no_grad=False)
    yield replace(now(), upstream_regime="normal")
    yield replace(now(), upstream=("contiguous",))
    for layout in now().upstream:
        if len(now().upstream) > 1:
            yield replace(now(), upstream=(layout,))
    for field, plain in (("grad", False), ("same_as", ""), ("layout", "contiguous"), ("regime", "normal")):
        yield now().with_tensors(**{field: plain})
        for arg in now().tensors:
            yield now().with_arg(arg.name, **{field: plain})
    for position, arg in enumerate(now().args):
        if arg.layout in OVERLAPPING:  # stride 0 may matter only for the equal values that it brings
            yield now().with_arg(arg.name, layout="contiguous", regime="constant")
        for sign in ("negative", "positive"):
            if now().args[position].regime in regimes.FINITE.keys() - {"normal", "negative", "positive", "sparse"}:
                yield now().with_arg(arg.name, regime=sign)
        for choice in range(4):
            if choice < now().args[position].choice:
                yield now().with_arg(arg.name, choice=choice, shown="")
    yield replace(now(), dtype=signature.dtypes[0])
    for axis in reversed(BATCH_AXES):
        yield now().with_sizes({name: size for name, size in now().axes if name != axis})


def _redrawn(before: Case, after: Case) -> bool:
    return before.axes != after.axes or [arg.regime for arg in before.args] != [arg.regime for arg in after.args]


@dataclass
class _Shrinker:
    signature: Signature
    fails: Callable[[Case], bool]
    case: Case
    runs_left: int
    seeds: int
    deadline: float

    def attempt(self, candidate: Case) -> bool:
        """Take the candidate if it still fails. A tiny case with new values gets more seeds."""
        candidate = self.signature.resolve(candidate)
        if candidate == self.case:
            return False
        for turn in range(self.seeds if candidate.elements <= 32 and _redrawn(self.case, candidate) else 1):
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
        huge = "huge" in self.case.probes
        for size in () if huge else (1, 2, 3, 16, 64):  # all axes at once, for kernels that tie them
            sizes = {name: min(now, size) for name, now in self.case.axes}
            if self.attempt(self.case.with_sizes(sizes)):
                break
        for candidate in _plainer(lambda: self.case, self.signature):
            self.attempt(candidate)
        if self.case.elements < TOO_LARGE_TO_VARY or not huge:
            if self.seeds > 1 and not huge and max(self.case.sizes.values(), default=0) > DENSE_SUMS_BLUR:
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
