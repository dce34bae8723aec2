"""The usual repair for an edge finding. One is given only where the failure is of the sort that it mends."""

from collections.abc import Callable

from verify.inputs.kinds import floats
from verify.model.factors import Values
from verify.model.fault import Fault
from verify.model.symptoms import Check, Symptom
from verify.search.identity import drops_a_nan
from verify.search.labels import leading_failure


def _always(fault: Fault) -> bool:
    return True


def _cannot_launch(fault: Fault) -> bool:
    return fault.failure.check in (Check.LAUNCH, Check.CRASH) and not fault.refusal


def _drops_a_nan(fault: Fault) -> bool:
    return drops_a_nan(leading_failure(fault))


def _makes_a_nan(fault: Fault) -> bool:
    return leading_failure(fault).symptom is Symptom.NAN


def _overflows(fault: Fault) -> bool:
    return leading_failure(fault).symptom in (Symptom.NAN, Symptom.INFINITE) and not _is_far_from_zero(fault)


def _is_far_from_zero(fault: Fault) -> bool:
    means = (floats.LARGE_MEAN, floats.NEGATIVE_MEAN)
    return any(isinstance(factor, Values) and factor.regime in means for factor in fault.cause.factors)


def _cancels(fault: Fault) -> bool:
    return _is_far_from_zero(fault) and leading_failure(fault).symptom is Symptom.WRONG


def _picks_another_index(fault: Fault) -> bool:
    mismatch = leading_failure(fault).mismatch
    return mismatch is not None and type(mismatch.got) is int


def _is_misaligned(fault: Fault) -> bool:
    return fault.failure.symptom is Symptom.MISALIGNED


_CURRENT_STREAM = "launch on the current stream, and give library handles that stream too."
# By the word of the id that says what the fault needs.
_REPAIRS: tuple[tuple[str, Callable[[Fault], bool], str], ...] = (
    ("empty", _cannot_launch, "return before the launch when the result has no elements."),
    ("empty-segment", _always, "handle a segment of length 0: skip its work, but keep its place and write its result."),
    ("offsets", _always, "compute offsets in 64 bits: cast an index or a loaded offset before it meets a stride."),
    ("default", _always, _CURRENT_STREAM),
    ("side-stream", _always, _CURRENT_STREAM),
    ("device", _always, "put a CUDAGuard, or `with torch.cuda.device(x.device)`, around the launch."),
    ("graph", _always, "create handles and workspaces once, outside the call, and do not wait for the device in it."),
    ("strides", _always, "pass the strides to the kernel, call .contiguous() first, or refuse other layouts."),
    ("upstream-strides", _always, "call .contiguous() on the upstream gradient, or pass its strides."),
    ("alignment", _is_misaligned, "take the vector path only if the pointer and the row stride are aligned for it."),
    ("aliasing", _always, "refuse arguments that overlap, or copy one of them."),
    ("nan", _drops_a_nan, "fmax, fmin and comparisons drop NaN: test for it, or use a maximum that propagates it."),
    ("inf", _makes_a_nan, "guard inf − inf and 0 × inf."),
    ("masks", _makes_a_nan, "guard −inf − (−inf): while a running maximum is −inf, subtract 0 in its place."),
    ("unread-values", _makes_a_nan, "select with where() or a masked load: a weight of 0 times a stale NaN is NaN."),
    ("ties", _picks_another_index, "among equal candidates keep the lowest index, in every stage of the reduction."),
    ("zeros", _overflows, "guard the division or logarithm that meets an exact zero."),
    ("extreme", _overflows, "keep each step in range: subtract the maximum before exp, and accumulate in float32."),
    ("extreme", _cancels, "keep large terms from cancelling: subtract the mean before squaring."),
)


def repair_for(fault: Fault, finding_id: str) -> str:
    if fault.failure.rule:
        return fault.failure.rule.repair
    need = finding_id.split(":")[1]
    return next((words for word, fits, words in _REPAIRS if word == need and fits(fault)), "")
