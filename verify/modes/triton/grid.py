"""Runs the programs of a launch: many at once, in a seeded order, within a budget."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from verify.model.failure import Failure
from verify.model.symptoms import Symptom
from verify.modes import clock
from verify.modes.observation import KernelFault
from verify.modes.triton import flow, limits, races
from verify.modes.triton.formats import Array
from verify.modes.triton.machine import Abandoned, Frame, Run, Running
from verify.modes.triton.memory import Region, address, origin
from verify.modes.triton.program import Program
from verify.modes.triton.shared import Partition, SharedMemory

_LANES_AT_ONCE = 1 << 16  # more would fall out of the processor's cache
_LARGEST_STATE = 1 << 24  # bytes
_SHUFFLED = 1 << 10  # a GPU starts programs roughly in order


def _batches(total: int, size: int, schedule: int) -> Iterator[Array]:
    window = max(size, _SHUFFLED)
    generator = np.random.default_rng(abs(schedule)) if schedule else None
    for start in range(0, total, window):
        programs = np.arange(start, min(start + window, total))
        if generator:
            generator.shuffle(programs)
        for first in range(0, len(programs), size):
            yield programs[first : first + size]


def _shared(program: Program, arguments: list[Array], run: Run) -> frozenset[int]:
    """The pointer arguments into a storage that the kernel may write to."""
    storages = {
        position: address(run.memory.region(origin(int(value.flat[0]))).start)
        for position, (kind, value) in enumerate(zip(program.parameters, arguments, strict=True))
        if kind.element in ("ptr", "descriptor")
    }
    targets = {start for position, start in storages.items() if {position, flow.ANYWHERE} & program.written}
    return frozenset({flow.ANYWHERE, *(position for position, start in storages.items() if start in targets)})


def _state(program: Program, arguments: list[Array], run: Run) -> list[tuple[Array, Array]]:
    """What the kernel both reads and writes, such as a counter that outlives the call. Each comes with a copy."""
    regions: list[Region] = [run.memory.region(origin(int(arguments[at].flat[0]))) for at in program.updated if at >= 0]
    own = (each for each in regions if not each.views and 0 < each.end - each.start <= _LARGEST_STATE)
    return [(memory, memory.copy()) for memory in (region.array(np.dtype("u1")) for region in own)]


def _resume(waiting: list[Running], run: Run, program: Program) -> list[Running]:
    """Give each waiting program one more try, and return those that still wait."""
    version = run.memory.version
    tries = [next(running, None) for running in waiting]
    if all(tries) and version == run.memory.version:
        where = next(op.where for op in program.ops if op.name == "scf.while" and flow.polls(op, program.module))
        message = "the kernel hangs: every running program waits for something that none of them will do"
        raise KernelFault(Failure(Symptom.DEADLOCK, message, where))
    if None in tries:
        run.progress()
    return [running for running, idle in zip(waiting, tries, strict=True) if idle is not None]


def _start(program: Program, arguments: list[Array], run: Run, programs: Array) -> Running:
    partition = Partition(SharedMemory(), limits.warps(run.compiled.call)) if program.has_shared_memory else None
    return program.body(Frame(run, programs, program.constants.copy(), partition), arguments)


def _run_all(program: Program, arguments: list[Array], run: Run, schedule: int) -> None:
    total, started = math.prod(run.grid), 0
    waiting: list[Running] = []
    resident = limits.most_resident(run.compiled.call)
    together = 1 if program.waits or program.has_shared_memory else max(1, _LANES_AT_ONCE // program.lanes)
    for programs in _batches(total, together, schedule):
        # Give up as soon as the programs so far show that the rest will not fit.
        if started and run.cost > run.allowance * max(started / total, 0.05):
            raise Abandoned
        running = _start(program, arguments, run, programs)
        if next(running, None) is not None:
            waiting.append(running)
        started += len(programs)
        while len(waiting) >= resident:
            waiting = _resume(waiting, run, program)
        clock.advancing()
    while waiting:
        waiting = _resume(waiting, run, program)


def _run_ends(program: Program, arguments: list[Array], run: Run, budget: float) -> None:
    """Only the corners of the grid, which is where offsets are largest and masks matter."""
    x, y, z = run.grid
    corners = sorted({i + x * (j + y * k) for i in (0, x - 1) for j in (0, y - 1) for k in (0, z - 1)})
    run.shared, run.touches, run.open_loops, run.allowance = frozenset(), [], 0, run.cost + budget / 4
    with contextlib.suppress(Abandoned):
        for programs in np.array_split(np.array(corners), len(corners) if program.has_shared_memory else 1):
            next(_start(program, arguments, run, programs), None)


def execute(program: Program, arguments: list[Array], run: Run) -> None:
    observation = run.observation
    if observation is None:
        return _run_all(program, arguments, run, 0)
    state = _state(program, arguments, run)
    try:
        if not observation.partial:
            if run.sanitize:
                run.shared = _shared(program, arguments, run)
            with contextlib.suppress(Abandoned):
                _run_all(program, arguments, run, observation.conditions.schedule)
                return races.search(run, program.ops)
            observation.partial = True
        _run_ends(program, arguments, run, observation.conditions.budget)
    finally:
        if observation.partial:  # the programs that would have reset a counter may not have run
            for memory, before in state:
                memory[:] = before
        observation.cost += run.cost
