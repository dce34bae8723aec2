"""A fault's cause in words, and what a kernel refuses."""

from typing import NamedTuple

from verify.model import factors
from verify.model.case import BATCH_AXES
from verify.model.factors import Factor, Sizes
from verify.model.fault import Fault
from verify.model.regimes import NORMAL
from verify.model.symptoms import Check, Symptom
from verify.report.words import listed, percent
from verify.search.identity import is_a_slight_error, is_slight

_BY_SYMPTOM = {
    Symptom.FIRST_CALL: "state that only a first call sets up, such as an autotuner's trial runs.",
    Symptom.LATER_CALLS: "state that a call leaves behind.",
    Symptom.AFTER_OTHER_CALLS: "state that an earlier call left behind, such as a cache with too short a key.",
    Symptom.STALE_RESULT: "a cache that is not keyed on the values.",
    Symptom.PREVIOUS_RESULT: "a cache that is not keyed on the values.",
    Symptom.SHARED_RESULT: "one output buffer that every call shares.",
    Symptom.SECOND_BACKWARD: "a backward pass that changes or frees what the forward pass has saved.",
    Symptom.BAD_CONFIG: "one of the autotuner's configs.",
    Symptom.UNSTEADY: "the order in which threads or programs happen to run.",
    Symptom.OTHER_BITS: "the order in which threads or programs happen to run, as with atomic sums of floats.",
    Symptom.BIAS: "truncation where there should be rounding, or a constant that is slightly off.",
    Symptom.MEMCHECK: "the access that compute-sanitizer names. The result itself came out right.",
    Symptom.RACECHECK: "the access that compute-sanitizer names. The result itself came out right.",
}
_BY_CHECK = {
    Check.RANDOM: "how it draws its random numbers.",
    Check.STREAMS: "the stream or device that it launches on.",
}
_SIZE_OF_ROUNDING, _NEAR_ROUNDING = 2**-7, 4  # of the result, as bfloat16 rounds; in tolerances
ANOTHER_FAULT = "another fault than the one that was saved. `kernel-verify check` names it."


class _Words(NamedTuple):
    cause: str
    passes: str  # follows "It passes"; empty if there is nothing to add
    refused: str = ""  # as what a kernel refuses, where that is not the same as `cause`


def _axis(name: str) -> str:
    return f"leading axis {BATCH_AXES.index(name)}" if name in BATCH_AXES else name


def _names(sizes: Sizes) -> str:
    return listed(_axis(name) for name, _ in sizes)


def _sizes(sizes: Sizes) -> str:
    return listed(f"{_axis(name)} = {size:,}" for name, size in sizes)


def _of_layouts(factor: Factor) -> _Words | None:
    match factor:
        case factors.Strides(name, layout):
            refused = f"{layout} {name}" if layout else f"every non-contiguous {name}"
            return _Words(f"the strides of {name}", f"with the same values when {name} is contiguous", refused)
        case factors.FarOffsets(name):
            cause = f"offsets past 2^31 in {name}, which do not fit 32 bits"
            return _Words(cause, f"with the same values when {name} is contiguous", f"{name} with offsets past 2^31")
        case factors.Unaligned(name):
            cause = f"the storage offset of {name}, which leaves it unaligned"
            return _Words(cause, "at offset 0", f"{name} at an odd storage offset")
        case factors.UpstreamStrides(far):
            cause = f"{'offsets past 2^31 in' if far else 'the strides of'} the upstream gradient"
            return _Words(cause, "with the same values when that is contiguous", "a non-contiguous upstream gradient")
        case factors.Aliased(first, second):
            return _Words(f"one tensor passed as both {first} and {second}", "with two")
    return None


def _of_settings(factor: Factor) -> _Words | None:
    match factor:
        case factors.Dtypes(failing, passing):
            return _Words(f"the dtype. It fails in {listed(failing)}", f"in {listed(passing)}", listed(failing))
        case factors.Option(name, failing_value, passing):
            return _Words(f"{name}={failing_value}", f"with {name}={passing[0]}")
        case factors.Weights(initial=True):
            return _Words("the solution's own initial weights", "when both modules are handed the same ones")
        case factors.Weights():
            return _Words("parameters other than those that the modules start with", "with those")
        case factors.GraphCapture():
            return _Words("capture in a CUDA graph", "when it is not captured")
        case factors.SideStream():
            return _Words("a call on a side stream", "on the default one")
        case factors.RepeatedCalls():
            return _Words("a further call with the same inputs", "when it is called once")
        case factors.NoGrad():
            return _Words("a call under torch.no_grad", "with gradients on")
        case factors.RequiresGrad(names, passes_with_all=True):
            who = f"only {listed(names)}" if names else "no input"
            return _Words(f"a call in which {who} requires a gradient", "when all do")
        case factors.RequiresGrad(names):
            return _Words(f"a gradient for {listed(names)}", "with none")
    return None


def _of_values(factor: Factor) -> _Words | None:
    match factor:
        case factors.Values(regime, passing, ""):
            return _Words(regime.meaning, f"when all are {passing.name}")
        case factors.Values(regime, passing, name):
            plain = "ordinary values" if passing == NORMAL else passing.meaning
            return _Words(f"{regime.meaning} in {name}", f"with {plain}")
        case factors.Ties(name):
            return _Words(f"exact ties or zeros in {name}", "when the values are nudged apart")
        case factors.UpstreamValues(regime):
            return _Words(f"{regime.meaning} in the upstream gradient", "")
        case factors.RareValues():
            return _Words("particular values", "with other draws of the same shape", "some values")
        case factors.Tf32():
            cause = "factors rounded to 10 bits, as tl.dot and tensor cores do by default, and a cast to float16"
            return _Words(cause, 'with precision="tf32"', "float32")
    return None


