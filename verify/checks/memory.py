"""memory, races, launch and streams, as far as the mode itself saw them; and writes around the tensors."""

import re
from collections.abc import Iterator

from verify.checks.outcome import Claim, Failure
from verify.checks.trial import Trial
from verify.modes.device import current_mode
from verify.modes.observation import Fault


def failure_of(fault: Fault, backward: bool = False) -> Failure:
    message = f"{fault.message} ({fault.where})" if fault.where and fault.where not in fault.message else fault.message
    if fault.check != "launch":
        return Failure(fault.check, fault.kind, message, backward=backward)
    # Two compile errors are two faults; one that quotes two sizes is one.
    kind = fault.kind + f" {re.sub(r'[0-9][0-9,]*', 'N', fault.message)}" * ("compile" in fault.kind)
    claim = Claim("differentiates" if backward else "runs") if current_mode() == "gpu" else None
    return Failure(fault.check, kind, message, claim, backward=backward)


def mode_saw_no_fault(trial: Trial) -> Iterator[Failure]:
    first_of_each: dict[str, Failure] = {}
    for run in trial.runs:
        for index, fault in enumerate(run.observation.faults):
            backward = run.forward_faults is not None and index >= run.forward_faults
            first_of_each.setdefault(fault.check, failure_of(fault, backward))
    if "memory" in first_of_each:  # stray accesses land on each other too
        first_of_each.pop("races", None)
    yield from first_of_each.values()


def margins_untouched(trial: Trial) -> Iterator[Failure]:
    for run in trial.runs:
        watched = [(name, placed) for name, (placed, _) in run.placed.items()]
        watched += [(f"a {tuple(made.tensor.shape)} tensor that it allocated", made) for made in run.allocations.placed]
        for name, placed in watched:
            if where := placed.stray_write():
                yield Failure("memory", "write out of bounds", f"the kernel writes {where} {name}")
                return
