"""Atomic updates. Lanes that meet on an address take turns, in the order of the programs under way."""

from collections.abc import Callable, Iterator

import numpy as np

from verify.modes.triton import access, formats
from verify.modes.triton.arithmetic import EXACT, Function
from verify.modes.triton.formats import Array, unsigned
from verify.modes.triton.ir import Op, Type
from verify.modes.triton.machine import Frame, Step, Touch

_TURN_COST = 1.5e-5
UPDATES: dict[int, Function] = {
    **{1: np.bitwise_and, 2: np.bitwise_or, 3: np.bitwise_xor, 4: np.add, 5: np.add, 6: np.maximum, 7: np.minimum},
    **{8: EXACT["arith.maxui"], 9: EXACT["arith.minui"], 10: lambda old, new: new},
}


def _swap_if_equal(old: Array, expected: Array, new: Array) -> Array:
    return np.where(unsigned(old) == unsigned(expected), new, old)


def _turns(indices: Array) -> Iterator[Array | slice]:
    """Groups of lanes with distinct addresses: the first lane on each address, then the second, and so on."""
    if indices.size == 1:
        yield slice(None)
        return
    order = np.argsort(indices, kind="stable")
    starts = np.flatnonzero(np.diff(indices[order], prepend=-1))
    ends = np.append(starts[1:], indices.size)
    while starts.size:
        yield order[starts]
        more = starts + 1 < ends
        starts, ends = starts[more] + 1, ends[more]


def update(
    frame: Frame, op: Op, function: Function, pointers: Array, operands: list[Array], mask: Array | None, kind: Type
) -> Array:
    run, element, dtype = frame.run, kind.element, formats.stored(kind.element)
    flat, lanes = access.active(frame, op, pointers, mask, kind)
    operands = [lanes.pick(operand) for operand in operands]
    seen = np.zeros(flat.size, formats.held(element))
    observed = any(result.uses for result in op.results)
    for number, indices, kept in access.locate(run, op, flat, dtype.itemsize):
        array, own = run.memory.regions[number].array(dtype), [operand[kept] for operand in operands]
        before = array.take(indices)
        if isinstance(function, np.ufunc) and not observed and not formats.is_narrow(element):
            function.at(array, indices, own[0])
        else:
            old = np.empty(indices.size, seen.dtype)
            for turn in _turns(indices):
                old[turn] = found = formats.decode(array.take(indices[turn]), element)
                new = formats.rounded(function(found, *(operand[turn] for operand in own)), element)
                array[indices[turn]] = formats.encode(new, element)
                run.cost += _TURN_COST
            seen[kept] = old
        changed = unsigned(array.take(indices)) != unsigned(before)
        run.memory.version += bool(changed.any())
        if access.is_shared(run, op):
            run.remember(Touch(op, number, run.phase, indices, dtype.itemsize, lanes, kept, None, changed))
    if lanes.mask is None:
        return seen.reshape(lanes.shape)
    result = np.zeros(lanes.shape, seen.dtype)
    result[lanes.mask] = seen
    return result


def _atomic(op: Op) -> Step:
    swaps = op.name == "tt.atomic_cas"
    function = _swap_if_equal if swaps else UPDATES[op.integer("atomic_rmw_op")]

    def atomic(frame: Frame) -> None:
        pointers, *operands = (frame.values[operand.slot] for operand in op.operands)
        mask = operands.pop() if not swaps and len(operands) == 2 else None
        frame.values[op.results[0].slot] = update(frame, op, function, pointers, operands, mask, op.type)

    return atomic


STEPS: dict[str, Callable[[Op], Step]] = {"tt.atomic_rmw": _atomic, "tt.atomic_cas": _atomic}
