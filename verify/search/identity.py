"""Whether two failures are one fault. That follows from their symptoms and from what each needs in order to show."""

import math
from collections.abc import Collection, Hashable

from verify.inputs.signature import Signature
from verify.model.case import Case
from verify.model.factors import (
    SIZE_NEEDS,
    BelowBlock,
    BuiltShapes,
    Factor,
    ManyElements,
    Need,
    RareValues,
    StatedSizes,
    Values,
)
from verify.model.failure import Failure
from verify.model.fault import Fault
from verify.model.layouts import Layout
from verify.model.regimes import FRESH, GIVEN, NORMAL
from verify.model.symptoms import Check, Symptom

# Symptoms that one fault shows by turns. Overflow to NaN and underflow to inf are two faults, so they share no group.
_GROUPS = (
    {Symptom.WRONG, Symptom.FINITE, Symptom.NAN, Symptom.NEITHER_VALUE, Symptom.ANOTHER_MASK},
    {Symptom.WRONG, Symptom.FINITE, Symptom.INFINITE, Symptom.NEITHER_VALUE, Symptom.ANOTHER_MASK},
    {symptom for symptom in Symptom if symptom.check is Check.STATE},
    {symptom for symptom in Symptom if symptom.check is Check.STREAMS},
    # A mask that repeats is too small a sample.
    {Symptom.KEEP_RATE, Symptom.DEPENDENT_POSITIONS, Symptom.UNFAIR_SAMPLES, Symptom.OTHER_DISTRIBUTION},
    {Symptom.DEPENDENT_CALLS, Symptom.DEPENDENT_SEEDS},
    {Symptom.SEED_IGNORED, Symptom.SEED_OVERWRITTEN},
)
# These name their own cause, so whatever else they need tells no two apart.
_SELF_EXPLAINING = frozenset({Symptom.UNWRITTEN})
# What gives a race room to show. It can come out the same each time, and so look like a plain wrong number.
_ROOM = frozenset({Need.LARGE, Need.TAIL, Need.DTYPE})
_OF_THE_RECIPE = SIZE_NEEDS | {Need.DTYPE, Need.OPTION}
# One fault in indexing can show under any of these.
INDEXING = frozenset({Check.VALUES, Check.GRADIENTS, Check.MEMORY, Check.CRASH, Check.RACES, Check.STATE})
_SLIGHT = 32  # tolerances
_MAKE_NAN = frozenset({Need.MASKS, Need.NON_FINITE_VALUES})


def look_alike(first: Failure, second: Failure) -> bool:
    in_one_group = any({first.symptom, second.symptom} <= group for group in _GROUPS)
    is_one_pass = first.key.backward == second.key.backward and first.is_unasked == second.is_unasked
    return first.key == second.key or (in_one_group and is_one_pass)


def may_be_behind(first: Failure, second: Failure) -> bool:
    """Whether one fault could show these two failures in two cases."""
    return look_alike(first, second) or {first.check, second.check} <= INDEXING


def needs_only_sizes(fault: Fault) -> bool:
    """Or a dtype, or luck. One case of a fault has such needs, and the next has others."""
    return all(
        factor.need in SIZE_NEEDS | {Need.DTYPE} or isinstance(factor, RareValues) for factor in fault.cause.factors
    )


def is_at_the_same_line(known: Fault, new: Fault) -> bool:
    """One access that is wrong in one way, whatever sizes bring it out."""
    first, second = known.failure, new.failure
    is_an_access = first.check in (Check.MEMORY, Check.RACES) and bool(first.where)
    return is_an_access and (first.symptom, first.where) == (second.symptom, second.where) and needs_only_sizes(new)


def drops_a_nan(failure: Failure) -> bool:
    return failure.mismatch is not None and math.isnan(failure.mismatch.expected)


def is_slight(failure: Failure) -> bool:
    mismatch = failure.mismatch
    if mismatch is None:
        return False
    error, size = abs(mismatch.got - mismatch.expected), abs(mismatch.expected)
    return error < max(1e-3 * size, min(_SLIGHT * mismatch.tolerance, 0.05 * size))


def is_marginal(failure: Failure) -> bool:
    """Slight, or near its tolerance. Where a sum cancels, that can still be a large share of the result."""
    mismatch = failure.mismatch
    if mismatch is None:
        return False
    return is_slight(failure) or abs(mismatch.got - mismatch.expected) < _SLIGHT * mismatch.tolerance


