"""Branches and loops. Programs that disagree on a condition part ways, and meet again where the construct ends."""

import itertools
from collections.abc import Callable

import numpy as np

from verify.model.failure import Failure
from verify.model.paths import Way
from verify.model.symptoms import Symptom
from verify.modes.observation import KernelFault
from verify.modes.triton import flow
from verify.modes.triton.formats import Array, unsigned
from verify.modes.triton.ir import Block, Op, Value
from verify.modes.triton.machine import Abandoned, Body, Frame, Running, rows

Construct = Callable[[Frame], Running]
_Parts = list[tuple[Array, list[Array]]]  # the positions of some programs in their frame, and their results


def _merge(parts: _Parts, count: int) -> list[Array]:
    if len(parts) == 1:
        return parts[0][1]
    merged = []
    for pieces in zip(*(values for _, values in parts), strict=True):
        whole = np.empty((count, *np.broadcast_shapes(*(piece.shape[1:] for piece in pieces))), pieces[0].dtype)
        for (positions, _), piece in zip(parts, pieces, strict=True):
            whole[positions] = piece
        merged.append(whole)
    return merged


def _fork(
    frame: Frame, op: Op, condition: Array, slots: list[int] | range, take: Callable[[Frame, int], Running]
) -> Running:
    """Send each program down side 0 if its condition holds, and else down side 1."""
    agreed, for_some = bool(condition.all()), bool(condition.any())
    frame.run.went(op, Way.CONDITION_TRUE, for_some)
    frame.run.went(op, Way.CONDITION_FALSE, not agreed)
    if agreed or not for_some:
        return (yield from take(frame, 0 if agreed else 1))
    parts = []
    for side, chosen in enumerate((np.flatnonzero(condition), np.flatnonzero(~condition))):
        parts.append((chosen, (yield from take(frame.subset(chosen, slots), side))))
    return _merge(parts, len(frame.programs))


class _Loop:
    """The programs that are still in a loop, and the results of those that have left."""

    def __init__(self, frame: Frame, slots: list[int]) -> None:
        self.frame, self.slots, self.count = frame, slots, len(frame.programs)
        self.positions = np.arange(self.count)
        self.parts: _Parts = []

    def keep(self, staying: Array, results: list[Array], others: list[Array]) -> tuple[list[Array], list[Array]]:
        gone, left = np.flatnonzero(~staying), np.flatnonzero(staying)
        self.parts.append((self.positions[gone], [rows(x, gone) for x in results]))
        self.frame, self.positions = self.frame.subset(left, self.slots), self.positions[left]
        return [rows(x, left) for x in results], [rows(x, left) for x in others]

    def finish(self, results: list[Array]) -> list[Array]:
        return _merge([*self.parts, (self.positions, results)], self.count)


def conditional(op: Op, bodies: list[Body]) -> Construct:
    slots = flow.captured(op)

    def take(frame: Frame, side: int) -> Running:
        return (yield from bodies[side](frame, [])) if side < len(bodies) else []

    return lambda frame: _fork(frame, op, frame.values[op.operands[0].slot], slots, take)


def _endless(op: Op) -> KernelFault:
    return KernelFault(Failure(Symptom.ENDLESS_LOOP, "the kernel hangs: a loop never ends", op.where))


def counted_loop(op: Op, body: Body) -> Construct:
    slots, read = flow.captured(op), unsigned if "unsignedCmp" in op.attributes else lambda x: x

    def run(frame: Frame) -> Running:
        if not frame.run.trusts(op):
            raise Abandoned
        index, end, step, *carried = (frame.values[operand.slot] for operand in op.operands)
        loop, stalls, turns = _Loop(frame, slots), not step.all(), 0
        while (going := read(index) < read(end)).any():
            if stalls and (going & (step == 0)).any():
                raise _endless(op)
            if going.size > 1 and not going.all():
                carried, (index, end, step) = loop.keep(going, carried, [index, end, step])
            carried = yield from body(loop.frame, [index, *carried])
            index, turns = index + step, turns + 1
            frame.run.progress()
        frame.run.went(op, Way.LOOP_REPEATED, turns > 1)
        return loop.finish(carried)

    return run


def _limits(condition: Value) -> list[Op]:
    """The comparisons of integers that must all hold for a condition to hold."""
    op = condition.maker
    if op and op.name == "arith.andi":
        return [limit for operand in op.operands for limit in _limits(operand)]
    return [op] if op and op.name == "arith.cmpi" else []


def _distances(limits: list[Op], frame: Frame) -> Array:
    """How far each comparison is from turning false. A loop in which one of these keeps shrinking will end."""
    sides = ([frame.values[operand.slot] for operand in limit.operands] for limit in limits)
    return np.array([abs(a.astype(np.float64) - b).max() for a, b in sides])


def open_loop(op: Op, before: Body, after: Body, polls: bool) -> Construct:
    slots, limits = flow.captured(op), _limits(op.regions[0][0].ops[-1].operands[0])

    def run(frame: Frame) -> Running:
        state = frame.run
        if not state.trusts(op):
            raise Abandoned
        carried = [frame.values[operand.slot] for operand in op.operands]
        loop, nearest = _Loop(frame, slots), np.full(len(limits), np.inf)
        for turn in itertools.count():
            previous, version = carried, state.memory.version
            going, *results = yield from before(loop.frame, carried)
            if not going.any():
                state.went(op, Way.LOOP_REPEATED, turn > 1 or polls)
                break
            distances = _distances(limits, loop.frame)
            ending, nearest = (distances < nearest).any(), np.minimum(distances, nearest)
            if not going.all():
                results, previous = loop.keep(going, results, previous)
            state.open_loops += not ending
            try:
                carried = yield from after(loop.frame, results)
            finally:
                state.open_loops -= not ending
            idle = version == state.memory.version and all(
                (unsigned(old) == unsigned(new)).all() for old, new in zip(previous, carried, strict=True)
            )
            if polls:
                yield idle
            elif idle:
                raise _endless(op)
            if ending:
                state.progress()
        return loop.finish(results)

    return run


def region(blocks: list[Block], bodies: list[Body]) -> Body:
    """Blocks joined by jumps, which is how an early `return` is compiled."""
    if len(blocks) == 1:
        return bodies[0]
    numbers = {block.label: number for number, block in enumerate(blocks)}
    jumps = [flow.branches(block.ops[-1]) if block.ops[-1].successors else [] for block in blocks]

    def enter(frame: Frame, arguments: list[Array], number: int = 0) -> Running:
        results = yield from bodies[number](frame, arguments)

        def take(frame: Frame, side: int) -> Running:
            label, values = jumps[number][side]
            return enter(frame, [frame.values[value.slot] for value in values], numbers[label])

        if len(jumps[number]) == 2:
            return (yield from _fork(frame, blocks[number].ops[-1], results[0], range(len(frame.values)), take))
        return (yield from take(frame, 0)) if jumps[number] else results

    return enter
