"""Races between the programs of one launch, found afterwards from the record of who touched what."""

from dataclasses import dataclass

import numpy as np

from verify.modes.observation import Fault, Gap
from verify.modes.triton import flow
from verify.modes.triton.formats import Array
from verify.modes.triton.ir import Op
from verify.modes.triton.machine import Run, Touch
from verify.modes.triton.memory import address
from verify.modes.triton.ordering import Ordering, TooManyAtomics

_READ, _WRITE, _ATOMIC, _VOLATILE = range(4)
_VERBS = ("reads", "writes", "atomically updates", "reads")


@dataclass(frozen=True)
class _Accesses:
    """Parallel columns, sorted by cell and then by time."""

    cell: Array
    time: Array  # an index into the run's touches
    program: Array
    kind: Array
    value: Array
    changed: Array


def _kind(op: Op) -> int:
    if op.name in flow.READS:
        return _VOLATILE if op.attributes.get("isVolatile") == "true" else _READ
    return _ATOMIC if op.name in flow.ATOMICS else _WRITE


def _contested(run: Run, touches: dict[int, Touch]) -> _Accesses | None:
    """The accesses to cells that one program changes and another touches."""
    unit = min(touch.size for touch in touches.values())

    def column(pieces: list[Array]) -> Array:
        pairs = zip(pieces, touches.values(), strict=True)
        return np.concatenate(
            [piece if each.size == unit else piece.repeat(each.size // unit) for piece, each in pairs]
        )

    def per_touch(values: list[int]) -> Array:
        return np.repeat(values, [touch.pointers.size * touch.size // unit for touch in touches.values()])

    cells = []
    for touch in touches.values():
        first = (touch.pointers - run.memory.regions[touch.region].start) >> (unit.bit_length() - 1)
        cells.append(first if touch.size == unit else (first[:, None] + np.arange(touch.size // unit)).ravel())
    cell = np.concatenate(cells)
    if (cell[1:] > cell[:-1]).all():
        return None
    if cell.max() > 16 * cell.size:
        cell = np.unique(cell, return_inverse=True)[1]
    program = column([touch.lanes.owners()[touch.kept] for touch in touches.values()])
    kind = per_touch([_kind(touch.op) for touch in touches.values()])
    writes = (kind == _WRITE) | (kind == _ATOMIC)
    writer = np.full(cell.max() + 1, -1)
    writer[cell[writes]] = program[writes]
    foreign = (writer[cell] != program) & (writer[cell] >= 0)
    if not foreign.any():
        return None
    shared, plain = np.zeros((2, writer.size), bool)
    shared[cell[foreign]] = True
    plain[cell[kind <= _WRITE]] = True
    chosen = np.flatnonzero((shared & plain)[cell])
    chosen = chosen[np.argsort(cell[chosen], kind="stable")]
    value = np.concatenate(
        [
            np.zeros(piece.size, "u1") if touch.values is None else touch.values.view(f"u{unit}")
            for piece, touch in zip(cells, touches.values(), strict=True)
        ]
    )
    changed = column([np.zeros(t.pointers.size, bool) if t.changed is None else t.changed for t in touches.values()])
    columns = (cell, per_touch(list(touches)), program, kind, value, changed)
    return _Accesses(*(each[chosen] for each in columns)) if chosen.size else None


def _neighbours(accesses: _Accesses, subjects: Array, targets: Array) -> tuple[Array, Array]:
    """Pairs, earlier first, of each subject with the target just before it and the one just after, in its cell."""
    subject, target = np.flatnonzero(subjects), np.flatnonzero(targets)
    if not target.size:
        return target, target
    before, after = np.searchsorted(target, subject) - 1, np.searchsorted(target, subject, "right")
    first = np.concatenate([target.take(before, mode="clip"), subject])
    second = np.concatenate([subject, target.take(after, mode="clip")])
    real = (first < second) & (accesses.cell[first] == accesses.cell[second])
    real &= accesses.program[first] != accesses.program[second]
    return first[real], second[real]


def _conflicts(accesses: _Accesses) -> tuple[Array, Array]:
    """Pairs of accesses whose order would change what is read or what is left in memory."""
    cell, kind, value = accesses.cell, accesses.kind, accesses.value
    stores = kind == _WRITE

    def varies(among: Array) -> Array:
        cells, values = cell[among], value[among]
        return np.isin(cell, cells[1:][(cells[1:] == cells[:-1]) & (values[1:] != values[:-1])])

    # Programs may all store the same result, and each may then read it back.
    _, visit = np.unique(cell * (accesses.program.max() + 1) + accesses.program, return_inverse=True)
    first_store, last_store = np.full((2, visit.max() + 1), cell.size)
    store = np.flatnonzero(stores)
    first_store[visit[store[::-1]]], last_store[visit[store]] = store[::-1], store
    disagree = varies(last_store[last_store < cell.size])
    knows = (first_store[visit] < np.arange(cell.size)) & ~varies(store)
    changes = np.isin(cell, cell[accesses.changed])
    pairs = [
        _neighbours(accesses, (kind == _READ) & changes & ~knows, stores),
        _neighbours(accesses, stores & disagree, stores),
        _neighbours(accesses, (kind == _ATOMIC) & changes, stores),
        _neighbours(accesses, (kind == _READ) & changes, kind == _ATOMIC),
    ]
    return np.concatenate([first for first, _ in pairs]), np.concatenate([second for _, second in pairs])


def _describe(run: Run, touch: Touch, program: int) -> str:
    x, y, _ = run.grid
    ids = (program % x, program // x % y, program // (x * y))
    rank = max(axis for axis, length in enumerate(run.grid) if length > 1) + 1
    return f"program {ids[:rank] if rank > 1 else program} {_VERBS[_kind(touch.op)]}"


def _first_race(run: Run, accesses: _Accesses, ordering: Ordering) -> Fault | None:
    first, second = _conflicts(accesses)
    pairs = np.stack([column[side] for side in (first, second) for column in (accesses.time, accesses.program)], axis=1)
    distinct = np.diff(pairs, axis=0, prepend=-1).any(axis=1)
    for early, p, late, q in map(np.ndarray.tolist, pairs[distinct]):
        if (reason := ordering.unordered(early, p, late, q)) is not None:
            a, b = run.touches[early], run.touches[late]
            writer = b if a.op.name in flow.READS else a
            message = (
                f"{_describe(run, a, p)} an element of {run.memory.regions[writer.region].name} ({a.op.where}) "
                f"that {_describe(run, b, q)} ({b.op.where}), {reason}"
            )
            both_write = a.op.name in flow.WRITES and b.op.name in flow.WRITES
            return Fault("races", "write-write race" if both_write else "read-write race", message, writer.op.where)
    return None


def search(run: Run, ops: list[Op]) -> None:
    by_storage: dict[int, dict[int, Touch]] = {}
    for time, touch in enumerate(run.touches):
        by_storage.setdefault(address(run.memory.regions[touch.region].start), {})[time] = touch
    ordering = Ordering(run, ops)
    for touches in by_storage.values():
        kinds = {_kind(touch.op) for touch in touches.values()}
        if (_WRITE in kinds or kinds >= {_READ, _ATOMIC}) and (accesses := _contested(run, touches)):
            try:
                if fault := _first_race(run, accesses, ordering):
                    run.report(ops[0], fault)
            except TooManyAtomics:
                if run.observation:
                    run.observation.gaps.append(
                        Gap("races", "a launch synchronises through too many atomics to follow")
                    )
