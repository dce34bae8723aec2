"""Races within one launch, found afterwards from the record of who touched what."""

import numpy as np

from verify.model.failure import Failure
from verify.model.remarks import Gap, quoted
from verify.model.symptoms import Check, Symptom
from verify.modes.triton import conflicts, flow
from verify.modes.triton.conflicts import ATOMIC, READ, WRITE, Accesses, kind_of
from verify.modes.triton.ir import Op
from verify.modes.triton.machine import Run, Touch
from verify.modes.triton.memory import address
from verify.modes.triton.ordering import Ordering, TooManyAtomics

_COST = 8e-7  # nominal seconds for each contested access
_SELECTIONS = {1, 2, 6, 7, 8, 9}  # the atomics and, or, max and min
_VERBS = ("reads", "writes", "atomically updates", "reads")


def _program(run: Run, number: int) -> str:
    x, y, _ = run.grid
    rank = max(axis for axis, length in enumerate(run.grid) if length > 1) + 1
    return f"program {(number % x, number // x % y, number // (x * y))[:rank] if rank > 1 else number}"


def _race(run: Run, first: str, a: Touch, second: str, b: Touch, reason: str) -> Failure:
    writer = b if a.op.name in flow.READS else a
    message = (
        f"{first} {_VERBS[kind_of(a.op)]} an element of {run.memory.regions[writer.region].name} ({a.op.where}) "
        f"that {second} {_VERBS[kind_of(b.op)]} ({b.op.where}), {reason}"
    )
    both_write = a.op.name in flow.WRITES and b.op.name in flow.WRITES
    return Failure(Symptom.WRITE_WRITE_RACE if both_write else Symptom.READ_WRITE_RACE, message, writer.op.where)


def _is_a_first_guess(a: Op, b: Op, ops: list[Op]) -> bool:
    """A load that only spares a maximum, or starts a loop of compare-and-swap, comes before that atomic in the code."""
    load, atomic = (a, b) if a.name in flow.READS else (b, a)
    selects = atomic.name == "tt.atomic_cas" or atomic.integer("atomic_rmw_op") in _SELECTIONS
    return load.name in flow.READS and selects and ops.index(load) < ops.index(atomic)


def _between_programs(run: Run, accesses: Accesses, ordering: Ordering) -> Failure | None:
    program = accesses.program
    if not ((np.diff(program) != 0) & (np.diff(accesses.cell) == 0)).any():
        return None
    first, second = np.hstack([conflicts.conflicts(accesses, program), conflicts.scope_conflicts(accesses)])
    # The lanes of one operation in one program all have the same answer.
    _, visit = np.unique(accesses.time * (program.max() + 1) + program, return_inverse=True)
    _, distinct = np.unique(visit[first] * visit.size + visit[second], return_index=True)
    columns = (column[side[distinct]].tolist() for side in (first, second) for column in (accesses.time, program))
    for early, p, late, q in zip(*columns, strict=True):
        if _is_a_first_guess(run.touches[early].op, run.touches[late].op, ordering.ops):
            continue
        if reason := ordering.unordered(early, p, late, q):
            return _race(run, _program(run, p), run.touches[early], _program(run, q), run.touches[late], reason)
    return None


def _between_warps(run: Run, accesses: Accesses, ops: list[Op]) -> Failure | None:
    """The lanes of a program are spread over warps, which keep in step only at barriers."""
    program, lane = accesses.program, accesses.lane
    phase = np.array([touch.phase for touch in run.touches])[accesses.time]

    def unseparated(a: slice | np.ndarray, b: slice | np.ndarray) -> np.ndarray:
        together = (program[a] == program[b]) & (phase[a] == phase[b])
        return together & (accesses.time[a] != accesses.time[b]) & (accesses.cell[a] == accesses.cell[b])

    if not (unseparated(slice(-1), slice(1, None)) & (np.diff(lane) != 0)).any():
        return None
    first, second = conflicts.conflicts(accesses, accesses.actor)
    first, second = first[near := unseparated(first, second)], second[near]
    numbers = {op: number for number, op in enumerate(ops)}
    made_by = np.array([numbers[touch.op] for touch in run.touches])[accesses.time]
    pairing = made_by[first] * len(ops) + made_by[second]
    for chosen in (pairing == each for each in np.unique(pairing)):
        a, b = (run.touches[accesses.time[side[chosen][0]]] for side in (first, second))
        if not run.compiled.may_wait(a.op, b.op, anywhere=a.op.in_loop or b.op.in_loop):
            ours, theirs = run.compiled.warps(a.op), run.compiled.warps(b.op)
            if ours is None or theirs is None:
                continue
            if (ours[lane[first[chosen]]] != theirs[lane[second[chosen]]]).any():
                return _race(run, "one warp", a, "another of the same program", b, "with no tl.debug_barrier() between")
    return None


def search(run: Run, ops: list[Op]) -> None:
    by_storage: dict[int, dict[int, Touch]] = {}
    for time, touch in enumerate(run.touches):
        by_storage.setdefault(address(run.memory.regions[touch.region].start), {})[time] = touch
    ordering = Ordering(run, ops)
    for touches in by_storage.values():
        kinds = {kind_of(touch.op) for touch in touches.values()}
        has_narrow_scope = any(flow.is_program_scoped(touch.op) for touch in touches.values())
        may_race = WRITE in kinds or kinds >= {READ, ATOMIC} or has_narrow_scope
        if may_race and (accesses := conflicts.contested(touches)):
            run.cost += _COST * accesses.cell.size
            try:
                if fault := _between_programs(run, accesses, ordering) or _between_warps(run, accesses, ops):
                    run.report(ops[0], fault)
            except TooManyAtomics:
                run.gap(Gap(Check.RACES, quoted("in launches that synchronise through tens of thousands of atomics")))
