"""The check that a failure falls under, and the words for its cause, once its factors are known."""

from collections.abc import Sequence
from dataclasses import replace

from verify.cases.case import Case
from verify.cases.regimes import NON_FINITE
from verify.checks.outcome import Failure
from verify.search.confirm import AFTER_OTHERS
from verify.search.factors import Factor

_BY_KIND = {
    "first call": "state that only a first call sets up, such as an autotuner's trial runs.",
    "later calls": "state that a call leaves behind.",
    AFTER_OTHERS: "state that an earlier call left behind, such as a cache with too short a key.",
    "stale": "a cache that is not keyed on the values.",
    "shared result": "one output buffer that every call shares.",
    "config": "one of the autotuner's configs.",
    "unsteady": "the order in which threads or programs happen to run.",
    "bias": "truncation where there should be rounding, or a constant that is slightly off.",
}
_BY_CHECK = {"random": "how it draws its random numbers.", "streams": "the stream or device that it launches on."}


def labelled(failure: Failure, case: Case, factors: Sequence[Factor]) -> Failure:
    tags = {factor.tag for factor in factors}
    if "far" in tags and failure.check in ("values", "gradients", "memory", "crash"):
        return replace(failure, check="launch")
    # A kernel that ignores strides also reads between the elements, or lets rows overlap. The strides are the fault.
    if failure.check in ("memory", "races") and tags & {"strides", "upstream"}:
        if failure.effect is not None and (failure.check == "races" or failure.kind.startswith("read")):
            stray = failure.message.removesuffix(f": {failure.effect.message}")
            return replace(failure.effect, message=f"{failure.effect.message}\n{stray}")
        if "illegal address" in failure.kind:  # on a GPU the guard page stops it before a wrong number shows
            return replace(failure, check="gradients" if failure.backward else "values")
    non_finite = any(arg.regime in NON_FINITE for arg in case.tensors)
    at_a_tie = "ties" in tags and not failure.kind.endswith((": NaN", ": infinite"))
    if failure.check in ("values", "gradients") and (non_finite or at_a_tie):
        return replace(failure, check="special-values")
    return failure


def cause_of(failure: Failure, factors: Sequence[Factor]) -> str:
    if factors and failure.kind != "config":
        return " Also ".join(factor.cause for factor in factors)
    if cause := _BY_KIND.get(failure.kind.removeprefix("gradient ")) or _BY_CHECK.get(failure.check):
        return cause
    part = "backward pass" if failure.backward else "kernel"
    return f"the {part} itself. No change of layout, dtype, size or values is sure to make it pass."
