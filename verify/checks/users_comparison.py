"""values, by the user's own `compare` in place of the oracle."""

from collections.abc import Iterator
from typing import Any

import torch

from verify.checks.needs import needs
from verify.checks.trial import Trial
from verify.model.failure import Failure
from verify.model.outcome import Seen
from verify.model.plan import Extra
from verify.model.remarks import Reason, gap
from verify.model.symptoms import Check, Symptom
from verify.modes.exceptions import place_of, summary, user_frame
from verify.modes.memory.placement import FINITE_POISON
from verify.problem.callee import arguments_of
from verify.torch_private import tree_map


def objection(trial: Trial, result: Any) -> AssertionError | None:
    assert trial.problem.compare is not None
    copies = {name: value.clone() if torch.is_tensor(value) else value for name, value in trial.values.items()}
    args, kwargs = arguments_of(trial.first.slots, copies)
    try:
        with torch.no_grad():
            if trial.problem.compare(result, trial.reference.result, *args, **kwargs) is False:
                raise AssertionError("it returned False")
    except AssertionError as error:
        return error
    return None


def failure_of(error: AssertionError) -> Failure:
    return Failure(Symptom.WRONG, f"compare raised {summary(error)}", place_of(user_frame(error)))


def _resolution(trial: Trial, result: torch.Tensor) -> float | None:
    """By halving. None if it does not even mind a result that is twice as large."""

    def is_rejected(exponent: float) -> bool:
        planted = tree_map(lambda x: x.detach() * (1 + 2**exponent) if x is result else x, trial.first.result)
        return objection(trial, planted) is not None

    low, high = -64.0, 0.0
    if not is_rejected(high):
        return None
    while high - low > 0.25:
        middle = (low + high) / 2
        low, high = (low, middle) if is_rejected(middle) else (middle, high)
    return 2**high


@needs(lambda trial: trial.problem.compare is not None and not trial.is_partial)
def results_pass(trial: Trial) -> Iterator[Seen]:
    yield gap(Check.GRADIENTS, Reason.OWN_COMPARISON)
    error = objection(trial, trial.first.result)
    trial.mark_judged(trial.reference.native)
    if error is None and Extra.REPEAT in trial.plan:
        repoisoned = trial.prepare(FINITE_POISON)
        repoisoned.forward()
        error = objection(trial, repoisoned.result)
    if error is not None:
        yield failure_of(error)
    elif Extra.RESOLUTION in trial.plan:
        for output, result in trial.first.live.items():
            if result.is_floating_point() and result.element_size() > 1 and result.numel():
                trial.readings.resolutions[output] = _resolution(trial, result)
