"""Decides whether a failure is a new fault or a known one, so that each is reported once."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace

from verify.cases.case import Case
from verify.cases.regimes import NON_FINITE
from verify.checks.outcome import Failure
from verify.search.confirm import AFTER_OTHERS, REPLAYS, Confirmed, blame_history, replay
from verify.search.diagnose import diagnose
from verify.search.factors import Factor, cured
from verify.search.results import Found
from verify.search.shrink import shrink
from verify.search.tester import Tester

_VALUE_TAGS = frozenset({"finite", "non-finite", "masked", "ties", "extras"})
# One fault in indexing can show as any of these.
_SYMPTOMS = frozenset({"values", "gradients", "memory", "crash", "races", "state"})
_MOST_REPEATS = 4  # shrinks of one kind that may end at a known fault, before that kind is left alone
_CAUSES = {
    "first call": "state that only a first call sets up, such as an autotuner's trial runs.",
    "later calls": "state that a call leaves behind.",
    AFTER_OTHERS: "state that an earlier call left behind, such as a cache with too short a key.",
    "stale": "a cache that is not keyed on the values.",
    "shared result": "one output buffer that every call shares.",
    "config": "one of the autotuner's configs.",
    "unsteady": "the order in which threads or programs happen to run.",
    "bias": "truncation where there should be rounding, or a constant that is slightly off.",
}


@dataclass(frozen=True)
class Known:
    failure: Failure
    case: Case
    factors: tuple[Factor, ...]
    refusal: bool = False
    costly: bool = False  # each repeat takes a new worker, or a timeout

    @property
    def tags(self) -> frozenset[str]:
        return frozenset(factor.tag for factor in self.factors)


@dataclass
class Triage:
    tester: Tester
    skip: frozenset[str]
    strict: bool
    known: list[Known] = field(default_factory=list)
    found: list[Found] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    polluted: int = 0  # failures that only earlier calls explain
    _repeats: Counter[str] = field(default_factory=Counter)

    def cures_for(self, failure: Failure, refusal: bool) -> list[Factor]:
        """A change of values cures only its own kind: overflow to NaN and underflow to inf are two faults."""
        cures = []
        for known in self.known:
            same = known.failure.kind == failure.kind
            kin = known.failure.check == failure.check or {known.failure.check, failure.check} <= _SYMPTOMS
            if same or (kin and not refusal and not known.refusal and failure.check in _SYMPTOMS):
                cures += [factor for factor in known.factors if same or factor.tag not in _VALUE_TAGS - {"extras"}]
        return cures

    def is_hopeless(self, case: Case, failure: Failure) -> bool:
        """Whether this failure is known, and no way around it."""
        always = any(
            not known.factors and known.failure.family == failure.family and known.case.form == case.form
            for known in self.known
        )
        return always or self._repeats[failure.kind] >= _MOST_REPEATS

    def examine(self, case: Case, failure: Failure, *, refusal: bool, costly: bool, count: int) -> None:
        tester, signature, cures = self.tester, self.tester.signature, self.cures_for(failure, refusal)

        def is_new(candidate: Case) -> bool:
            other = cured(signature, candidate, cures)
            return other == candidate or tester.probe(other, failure).failure(failure.kind) is not None

        def fails(candidate: Case) -> bool:
            return tester.probe(candidate, failure).failure(failure.kind) is not None and is_new(candidate)

        history, began = tester.runner.history[:-1], time.monotonic()
        if self.is_hopeless(case, failure) or not is_new(case):
            return
        if any(known.failure.check == "state" for known in self.known) and failure.check != "state" and not refusal:
            if tester.runner.isolated and not tester.run(case, fresh=True).failure(failure.kind):
                self.polluted += 1
                return
        small, factors = case, list[Factor]()
        if not failure.pooled:
            runs = 12 if failure.kind in ("hang", "first call", "later calls") else 40 if costly else 400
            small = shrink(signature, case, fails, runs, seeds=3 if failure.family in ("result", "gradient") else 1)
        if not failure.pooled and failure.check != "state" and not failure.by_chance:
            in_backward = failure.check == "gradients" or "backward" in failure.message
            factors = diagnose(
                small, signature, lambda c: tester.passes(c, failure), refusal=refusal, in_backward=in_backward
            )
        new = Known(failure, small, tuple(factors), refusal, costly)
        repeated = any(_same_fault(known, new) for known in self.known)
        self._repeats[failure.kind] += repeated
        if repeated or (refusal and not self.strict):
            self.known.append(new)
            return
        confirmed = self._confirm(case, small, failure, history)
        if confirmed is None:
            self._repeats[failure.kind] += 1
            return
        if confirmed.failure.kind == AFTER_OTHERS:
            new = Known(confirmed.failure, confirmed.case, ())
        self.known.append(new)
        labelled = _labelled(confirmed, new)
        if labelled.check not in self.skip:
            seconds = time.monotonic() - began
            self.found.append(Found(labelled, confirmed.case, _cause(new), count, seconds, confirmed.shows))

    def _confirm(self, case: Case, small: Case, failure: Failure, history: list[Case]) -> Confirmed | None:
        tester = self.tester
        for candidate in dict.fromkeys((small, case)):
            if confirmed := replay(tester, candidate, failure):
                return confirmed
        tester.forget()
        if failure.kind == "hang":
            self.doubts.append("one case ran out of time, but finished when it was run again")
            return None
        if tester.runner.isolated and (confirmed := blame_history(tester, case, failure, history)):
            return confirmed
        # The search saw it with a full judgement, so it is real, however rare.
        check = "races" if failure.check in ("values", "gradients") and tester.runner.isolated else failure.check
        return Confirmed(case, replace(failure, check=check, claim=None), (0, REPLAYS))


def _same_fault(known: Known, new: Known) -> bool:
    first, second = known.failure, new.failure
    if known.refusal != new.refusal or {first.check, second.check} == {"state"}:
        return known.refusal == new.refusal
    overflow_and_underflow = {first.kind, second.kind} == {"result: NaN", "result: infinite"}
    alike = first.kind == second.kind or (first.family == second.family and not overflow_and_underflow)
    return (
        alike
        and known.tags - {"dtype"} <= new.tags
        and (known.tags == new.tags or bool(known.tags - {"dtype"}) or not known.tags)
    )


def _labelled(confirmed: Confirmed, known: Known) -> Failure:
    """The check that a failure falls under, now that its cause is known."""
    failure, tags = confirmed.failure, known.tags
    if known.refusal:
        return replace(failure, check="crash", message=f"the kernel refuses this input: {failure.message}")
    if "far" in tags and failure.check in ("values", "gradients", "memory", "crash"):
        return replace(failure, check="launch")
    if failure.check == "memory" and tags & {"strides", "upstream"} and "misaligned" not in failure.kind:
        if failure.effect is not None and failure.kind.startswith("read"):
            cause = failure.message.partition(": ")[0] if failure.kind == "read of stale memory" else failure.message
            return replace(failure.effect, message=f"{failure.effect.message}; {cause}")
        if "illegal address" in failure.kind:  # on a GPU the guard page stops it before any wrong number shows
            return replace(failure, check="gradients" if "upstream" in tags else "values")
    non_finite = any(arg.regime in NON_FINITE for arg in confirmed.case.tensors)
    at_a_tie = "ties" in tags and not failure.kind.endswith((": NaN", ": infinite"))
    if failure.check in ("values", "gradients") and (non_finite or at_a_tie):
        return replace(failure, check="special-values")
    return failure


def _cause(known: Known) -> str:
    failure = known.failure
    if known.factors:
        return " Also ".join(factor.cause for factor in known.factors)
    if cause := _CAUSES.get(failure.kind.removeprefix("gradient ")):
        return cause
    if failure.check in ("random", "streams"):
        return (
            "how it draws its random numbers."
            if failure.check == "random"
            else "the stream or device that it launches on."
        )
    part = "backward pass" if failure.check == "gradients" or "backward" in failure.message else "kernel"
    return f"the {part} itself. No other layout, dtype, size or values made this case pass."
