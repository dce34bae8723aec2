"""A module's constant weights are varied. That is unfair to one that has worked another tensor out from them."""

from collections.abc import Callable, Iterator

import torch

from verify.checks.trial import Trial
from verify.model.plan import Allowance
from verify.oracle.compare import MaybeResults
from verify.oracle.formats import differ
from verify.problem.callee import Callee


def _tensors_read(callee: Callee, call: Callable[[], MaybeResults]) -> Iterator[tuple[str, int]]:
    """The name and size of each tensor that the module holds beside the shared ones, and that its results follow."""
    if not (held := callee.held_apart()):
        return
    before = call()
    for name, tensor in held.items():
        saved = tensor.detach().clone()
        tensor.data.copy_(saved.float() * 2 + 1)
        try:
            after = call()
        finally:
            tensor.data.copy_(saved)
        pairs = ((value, after[output]) for output, value in before.items())
        if any(torch.is_tensor(first) and torch.is_tensor(second) and differ(first, second) for first, second in pairs):
            yield name, tensor.numel()


def newly_found(trial: Trial, backward: bool) -> set[str]:
    """For a wrong result: the varied weights of which one side may be reading a stale copy.

    That takes a tensor with room for them, which that side reads and the other does not. Scratch memory is not read.
    """
    varied = trial.problem.unvaried.keys() - trial.candidate.weights_left_alone(trial.case)
    if not varied or Allowance.OWN_WEIGHTS in trial.plan:
        return set()
    by_the_kernel = set(_tensors_read(trial.candidate.kernel, lambda: trial.again(backward)))
    by_the_reference = set(_tensors_read(trial.problem.reference, trial.reference.forward))
    room = max((size for _, size in by_the_kernel ^ by_the_reference), default=0)
    return {name for name in varied if trial.problem.unvaried[name].numel() <= room}
