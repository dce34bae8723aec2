"""From a sighting to its smallest case, and to the cause of the failure there."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from verify.model.case import Case
from verify.model.factors import Factor, Tf32
from verify.model.fault import Cause, Fault
from verify.model.plan import Allowance, Experiment, Extra, Fit
from verify.model.symptoms import IN_A_NEW_PROCESS, POOLED, Check, Symptom
from verify.search.causes.diagnose import cause_of
from verify.search.causes.passing import with_sign_held
from verify.search.identity import is_marginal
from verify.search.reach import has_sparse_values, reach_of, reach_of_case
from verify.search.shrink import plainest_plan, shrink
from verify.search.sighting import Sighting
from verify.search.tester import Tester

_WORK_TO_SHRINK = 300  # in runs of a case that passes. One that fails near its tolerance costs up to twenty
_ROOM_FOR_THE_ORACLE = _MOST_REDRAWN = 2**18  # elements
_STEADY_DRAWS = 4
_OF_TF32 = 0.005  # of the largest element: no error that tf32 explains is larger
# No change of the inputs says more than these do.
_OWN_CAUSES = (Symptom.UNSTEADY, Symptom.OTHER_BITS, Symptom.SECOND_BACKWARD, Symptom.BROKEN_RULE)


@dataclass
class _Descent:
    tester: Tester
    sighting: Sighting
    cures: Sequence[Factor]  # of other faults, which it must not slip into
    most_work: float
    may_be_sparse: bool
    steps: list[Experiment] = field(default_factory=list)

    def _is_a_step_into_luck(self, smaller: Experiment) -> bool:
        """Whether a fault that showed on every draw has shrunk to a marginal error on some. No cause could be told."""
        first, failure = self.sighting.experiment, self.sighting.failure
        seen = self.tester.probe(smaller, failure).failure(failure.key)
        if seen is None or not is_marginal(seen) or failure.by_chance or first.plan.is_large:
            return False
        if self.tester.signature.weight(first.case) > _MOST_REDRAWN:
            return False
        before, after = (self.tester.shows_on_seeds(each, failure, _STEADY_DRAWS) for each in (first, smaller))
        return all(before) and not all(after)

    def fails(self, smaller: Experiment) -> bool:
        is_as_near = reach_of_case(smaller.case).is_within(reach_of_case(self.sighting.experiment.case))
        if has_sparse_values(smaller.case) and not self.may_be_sparse:
            return False
        if not is_as_near or self.tester.work >= self.most_work:
            return False
        if not self.tester.shows(smaller, self.sighting.failure):
            return False
        if self._is_a_step_into_luck(smaller):
            return False
        self.steps.append(smaller)
        return True

    def shrunk(self, start: Experiment) -> Experiment:
        signature, failure = self.tester.signature, self.sighting.failure

        def allowed(case: Case) -> Case:
            return signature.cured(start.on(signature.resolve(case)), self.cures).case

        runs = 40 if self.sighting.costly else 400
        small = shrink(
            signature,
            start.case,
            lambda case: self.fails(start.on(case)),
            runs=12 if failure.symptom in IN_A_NEW_PROCESS else runs,
            seeds=3 if failure.is_wrong_number else 1,
            large=start.plan.is_large,
            allowed=allowed,
            seconds=self.tester.seconds_left / 3,
        )
        return start.on(small)

    def last_sure_step(self) -> Experiment:
        """Shrinking judges in haste, so a marginal error may be gone from its last steps."""
        for step in reversed(self.steps):
            if self.tester.run(step).failure(self.sighting.failure.key):
                return step
        return self.sighting.experiment

    def smallest(self) -> Experiment:
        first, failure, signature = self.sighting.experiment, self.sighting.failure, self.tester.signature
        must_stay_stated = failure.symptom is Symptom.VAST_ALLOCATION or first.plan.is_large
        small = first.without(Extra.PROVENANCE).planned(stated=first.plan.stated and must_stay_stated)
        if not signature.overloads[first.case.form].searched:
            return small
        plan = plainest_plan(small.plan, lambda plainer: self.fails(Experiment(first.case, plainer)))
        small = self.shrunk(Experiment(first.case, plan))
        whole = small.planned(fit=Fit.WHOLE, stated=False)
        if small.plan.is_large and signature.weight(small.case) <= _ROOM_FOR_THE_ORACLE and self.fails(whole):
            small = self.shrunk(whole)  # with all the checks, which may name another cause
        if is_marginal(failure) and not failure.by_chance and self.steps[-1:] == [small]:
            return self.last_sure_step()
        return small


def _refined(tester: Tester, sighting: Sighting, cures: Sequence[Factor], work: int, may_be_sparse: bool) -> Fault:
    fault, failure = replace(sighting.fault, refined=True), sighting.failure
    if failure.symptom in POOLED or sighting.experiment.plan.is_refilled:
        return fault
    small = _Descent(tester, sighting, cures, tester.work + work, may_be_sparse).smallest()
    if failure.check in (Check.STATE, Check.STREAMS) or failure.symptom in _OWN_CAUSES:
        return replace(fault, experiment=small)
    cause = cause_of(tester, small, failure, sighting.refusal, cures)
    signed = small.on(tester.signature.resolve(with_sign_held(small.case, cause.factors)))
    is_as_near = reach_of_case(signed.case).is_within(reach_of_case(small.case))
    if signed != small and is_as_near and tester.shows(signed, failure):
        small = signed
    return replace(fault, experiment=small, cause=cause)


def _as_seen(tester: Tester, sighting: Sighting) -> Fault:
    """Of all causes only tf32 is looked for, as Triton's `dot` takes it unasked."""
    experiment, failure = sighting.experiment, sighting.failure
    if failure.rule or failure.symptom is Symptom.COMPILE_ERROR:
        return replace(sighting.fault, refined=True)
    may_be_tf32 = failure.symptom is Symptom.WRONG and failure.mismatch and failure.mismatch.of_the_norm < _OF_TF32
    if may_be_tf32 and tester.passes(experiment.without(*Extra).adding(Allowance.FORGIVE_TF32), failure):
        return replace(sighting.fault, refined=True, cause=Cause((Tf32(),)))
    return sighting.fault


def refined(tester: Tester, sighting: Sighting, cures: Sequence[Factor], may_be_a_repeat: bool = False) -> Fault:
    """At the smallest case that fails this way with none of the factors in `cures`."""
    if tester.is_brief:
        return _as_seen(tester, sighting)
    work = _WORK_TO_SHRINK // 4 if may_be_a_repeat else _WORK_TO_SHRINK
    fault = _refined(tester, sighting, cures, work, may_be_sparse=True)
    assert fault.experiment is not None
    became_sparse = has_sparse_values(fault.experiment.case) and not has_sparse_values(sighting.experiment.case)
    if became_sparse and not reach_of(fault).is_within(reach_of(sighting.fault)):  # it is not the zeros that it needs
        return _refined(tester, sighting, cures, work, may_be_sparse=False)
    return fault
