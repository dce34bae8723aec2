"""values: each result lies within the envelope. A wrong one is traced to stale memory, to luck or to the kernel."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from verify.checks import copied_weights, memory, races
from verify.checks.leeway import resolutions_if_right
from verify.checks.narrow_types import narrow_types
from verify.checks.needs import needs, oracle, some_results
from verify.checks.run import KernelRaised, Run
from verify.checks.trial import Inconclusive, RunAgain, Trial
from verify.model.failure import Failure, Mismatch
from verify.model.layouts import Layout
from verify.model.outcome import BIAS_LIMIT, Seen
from verify.model.outputs import Output, Role
from verify.model.plan import Extra, Question
from verify.model.remarks import Reason, remark
from verify.model.symptoms import Symptom
from verify.modes.device import current_device
from verify.modes.memory.placement import FINITE_POISON
from verify.oracle.bias import bias
from verify.oracle.compare import MaybeResults, comparable, compare
from verify.oracle.envelope import Envelope
from verify.oracle.formats import comparable_form, same_bits
from verify.oracle.quiet import judging
from verify.oracle.resolution import resolutions
from verify.problem.problem import Candidate


@needs(oracle, some_results, lambda trial: not trial.reference.is_random)
def results_match(trial: Trial) -> Iterator[Seen]:
    return first_call_matches(trial)


def first_call_matches(trial: Trial) -> Iterator[Seen]:
    if (finest := resolutions_if_right(trial.candidate.leeways, trial.reference, trial.first.outputs)) is not None:
        trial.mark_judged(trial.reference.native)
        trial.readings.resolutions |= finest
        return
    if trial.envelope.torch_overflows():
        raise Inconclusive(remark(Reason.TORCH_OVERFLOWS))
    trial.readings.picks = trial.envelope.picks
    if Extra.REPEAT in trial.plan and not trial.plan.is_large and trial.problem.has_reference:
        trial.readings.zeros_would_pass = _zeros_would_pass(trial.envelope)
    yield from within_envelope(trial, trial.envelope, trial.first.outputs, backward=False)


@judging()
def _zeros_would_pass(envelope: Envelope) -> bool | None:
    pieces = [piece for piece in envelope.whole.values() if piece.native.numel()]
    if pieces and not envelope.witnesses:
        pieces[0].hear_another()
    passes = (bool(torch.le(*piece.comparer.excess(torch.zeros_like(piece.native))).all()) for piece in pieces)
    return all(passes) if pieces else None


def within_envelope(trial: Trial, envelope: Envelope, results: MaybeResults, backward: bool) -> Iterator[Seen]:
    """The results of one pass against its envelope."""
    heard = envelope.witnesses
    comparison = compare(envelope, results, haste=trial.haste)
    trial.readings.witnesses += max(envelope.witnesses - heard, 0)
    if trial.plan.stated:
        trial.readings.witness_seconds += envelope.source.seconds
    if envelope.is_black_box and trial.problem.has_reference:
        yield remark(Reason.BLACK_BOX)
    if comparison.is_open and backward:
        return
    if comparison.is_open:
        raise Inconclusive(remark(Reason.LEFT_OPEN))
    if not backward:
        trial.mark_judged(comparable(envelope, results))
    if mismatch := comparison.mismatch:
        if copied := copied_weights.newly_found(trial, backward):
            trial.candidate.copied_weights.update(copied)
            raise RunAgain
        if (
            trial.problem.has_reference
            and not trial.reference.is_random
            and _reference_does_the_same(trial, results, mismatch.output)
        ):
            yield remark(Reason.REFERENCE_SHARES_THE_FAULT)
            raise Inconclusive(remark(Reason.REFERENCE_SHARES_THE_FAULT))
        if Extra.LOW_BITS in trial.plan:
            output = mismatch.output
            got = comparable(envelope, results)[output]
            trial.readings.narrow_types = narrow_types(trial, output, got, envelope.native[output])
        yield _traced(trial, envelope, results, mismatch, comparison.wrong)
        return
    if comparison.no_worse_than_torch:
        yield remark(Reason.NO_WORSE_THAN_TORCH)
    trial.readings.ratio = max(trial.readings.ratio, comparison.ratio)
    if not trial.problem.has_reference:
        return
    if Extra.RESOLUTION in trial.plan:
        trial.readings.resolutions |= resolutions(envelope, results)
    yield from _leans_no_way(trial, envelope, results, backward)


def _leans_no_way(trial: Trial, envelope: Envelope, results: MaybeResults, backward: bool) -> Iterator[Failure]:
    measured = (bias(envelope, output, got) for output, got in comparable(envelope, results).items())
    if not (leanings := [lean for lean in measured if lean is not None]):
        return
    lean = max(leanings, key=abs) if Extra.BIAS in trial.plan else sum(leanings) / len(leanings)
    if backward:
        trial.readings.gradient_bias = lean
    else:
        trial.readings.bias = lean
    if Extra.BIAS in trial.plan and abs(lean) > BIAS_LIMIT:
        yield Failure(Symptom.BIAS, backward=backward, got=lean)


def _reference_does_the_same(trial: Trial, results: MaybeResults, output: Output) -> bool:
    """The envelope is made from contiguous tensors, and torch has faults of its own with other strides."""
    backward = output.role is Role.GRADIENT
    if trial.case.layouts == {Layout.CONTIGUOUS} or trial.plan.is_large or (got := results[output]) is None:
        return False
    # Where torch's own offsets overflow it may end the process, and the kernel would be blamed.
    case = trial.case.with_args(lambda arg: arg.layout == Layout.FAR, layout=Layout.CONTIGUOUS)
    if backward and Layout.FAR in case.upstream:
        return False
    run = Run(
        Candidate(trial.problem, trial.problem.reference), trial.experiment.on(case), trial.values, trial.first.setting
    )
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
    if wrong is None or mismatch.absent or trial.plan.is_large or trial.reference.is_random:
        return plain
    if trial.seen_by_the_device:
        return replace(plain, is_independent=memory.is_independent_of_stray_accesses(trial, wrong, results, output))
    if trial.plan.question is not Question.WHY:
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
    if not current_device().is_emulated and (moved & wrong).any():
        return Failure(Symptom.UNSTEADY, mismatch=mismatch, by_chance=True)
    if memory.follows_the_poison(wrong, first, again, repoisoned):
        return Failure(Symptom.STALE_MEMORY, mismatch=mismatch, effect=plain)
    return plain
