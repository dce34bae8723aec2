"""Takes each failure from its first case to a fault: shrunk, explained, told from the known ones and confirmed."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from verify.inputs.fixed_list import aligned_cases
from verify.inputs.signature import Signature
from verify.model.case import Case
from verify.model.factors import VALUE_NEEDS, Factor, Need, StatedSizes
from verify.model.failure import Failure, Key
from verify.model.fault import Cause, Fault
from verify.model.plan import Experiment
from verify.model.reach import Reach
from verify.model.remarks import Reason, Remark, remark
from verify.model.symptoms import IN_A_NEW_PROCESS, POOLED, Check, Symptom
from verify.search.causes.arguments import affected_arguments
from verify.search.causes.diagnose import cause_of
from verify.search.causes.passing import with_sign_held
from verify.search.confirm import confirm
from verify.search.identity import (
    is_a_slight_error,
    is_marginal,
    is_same_fault,
    is_slight,
    is_unconditional,
    lacked_by,
    look_alike,
    supersedes,
)
from verify.search.ids import leading_factor
from verify.search.labels import check_of
from verify.search.marginal import is_a_step_into_luck, last_sure_step
from verify.search.reach import made_ordinary, reach_of
from verify.search.shrink import plainest_plan, shrink
from verify.search.tester import Tester

# One fault in indexing can show under any of these.
_INDEXING = frozenset({Check.VALUES, Check.GRADIENTS, Check.MEMORY, Check.CRASH, Check.RACES, Check.STATE})
# These cure only their own symptom: overflow to NaN and underflow to inf are two faults, and both go with small values.
_NARROW_NEEDS = VALUE_NEEDS | {Need.GRAD_MODE, Need.ONE_BLOCK}
_WORK_TO_SHRINK = 300  # in runs of a case that passes. One that fails near its tolerance costs up to twenty
_MOST_SLIPS = 3
_SMALL_CASE, _ROOM_FOR_THE_ORACLE = 2**12, 2**18  # elements
_MOST_REPEATS = 4  # shrinks of one symptom that may end at a known fault, before that symptom is left alone


@dataclass(frozen=True)
class Sighting:
    """A failure as the search met it."""

    experiment: Experiment
    failure: Failure
    refusal: bool = False
    costly: bool = False  # each repeat takes a new worker, or a timeout
    stated: bool = False  # on the user's own inputs
    after_cases: int = 0

    @property
    def fault(self) -> Fault:
        fault = Fault(self.failure, self.experiment, refusal=self.refusal, costly=self.costly, refined=False)
        return replace(fault, reach=Reach.STATED if self.stated else reach_of(fault), after_cases=self.after_cases)


def _runs_to_shrink(sighting: Sighting) -> int:
    if sighting.failure.symptom in IN_A_NEW_PROCESS:
        return 12
    return 40 if sighting.costly else 400


def _shrunk(
    signature: Signature, start: Experiment, sighting: Sighting, fails: Callable[[Experiment], bool]
) -> Experiment:
    runs, seeds = _runs_to_shrink(sighting), 3 if sighting.failure.is_wrong_number else 1
    return start.on(shrink(signature, start.case, lambda case: fails(start.on(case)), runs, seeds, start.plan.large))


@dataclass
class Triage:
    tester: Tester
    skip: frozenset[Check]
    strict: bool
    on_change: Callable[[], None] = lambda: None  # of `found` or `pending`
    known: list[Fault] = field(default_factory=list)  # refusals and repeats too
    found: list[Fault] = field(default_factory=list)  # those to report
    pending: Fault | None = None  # seen, and being refined
    awaited: Fault | None = None  # seen in a large case, and being sought in small ones
    doubts: list[Remark] = field(default_factory=list)
    polluted: int = 0  # failures that only earlier calls explain
    never_compiles: bool = False
    _repeats: Counter[tuple[Key, Reach]] = field(default_factory=Counter)

    def _as_near(self, sighting: Sighting) -> list[Fault]:
        """A fault that needs an edge case explains no failure of an ordinary one."""
        reach = Reach.EDGE if sighting.refusal and not sighting.stated else sighting.fault.reach
        return [known for known in self.known if known.reach.is_within(reach)]

    def cures_for(self, sighting: Sighting) -> list[Factor]:
        """The factors of the known faults that could be behind this failure."""
        failure, cures = sighting.failure, list[Factor]()
        for known in self._as_near(sighting):
            if known.failure.key == failure.key:
                cures += known.cause.factors
            elif {known.failure.check, failure.check} <= _INDEXING and not sighting.refusal and not known.refusal:
                cures += [factor for factor in known.cause.factors if factor.need not in _NARROW_NEEDS]
        return cures

    def is_hopeless(self, sighting: Sighting) -> bool:
        """Whether this failure is known, and no way around it."""
        alike = [known for known in self._as_near(sighting) if known.failure.family == sighting.failure.family]
        if sighting.stated:
            return bool(alike)
        if is_slight(sighting.failure) and any(map(is_a_slight_error, alike)):
            return True
        in_this_form = [k for k in alike if k.experiment and k.experiment.case.form == sighting.experiment.case.form]
        repeats = self._repeats[sighting.failure.key, sighting.fault.reach]
        return any(map(is_unconditional, in_this_form)) or repeats >= _MOST_REPEATS

    def _is_pollution(self, experiment: Experiment, failure: Failure) -> bool:
        """Once a kernel is known to keep state, a failure counts only if it shows in a new process."""
        if failure.check is Check.STATE or all(known.failure.check is not Check.STATE for known in self.known):
            return False
        if self.tester.runner.isolated and self.tester.run(experiment, fresh=True).failure(failure.key):
            return False
        self.polluted += 1
        return True

    def _is_new(self, experiment: Experiment, failure: Failure, cures: list[Factor]) -> bool:
        cured = self.tester.signature.cured(experiment, cures)
        return cured == experiment or self.tester.shows(cured, failure)

    def _is_worth_refining(self, sighting: Sighting, cures: list[Factor]) -> bool:
        first, failure = sighting.experiment, sighting.failure
        if self.is_hopeless(sighting) or not self._is_new(first, failure, cures):
            return False
        if sighting.refusal:
            return True
        if self._is_pollution(first, failure):
            return False
        was_hasty = self.found and failure.mismatch and not sighting.costly and not sighting.stated
        return not was_hasty or self.tester.run(first).failure(failure.key) is not None

    def _compiles_nowhere(self, failure: Failure) -> bool:
        if failure.symptom is not Symptom.COMPILE_ERROR or self.tester.has_launched:
            return False
        signature = self.tester.signature
        cases = [*aligned_cases(signature, _SMALL_CASE), signature.capped(signature.blank(), 1)]
        return all(self.tester.shows(Experiment(case), failure) for case in cases if case.elements)

    def _narrowed(self, sighting: Sighting, cures: list[Factor]) -> Fault:
        """At the smallest case that fails this way for no known reason."""
        tester, signature, first, failure = self.tester, self.tester.signature, sighting.experiment, sighting.failure
        most_work, steps = tester.work + _WORK_TO_SHRINK, [first]

        def fails(candidate: Experiment) -> bool:
            if tester.work >= most_work or not tester.shows(candidate, failure):
                return False
            if is_a_step_into_luck(tester, first, candidate, failure) or not self._is_new(candidate, failure, cures):
                return False
            steps.append(candidate)
            return True

        fault = replace(sighting.fault, refined=True)
        self.never_compiles = self._compiles_nowhere(failure)
        if failure.symptom in POOLED or self.never_compiles:
            return fault
        matters = failure.symptom is Symptom.VAST_ALLOCATION or first.plan.large  # whether the case is a stated one
        small = first.planned(provenance=False, stated=first.plan.stated and matters)
        if signature.overloads[first.case.form].searched:
            small = Experiment(first.case, plainest_plan(small.plan, lambda plan: fails(Experiment(first.case, plan))))
            small = _shrunk(signature, small, sighting, fails)
            exact = small.planned(large=False, stated=False)
            if small.plan.large and signature.weight(small.case) <= _ROOM_FOR_THE_ORACLE and fails(exact):
                small = _shrunk(signature, exact, sighting, fails)  # with all the checks, which may name another cause
            if is_marginal(failure) and steps[-1] == small != first:
                small = last_sure_step(tester, steps, failure)
        if failure.check in (Check.STATE, Check.STREAMS) or failure.symptom in (Symptom.UNSTEADY, Symptom.OTHER_BITS):
            return replace(fault, experiment=small)
        cause = cause_of(tester, small, failure, sighting.refusal, cures)
        signed = small.on(signature.resolve(with_sign_held(small.case, cause.factors)))
        return replace(
            fault, experiment=signed if signed != small and tester.shows(signed, failure) else small, cause=cause
        )

    def _is_a_known_fault_in_disguise(self, new: Fault) -> bool:
        """An edge case can change which symptom of a fault comes first. Made ordinary it shows the known one."""
        if new.cause.factors or new.reach is not Reach.EDGE or new.refusal or new.failure.check not in _INDEXING:
            return False
        ordinary = new.experiment and made_ordinary(new.experiment, self.tester.signature)
        nearer = [known.failure for known in self.found if known.reach is not Reach.EDGE]
        return ordinary is not None and any(x.check in _INDEXING and self.tester.shows(ordinary, x) for x in nearer)

    def _keep(self, sighting: Sighting, new: Fault, history: list[Case], began: float) -> None:
        repeated = [known for known in self.known if is_same_fault(known, new)]
        if any(known.reach.is_within(new.reach) for known in repeated) or self._is_a_known_fault_in_disguise(new):
            self._repeats[new.failure.key, sighting.fault.reach] += 1
            self.known.append(new)
            return
        if sighting.refusal and not self.strict and new.reach is not Reach.STATED:
            self.known.append(new)
            return
        confirmed = confirm(self.tester, sighting.experiment, new, history)
        if confirmed is None:
            self._repeats[new.failure.key, sighting.fault.reach] += 1
            self.doubts.append(remark(Reason.HANG_DID_NOT_RETURN))
            return
        if confirmed.failure.symptom is Symptom.AFTER_OTHER_CALLS:
            new = confirmed = replace(confirmed, reach=new.reach if sighting.stated else reach_of(confirmed))
        elif confirmed.experiment == sighting.experiment != new.experiment and new.failure.is_wrong_number:
            # The small case failed only in haste, so its cause and its reach are not this fault's.
            cause = cause_of(self.tester, sighting.experiment, new.failure, sighting.refusal, self.cures_for(sighting))
            confirmed = replace(confirmed, cause=cause)
            new = confirmed = replace(confirmed, reach=new.reach if sighting.stated else reach_of(confirmed))
        assert confirmed.experiment is not None
        arguments = affected_arguments(self.tester, confirmed.experiment, new.failure, leading_factor(confirmed))
        self.known.append(new)
        if check_of(confirmed) not in self.skip:
            self.found = [old for old in self.found if not supersedes(new, old)]
            seconds = time.monotonic() - began
            self.found.append(
                replace(confirmed, arguments=arguments, after_cases=sighting.after_cases, seconds=seconds)
            )

    def _refine(self, sighting: Sighting, cures: list[Factor]) -> None:
        history, began = self.tester.runner.history[:-1], time.monotonic()
        first = sighting.experiment.case
        for _ in range(_MOST_SLIPS):
            new = self._narrowed(sighting, cures)
            lacking = lacked_by(first, new, self.tester.signature) if sighting.stated else []
            if not lacking:
                break
            # On the way down it slipped to another fault, which the stated inputs do not have.
            self._keep(replace(sighting, stated=False), replace(new, reach=reach_of(new)), history, began)
            cures = [*cures, *lacking]
        else:
            new = replace(sighting.fault, refined=True, cause=Cause((StatedSizes(),)))
        self._keep(sighting, new if sighting.stated else replace(new, reach=reach_of(new)), history, began)

    def examine(self, sighting: Sighting) -> None:
        cures = self.cures_for(sighting)
        if not self._is_worth_refining(sighting, cures):
            return
        is_a_finding = not sighting.refusal or self.strict or sighting.stated
        if is_a_finding and not any(look_alike(old.failure, sighting.failure) for old in self._as_near(sighting)):
            self.pending = None if check_of(sighting.fault) in self.skip else sighting.fault
            self.on_change()
        self._refine(sighting, cures)
        self.pending = None
        self.on_change()


def may_be_behind(small: Failure, large: Failure) -> bool:
    """Whether one fault could show these two failures at two sizes."""
    return look_alike(small, large) or {small.check, large.check} <= _INDEXING
