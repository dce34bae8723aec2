"""A launch with `launch_pdl=True`: until `gdc_wait()`, the kernel before it may still be running."""

from collections import defaultdict

import numpy as np

from verify.model.failure import Failure
from verify.model.symptoms import Symptom
from verify.modes.triton import flow
from verify.modes.triton.formats import Array
from verify.modes.triton.ir import Op
from verify.modes.triton.machine import Run
from verify.modes.triton.memory import address, origin


class Predecessor:
    def __init__(self, earlier: Run, programs: int) -> None:
        self._kernel = earlier.compiled.call.kernel.__name__
        self._has_waited = np.zeros(programs, bool)
        pieces: dict[tuple[Op, int], list[Array]] = defaultdict(list)
        for touch in earlier.touches:
            start = address(earlier.memory.regions[touch.region].start)
            pieces[touch.op, touch.size].append(start + touch.indices * touch.size)
        self._addresses = {key: np.unique(np.concatenate(each)) for key, each in pieces.items()}

    def wait(self, programs: Array) -> None:
        self._has_waited[programs] = True

    def check(self, run: Run, programs: Array, op: Op, pointers: Array, size: int) -> None:
        if self._has_waited[programs].any():
            return
        ours = address(pointers)
        for (other, other_size), theirs in self._addresses.items():
            commute = other.name in flow.ATOMICS and op.name in flow.ATOMICS
            if commute or (other.name in flow.READS and op.name in flow.READS):
                continue
            overlaps = np.searchsorted(theirs, ours + size) > np.searchsorted(theirs, ours - other_size, "right")
            if overlaps.any():
                name = run.memory.region(origin(int(pointers[overlaps][0]))).name
                verb, other_verb = ("reads" if each.name in flow.READS else "writes" for each in (op, other))
                message = (
                    f"a dependent launch {verb} {name} before gdc_wait(), "
                    f"while {self._kernel} may still run, which {other_verb} it ({other.where})"
                )
                run.report(op, Failure(Symptom.BEFORE_DEPENDENCY_WAIT, message, op.where))
