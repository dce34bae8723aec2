"""Decides whether a failure is a new fault or a known one, so that each is reported once."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace

from verify.cases.case import Case
from verify.cases.regimes import GIVEN
from verify.checks.outcome import Failure
from verify.search.confirm import AFTER_OTHERS, confirm
from verify.search.diagnose import factors_of
from verify.search.factors import VALUE_TAGS, Factor, cured, with_sign_held
from verify.search.labels import cause_of, labelled
from verify.search.results import Found
from verify.search.shrink import shrink
from verify.search.tester import NEEDS_A_NEW_PROCESS, Tester

# One fault in indexing can show as any of these.
_SYMPTOMS = frozenset({"values", "gradients", "memory", "crash", "races", "state"})
# These cure only their own kind: overflow to NaN and underflow to inf are two faults, and both go with small values.
_NARROW_TAGS = VALUE_TAGS | {"grad mode", "one block"}
_MOST_REPEATS = 4  # shrinks of one kind that may end at a known fault, before that kind is left alone


@dataclass(frozen=True)
class Known:
    failure: Failure
    case: Case
    factors: tuple[Factor, ...]
    refusal: bool = False
    costly: bool = False  # each repeat takes a new worker, or a timeout

    @property
    def tags(self) -> frozenset[str]:
        plain = all(arg.layout == "contiguous" and arg.regime in ("normal", GIVEN) for arg in self.case.args)
        if not self.factors and not plain and self.failure.family in ("result", "gradient"):
            return frozenset({"unexplained"})  # it needs something, so it does not stand for every wrong number
        return frozenset("finite" if f.tag in ("positive", "negative") else f.tag for f in self.factors)

    def _holds_the_values_of(self, other: "Known") -> bool:
        """Scattered infinities include -inf, and what lies between runs of -inf can be of either sign."""
        regimes, theirs = {arg.regime for arg in self.case.args}, {factor.tag for factor in other.factors}
        by_sign = theirs & {"positive", "negative"} and self.failure.kind.endswith(": wrong")
        return ("inf" in regimes and "masked" in theirs) or bool(by_sign and regimes & {"masked", "inf"})

    def covers(self, new: "Known") -> bool:
        """Whether `new` is this fault again: the same symptom, and the same factors or more."""
        ours, theirs = self.failure, new.failure
        if self.refusal != new.refusal:
            return False
        if ours.check == theirs.check in ("state", "streams") or ours.kind == theirs.kind == "unwritten":
            return True
        if {ours.kind, theirs.kind} == {"rate", "positions"}:  # a mask that repeats is too small a sample
            return True
        if ours.check == "races" and theirs.family in ("result", "gradient"):  # a race can come out the same each time
            return new.tags <= {"large", "tail", "dtype"}
        if ours.kind == theirs.kind and new._holds_the_values_of(self):
            return True
        overflow_and_underflow = {ours.kind, theirs.kind} == {"result: NaN", "result: infinite"}
        if ours.kind != theirs.kind and (ours.family != theirs.family or overflow_and_underflow):
            return False
        # Narrow dtypes bring many faults out sooner, so the dtype alone tells little.
        return self.tags - {"dtype"} <= new.tags if self.tags != {"dtype"} else "dtype" in new.tags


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
        cures: list[Factor] = []
        for known in self.known:
            if known.failure.kind == failure.kind:
                cures += known.factors
            elif {known.failure.check, failure.check} <= _SYMPTOMS and not refusal and not known.refusal:
                cures += [factor for factor in known.factors if factor.tag not in _NARROW_TAGS]
        return cures

    def is_hopeless(self, case: Case, failure: Failure) -> bool:
        """Whether this failure is known, and no way around it."""
        alike = [k for k in self.known if k.failure.family == failure.family and k.case.form == case.form]
        return any(not known.tags for known in alike) or self._repeats[failure.kind] >= _MOST_REPEATS

    def _is_pollution(self, case: Case, failure: Failure) -> bool:
        """Once a kernel is known to keep state, a failure counts only if it shows in a new process."""
        suspect = failure.check != "state" and any(known.failure.check == "state" for known in self.known)
        if not suspect or (self.tester.runner.isolated and self.tester.run(case, fresh=True).failure(failure.kind)):
            return False
        self.polluted += 1
        return True

    def _narrowed(self, case: Case, failure: Failure, refusal: bool, costly: bool) -> Known | None:
        """The smallest case that fails this way for no known reason. None if there is none."""
        tester, signature, cures = self.tester, self.tester.signature, self.cures_for(failure, refusal)

        def is_new(candidate: Case) -> bool:
            other = cured(signature, candidate, cures)
            return other == candidate or tester.shows(other, failure)

        if not is_new(case) or (not refusal and self._is_pollution(case, failure)):
            return None
        if self.found and not refusal and not costly and not tester.run(case).failure(failure.kind):
            return None  # the search has been hasty since its first finding
        if failure.pooled:
            return Known(failure, case, (), refusal, costly)
        runs = 12 if failure.kind in ("hang", *NEEDS_A_NEW_PROCESS) else 40 if costly else 400
        seeds = 3 if failure.family in ("result", "gradient") else 1
        small = shrink(signature, case, lambda other: tester.shows(other, failure) and is_new(other), runs, seeds)
        if failure.check in ("state", "streams") or failure.kind == "unsteady":
            return Known(failure, small, (), refusal, costly)
        factors = factors_of(tester, small, failure, refusal, cures)
        if tester.shows(signed := signature.resolve(with_sign_held(small, factors)), failure):
            small = signed
        return Known(failure, small, tuple(factors), refusal, costly)

    def examine(self, case: Case, failure: Failure, *, refusal: bool, costly: bool, count: int) -> None:
        history, began = self.tester.runner.history[:-1], time.monotonic()
        new = None if self.is_hopeless(case, failure) else self._narrowed(case, failure, refusal, costly)
        if new is None:
            return
        repeated = any(known.covers(new) for known in self.known)
        self._repeats[failure.kind] += repeated
        if repeated or (refusal and not self.strict):
            self.known.append(new)
            return
        confirmed = confirm(self.tester, case, new.case, failure, history)
        if confirmed is None:
            self._repeats[failure.kind] += 1
            self.doubts.append("a case ran out of time, but finished when it was run again")
            return
        if confirmed.failure.kind == AFTER_OTHERS:
            new = Known(confirmed.failure, confirmed.case, ())
        self.known.append(new)
        final = labelled(confirmed.failure, confirmed.case, new.factors)
        if refusal:
            final = replace(confirmed.failure, check="crash", message=f"the kernel refuses it: {final.message}")
        if final.check not in self.skip:
            cause, seconds = cause_of(confirmed.failure, new.factors), time.monotonic() - began
            self.found.append(Found(final, confirmed.case, cause, count, seconds, confirmed.shows))
