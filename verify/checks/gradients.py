"""gradients: vector-Jacobian products are the reference's, twice over one graph, and gradcheck agrees."""

import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import torch

from verify.checks.crash import is_driver_error, summary
from verify.checks.mutation import nothing_overwritten
from verify.checks.outcome import NO_BACKWARD, Failure, Reading, Seen
from verify.checks.run import Run
from verify.checks.subject import Callee, outputs_of
from verify.checks.trial import Expectation, Inconclusive, Trial
from verify.checks.wrong import compare
from verify.errors import raise_if_out_of_memory
from verify.modes.active import synchronize
from verify.modes.observation import Gap
from verify.modes.torch_private import is_custom_node
from verify.oracle.envelope import Results

Made = TypeVar("Made")


def _has_own_backward(run: Run) -> bool:
    waiting, seen = [output.grad_fn for output in run.live.values()], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            if is_custom_node(node):
                return True
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return False


def _is_defined(trial: Trial) -> bool:
    """Through NaN and +inf, torch's gradients are accidents of its formulas. Masks of -inf are everyday input."""
    inputs = [value for value in trial.values.values() if isinstance(value, torch.Tensor) and value.is_floating_point()]
    results = trial.forward.envelope.exact.values()
    return all(bool((value < torch.inf).all()) for value in (*inputs, *results) if value.is_floating_point())


def gradients_match(trial: Trial) -> Iterator[Seen]:
    for seen in _products_match(trial):
        yield replace(seen, backward=True) if isinstance(seen, Failure) else seen


def can_be_differentiated(trial: Trial) -> Generator[Seen, None, bool]:
    run = trial.first
    if not run.leaves or not trial.reference.differentiable:
        return False
    # A launch that autograd knows nothing of leaves a graph of only the torch ops around it.
    cut_off = run.launched_its_own and not _has_own_backward(run)
    if cut_off or not any(output.requires_grad for output in run.live.values()):
        yield from [NO_BACKWARD] * any(output.numel() for output in run.live.values())
        return False
    return bool(trial.upstream)


def of_the_reference(trial: Trial, compute: Callable[[Results], Made]) -> Generator[Seen, None, Made | None]:
    """What `compute` makes of the upstream gradients. If it fails, that must not be laid to the kernel."""
    try:
        made = compute({name: given[0] for name, given in trial.upstream.items()})
        synchronize()
    except Exception as error:
        raise_if_out_of_memory(error)
        why = f"the reference cannot be differentiated: {summary(error)}"
        yield Gap("gradients", why)
        if is_driver_error(error):
            raise Inconclusive(why, fatal=True) from None
        return None
    return made


def _products_match(trial: Trial) -> Iterator[Seen]:
    run = trial.first
    if not (yield from can_be_differentiated(trial)):
        return
    if not _is_defined(trial):  # no value can be judged, but the pass must keep to its memory all the same
        run.backward(run.hand_back(trial.upstream))
        yield from nothing_overwritten(trial, backward=True)
        return
    if (envelope := (yield from of_the_reference(trial, trial.reference.gradient_envelope))) is None:
        return
    handed_back = run.hand_back(trial.upstream)
    gradients = run.backward(handed_back)
    yield from nothing_overwritten(trial, backward=True)
    if run.observation.partial or envelope.torch_overflows():
        return
    phase, wrong = Expectation(envelope, finite_only=True), False
    for seen in compare(trial, phase, gradients, backward=True):
        wrong |= isinstance(seen, Failure)
        yield _blame_the_mask(trial, phase, gradients, seen) if isinstance(seen, Failure) else seen
    yield Reading("differentiated", 1)
    if wrong:
        return
    trial.differentiated = phase
    twice = "repeat" in trial.case.probes and not any(isinstance(seen, Failure) for seen in trial.seen)
    if twice and (mismatch := trial.mismatch(run.backward(handed_back), phase)):
        message = f"a second backward pass over the same graph is wrong: {mismatch}"
        yield Failure("gradients", "second backward", message)


def _blame_the_mask(trial: Trial, phase: Expectation, gradients: Any, failure: Failure) -> Failure:
    if not trial.reference.is_random:
        return failure
    failure = replace(failure, claim=None, by_chance=True)
    if any(((got != 0) & (phase.envelope.exact[name] == 0)).any() for name, got in phase.comparable(gradients).items()):
        message = f"the backward pass uses another mask than the forward pass: {failure.message}"
        return replace(failure, check="random", message=message)
    return failure


def gradcheck_passes(trial: Trial) -> Iterator[Seen]:
    """Finite differences of the kernel's own forward pass, which owe nothing to the reference's backward."""
    phase, precision = trial.differentiated, trial.subject.precision
    if phase is None or trial.case.elements > 4096:
        return
    if phase.envelope.dtype != torch.float64 or precision.fixed:  # finite differences need every digit
        return
    run = trial.prepare(watched=False)

    def passes(callee: Callee) -> bool:
        def call(*leaves: torch.Tensor) -> tuple[torch.Tensor, ...]:
            values = {name: x.clone() if isinstance(x, torch.Tensor) else x for name, x in trial.values.items()}
            values.update(zip(run.leaves, leaves, strict=True))
            outputs = outputs_of(callee(run.slots, values), run.slots, values)
            return tuple(outputs[name] for name in trial.upstream)

        leaves = [trial.values[name].clone().requires_grad_() for name in run.leaves]
        with warnings.catch_warnings(action="ignore"):
            return torch.autograd.gradcheck(
                call, leaves, fast_mode=True, nondet_tol=1e-9, check_undefined_grad=False, raise_exception=False
            )

    with run.watching(backward=True):
        kernel_passes = passes(trial.subject.kernel)
    yield Reading("gradcheck", 1)
    # At a kink, or with a straight-through gradient, the reference fails as well.
    if not kernel_passes and passes(trial.subject.reference):
        yield Failure(
            "gradients", "gradcheck", "torch.autograd.gradcheck fails, and passes on the reference", backward=True
        )
