"""The check that a fault is reported under. It follows from the symptom and from what the fault needs."""

from verify.checks.special_values import needs_special_values
from verify.model.factors import Need
from verify.model.failure import Failure
from verify.model.fault import Fault
from verify.model.layouts import Layout
from verify.model.symptoms import STRAY_READS, Check, Symptom

_NUMBERS = (Check.VALUES, Check.GRADIENTS)


def _by_its_own_symptom(fault: Fault, reproduces: bool) -> Check:
    assert fault.experiment is not None
    failure, needs = fault.failure, fault.cause.needs
    if failure.check in _NUMBERS and not reproduces:
        return Check.RACES
    if Need.PAST_32_BITS in needs and failure.check in (*_NUMBERS, Check.MEMORY, Check.CRASH):
        return Check.LAUNCH
    # A kernel that ignores strides also reads between the elements, or lets rows overlap. The strides are the fault.
    if needs & {Need.STRIDES, Need.UPSTREAM_STRIDES}:
        if failure.effect is not None and (failure.check is Check.RACES or failure.symptom in STRAY_READS):
            return failure.effect.check
        if failure.symptom is Symptom.ILLEGAL_ADDRESS:  # on a GPU the guard page stops it before a number is wrong
            return Check.GRADIENTS if failure.backward else Check.VALUES
    if failure.check in _NUMBERS and needs_special_values(failure, fault.experiment.case, needs):
        return Check.SPECIAL_VALUES
    return failure.check


def check_of(fault: Fault) -> Check:
    if fault.refusal:
        return Check.CRASH
    if fault.experiment is None or fault.failure.rule:
        return fault.failure.check
    check = _by_its_own_symptom(fault, reproduces=not fault.only_once)
    # With plain strides, the access that an emulator saw is the reason for a wrong number.
    is_wrong_number = check in _NUMBERS or fault.failure.effect is not None
    if (
        fault.emulated_access
        and is_wrong_number
        and fault.experiment.case.layouts <= {Layout.CONTIGUOUS, Layout.OFFSET}
    ):
        return fault.emulated_access.check
    return check


def leading_failure(fault: Fault) -> Failure:
    """Where the strides are the fault, that is the wrong result and not the stray read behind it."""
    effect = fault.failure.effect
    is_behind_it = effect is not None and fault.failure.check in (Check.MEMORY, Check.RACES)
    return effect if effect and is_behind_it and check_of(fault) is effect.check else fault.failure
