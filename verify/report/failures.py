"""A failure in words."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from verify.model.failure import Failure, Mismatch, Side
from verify.model.outputs import Output, Role
from verify.model.symptoms import Symptom
from verify.report.words import percent, tensor_name

_SIDES = {Side.BEFORE: "before the start of", Side.BETWEEN: "in the gaps of", Side.AFTER: "past the end of"}

# What comes before the element that is wrong.
_LEADS = {
    Symptom.SECOND_BACKWARD: "a second backward pass over the same graph is wrong",
    Symptom.STALE_MEMORY: "the result depends on memory that is no part of the input and was never written",
    Symptom.UNSTEADY: "the same input gives other results from call to call",
    Symptom.WRONG_ON_A_SIDE_STREAM: "on a side stream it does not wait for its inputs: it launches on another stream",
    Symptom.WRONG_IN_A_GRAPH: "a captured graph, replayed on new inputs, is wrong",
    Symptom.OTHER_BITS: "two calls with the same inputs give other bits",
    Symptom.DEPENDS_ON_THE_BATCH: "a row among others gives other bits than alone",
    Symptom.FIRST_CALL: "the first call is wrong and later ones are right",
    Symptom.LATER_CALLS: "the first call is right and later ones are wrong",
    Symptom.STALE_RESULT: "called again with new values in the same tensors, it is wrong",
    Symptom.PREVIOUS_RESULT: "called again with new values in the same tensors, it returns the previous call's result",
    Symptom.NEITHER_VALUE: "an element is neither of the two values that it can take",
    Symptom.ANOTHER_MASK: "the backward pass uses another mask than the forward pass",
}
_FROM_THE_DRIVER = {
    Symptom.ILLEGAL_ADDRESS: "an illegal address: the kernel reads or writes out of bounds",
    Symptom.MISALIGNED: "a misaligned address",
    Symptom.DEVICE_ASSERT: "an assertion failed on the device",
    Symptom.ILLEGAL_INSTRUCTION: "an illegal instruction",
    Symptom.TRAP: "the kernel trapped on the device",
    Symptom.OUT_OF_RESOURCES: "the launch failed: too many registers for the block",
}


def _element(mismatch: Mismatch) -> str:
    place = f"[{', '.join(map(str, mismatch.index))}]" if mismatch.index else ""
    if mismatch.output.role is Role.WRITTEN:
        return tensor_name(replace(mismatch.output, name=mismatch.output.name + place))
    return tensor_name(mismatch.output) + place


def mismatch_text(mismatch: Mismatch) -> str:
    got, expected, name = mismatch.got, mismatch.expected, tensor_name(mismatch.output)
    digits = next((n for n in range(6, 17) if f"{got:.{n}g}" != f"{expected:.{n}g}"), 17) + 1
    shown = [repr(float(f"{value:.{digits}g}")) if type(value) is float else value for value in (got, expected)]
    margin = f" ± {mismatch.tolerance:.2g}" if mismatch.tolerance and math.isfinite(expected) else ""
    share = f"{mismatch.wrong:,} of {mismatch.total:,} elements {'is' if mismatch.wrong == 1 else 'are'} wrong"
    if mismatch.in_common:
        way = "large" if mismatch.in_common > 0 else "small"
        share = f"it lies in a stretch that is {percent(abs(mismatch.in_common))} too {way} on the whole"
    text = f"{_element(mismatch)} is {shown[0]}, should be {shown[1]}{margin}; {share}"
    return f"{name} is None, but should not be zero: {text}" if mismatch.absent else text


def _quote(failure: Failure) -> str:
    is_said = not failure.where or failure.where in failure.quote
    return failure.quote if is_said else f"{failure.quote} ({failure.where})"


def _culprit(failure: Failure) -> str:
    return "the backward pass" if failure.backward else "the kernel"


def _outputs(outputs: Any) -> str:
    return ", ".join(map(tensor_name, outputs)) or "no tensor"


def _effect(failure: Failure) -> str:
    assert failure.effect is not None
    return failure_text(failure.effect)


def _bias(failure: Any) -> str:
    what, way = "gradients" if failure.backward else "results", "away from" if failure.got > 0 else "toward"
    return f"{what} lean {way} zero by {abs(failure.got):.2f} ulp on average"


def _overwritten(failure: Failure) -> str:
    text = f"{_culprit(failure)} overwrote {tensor_name(failure.tensor)}"
    return f"{text}, which the caller still holds" if isinstance(failure.tensor, Output) else text


def _unwritten(failure: Any) -> str:
    count = f"{failure.mismatch.wrong:,} of {failure.mismatch.total:,} elements keep what was in memory before"
    return f"{_element(failure.mismatch)} is never written; {count}"


def _stray_write(failure: Any) -> str:
    return _quote(failure) or f"the kernel writes {_SIDES[failure.got]} {tensor_name(failure.tensor)}"


def _bad_config(failure: Any) -> str:
    config = f"autotune config ({', '.join(f'{name}={value}' for name, value in failure.got)})"
    if failure.expected is None:
        return f"{config} is wrong on its own: {_effect(failure)}"
    return f"{config} is wrong, and config {failure.expected} is right: {_effect(failure)}"


def _after_other_calls(failure: Failure) -> str:
    calls = "another call" if failure.count == 1 else f"{failure.count} other calls"
    return f"right in a new process, but wrong after {calls}: {_effect(failure)}"


def _shared_numbers(who: str, failure: Failure) -> str:
    text = f"{who} share their random numbers"
    return f"{text}, shifted by {failure.count:,}" if failure.count else text


_SENTENCES: dict[Symptom, Callable[[Any], str]] = {
    Symptom.BIAS: _bias,
    Symptom.STRUCTURE: lambda f: f"the kernel returns {_outputs(f.got)}; the reference returns {_outputs(f.expected)}",
    Symptom.SHAPE: lambda f: f"{tensor_name(f.tensor)} has shape {f.got}, should have {f.expected}",
    Symptom.DTYPE: lambda f: f"the dtype of {tensor_name(f.tensor)} is {f.got}, should be {f.expected}",
    Symptom.DEVICE: lambda f: f"{tensor_name(f.tensor)} is on {f.got}, should be on {f.expected}",
    Symptom.SPARSE: lambda f: f"the layout of {tensor_name(f.tensor)} is {f.got}, should be {f.expected}",
    Symptom.VAST_ALLOCATION: lambda f: f"it asks for {f.count / 1e12:,.1f} TB, more than any card has ({f.where})",
    Symptom.GRADCHECK: lambda f: "torch.autograd.gradcheck fails, and passes on the reference",
    Symptom.OVERWRITTEN: _overwritten,
    Symptom.RAISED: lambda f: f"{_culprit(f)} raised {_quote(f)}",
    Symptom.AUTOGRAD_RAISED: lambda f: f"{_culprit(f)} raised {_quote(f)}",
    Symptom.HANG: lambda f: f"the kernel hangs: it was stopped after {f.got:g} s",
    Symptom.PROCESS_ENDED: lambda f: f"the kernel ended the process ({f.quote})",
    Symptom.FAILED_LOAD: lambda f: f"it fails as it is loaded: {f.quote}",
    Symptom.STRAY_WRITE: _stray_write,
    Symptom.UNWRITTEN: _unwritten,
    Symptom.MEMCHECK: lambda f: f"compute-sanitizer: {f.quote}",
    Symptom.RACECHECK: lambda f: f"compute-sanitizer: {f.quote}",
    Symptom.WRONG_ON_A_SECOND_DEVICE: lambda f: f"with its inputs on a GPU that is not the current one: {_effect(f)}",
    Symptom.AFTER_OTHER_CALLS: _after_other_calls,
    Symptom.SHARED_RESULT: lambda f: f"a later call overwrote {tensor_name(f.tensor)}, which an earlier one returned",
    Symptom.BAD_CONFIG: _bad_config,
    Symptom.KEEP_RATE: lambda f: f"it keeps {f.got:.1%} of {f.count:,} elements, and should keep {f.expected:.1%}",
    Symptom.OUTSIDE_THE_SUPPORT: lambda f: (
        f"element {f.count:,} of {tensor_name(f.tensor)} is {f.got}, which the reference never draws there"
    ),
    Symptom.UNFAIR_SAMPLES: lambda f: (
        f"the least likely tokens, with a chance of {f.expected:.1%} together, make up {f.got:.1%} of {f.count:,} draws"
    ),
    Symptom.OTHER_DISTRIBUTION: lambda f: (
        f"{tensor_name(f.tensor)} has another distribution: in {f.count} calls its {f.quote} lies "
        f"{'above' if f.got else 'below'} the reference's"
    ),
    Symptom.DEPENDENT_POSITIONS: lambda f: f"elements {f.count:,} apart are not drawn independently",
    Symptom.DEPENDENT_CALLS: lambda f: _shared_numbers("two calls in a row", f),
    Symptom.DEPENDENT_SEEDS: lambda f: _shared_numbers("calls under two seeds", f),
    Symptom.SEED_IGNORED: lambda f: "it gives other results after the same torch.manual_seed",
    Symptom.SEED_OVERWRITTEN: lambda f: "it overwrites torch's seed",
}


def failure_text(failure: Failure) -> str:
    if failure.swallowed:
        return f"{_quote(failure)}. The wrapper catches this error, and goes on without the kernel"
    if failure.from_the_driver:
        return _FROM_THE_DRIVER.get(failure.symptom) or f"the launch failed: {failure.quote}"
    if failure.rule:
        detail = mismatch_text(failure.mismatch) if failure.mismatch else _quote(failure)
        return f"{failure.rule.lead}: {detail}" if detail else failure.rule.lead
    if failure.symptom in _SENTENCES:
        return _SENTENCES[failure.symptom](failure)
    if failure.mismatch is None:
        return _quote(failure)
    lead = _LEADS.get(failure.symptom)
    return f"{lead}: {mismatch_text(failure.mismatch)}" if lead else mismatch_text(failure.mismatch)


def lead_text(failure: Failure) -> str:
    """Without the element that is wrong, for where that has been said."""
    return _LEADS.get(failure.symptom) or failure_text(failure)
