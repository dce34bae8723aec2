"""mutation: a kernel writes only to the arguments that it declares, forward and backward."""

from collections.abc import Iterator

from verify.checks.outcome import Claim, Failure
from verify.checks.run import same_bits
from verify.checks.trial import Trial


def nothing_overwritten(trial: Trial, backward: bool = False) -> Iterator[Failure]:
    run, who = trial.first, "the backward pass" if backward else "the kernel"
    mutable = {slot.name for slot in run.slots if slot.mutable}
    for name, (placed, elements) in run.placed.items():
        if name not in mutable and not same_bits(placed.tensor, elements):
            claim = None if backward else Claim("unchanged", name)
            yield Failure("mutation", f"overwritten by {who}", f"{who} overwrote {name}", claim)
            return
    for name, before in run.outputs.items() if backward else ():
        if not same_bits(run.live[name], before):
            yield Failure("mutation", f"overwritten by {who}", f"{who} overwrote {name}, which the caller still holds")
            return
