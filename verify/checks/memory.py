"""memory, races, launch and streams, as far as the mode itself saw them; and writes around the tensors."""

import re
from collections.abc import Iterator

from verify.checks.outcome import Claim, Failure
from verify.checks.trial import Trial
from verify.modes.device import current_mode
from verify.modes.observation import Fault


def failure_of(fault: Fault) -> Failure:
    message = f"{fault.message} ({fault.where})" if fault.where and fault.where not in fault.message else fault.message
    if fault.check != "launch":
        return Failure(fault.check, fault.kind, message)
    # Two compile errors are two faults; one that quotes two sizes is one.
    kind = f"{fault.kind} {re.sub(r'[0-9][0-9,]*', 'N', fault.message)}"
    return Failure(fault.check, kind, message, Claim("runs") if current_mode() == "gpu" else None)


def mode_saw_no_fault(trial: Trial) -> Iterator[Failure]:
    first_of_each = {fault.check: fault for run in trial.runs[::-1] for fault in run.observation.faults[::-1]}
    if "memory" in first_of_each:  # stray accesses land on each other too
        first_of_each.pop("races", None)
    yield from map(failure_of, first_of_each.values())


def margins_untouched(trial: Trial) -> Iterator[Failure]:
    for run in trial.runs:
        watched = [(name, placed) for name, (placed, _) in run.placed.items()]
        watched += [(f"a {tuple(made.tensor.shape)} tensor that it allocated", made) for made in run.allocations.placed]
        for name, placed in watched:
            if where := placed.stray_write():
                yield Failure("memory", "write out of bounds", f"the kernel writes {where} {name}")
                return
