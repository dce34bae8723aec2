"""memory: a kernel reads and writes only its own tensors, and writes all of its result."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from verify.checks.trial import Trial
from verify.model.failure import Failure, Held
from verify.model.layouts import Layout
from verify.model.outputs import Output, Role
from verify.model.symptoms import Symptom
from verify.modes.device import current_device
from verify.modes.memory.placement import FINITE_POISON, NAN_POISON
from verify.oracle.compare import MaybeResults, error_map
from verify.oracle.formats import bits, comparable_form, same_bits


def margins_untouched(trial: Trial) -> Iterator[Failure]:
    for run in trial.runs:
        watched = [(held, placed) for held, (placed, _) in run.placed.items()]
        watched += [(Held(shape=tuple(made.tensor.shape)), made) for made in run.allocations.placed]
        for held, placed in watched:
            if side := placed.stray_write():
                yield Failure(Symptom.STRAY_WRITE, tensor=held, got=side)
                return


def _holds(tensor: torch.Tensor, poison: int) -> torch.Tensor:
    return bits(tensor) == bits(torch.full((8,), poison, dtype=torch.uint8).view(tensor.dtype))[0].item()


def never_written(plain: Failure, wrong: torch.Tensor, first: torch.Tensor, repoisoned: torch.Tensor) -> Failure | None:
    """`first` and `repoisoned` are the wrong output of `plain`, from calls with two poisons."""
    assert plain.mismatch is not None
    unwritten = _holds(first, NAN_POISON) & _holds(repoisoned, FINITE_POISON)
    if not (unwritten & wrong).any():
        return None
    index = tuple(unwritten.nonzero()[0].tolist())
    mismatch = replace(plain.mismatch, index=index, wrong=int(unwritten.sum()), error_map=error_map(unwritten))
    return Failure(Symptom.UNWRITTEN, mismatch=mismatch, effect=plain)


def follows_the_poison(wrong: torch.Tensor, first: torch.Tensor, again: torch.Tensor, repoisoned: torch.Tensor) -> bool:
    """Whether the wrong elements change with the memory around the tensors, and with nothing else."""
    if (first.isnan() & ~repoisoned.isnan())[wrong].any():
        return True
    is_steady = current_device().is_emulated and same_bits(first, again)
    return is_steady and not same_bits(first[wrong], repoisoned[wrong])


def is_independent_of_stray_accesses(trial: Trial, wrong: torch.Tensor, results: MaybeResults, output: Output) -> bool:
    """Whether the wrong elements stay as they are with other poison around the tensors, and in another order."""
    are_plain = all(
        failure.symptom in (Symptom.STRAY_READ, Symptom.STRAY_WRITE) for failure in trial.seen_by_the_device
    )
    if not are_plain or not trial.case.layouts <= {Layout.CONTIGUOUS, Layout.GIVEN}:
        return False
    again = trial.again(output.role is Role.GRADIENT, FINITE_POISON, schedule=trial.case.seed + 1)
    first, second = results[output], again.get(output)
    if first is None or second is None or first.shape != wrong.shape:
        return False
    first, second = comparable_form(first)[wrong], comparable_form(second)[wrong]
    return same_bits(first, second) and bool(first.isfinite().all())
