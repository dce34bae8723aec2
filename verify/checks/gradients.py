"""gradients: vector-Jacobian products are the reference's, twice over one graph, and gradcheck agrees."""

import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import TypeVar

import torch

from verify.checks.distribution import always_draws_alike
from verify.checks.mutation import nothing_overwritten
from verify.checks.needs import further_calls, needs, no_failure, not_skipped, oracle, reference, right_results
from verify.checks.run import UNWATCHED
from verify.checks.trial import Inconclusive, Trial
from verify.checks.values import within_envelope
from verify.errors import raise_if_out_of_memory
from verify.model.failure import UNASKED, Failure
from verify.model.outcome import Seen
from verify.model.outputs import Role
from verify.model.plan import Extra
from verify.model.remarks import NO_BACKWARD, Gap, Reason, remark
from verify.model.symptoms import Check, Symptom
from verify.modes.active import synchronize
from verify.modes.device import current_device
from verify.modes.exceptions import is_driver_error, summary
from verify.oracle.compare import MaybeResults, comparable
from verify.oracle.envelope import Envelope, Results
from verify.oracle.formats import comparable_form
from verify.problem.callee import Callee, outputs_of
from verify.torch_private import keeping_versions

Made = TypeVar("Made")


def _is_defined(trial: Trial) -> bool:
    """Through NaN and +inf, torch's gradients are accidents of its formulas. Masks of -inf are everyday input."""
    inputs = [comparable_form(value) for value in trial.values.values() if isinstance(value, torch.Tensor)]
    floats = (x for x in (*inputs, *map(comparable_form, trial.envelope.native.values())) if x.is_floating_point())
    return all(not value.numel() or bool(value.max() < torch.inf) for value in floats)


def can_be_differentiated(trial: Trial) -> Generator[Seen, None, bool]:
    run = trial.first
    if not run.leaves or trial.case.no_grad or (trial.problem.has_reference and not trial.reference.differentiable):
        return False
    # A launch that autograd knows nothing of leaves a graph of only the torch ops around it.
    may_be_unseen = trial.candidate.is_solution and not current_device().is_emulated
    cut_off = (run.launched_its_own or may_be_unseen) and not run.has_own_backward
    if cut_off or not run.differentiable:
        if any(output.numel() for output in run.live.values()):
            yield NO_BACKWARD
        return False
    return bool(trial.upstream)


def _of_the_reference(trial: Trial, compute: Callable[[Results], Made]) -> Generator[Seen, None, Made | None]:
    """What `compute` makes of the upstream gradients. If it fails, that must not be laid to the kernel."""
    try:
        made = compute({output: gradient for output, (gradient, _) in trial.upstream.items()})
        synchronize()
    except Exception as error:
        raise_if_out_of_memory(error)
        why = remark(Reason.REFERENCE_HAS_NO_GRADIENT, summary(error))
        yield Gap(Check.GRADIENTS, why)
        if is_driver_error(error):
            raise Inconclusive(why, fatal=True) from None
        return None
    return made


def _follows_any_draws(trial: Trial) -> bool:
    return not trial.reference.is_random or trial.follows_the_draws


@needs(oracle, not_skipped(Check.GRADIENTS), right_results, _follows_any_draws)
def gradients_match(trial: Trial) -> Iterator[Seen]:
    for seen in _products_match(trial):
        yield replace(seen, backward=True) if isinstance(seen, Failure) else seen


def _is_right_with_its_inputs_restored(trial: Trial, envelope: Envelope, handed_back: Results) -> bool:
    """Then the wrong gradient only follows from an overwritten input, which has been reported."""
    with keeping_versions([placed.tensor for placed, _ in trial.first.placed.values()]):
        trial.first.refill(trial.values)
        trial.first.refill_upstream(trial.upstream)
    return trial.mismatch(trial.first.backward(handed_back), envelope) is None


