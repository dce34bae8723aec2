"""Takes each sighting to a fault: refined, told from the known ones and confirmed."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from verify.inputs.fixed_list import aligned_cases
from verify.model.factors import VALUE_NEEDS, Factor, Need, RoomPastTheEnd, StatedSizes
from verify.model.failure import Failure, Key
from verify.model.fault import Cause, Fault
from verify.model.plan import Allowance, Experiment
from verify.model.reach import Reach
from verify.model.remarks import Reason, Remark, remark
from verify.model.symptoms import Check, Symptom
from verify.search.causes.arguments import affected_arguments
from verify.search.causes.diagnose import cause_of
from verify.search.confirm import confirm
from verify.search.identity import (
    INDEXING,
    is_a_slight_error,
    is_at_the_same_line,
    is_same_fault,
    is_slight,
    is_unconditional,
    lacked_by,
    look_alike,
    may_be_behind,
    needs_only_sizes,
    supersedes,
)
from verify.search.ids import leading_factor, plain_id
from verify.search.labels import check_of
from verify.search.reach import made_ordinary, reach_of
from verify.search.refining import refined
from verify.search.sighting import Sighting
from verify.search.stated import Stated
from verify.search.tester import Tester

# These cure only their own symptom: overflow to NaN and underflow to inf are two faults, and both go with small values.
_NARROW_NEEDS = VALUE_NEEDS | {Need.GRAD_MODE, Need.ONE_BLOCK}
_MOST_SLIPS = 3
_SMALL_CASE = 2**12  # elements
_MOST_REPEATS = 3  # shrinks of one symptom that may end at a known fault, before that symptom is left alone
_MOST_POLLUTED = 3  # failures that only earlier calls explain


@dataclass
class Triage:
    tester: Tester
    skip: frozenset[Check]
    strict: bool
    on_change: Callable[[], None] = lambda: None
    sightings: list[Sighting] = field(default_factory=list)  # yet to be explained
    explained: list[Sighting] = field(default_factory=list)
    known: list[Fault] = field(default_factory=list)  # refusals and repeats too
    found: list[Fault] = field(default_factory=list)  # those to report
    doubts: list[Remark] = field(default_factory=list)
    obstacle: Remark | None = None  # a fault that no further case could get past
    _first_of_each: dict[tuple[Key, Reach], Sighting] = field(default_factory=dict)  # sure ones, by family
    _repeats: Counter[tuple[Key, Reach]] = field(default_factory=Counter)
    _polluted: int = 0

    def add(self, sighting: Sighting) -> None:
        self.sightings.append(sighting)
        sort = sighting.failure.family, sighting.fault.reach
        if not sighting.is_unsure and self._first_of_each.setdefault(sort, sighting) is sighting:
            self.on_change()

    def nearest(self) -> Sighting | None:
        return min(self.sightings, key=lambda sighting: sighting.rank, default=None)

    def remove(self, sighting: Sighting) -> None:
        self.sightings.remove(sighting)
        self.explained.append(replace(sighting, history=()))
        if self._first_of_each.get(sort := (sighting.failure.family, sighting.fault.reach)) is sighting:
            del self._first_of_each[sort]
            self.on_change()

    def unexplained(self) -> list[Fault]:
        """What to report of the sightings, were the run to end now: the nearest of those that may be one fault."""
        shown: list[Fault] = []
        for sighting in sorted(self._first_of_each.values(), key=lambda each: each.fault.reach.distance):
            earlier = [*(known for known in self._as_near(sighting) if not known.refusal), *shown]
            is_like_one = any(may_be_behind(each.failure, sighting.failure) for each in earlier)
            if not is_like_one and check_of(sighting.fault) not in self.skip:
                shown.append(sighting.fault)
        return shown

    def _as_near(self, sighting: Sighting) -> list[Fault]:
        """A fault that needs an edge case explains no failure of an ordinary one."""
        reach = Reach.EDGE if sighting.refusal and not sighting.stated else sighting.fault.reach
        return [known for known in self.known if known.reach.is_within(reach)]

    def cures_for(self, sighting: Sighting) -> list[Factor]:
        """What takes out the known faults that could be behind this failure."""
        failure, cures = sighting.failure, list[Factor]()
        for known in self._as_near(sighting):
            are_apart = sighting.refusal or known.refusal or failure.is_independent
            if known.failure.key == failure.key:
                cures += known.cures
            elif {known.failure.check, failure.check} <= INDEXING and not are_apart:
                cures += [factor for factor in known.cures if factor.need not in _NARROW_NEEDS]
        return cures

    def is_known(self, sighting: Sighting) -> bool:
        """Whether a known fault accounts for this failure, with no way around it. That takes no run."""
        failure, reach = sighting.failure, sighting.fault.reach

        def is_alike(known: Failure) -> bool:
            """A result that is not traced may be wrong for any reason."""
            if sighting.is_unsure and known.mismatch and known.backward == failure.backward:
                return True
            return known.family == failure.family

        alike = [known for known in self._as_near(sighting) if is_alike(known.failure)]
        if sighting.stated:
            return bool(alike)
        if is_slight(failure) and any(map(is_a_slight_error, alike)):
            return True
        if reach is Reach.ORDINARY and any(is_at_the_same_line(known, sighting.fault) for known in alike):
            return True
        in_this_form = [x for x in alike if x.experiment and x.experiment.case.form == sighting.experiment.case.form]
        return any(map(is_unconditional, in_this_form)) or self._repeats[failure.family, reach] >= _MOST_REPEATS

    def has_found_its_like(self, sighting: Sighting) -> bool:
        return any(look_alike(fault.failure, sighting.failure) for fault in self.found)

    def _is_pollution(self, sighting: Sighting) -> bool:
        """Once a kernel is known to keep state, a failure counts only if it shows in a new process."""
        failure = sighting.failure
        if failure.check is Check.STATE or all(known.failure.check is not Check.STATE for known in self.known):
            return False
        may_try = self.tester.runner.isolated and self._polluted < _MOST_POLLUTED
        if may_try and self.tester.run(sighting.experiment, fresh=True).failure(failure.key):
            return False
        self._polluted += 1
        if self._polluted >= _MOST_POLLUTED:
            self.obstacle = remark(Reason.FAULT_IN_THE_WAY)
        return True

    def is_an_ordinary_fault_in_disguise(self, sighting: Sighting) -> bool:
        """An edge case can change how a fault shows. Made ordinary, it shows the known one."""
        nearer = [x.failure for x in self.found if x.reach is not Reach.EDGE and x.failure.check in INDEXING]
        failure = sighting.failure
        if sighting.fault.reach is not Reach.EDGE or failure.check not in INDEXING or failure.is_independent:
            return False
        ordinary = made_ordinary(sighting.experiment, self.tester.signature)
        return ordinary is not None and any(self.tester.probe(ordinary, x).relative_of(x) for x in nearer)

    def _compiles_nowhere(self, failure: Failure) -> bool:
        if failure.symptom is not Symptom.COMPILE_ERROR or self.tester.has_launched or self.tester.is_brief:
            return False
        signature = self.tester.signature
        cases = [*aligned_cases(signature, _SMALL_CASE), signature.capped(signature.blank(), 1)]
        return all(self.tester.shows(Experiment(case), failure) for case in cases if case.elements)

    def _is_a_repeat(self, sighting: Sighting, new: Fault) -> bool:
        for known in self.known:
            if not known.reach.is_within(new.reach) or known.refusal != new.refusal:
                continue
            is_alike = look_alike(known.failure, new.failure) and not new.refusal
            # A draw must not give a known fault a further id, which the next seed would not.
            is_by_luck = sighting.is_drawn and needs_only_sizes(new)
            if is_same_fault(known, new) or (is_alike and (is_by_luck or plain_id(known) == plain_id(new))):
                return True
        return False

    def _with_a_way_around(self, fault: Fault) -> Fault:
        """A guard page stops even a harmless read, and with it the judging of values."""
        if fault.experiment is None or fault.failure.symptom is not Symptom.ILLEGAL_ADDRESS:
            return fault
        outcome = self.tester.run(fault.experiment.adding(Allowance.ROOM_PAST_THE_END))
        is_harmless = outcome.readings.values_judged and all(x.check is not Check.MEMORY for x in outcome.failures)
        is_plain = fault.reach is not Reach.EDGE and not outcome.fatal
        return replace(fault, way_around=(RoomPastTheEnd(),)) if is_harmless and is_plain else fault

    def _confirmed(self, sighting: Sighting, new: Fault) -> Fault | None:
        """In a new process. That may show that the smallest case was not the fault's own."""
        confirmed = confirm(self.tester, sighting.experiment, new, list(sighting.history))
        if confirmed is None:
            return None
        small_case_did_not_reproduce = (
            confirmed.experiment == sighting.experiment and sighting.experiment != new.experiment
        )
        needs_earlier_calls = confirmed.failure.symptom is Symptom.AFTER_OTHER_CALLS
        if small_case_did_not_reproduce and new.failure.is_wrong_number and not needs_earlier_calls:
            cause = cause_of(self.tester, sighting.experiment, new.failure, sighting.refusal, self.cures_for(sighting))
            confirmed = replace(confirmed, cause=cause)
        if small_case_did_not_reproduce or needs_earlier_calls:
            return replace(confirmed, reach=new.reach if sighting.stated else reach_of(confirmed))
        return confirmed

    def _keep(self, sighting: Sighting, new: Fault, began: float) -> bool:
        """Whether it is a fault that was not known."""
        sort = sighting.failure.family, sighting.fault.reach
        if self._is_a_repeat(sighting, new):
            self._repeats[sort] += 1
            self.known.append(new)
            return False
        if sighting.refusal and not self.strict and new.reach is not Reach.STATED:
            self.known.append(new)
            return True
        if (confirmed := self._confirmed(sighting, new)) is None:
            self._repeats[sort] += 1
            self.doubts.append(remark(Reason.HANG_DID_NOT_RETURN))
            return False
        assert confirmed.experiment is not None
        is_another_failure = confirmed.failure.symptom is Symptom.AFTER_OTHER_CALLS
        known = replace(confirmed, failure=confirmed.failure if is_another_failure else new.failure)
        self.known.append(self._with_a_way_around(known))
        if known.failure.symptom is Symptom.HANG and not known.cures:
            self.obstacle = remark(Reason.FAULT_IN_THE_WAY)
        if check_of(confirmed) not in self.skip:
            reported = replace(
                confirmed,
                arguments=affected_arguments(self.tester, confirmed.experiment, new.failure, leading_factor(confirmed)),
                realised=self.tester.realised.get(confirmed.experiment.case),
                after_cases=sighting.after_cases,
                seconds=time.monotonic() - began,
            )
            self.found = [*(old for old in self.found if not supersedes(known, old)), reported]
            self.on_change()
        return True

    def examine(self, sighting: Sighting) -> bool:
        """For a case that has no factor of a known fault. Whether that has brought a new way around one."""
        if not sighting.refusal and self._is_pollution(sighting):
            return False
        began, cures = time.monotonic(), self.cures_for(sighting)
        if self._compiles_nowhere(sighting.failure):
            self.obstacle = remark(Reason.FAULT_IN_THE_WAY)
            new = replace(sighting.fault, refined=True)
        else:
            new = refined(self.tester, sighting, cures, may_be_a_repeat=self.has_found_its_like(sighting) and not cures)
        is_new = self._keep(sighting, new if sighting.stated else replace(new, reach=reach_of(new)), began)
        signature, experiment = self.tester.signature, sighting.experiment
        has_slipped = bool(lacked_by(experiment.case, new, signature))
        return is_new and (has_slipped or signature.cured(experiment, self.cures_for(sighting)) != experiment)

    def bring_to_the_stated(self, stated: Stated, matches: Callable[[Fault], bool], presumed: bool) -> bool:
        """Faults of small cases become stated ones, if the stated inputs have all that they need. Did any?"""
        further = [fault for fault in self.found if fault.reach is not Reach.STATED and matches(fault)]
        moved = {x: replace(x, reach=Reach.STATED, presumed=presumed) for x in further if stated.has_what_it_needs(x)}
        self.found = [moved.get(fault, fault) for fault in self.found]
        self.known += moved.values()
        self.on_change()
        return bool(moved)

    def examine_stated(self, sighting: Sighting) -> None:
        stated, failure, began = sighting.stated, sighting.failure, time.monotonic()
        assert stated is not None
        if self.is_known(sighting):
            return
        may_wait = stated.is_hard_to_shrink and not sighting.refusal
        if may_wait and self.bring_to_the_stated(stated, lambda x: may_be_behind(x.failure, failure), presumed=False):
            return
        if self._compiles_nowhere(failure):
            self.examine(sighting)
            return
        cures: list[Factor] = []
        for _ in range(_MOST_SLIPS):
            new = refined(self.tester, sighting, cures)
            if not (lacking := lacked_by(sighting.experiment.case, new, self.tester.signature)):
                break
            # On the way down it slipped to another fault, which the stated inputs do not have.
            self._keep(replace(sighting, stated=None), replace(new, reach=reach_of(new)), began)
            cures += lacking
        else:
            new = replace(sighting.fault, refined=True, cause=Cause((StatedSizes(),)))
        self._keep(sighting, new, began)
