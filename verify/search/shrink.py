"""Makes a failing case plain, one factor at a time, and small, by a descent along each axis."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from verify.inputs.kinds import floats
from verify.inputs.signature import Signature
from verify.model.case import BATCH_AXES, Case
from verify.model.layouts import OVERLAPPING, Layout
from verify.model.plan import Allowance, Extra, Plan
from verify.model.regimes import FRESH, GIVEN, NORMAL

_DISPENSABLE = (Extra.REPEAT, Extra.STREAMS, Extra.GRAPH, Extra.GRADCHECK, Allowance.OWN_WEIGHTS)
_SECONDS = 45.0  # past this a case stays as small as it has become
_LADDER = (1, 2, 3, 4, 5, 6, *(2**k + d for k in range(3, 33) for d in (-1, 0, 1) if d >= 0 or k < 8))
_LOW_RUNGS = 4097
TOO_LARGE_TO_VARY = 2**26  # elements
DENSE_SUMS_BLUR = 512  # terms, beyond which the tolerance of a sum nears the size of one of them


def plainest_plan(plan: Plan, fails: Callable[[Plan], bool]) -> Plan:
    """Without each further check that the failure can do without."""
    for flag in _DISPENSABLE:
        if flag in plan and fails(plainer := plan.without(flag)):
            plan = plainer
    return plan


def _redrawn(before: Case, after: Case) -> bool:
    return before.axes != after.axes or [arg.regime for arg in before.args] != [arg.regime for arg in after.args]


@dataclass
class _Shrinker:
    signature: Signature
    fails: Callable[[Case], bool]
    case: Case
    runs_left: int
    seeds: int
    large: bool
    allowed: Callable[[Case], Case]
    deadline: float

    def attempt(self, candidate: Case) -> bool:
        """Take the candidate if it still fails. A tiny case with new values gets more seeds."""
        wanted, candidate = self.signature.resolve(candidate), self.allowed(candidate)
        has_grown = any(
            size > max(wanted.sizes.get(name, 0), self.case.sizes.get(name, 0)) for name, size in candidate.axes
        )
        if candidate == self.case or has_grown:
            return False
        for turn in range(self.seeds if candidate.elements <= 32 and _redrawn(self.case, candidate) else 1):
            if self.runs_left <= 0 or time.monotonic() > self.deadline:
                return False
            self.runs_left -= 1
            if self.fails(reseeded := candidate.reseeded(turn)):
                self.case = reseeded
                return True
        return False

    def plainer(self) -> Iterator[Case]:
        """Candidates, the boldest first. Each is an edit of the case as it stands by then."""
        plain = self.case.with_tensors(grad=False, same_as="", layout=Layout.CONTIGUOUS, regime=NORMAL)
        yield replace(plain, dtype=self.signature.dtypes[0])
        yield replace(self.case, no_grad=False)
        yield replace(self.case, upstream_regime=NORMAL)
        yield self.case.with_plain_upstream()
        for layout in self.case.upstream:
            if len(self.case.upstream) > 1:
                yield replace(self.case, upstream=(layout,))
        if not self.case.has_plain_upstream:  # the gradient of a sum, which every user meets
            yield replace(self.case, upstream=(Layout.EXPANDED,))
        for change in ({"grad": False}, {"same_as": ""}, {"layout": Layout.CONTIGUOUS}, {"regime": NORMAL}):
            yield self.case.with_tensors(**change)
            for arg in self.case.tensors:
                yield self.case.with_arg(arg.name, **change)
        yield self.case.with_args(lambda arg: arg.regime == GIVEN, regime=FRESH)  # these outlast a change of size
        for slot in self.signature.slots(self.case):
            if self.case.argument(slot.name).layout in OVERLAPPING:  # it may matter only for its equal values
                tied = replace(self.case, untied=False)
                yield tied.with_arg(slot.name, layout=Layout.CONTIGUOUS, regime=floats.CONSTANT)
            before = self.case
            for arg in slot.kind.plainer(before.argument(slot.name)):
                if self.case is before:
                    yield before.swapping(arg)
        yield replace(self.case, dtype=self.signature.dtypes[0])
        for axis in reversed(BATCH_AXES):
            yield self.case.with_sizes({name: size for name, size in self.case.axes if name != axis})

    def resize(self, name: str, size: int) -> bool:
        allowed = self.signature.overloads[self.case.form].range_of(name).nearest(size)
        now = self.case.sizes[name]
        return (allowed < now or now == 0) and self.attempt(self.case.resized({name: allowed}))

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

    def cut_all_axes(self) -> None:
        """For kernels that tie them."""
        for size in (1, 2, 3, 16, 64):
            if self.attempt(self.case.with_sizes({name: min(now, size) for name, now in self.case.axes})):
                return

    def round(self) -> None:
        if not self.large:
            self.cut_all_axes()
        for candidate in self.plainer():
            self.attempt(candidate)
        if self.large and self.case.elements >= TOO_LARGE_TO_VARY:
            return
        if self.seeds > 1 and not self.large and self.case.longest_axis > DENSE_SUMS_BLUR:
            self.attempt(self.case.with_args(lambda arg: arg.regime == NORMAL, regime=floats.SPARSE))
        for name in sorted(self.case.sizes, key=lambda name: self.case.sizes[name] > _LOW_RUNGS):
            self.descend(name)


def shrink(
    signature: Signature,
    case: Case,
    fails: Callable[[Case], bool],
    runs: int = 400,
    seeds: int = 1,
    large: bool = False,
    allowed: Callable[[Case], Case] | None = None,
    seconds: float = _SECONDS,
) -> Case:
    """`seeds` is above 1 for a failure that depends on the values. `large` is for a case that is dear to vary.

    `allowed` gives the nearest case that may be tried.
    """
    deadline = time.monotonic() + min(seconds, _SECONDS)
    shrinker = _Shrinker(signature, fails, case, runs, seeds, large, allowed or signature.resolve, deadline)
    for _ in range(3):
        before = shrinker.case
        shrinker.round()
        if shrinker.case == before:
            break
    shrinker.attempt(shrinker.case.with_args(lambda arg: arg.regime == floats.SPARSE, regime=NORMAL))
    return shrinker.case