def _products_match(trial: Trial) -> Iterator[Seen]:
    run = trial.first
    if not (yield from can_be_differentiated(trial)):
        return
    if not _is_defined(trial):  # no value can be judged, but the pass must keep to its memory all the same
        run.backward(run.hand_back(trial.upstream))
        yield from nothing_overwritten(trial, backward=True)
        return
    if (envelope := (yield from _of_the_reference(trial, trial.reference.gradient_envelope))) is None:
        return
    if trial.plan.is_large:
        torch.cuda.empty_cache()  # guarded memory cannot be taken from torch's cache
    handed_back = run.hand_back(trial.upstream)
    gradients = run.backward(handed_back)
    yield from nothing_overwritten(trial, backward=True)
    if run.observation.partial or envelope.torch_overflows():
        return
    is_suspect = trial.overwritten and trial.mismatch(gradients, envelope)
    if is_suspect and _is_right_with_its_inputs_restored(trial, envelope, handed_back):
        return
    unasked = trial.problem.inputs.signature.unasked_gradients
    declined = {output: None for output, got in gradients.items() if got is None and output.name in unasked}
    gradients = {output: got for output, got in gradients.items() if output not in declined}
    trial.readings.differentiated, wrong = True, False
    for seen in within_envelope(trial, envelope, gradients, backward=True):
        if isinstance(seen, Failure):
            wrong = True
            if trial.reference.is_random and trial.reference.draws is None and not always_draws_alike(trial):
                return
            seen = _with_a_random_mask(envelope, gradients, seen) if trial.reference.is_random else seen
        yield seen
    if wrong:
        return
    if declined and not trial.plan.stated and (mismatch := trial.mismatch(declined, envelope)):
        yield Failure(mismatch.symptom, site=UNASKED, mismatch=mismatch)
    if declined:  # further calls would meet it again
        return
    trial.gradient_envelope = envelope
    is_repeated = Extra.REPEAT in trial.plan and no_failure(trial) and not trial.plan.is_large
    if is_repeated and (mismatch := trial.mismatch(run.backward(handed_back), envelope)):
        yield Failure(Symptom.SECOND_BACKWARD, mismatch=mismatch)


def _with_a_random_mask(envelope: Envelope, gradients: MaybeResults, failure: Failure) -> Failure:
    """A gradient where the forward pass dropped the element shows that the backward pass drew its mask anew."""
    leaks = any(((got != 0) & (envelope.native[x] == 0)).any() for x, got in comparable(envelope, gradients).items())
    symptom = Symptom.ANOTHER_MASK if leaks and failure.is_wrong_number else failure.symptom
    return replace(failure, symptom=symptom, by_chance=True)


@needs(Extra.GRADCHECK, reference, further_calls)
def gradcheck_passes(trial: Trial) -> Iterator[Failure]:
    """Finite differences of the kernel's own forward pass, which owe nothing to the reference's backward."""
    envelope = trial.gradient_envelope
    if envelope is None or trial.case.elements > 4096:
        return
    if envelope.dtype != torch.float64 or envelope.precision.fixed:  # finite differences need every digit
        return
    run = trial.prepare(watcher=UNWATCHED)
    if any(output.role is Role.WRITTEN and output not in trial.upstream for output in trial.reference.differentiable):
        return  # its results may follow an argument that it does not differentiate

    def passes(callee: Callee) -> bool:
        def call(*leaves: torch.Tensor) -> tuple[torch.Tensor, ...]:
            values = {name: x.clone() if isinstance(x, torch.Tensor) else x for name, x in trial.values.items()}
            values.update(zip(run.leaves, leaves, strict=True))
            values.update({slot.name: values[slot.name].clone() for slot in run.slots if slot.is_written})
            outputs = outputs_of(callee(run.slots, values), run.slots, values)
            return tuple(outputs[output] for output in trial.upstream)

        leaves = [trial.values[name].clone().requires_grad_() for name in run.leaves]
        with warnings.catch_warnings(action="ignore"):
            return torch.autograd.gradcheck(
                call, leaves, fast_mode=True, nondet_tol=1e-9, check_undefined_grad=False, raise_exception=False
            )

    with run.watching(backward=True):
        kernel_passes = passes(trial.candidate.kernel)
    # At a kink, or with a straight-through gradient, the reference fails as well.
    if not kernel_passes and passes(trial.problem.reference):
        yield Failure(Symptom.GRADCHECK, backward=True)