def _of_sizes(factor: Factor) -> _Words | None:
    match factor:
        case factors.Empty(axes):
            return _Words(f"an empty tensor ({listed(map(_axis, axes))} = 0)", "with elements", "empty tensors")
        case factors.BelowBlock(sizes, block):
            return _Words(_sizes(sizes), f"from {block} up", f"{_names(sizes)} below {block}")
        case factors.Tail(sizes, block):
            cause = f"{_sizes(sizes)}, which is no multiple of {block}"
            return _Words(cause, "at a multiple", f"{_names(sizes)} not a multiple of {block}")
        case factors.NoPowerOfTwo(sizes, passing):
            refused = f"{_names(sizes)} not a power of two"
            return _Words(_sizes(sizes), f"at {listed(passing)}: powers of two only", refused)
        case factors.NotOneBlock(sizes, block):
            return _Words(_sizes(sizes), f"at {block}", f"{_names(sizes)} other than {block}")
        case factors.DtypeAndTail(dtype, block):
            accepted = f"{dtype} at multiples of {block}"
            return _Words("the dtype and the sizes", f"in {accepted}", f"anything but {accepted}")
        case factors.Threshold(axis, size, below):
            return _Words(_sizes(((axis, size),)), f"at {below:,}", f"{_axis(axis)} above {below:,}")
        case factors.ManyElements(count) if factor.need is factors.Need.PAST_32_BITS:
            cause = f"a tensor of {count:,} elements, whose offsets do not fit 32 bits"
            return _Words(cause, "", "more than 2^31 elements")
        case factors.ManyElements(count):
            return _Words(f"a tensor of {count:,} elements", "", "large tensors")
        case factors.BuiltShapes(failing, passing):
            ours, theirs = (listed(f"{name} {shape}" for name, shape in each) for each in (failing, passing))
            return _Words(f"the shapes, {ours}", f"with {theirs}", "some shapes")
        case factors.StatedSizes():
            return _Words("the stated sizes", "at the smaller ones that were tried", "the stated inputs")
        case factors.Rank(count, passing):
            takes = listed(passing, "or")
            return _Words(f"the rank, with {count} leading axes", f"with {takes}", f"other than {takes} leading axes")
        case factors.UnequalAxes():
            return _Words("axes of different sizes", "when all are equal")
    return None


def _words(factor: Factor) -> _Words:
    words = _of_layouts(factor) or _of_settings(factor) or _of_values(factor) or _of_sizes(factor)
    assert words is not None, factor
    return words


def factor_text(factor: Factor, partial: bool = False) -> str:
    words, lead = _words(factor), "This error goes" if partial else "It passes"
    return f"{words.cause}. {lead} {words.passes}." if words.passes else f"{words.cause}."


def _of_a_small_error(fault: Fault) -> str:
    mismatch, cause = fault.failure.mismatch, fault.cause
    if cause.narrow_type:
        return f"arithmetic in {cause.narrow_type}, which drops digits that the inputs have."
    is_unexplained = all(isinstance(factor, factors.RareValues | factors.Dtypes) for factor in cause.factors)
    is_unexplained |= is_a_slight_error(fault)
    if mismatch is None or not is_unexplained or fault.failure.symptom is not Symptom.WRONG:
        return ""
    if mismatch.in_common:
        return f"a scale that is off by {percent(abs(mismatch.in_common))}, or rounding that always goes one way."
    error = abs(mismatch.got - mismatch.expected)
    is_small = mismatch.of_the_norm <= _SIZE_OF_ROUNDING and (not cause.factors or is_slight(fault.failure))
    if not is_small and error > _NEAR_ROUNDING * mismatch.tolerance:
        return ""
    suspects = "a narrower type, an approximation, an unstable formula or a constant that is slightly off"
    return f"an error of the size of rounding, but more than sound code makes: {suspects}."


def cause_text(fault: Fault) -> str:
    failure, cause = fault.failure, fault.cause
    if not fault.refined:
        return "not known: the search ended before this case was shrunk."
    if failure.rule:
        return failure.rule.cause
    if fault.experiment is None or (failure.symptom is Symptom.COMPILE_ERROR and not cause.factors):
        return "its source, which does not build."
    if (small := _of_a_small_error(fault)) and failure.symptom is not Symptom.BAD_CONFIG:
        said = (factors.RareValues, factors.Dtypes) if cause.narrow_type else factors.RareValues
        others = (factor for factor in cause.factors if not isinstance(factor, said))
        return " Also ".join([small, *(factor_text(factor, cause.partial) for factor in others)])
    if cause.factors and failure.symptom is not Symptom.BAD_CONFIG:
        return " Also ".join(factor_text(factor, cause.partial) for factor in cause.factors)
    if known := _BY_SYMPTOM.get(failure.symptom) or _BY_CHECK.get(failure.check):
        return known
    part = "backward pass" if failure.backward else "kernel"
    return f"the {part} itself. No change of layout, dtype, size or values is sure to make it pass."


def refused_text(fault: Fault) -> str:
    words = [_words(factor) for factor in fault.cause.factors]
    return listed(each.refused or each.cause for each in words) if words else "some calls"
