"""crash: what an exception out of a kernel means. A finding, a refusal and a limit of the mode are never mixed up."""

import re
from collections.abc import Callable
from dataclasses import replace

from verify.checks.launch import driver_failure
from verify.checks.refusal import is_refusal
from verify.checks.run import KernelRaised
from verify.errors import is_out_of_memory
from verify.model.failure import Failure
from verify.model.outcome import Outcome, Status, unchecked
from verify.model.remarks import Reason, remark
from verify.model.symptoms import Symptom
from verify.modes.clock import TimeIsUp
from verify.modes.exceptions import is_driver_error, place_of, summary, user_frame
from verify.modes.memory.dry import LARGEST_CARD
from verify.modes.observation import CannotEmulate, KernelFault
from verify.modes.other_languages import for_want_of_a_gpu
from verify.modes.triton.adapter import OutOfResources

OUT_OF_MEMORY = unchecked(remark(Reason.OUT_OF_MEMORY))


def needs_a_gpu(error: CannotEmulate) -> Outcome:
    return replace(unchecked(remark(Reason.NEEDS_A_GPU, str(error))), not_emulated=error.kernel)


def _refusal(failure: Failure) -> Outcome:
    return Outcome(Status.REFUSED, (failure,), why=remark(Reason.QUOTED, failure))


def interpret(raised: KernelRaised, call_again: Callable[[], object]) -> Outcome:
    error: BaseException | None = raised.error
    while error is not None:  # Triton and torch wrap what passes through them
        if isinstance(error, CannotEmulate):
            return needs_a_gpu(error)
        if isinstance(error, KernelFault) and not is_driver_error(error):
            failure = replace(error.failure, backward=raised.backward)
            if failure.symptom is Symptom.STATIC_ASSERTION and not raised.launched:
                return _refusal(failure)
            return Outcome(Status.RAN, (failure,))
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    error = raised.error
    if lack := for_want_of_a_gpu(error):
        return needs_a_gpu(lack)
    if isinstance(error, TimeIsUp):
        return Outcome(Status.RAN, (Failure(Symptom.HANG, got=error.seconds),))
    if is_out_of_memory(error):
        if (asked := raised.asked_for) > LARGEST_CARD:
            return Outcome(
                Status.RAN, (Failure(Symptom.VAST_ALLOCATION, where=place_of(user_frame(error)), count=asked),)
            )
        return OUT_OF_MEMORY
    if is_driver_error(error):
        return driver_failure(error, raised.backward)
    frame = user_frame(error)
    words = f"{summary(error)}: {frame.line}" if frame and frame.line and not str(error) else summary(error)
    site = f"{type(error).__name__} {place_of(frame)}"
    failure = Failure(Symptom.RAISED, words, place_of(frame), site, raised.backward, error_type=type(error).__name__)
    if is_refusal(raised, call_again):
        # One line that calls an extension stands for all the checks in it, which only their words tell apart.
        check = re.sub(r"\d+|\b(Half|Double|Float|BFloat16|b?float)\b", "", words)
        return _refusal(replace(failure, symptom=Symptom.REFUSED, site=f"{site} {check}"))
    if isinstance(error, OutOfResources):  # from a wrapper that loads its kernel itself
        failure = replace(failure, symptom=Symptom.OUT_OF_RESOURCES)
    elif raised.backward and frame is None:
        failure = replace(failure, symptom=Symptom.AUTOGRAD_RAISED)
    return Outcome(Status.RAN, (failure,))
