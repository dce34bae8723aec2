"""mutation: a kernel writes only to the arguments that it declares, forward and backward."""

from collections.abc import Iterator

from verify.checks.trial import Trial
from verify.model.failure import Failure, Held
from verify.model.outputs import Output
from verify.model.symptoms import Symptom
from verify.oracle.formats import same_bits


def nothing_overwritten(trial: Trial, backward: bool = False) -> Iterator[Failure]:
    run = trial.first
    declared = {slot.name for slot in run.slots if slot.is_written}
    watched = {held: each for held, each in run.placed.items() if held.argument not in declared}
    changed = [held for held, (placed, elements) in watched.items() if not same_bits(placed.tensor, elements)]
    newly_changed: list[Held | Output] = [held for held in changed if held not in trial.overwritten]
    trial.overwritten.update(changed)
    if backward:
        newly_changed += [output for output, before in run.outputs.items() if not same_bits(run.live[output], before)]
    if newly_changed:
        yield Failure(Symptom.OVERWRITTEN, tensor=newly_changed[0], backward=backward)
