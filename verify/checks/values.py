"""values: each result lies within the envelope. A wrong one is traced to stale memory, to luck or to the kernel."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from verify.checks import memory, races
from verify.checks.narrow_types import narrow_types
from verify.checks.trial.exceptions import place_of, summary, user_frame
from verify.checks.trial.run import KernelRaised, Run, same_bits
from verify.checks.trial.subject import arguments_of
from verify.checks.trial.trial import Inconclusive, Trial
from verify.model.failure import Failure, Mismatch
from verify.model.layouts import Layout
from verify.model.outcome import BIAS_LIMIT, Seen
from verify.model.outputs import Output, Role
from verify.model.plan import Haste
from verify.model.remarks import Reason, gap, remark
from verify.model.symptoms import Check, Symptom
from verify.modes.device import current_mode
from verify.modes.memory.placement import FINITE_POISON
from verify.oracle.bias import bias
from verify.oracle.compare import MaybeResults, comparable, compare
from verify.oracle.envelope import Envelope
from verify.oracle.formats import comparable_form
from verify.oracle.quiet import judging
from verify.oracle.resolution import resolutions
from verify.torch_private import tree_map


def results_match(trial: Trial) -> Iterator[Seen]:
    if trial.envelope.torch_overflows():
        raise Inconclusive(remark(Reason.TORCH_OVERFLOWS))
    trial.readings.picks = trial.envelope.picks
    if trial.plan.repeat and not trial.plan.large:
        trial.readings.zeros_would_pass = _zeros_would_pass(trial.envelope)
    yield from within_envelope(trial, trial.envelope, trial.first.outputs, backward=False)


def _users_objection(trial: Trial, result: Any) -> AssertionError | None:
    assert trial.subject.compare is not None
    copies = {name: value.clone() if torch.is_tensor(value) else value for name, value in trial.values.items()}
    args, kwargs = arguments_of(trial.first.slots, copies)
    try:
        with torch.no_grad():
            if trial.subject.compare(result, trial.reference.result, *args, **kwargs) is False:
                raise AssertionError("it returned False")
    except AssertionError as error:
        return error
    return None


def _users_resolution(trial: Trial, result: torch.Tensor) -> float | None:
    """By halving. None if it does not even mind a result that is twice as large."""

    def is_rejected(exponent: float) -> bool:
        planted = tree_map(lambda x: x.detach() * (1 + 2**exponent) if x is result else x, trial.first.result)
        return _users_objection(trial, planted) is not None

    low, high = -64.0, 0.0
    if not is_rejected(high):
        return None
    while high - low > 0.25:
        middle = (low + high) / 2
        low, high = (low, middle) if is_rejected(middle) else (middle, high)
    return 2**high


def results_pass_the_users_comparison(trial: Trial) -> Iterator[Seen]:
    yield gap(Check.GRADIENTS, Reason.OWN_COMPARISON)
    for run in (trial.first, *([trial.prepare(FINITE_POISON)] if trial.plan.repeat else [])):
        if run is not trial.first:
            run.forward()
        if error := _users_objection(trial, run.result):
            yield Failure(Symptom.WRONG, f"compare raised {summary(error)}", place_of(user_frame(error)))
            return
    for output, result in trial.first.live.items() if trial.plan.resolution else ():
        if result.is_floating_point() and result.element_size() > 1 and result.numel():
            trial.readings.resolutions[output] = _users_resolution(trial, result)


@judging()
def _zeros_would_pass(envelope: Envelope) -> bool | None:
    pieces = [piece for piece in envelope.whole.values() if piece.native.numel()]
    if pieces and not envelope.witnesses:
        pieces[0].hear_another()
    passes = (bool(torch.le(*piece.comparer.excess(torch.zeros_like(piece.native))).all()) for piece in pieces)
    return all(passes) if pieces else None


def within_envelope(trial: Trial, envelope: Envelope, results: MaybeResults, backward: bool) -> Iterator[Seen]:
    """The results of one pass against its envelope."""
    comparison = compare(envelope, results, haste=trial.haste)
    trial.readings.witnesses += envelope.witnesses
    if trial.plan.stated:
        trial.readings.witness_seconds += envelope.source.seconds
    if envelope.is_black_box:
        yield remark(Reason.BLACK_BOX)
    if comparison.is_open and backward:
        return
    if comparison.is_open:
        raise Inconclusive(remark(Reason.LEFT_OPEN))
    if mismatch := comparison.mismatch:
        if not trial.reference.is_random and _reference_does_the_same(trial, results, mismatch.output):
            yield remark(Reason.REFERENCE_SHARES_THE_FAULT)
            raise Inconclusive(remark(Reason.REFERENCE_SHARES_THE_FAULT))
        if trial.plan.low_bits:
            output = mismatch.output
            got = comparable(envelope, results)[output]
            trial.readings.narrow_types = narrow_types(trial, output, got, envelope.native[output])
        yield _traced(trial, envelope, results, mismatch, comparison.wrong)
        return
    if comparison.no_worse_than_torch:
        yield remark(Reason.NO_WORSE_THAN_TORCH)
    trial.readings.ratio = max(trial.readings.ratio, comparison.ratio)
    if trial.plan.resolution:
        trial.readings.resolutions |= resolutions(envelope, results)
    yield from _leans_no_way(trial, envelope, results, backward)


def _leans_no_way(trial: Trial, envelope: Envelope, results: MaybeResults, backward: bool) -> Iterator[Failure]:
    measured = (bias(envelope, output, got) for output, got in comparable(envelope, results).items())
    if not (leanings := [lean for lean in measured if lean is not None]):
        return
    lean = max(leanings, key=abs) if trial.plan.bias else sum(leanings) / len(leanings)
    if backward:
        trial.readings.gradient_bias = lean
    else:
        trial.readings.bias = lean
    if trial.plan.bias and abs(lean) > BIAS_LIMIT:
        yield Failure(Symptom.BIAS, backward=backward, got=lean)


def _reference_does_the_same(trial: Trial, results: MaybeResults, output: Output) -> bool:
    """The envelope is made from contiguous tensors, and torch has faults of its own with other strides."""
    backward = output.role is Role.GRADIENT
    if trial.case.layouts == {Layout.CONTIGUOUS} or trial.plan.large or (got := results[output]) is None:
        return False
    # Where torch's own offsets overflow it may end the process, and the kernel would be blamed.
    case = trial.case.with_args(lambda arg: arg.layout == Layout.FAR, layout=Layout.CONTIGUOUS)
    if backward and Layout.FAR in case.upstream:
        return False
    subject = replace(trial.subject, kernel=trial.subject.reference)
    run = Run(subject, trial.experiment.on(case), trial.values, trial.first.setting)
    try:
        theirs: MaybeResults = run.forward()
        theirs = run.backward(run.hand_back(trial.upstream)) if backward else theirs
    except KernelRaised:
        return False
    return (own := theirs.get(output)) is not None and same_bits(got, own)


def _traced(
    trial: Trial, envelope: Envelope, results: MaybeResults, mismatch: Mismatch, wrong: torch.Tensor | None
) -> Failure:
    """Tells a result that is wrong every time from one that depends on stale memory, on luck or on being the first."""
    output, backward = mismatch.output, mismatch.output.role is Role.GRADIENT
    plain = Failure(mismatch.symptom, backward=backward, mismatch=mismatch)
    explained = any(run.failures for run in trial.runs)
    if (
        wrong is None
        or mismatch.absent
        or trial.plan.large
        or explained
        or trial.reference.is_random
        or trial.plan.values_only
        or trial.haste is Haste.GLANCE
    ):
        return plain
    repeated = trial.again(backward)
    if trial.mismatch(repeated, envelope) is None:
        return races.unsteady(trial, envelope, mismatch, first_was_wrong=True)
    calls = results, repeated, trial.again(backward, FINITE_POISON)
    first, again, repoisoned = (comparable(envelope, each).get(output) for each in calls)
    if first is None or again is None or repoisoned is None or not first.dtype == again.dtype == repoisoned.dtype:
        return plain
    if unwritten := memory.never_written(plain, wrong, first, repoisoned):
        return unwritten
    first, again, repoisoned = map(comparable_form, (first, again, repoisoned))
    moved = (first.double() - again.double()).abs() > 4 * envelope.whole[output].comparer.excess(first)[1]
    if current_mode() == "gpu" and (moved & wrong).any():
        return Failure(Symptom.UNSTEADY, mismatch=mismatch, by_chance=True)
    if memory.follows_the_poison(wrong, first, again, repoisoned):
        return Failure(Symptom.STALE_MEMORY, mismatch=mismatch, effect=plain)
    return plain
