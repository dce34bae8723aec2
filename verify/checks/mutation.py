"""mutation: a kernel writes only to the arguments that it declares, forward and backward."""

from collections.abc import Iterator

from verify.checks.trial.run import same_bits
from verify.checks.trial.trial import Trial
from verify.model.failure import Failure
from verify.model.symptoms import Symptom


def nothing_overwritten(trial: Trial, backward: bool = False) -> Iterator[Failure]:
    run = trial.first
    mutable = {slot.name for slot in run.slots if slot.mutable or slot.overwritten}
    for held, (placed, elements) in run.placed.items():
        if held.argument not in mutable and not same_bits(placed.tensor, elements):
            yield Failure(Symptom.OVERWRITTEN, tensor=held, backward=backward)
            return
    for output, before in run.outputs.items() if backward else ():
        if not same_bits(run.live[output], before):
            yield Failure(Symptom.OVERWRITTEN, tensor=output, backward=backward)
            return