def _needs_only_luck(fault: Fault) -> bool:
    """Few terms are luck too: they leave more to chance than many."""
    return all(isinstance(each, RareValues | BelowBlock) for each in fault.cause.factors)


def is_a_slight_error(fault: Fault) -> bool:
    """An approximation or a lost digit. Whether it shows in a case is luck, so no factor tells two of them apart."""
    needs_only_some_values = _needs_only_luck(fault) or fault.cause.needs <= {Need.FINITE_VALUES, Need.TIES}
    return is_slight(fault.failure) and needs_only_some_values


def is_unconditional(fault: Fault) -> bool:
    """Whether it needs nothing, and so stands for every failure like it."""
    if fault.cause.factors or fault.experiment is None:
        return not fault.cause.factors
    # A wrong number in a case that could not be made plain needs something, though no factor says what.
    is_plain = all(
        a.layout == Layout.CONTIGUOUS and a.regime in (NORMAL, GIVEN, FRESH) for a in fault.experiment.case.args
    )
    return is_plain or not fault.failure.is_wrong_number


def _deciding(fault: Fault) -> list[Factor]:
    """Narrow dtypes bring many faults out sooner, so the dtype counts only where it is the one factor."""
    others = [factor for factor in fault.cause.factors if factor.need is not Need.DTYPE]
    return others or list(fault.cause.factors)


def _has(fault: Fault, factor: Factor, symptom: Symptom) -> bool:
    """Whether the case of `fault` has a factor that another fault, with this symptom, needs."""
    identities: set[Hashable] = {own.identity for own in fault.cause.factors}
    if factor.identity in identities:
        return True
    if not isinstance(factor, Values) or fault.failure.symptom is not symptom or fault.experiment is None:
        return False
    return any(factor.regime.trait in arg.regime.includes for arg in fault.experiment.case.args)


def _where_values_matter(fault: Fault, needs: Collection[Need]) -> set[str]:
    return {each.argument for each in fault.cause.factors if isinstance(each, Values) and each.need in needs}


def is_same_fault(known: Fault, new: Fault) -> bool:
    """Whether `new` is `known` again: a like symptom, and the same factors or more."""
    if known.refusal != new.refusal:
        return False
    if is_at_the_same_line(known, new):
        return True
    if all(Need.PAST_32_BITS in each.cause.needs for each in (known, new)):  # where an offset wraps to is luck
        return known.failure.backward == new.failure.backward
    does_harm = known.failure.mismatch or known.failure.effect
    if known.failure.check is Check.RACES and does_harm and new.failure.is_wrong_number:
        return new.cause.needs <= _ROOM and (bool(new.cause.factors) or is_unconditional(new))
    if not look_alike(known.failure, new.failure):
        return False
    if known.failure.symptom in _SELF_EXPLAINING or is_unconditional(known):
        return True
    if is_a_slight_error(known) and is_slight(new.failure):
        return True
    if all(is_marginal(each.failure) and needs_only_sizes(each) for each in (known, new)):
        return True
    if all(drops_a_nan(each.failure) and each.cause.needs & _MAKE_NAN for each in (known, new)):
        return True
    if _where_values_matter(known, {Need.UNREAD_VALUES}) & _where_values_matter(new, _MAKE_NAN):
        return known.failure.symptom is new.failure.symptom  # an infinity that gets a weight of 0 is a NaN as well
    if not new.cause.factors and all(isinstance(each, RareValues) for each in known.cause.factors):
        return not is_unconditional(new)
    if not known.cause.factors:
        return False
    return all(_has(new, factor, known.failure.symptom) for factor in _deciding(known))


def supersedes(new: Fault, old: Fault) -> bool:
    """Whether `old` is the same fault, seen from further out or in a case too small to show it on every draw."""
    if not old.reach.is_within(new.reach):
        return is_same_fault(new, old) or is_same_fault(old, new)
    was_luck = bool(old.cause.factors) and _needs_only_luck(old)
    return old.reach is new.reach and was_luck and is_unconditional(new) and is_same_fault(new, old)


def lacked_by(case: Case, fault: Fault, signature: Signature) -> list[Factor]:
    """The sizes, dtypes and options that the fault needs, and the case does not have."""
    checkable = [factor for factor in fault.cause.factors if factor.need in _OF_THE_RECIPE]
    curable = [factor for factor in checkable if not isinstance(factor, ManyElements | StatedSizes | BuiltShapes)]
    return [factor for factor in curable if signature.resolve(factor.cure(case)) == signature.resolve(case)]
