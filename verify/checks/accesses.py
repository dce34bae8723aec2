"""memory and races alone: the emulators see those by themselves, so this only makes the calls."""

from collections.abc import Iterator

from verify.checks.gradients import can_be_differentiated
from verify.checks.state import configs_of
from verify.checks.trial import Trial
from verify.model.outcome import Seen
from verify.model.plan import Extra
from verify.model.symptoms import Check


def make_the_calls(trial: Trial) -> Iterator[Seen]:
    run, backward = trial.first, False
    if Check.GRADIENTS not in trial.options.skip:
        backward = yield from can_be_differentiated(trial)
    if backward:
        run.backward(run.hand_back(trial.upstream))
    if Extra.REPEAT in trial.plan:
        for config in configs_of(trial):
            trial.again(backward, config=config, sanitize=True)
