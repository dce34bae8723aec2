"""Finds all the factors of a shrunk case, and guards against changes that pass by luck."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from verify.inputs.kinds.built import Built
from verify.model.case import Case
from verify.model.dtypes import DTYPES, TF32
from verify.model.factors import (
    BelowBlock,
    Factor,
    GraphCapture,
    Need,
    NotOneBlock,
    RareValues,
    RepeatedCalls,
    SideStream,
    StatedSizes,
    Tail,
    Tf32,
    Threshold,
    Ties,
    Values,
    Weights,
)
from verify.model.failure import Failure
from verify.model.fault import Cause
from verify.model.plan import Allowance, Experiment, Extra
from verify.model.regimes import NORMAL
from verify.model.symptoms import Check
from verify.search.causes.layouts import layout_factors
from verify.search.causes.passing import Passes, signs_among, with_sign_held
from verify.search.causes.settings import dtype_factors, grad_mode_factors, option_factors
from verify.search.causes.sizes import built_shapes_factor, large_size_factor, size_factor
from verify.search.causes.values import value_factors
from verify.search.identity import is_slight
from verify.search.shrink import DENSE_SUMS_BLUR
from verify.search.tester import Tester

Test = Callable[[Experiment, Failure], bool]
_STEADY_DRAWS, _THRESHOLD_DRAWS = 3, 6
_LONG_BLOCK = 64
_MOST_OF_A_NARROW_TYPE = 0.5  # of the result, where a sum cancels
_MUCH_LARGER, _DEAR_SECONDS = 64, 0.1  # nominal


@dataclass
class _Diagnosis:
    tester: Tester
    experiment: Experiment
    failure: Failure
    refusal: bool
    known: Sequence[Factor]  # those of other faults, which must not stand in for this one

    @property
    def is_numeric(self) -> bool:
        return self.failure.is_wrong_number and not self.experiment.plan.is_large

    @functools.cached_property
    def is_steady(self) -> bool:
        """A failure that only some values bring out passes now and then by luck, which would look like a cause."""
        if not self.is_numeric:
            return True
        return not self.failure.by_chance and all(self.tester.shows_on_seeds(self.experiment, self.failure, 4))

    @property
    def draws(self) -> int:
        """How many draws of values a changed case must pass."""
        elements = self.experiment.case.elements
        if not self.is_numeric or elements > 2**16:
            return 1
        if self.is_steady:
            return _STEADY_DRAWS
        return 10 if elements <= 4096 else 5

    @functools.cached_property
    def is_rare(self) -> bool:
        """One that hardly any other values bring out would seem to be cured by whatever draws them anew."""
        if self.draws == 1 or self.is_steady or self.failure.by_chance:
            return False
        return sum(self.tester.shows_on_seeds(self.experiment, self.failure, self.draws)) < 2

    def _apart_from_known(self, other: Experiment) -> Experiment:
        of_values = [*signs_among(self.known), *(factor for factor in self.known if factor.need is Need.TF32)]
        return self.tester.signature.cured(other, of_values)

    def holds(self, test: Test, other: Experiment) -> bool:
        signature = self.tester.signature
        if other.on(signature.resolve(other.case)) == self.experiment:
            return False
        other = self._apart_from_known(other)
        return all(test(other.on(other.case.reseeded(turn)), self.failure) for turn in range(self.draws))

    def judged_by(self, test: Test) -> Passes:
        dear: list[Case] = []  # larger cases that still fail, and took long to emulate

        def passes(case: Case) -> bool:
            if any(all(case.sizes.get(name, 0) >= size for name, size in each.axes) for each in dear):
                return False
            before = self.tester.emulated_seconds
            holds = self.holds(test, self.experiment.on(case))
            is_larger = math.prod(case.sizes.values()) > _MUCH_LARGER * math.prod(self.experiment.case.sizes.values())
            if not holds and is_larger and self.tester.emulated_seconds - before > _DEAR_SECONDS:
                dear.append(case)
            return holds

        return passes

    def shows(self, case: Case) -> bool:
        others = (self._apart_from_known(self.experiment.on(case.reseeded(turn))) for turn in range(self.draws))
        return any(self.tester.probe(other, self.failure).relative_of(self.failure) for other in others)

    @functools.cached_property
    def narrow_types(self) -> tuple[str, ...]:
        """A wider tolerance forgives any small error, so the kernel must be seen to drop those bits."""
        mismatch = (self.tester.probe(self.experiment, self.failure).relative_of(self.failure) or self.failure).mismatch
        is_wide = not DTYPES[self.experiment.case.dtype].is_half
        if not (self.is_numeric and is_wide and mismatch and mismatch.of_the_norm < _MOST_OF_A_NARROW_TYPE):
            return ()
        return self.tester.probe(self.experiment.adding(Extra.LOW_BITS), self.failure).readings.narrow_types

    def is_tf32(self) -> bool:
        if TF32 not in self.narrow_types or "bfloat16" in self.narrow_types:
            return False
        return self.holds(self.tester.passes, self.experiment.adding(Allowance.FORGIVE_TF32))

    def is_a_sharp_threshold(self, factor: Factor, case: Case) -> bool:
        """A size at which one unlucky element fails is none: other draws pass there, or fail just below it."""
        if not self.is_numeric or self.failure.by_chance:
            return True
        at, below = (self._apart_from_known(self.experiment.on(each)) for each in (case, factor.cure(case)))
        draws = _THRESHOLD_DRAWS if case.elements <= 2**16 else 2
        if sum(self.tester.shows_on_seeds(at, self.failure, draws)) < 0.8 * draws:
            return False
        return not any(self.tester.shows_on_seeds(below, self.failure, draws))

    def may_only_widen_the_tolerance(self, size: Factor, case: Case, has_a_cause: bool) -> bool:
        """A longer sum hides a small error, which would look like a cure."""
        if not self.is_numeric or not isinstance(size, BelowBlock | NotOneBlock | Tail):
            return False
        is_far_longer = all(2 * failing < size.block for _, failing in size.sizes)
        if (has_a_cause or is_far_longer) and is_slight(self.failure) and size.block >= _LONG_BLOCK:
            return True
        return isinstance(size, BelowBlock | NotOneBlock) and case.longest_axis > DENSE_SUMS_BLUR  # shorter ones pass

    def _of_the_plan(self, test: Test, is_solution: bool) -> Iterator[Factor]:
        plan, candidates = self.experiment.plan, list[Factor]()
        if self.failure.check in (Check.CRASH, Check.LAUNCH) or self.failure.from_the_driver:
            candidates += [GraphCapture(), SideStream(), RepeatedCalls()]
        if is_solution and any(
            slot.key is None and slot.given for slot in self.tester.signature.slots(self.experiment.case)
        ):
            candidates.append(Weights(initial=Allowance.OWN_WEIGHTS in plan))
        for factor in candidates:
            if self.holds(test, Experiment(self.experiment.case, factor.cure_plan(plan))):
                yield factor

    def _other_than_sizes(self, passes: Passes) -> list[Factor]:
        case, signature = self.experiment.case, self.tester.signature
        of_layouts = list(layout_factors(case, passes, self.refusal))
        found = [
            *of_layouts,
            *value_factors(case, signature, passes, with_signs=not of_layouts),
            *option_factors(case, signature, passes),
            *grad_mode_factors(case, passes, self.failure.backward),
        ]
        return [*found, *dtype_factors(case, signature, passes, self.shows, explained=bool(found))]

    def search(self, test: Test, or_else: Test | None = None) -> Cause:
        case, passes = self.experiment.case, self.judged_by(test)
        if self.experiment.plan.is_large:
            return Cause((large_size_factor(case, passes),))
        found = self._other_than_sizes(passes)
        if not found and or_else:
            # A sign that only turns a NaN into another wrong number is no cause.
            found = self._other_than_sizes(self.judged_by(or_else))
            found = [factor for factor in found if factor not in signs_among(found)]
        if not self.refusal:
            found += self._of_the_plan(test, self.tester.runner.load().is_solution)
        if self.is_rare:
            return Cause(tuple(factor for factor in found if factor not in signs_among(found)))
        if any(isinstance(slot.kind, Built) and not slot.kind.is_exact for slot in self.tester.signature.slots(case)):
            shapes = None if found else built_shapes_factor(self.tester.realised.get(case, case), self.tester.passed)
            return Cause(tuple(found if shapes is None else [shapes]))
        case = with_sign_held(case, found)
        size = size_factor(case, self.tester.signature, passes, Cause(tuple(found)).needs)
        if isinstance(size, Threshold) and not self.is_a_sharp_threshold(size, case):
            size = None if found else RareValues()
        if size and self.may_only_widen_the_tolerance(size, case, has_a_cause=bool(found)):
            size = None
        return Cause(tuple(found if size is None else [*found, size]))


def _as_revealing_it(factor: Factor, case: Case) -> Factor:
    """A tie that is broken the wrong way gives a gross error. Zeros only let a slight one be seen."""
    return (
        Values(case.argument(factor.argument).regime, NORMAL, factor.argument) if isinstance(factor, Ties) else factor
    )


def cause_of(tester: Tester, experiment: Experiment, failure: Failure, refusal: bool, known: Sequence[Factor]) -> Cause:
    diagnosis = _Diagnosis(tester, experiment, failure, refusal, known)
    if not tester.signature.overloads[experiment.case.form].searched:
        return Cause((StatedSizes(),))
    if refusal:
        return diagnosis.search(tester.gets_further)
    if diagnosis.is_tf32():
        return Cause((Tf32(),))
    # A stray access that a change moves inside the tensor is still there, and gives a wrong number.
    if (
        failure.check is Check.MEMORY
        and not experiment.plan.is_large
        and (cause := diagnosis.search(tester.is_right)).factors
    ):
        return cause
    # With two faults in one kernel, a change may only turn a NaN into some other wrong number.
    cause = diagnosis.search(tester.passes, or_else=tester.gets_further if diagnosis.is_numeric else None)
    if not diagnosis.is_steady and not failure.by_chance and not cause.factors:
        cause = Cause((RareValues(),))
    if is_slight(failure):
        cause = replace(cause, factors=tuple(_as_revealing_it(each, experiment.case) for each in cause.factors))
    if diagnosis.narrow_types:
        cause = replace(cause, narrow_type=diagnosis.narrow_types[0].replace(TF32, "float16"))
    if cause.factors or failure.check not in (Check.LAUNCH, Check.CRASH):
        return cause
    return replace(diagnosis.search(tester.gets_further), partial=True)
