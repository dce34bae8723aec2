"""Loads and stores, each checked against the tensor that its pointer came from."""

from collections.abc import Callable, Iterator

import numpy as np

from verify.model.failure import Failure
from verify.model.paths import Way
from verify.model.symptoms import Symptom
from verify.modes.observation import CannotEmulate
from verify.modes.triton import flow, formats, hints
from verify.modes.triton.formats import Array, full, unsigned
from verify.modes.triton.ir import Op, Type
from verify.modes.triton.machine import Frame, Lanes, Run, Step, Touch
from verify.modes.triton.memory import Region, address, origin

_ALL = slice(None)


def _stray(op: Op, region: Region, pointers: Array, size: int) -> Failure:
    verb = "read" if op.name in flow.READS else "write"
    start, end = address(region.start), address(region.end)
    if region.views:
        start, end = min(view.start for view in region.views), max(view.end for view in region.views)
    pointer = int(pointers.min() if address(pointers.min()) < start else pointers.max())
    wraps = (np.arange(1, 65) << 32) * size
    if (end - start) // size >= 2**31 and region.holds(pointer + wraps, size).any():
        message = f"an offset into {region.name} passes 2^31 and wraps around; compute it in int64"
        return Failure(Symptom.OFFSET_OVERFLOW, message, op.where)
    at = address(pointer)
    if start == end:
        message = f"{verb}s through {region.name}, which holds no elements"
    elif start <= at <= end - size:
        message = f"{verb}s between the elements of {region.name}, at offset {(at - start) // size} of a strided view"
    else:
        count = -((at - start) // size) if at < start else (at + size - end - 1) // size + 1
        side = "before the start" if at < start else "past the end"
        message = f"{verb}s {count} {'element' if count == 1 else 'elements'} {side} of {region.name}"
    return Failure(Symptom.STRAY_READ if op.name in flow.READS else Symptom.STRAY_WRITE, message, op.where)


def locate(run: Run, op: Op, pointers: Array, size: int) -> Iterator[tuple[int, Array, Array | slice]]:
    """Split flat pointers by region: its number, the indices into it, and which pointers those are.

    Stray pointers are reported. They are followed as on a GPU while they stay inside the storage, and dropped beyond.
    """
    if not pointers.size:
        return
    low, high, shift = int(pointers.min()), int(pointers.max()), size.bit_length() - 1
    region = run.memory.region(number := origin(low))
    aligned = not int(np.bitwise_or.reduce(pointers)) & (size - 1)
    if aligned and region.plainly_holds(low, high + size) and not region.start & (size - 1):
        indices = pointers - region.start
        yield number, np.right_shift(indices, shift, out=indices), _ALL
        return
    origins = origin(pointers)
    for number in [origin(low)] if origin(low) == origin(high) else np.unique(origins).tolist():
        region, own = run.memory.region(number), origins == number
        if region is run.memory.regions[0] and flow.ANYWHERE in flow.origins(op) and run.trusts(op) and high >= 4096:
            raise CannotEmulate(f"a pointer made from an integer, into no tensor of this call ({op.where})")
        if (stray := pointers[own & ~region.holds(pointers, size)]).size:
            run.report(op, _stray(op, region, stray, size))
        if not aligned and (odd := own & (pointers & (size - 1) != 0)).any():
            message = f"a {size}-byte access to {region.name} is not aligned to {size} bytes"
            run.report(op, Failure(Symptom.MISALIGNED, message, op.where))
            own &= ~odd
        if (kept := own & region.allocated(pointers, size)).any():
            if region.start & (size - 1):
                raise CannotEmulate(f"{region.name}, whose storage is not aligned to {size} bytes")
            yield number, (pointers[kept] - region.start) >> shift, kept


def active(frame: Frame, op: Op, pointers: Array, mask: Array | None, kind: Type) -> tuple[Array, Lanes]:
    """The pointers of the lanes that are not masked off."""
    if mask is not None:
        mask = None if mask.all() else mask
        frame.run.went(op, Way.MASKED_OFF, mask is not None)
    # A read that is the same in every program is done once, unless it matters who did it.
    once = op.name in flow.READS and not is_shared(frame.run, op)
    programs = max(len(pointers), 1 if mask is None else len(mask)) if once else len(frame.programs)
    mask = None if mask is None else full(mask, kind.shape, programs)
    if frame.run.false_hint and kind.shape:
        pointers, mask = hints.vectorised(frame.run, op, full(pointers, kind.shape, programs), mask)
    lanes = Lanes(frame.programs, (programs, *kind.shape), mask)
    flat = lanes.pick(pointers)
    if predecessor := frame.run.predecessor:
        predecessor.check(frame.run, frame.programs, op, flat, formats.stored(kind.element).itemsize)
    return flat, lanes


def is_shared(run: Run, op: Op) -> bool:
    return not run.shared.isdisjoint(op.operands[0].sources)


def read(frame: Frame, op: Op, pointers: Array, mask: Array | None, other: Array | None, kind: Type) -> Array:
    run, dtype = frame.run, formats.stored(kind.element)
    flat, lanes = active(frame, op, pointers, mask, kind)
    # Lanes that stray beyond the storage read NaN, or 0 as integers: a wild index would only cause more faults.
    raw = np.full(flat.size, 0 if kind.element[0] in "ip" else -1, f"i{dtype.itemsize}").view(dtype)
    for number, indices, kept in locate(run, op, flat, dtype.itemsize):
        raw[kept] = run.memory.regions[number].array(dtype).take(indices)
        if is_shared(run, op):
            run.remember(Touch(op, number, run.phase, indices, dtype.itemsize, lanes, kept))
    values = formats.decode(raw, kind.element)
    if kind.element == "ptr":
        values = run.memory.adopt(values)
    if lanes.mask is None:
        return values.reshape(lanes.shape)
    result = np.zeros(lanes.shape, values.dtype)
    result[lanes.mask] = values
    if other is None:
        if run.sanitize:
            run.note(f"a masked load has no `other` ({op.where}): its masked lanes are 0 today, but undefined")
    elif other.size > 1 or unsigned(other).item():
        return np.where(lanes.mask, result, other)
    return result


def write(frame: Frame, op: Op, pointers: Array, values: Array, mask: Array | None, kind: Type) -> None:
    run = frame.run
    flat, lanes = active(frame, op, pointers, mask, kind)
    values = lanes.pick(address(values) if kind.element == "ptr" else values)
    bits = unsigned(formats.encode(values, kind.element))
    for number, indices, kept in locate(run, op, flat, bits.itemsize):
        region, new = run.memory.regions[number], bits[kept]
        array = region.array(bits.dtype)
        if is_shared(run, op):
            run.remember(
                Touch(op, number, run.phase, indices, bits.itemsize, lanes, kept, new, array.take(indices) != new)
            )
        array[indices] = new
        run.memory.version += 1
        if run.sanitize and not run.partial and (array.take(indices) != new).any():
            _report_duplicates(run, op, region, indices, new, lanes.owners()[kept])


def _report_duplicates(run: Run, op: Op, region: Region, indices: Array, bits: Array, owners: Array) -> None:
    order = np.lexsort((owners, indices))
    indices, bits, owners = indices[order], bits[order], owners[order]
    if ((indices[1:] == indices[:-1]) & (owners[1:] == owners[:-1]) & (bits[1:] != bits[:-1])).any():
        message = f"lanes of one store write different values to the same element of {region.name}"
        run.report(op, Failure(Symptom.DUPLICATE_ADDRESSES, message, op.where))


def _load(op: Op) -> Step:
    operands = iter(op.operands)
    slots = [next(operands).slot if present else None for present in op.integers("operandSegmentSizes")]
    result, kind = op.results[0].slot, op.type

    def load(frame: Frame) -> None:
        pointers, mask, other = (None if slot is None else frame.values[slot] for slot in slots)
        assert pointers is not None
        frame.values[result] = read(frame, op, pointers, mask, other, kind)

    return load


def _store(op: Op) -> Step:
    def store(frame: Frame) -> None:
        pointers, values, *mask = (frame.values[operand.slot] for operand in op.operands)
        write(frame, op, pointers, values, mask[0] if mask else None, op.operands[1].type)

    return store


STEPS: dict[str, Callable[[Op], Step]] = {"tt.load": _load, "tt.store": _store}
