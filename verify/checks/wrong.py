"""Tells a result that is wrong every time from one that depends on stale memory, on luck or on being the first."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
import torch.nn.functional as F

from verify.checks.outcome import BIAS_LIMIT, Claim, Failure, Note, Reading, Seen
from verify.checks.run import KernelRaised, Run, bits, same_bits
from verify.checks.trial import Expectation, Inconclusive, Trial
from verify.modes.device import current_mode
from verify.modes.placement import FINITE_POISON, NAN_POISON
from verify.oracle.judge import Mismatch, bias

Results = Mapping[str, torch.Tensor | None]
_MAP_SIZE = (24, 48)
_SAME_AS_THE_REFERENCE = "the reference's own result changes with some strides, and the kernel's with it"


def error_map(wrong: torch.Tensor) -> tuple[tuple[float, ...], ...]:
    rows = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1).float().cpu()
    patches = F.adaptive_avg_pool2d(rows[None], (min(len(rows), _MAP_SIZE[0]), min(rows.shape[1], _MAP_SIZE[1])))[0]
    return tuple(tuple(math.ceil(share * 100) / 100 for share in row) for row in patches.tolist())


def _plainly_wrong(mismatch: Mismatch, backward: bool) -> Failure:
    # The script's margin lies between the tolerance and the error, so that a mended kernel is sure to pass.
    error = abs(mismatch.got - mismatch.expected)
    margin = min(4 * mismatch.tolerance, (mismatch.tolerance + error) / 2 if error == error else math.inf)
    claim = Claim("gradient" if backward else "value", mismatch.name, mismatch.index, mismatch.expected, margin)
    kind = f"{'gradient' if backward else 'result'}: {mismatch.kind}"
    return Failure(
        "gradients" if backward else "values", kind, str(mismatch), claim, error_map=error_map(mismatch.wrong)
    )


def _holds(tensor: torch.Tensor, poison: int) -> torch.Tensor:
    return bits(tensor) == bits(torch.full((8,), poison, dtype=torch.uint8).view(tensor.dtype))[0].item()


def unsteady(trial: Trial, phase: Expectation, backward: bool, mismatch: Mismatch, first_was_wrong: bool) -> Failure:
    """One call was right and another wrong. More calls show whether that is luck or a rule."""
    later = [trial.mismatch(trial.again(backward), phase) is not None for _ in range(4)]
    if first_was_wrong and not any(later):
        return Failure(
            "state", "first call", f"the first call is wrong and later ones are right: {mismatch}", by_chance=True
        )
    if not first_was_wrong and all(later):
        return Failure(
            "state", "later calls", f"the first call is right and later ones are wrong: {mismatch}", by_chance=True
        )
    return Failure(
        "races", "unsteady", f"the same input gives other results from call to call: {mismatch}", by_chance=True
    )


def _reference_does_the_same(trial: Trial, results: Results, name: str, backward: bool) -> bool:
    """The envelope is made from contiguous tensors, and torch has faults of its own with other strides."""
    if trial.case.layouts == {"contiguous"} or (got := results[name]) is None:
        return False
    # Where torch's own offsets overflow it may end the process, and the kernel would be blamed.
    case = trial.case.with_args(lambda arg: arg.layout == "far", layout="contiguous")
    if backward and "far" in case.upstream:
        return False
    run = Run(replace(trial.subject, kernel=trial.subject.reference), case, trial.values, trial.first.setting)
    try:
        theirs: Results = run.forward()
        theirs = run.backward(run.hand_back(trial.upstream)) if backward else theirs
    except KernelRaised:
        return False
    return (own := theirs.get(name)) is not None and same_bits(got, own)


def explain(trial: Trial, phase: Expectation, results: Results, mismatch: Mismatch, backward: bool) -> Failure:
    plain, name = _plainly_wrong(mismatch, backward), mismatch.name
    if results[name] is None:
        return Failure(plain.check, plain.kind, f"{name} is None, but should not be zero: {mismatch}", plain.claim)
    if trial.reference.is_random or "glance" in trial.case.probes or any(run.observation.faults for run in trial.runs):
        return plain
    repeated = trial.again(backward)
    if trial.mismatch(repeated, phase) is None:
        return unsteady(trial, phase, backward, mismatch, first_was_wrong=True)
    first, second = (phase.comparable(calls).get(name) for calls in (results, repeated))
    repoisoned = phase.comparable(trial.again(backward, FINITE_POISON)).get(name)
    if first is None or second is None or repoisoned is None or not first.dtype == second.dtype == repoisoned.dtype:
        return plain
    unwritten = _holds(first, NAN_POISON) & _holds(repoisoned, FINITE_POISON)
    if (unwritten & mismatch.wrong).any():
        place = ", ".join(map(str, unwritten.nonzero()[0].tolist()))
        count = f"{int(unwritten.sum()):,} of {unwritten.numel():,} elements keep what was in memory before"
        message = f"{name}{f'[{place}]' * bool(place)} is never written; {count}"
        return Failure("memory", "unwritten", message, effect=plain, error_map=error_map(unwritten))
    moved = (first.double() - second.double()).abs() > 4 * phase.envelope.excess(name, first)[1]
    if current_mode() == "gpu" and (moved & mismatch.wrong).any():
        return Failure("races", "unsteady", f"the result changes from call to call: {mismatch}", by_chance=True)
    wrong = mismatch.wrong
    follows_poison = (first.isnan() & ~repoisoned.isnan())[wrong].any()
    if follows_poison or (
        current_mode() == "cpu" and same_bits(first, second) and not same_bits(first[wrong], repoisoned[wrong])
    ):
        message = f"the result depends on memory that is no part of the input and was never written: {mismatch}"
        return Failure("memory", "read of stale memory", message, effect=plain, error_map=plain.error_map)
    return plain


def compare(trial: Trial, phase: Expectation, results: Results, backward: bool) -> Iterator[Seen]:
    """The results of one phase against its envelope."""
    envelope, label = phase.envelope, "gradient bias" if backward else "bias"
    if "repeat" in trial.case.probes and not backward:
        envelope.sample()
        zeros = {name: torch.zeros_like(value) for name, value in envelope.native.items() if value.numel()}
        if zeros:
            weak = all(bool(torch.le(*envelope.excess(name, value)).all()) for name, value in zeros.items())
            yield Reading("weak", weak)
    judgements = phase.judgements(results, trial.hasty)
    for name in sorted(envelope.unmodelled):
        yield Note(f"there is no noise rule for {name}, so the plain rtol and atol of the dtype cover it")
    if judgements and (mismatch := judgements[-1].mismatch):
        if not trial.reference.is_random and _reference_does_the_same(trial, results, mismatch.name, backward):
            yield Note(_SAME_AS_THE_REFERENCE)
            raise Inconclusive(_SAME_AS_THE_REFERENCE)
        yield explain(trial, phase, results, mismatch, backward)
        return
    if any(judgement.by_mercy for judgement in judgements):
        yield Note("some results are outside the envelope, but no further than torch's own in this dtype")
    yield Reading("ratio", max((judgement.ratio for judgement in judgements), default=0.0))
    leanings = [
        lean for name, got in phase.comparable(results).items() if (lean := bias(envelope, name, got)) is not None
    ]
    if leanings:
        lean = max(leanings, key=abs) if "bias" in trial.case.probes else sum(leanings) / len(leanings)
        yield Reading(label, lean)
        if "bias" in trial.case.probes and abs(lean) > BIAS_LIMIT:
            way = "away from" if lean > 0 else "toward"
            message = f"{'gradients' if backward else 'results'} lean {way} zero by {abs(lean):.2f} ulp on average"
            yield Failure("gradients" if backward else "values", label, message, pooled=True)
