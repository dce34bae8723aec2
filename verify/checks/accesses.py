"""Calls that are compared with nothing: the device itself sees their stray accesses, races and failed launches."""

from collections.abc import Generator, Iterator

from verify.checks.gradients import can_be_differentiated
from verify.checks.mutation import nothing_overwritten
from verify.checks.state import configs_of, launches_again
from verify.checks.trial import Trial
from verify.model.outcome import Seen
from verify.model.plan import Extra
from verify.model.symptoms import Check


def _with_its_backward_pass(trial: Trial) -> Generator[Seen, None, bool]:
    run = trial.first
    if Check.GRADIENTS in trial.options.skip or not (yield from can_be_differentiated(trial)):
        return False
    run.backward(run.hand_back(trial.upstream))
    return True


def make_the_calls(trial: Trial) -> Iterator[Seen]:
    backward = yield from _with_its_backward_pass(trial)
    if Extra.REPEAT in trial.plan:
        for config in configs_of(trial):
            trial.again(backward, config=config, sanitize=True)


def survives_alone(trial: Trial) -> Iterator[Seen]:
    """With no reference a case starts so: only a kernel that keeps to its memory is then called with no watch."""
    yield from nothing_overwritten(trial)
    yield from _with_its_backward_pass(trial)
    yield from nothing_overwritten(trial, backward=True)
    if not trial.failed_checks:
        yield from launches_again(trial)
    trial.readings.values_judged = not trial.is_partial  # no more is asked of a pass
