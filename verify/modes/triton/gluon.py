"""What Gluon adds to Triton on Ampere and Hopper: shared memory, mbarriers, TMA, wgmma and warp specialisation.

A kernel that has any of these runs one program at a time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from verify.model.failure import Failure
from verify.model.symptoms import Symptom
from verify.modes.observation import CannotEmulate, KernelFault
from verify.modes.triton import access, descriptors, formats, tensors
from verify.modes.triton.control import Construct
from verify.modes.triton.formats import Array
from verify.modes.triton.ir import Op, Type
from verify.modes.triton.machine import Abandoned, Body, Frame, Running, Step
from verify.modes.triton.shared import Barrier, Buffer, Event, Partition, View

_NOWHERE = np.array([-1])  # the descriptor of a slice that is out of range, which is a fault only if it is used


def _own(frame: Frame) -> Partition:
    assert frame.partition
    return frame.partition


def _stop(frame: Frame, op: Op, symptom: Symptom, message: str) -> Exception:
    return KernelFault(Failure(symptom, message, op.where)) if frame.run.trusts(op) else Abandoned()


def _view(frame: Frame, op: Op, handle: Array) -> View:
    if handle[0] < 0:
        raise _stop(frame, op, Symptom.ILLEGAL_ADDRESS, "an index into shared memory is out of range")
    return _own(frame).program.views[handle[0]]


def _read(frame: Frame, handle: Array, event: Event) -> Array:
    run, own, view = frame.run, _own(frame), _view(frame, event.op, handle)
    if run.sanitize:
        for failure in own.program.read(own, view, event):
            if failure.symptom is not Symptom.MISSING_FENCE or not run.compiled.adds_proxy_fence(event.op):
                run.report(event.op, failure)
    return view.values[None]


def _write(frame: Frame, handle: Array, event: Event, values: Array) -> None:
    own, view = _own(frame), _view(frame, event.op, handle)
    if frame.run.sanitize:
        for failure in own.program.write(own, view, event):
            frame.run.report(event.op, failure)
    view.values[...] = values[0].reshape(view.values.shape) if values.size == view.values.size else values[0]


def _allocate(frame: Frame, op: Op, *values: Array) -> list[Array]:
    """In a loop it is the same memory each time."""
    own = _own(frame)
    handle = own.program.handle((op, own), lambda: View(Buffer(op), lambda whole: whole))
    if values:
        _write(frame, handle, own.event(op), values[0])
    return [handle]


def _picker(op: Op, index: int) -> Callable[[Array], Array]:
    shape = op.type.shape
    if op.name == "ttg.memdesc_index":
        return lambda x: x[index, ...].reshape(shape)
    if op.name == "ttg.memdesc_trans":
        order = op.integers("order")
        return lambda x: x.transpose(order)
    if op.name == "ttg.memdesc_subslice":
        slices = tuple(slice(first, first + size) for first, size in zip(op.integers("offsets"), shape, strict=True))
        return lambda x: x[slices]
    return lambda x: x.reshape(shape)


def _derive(frame: Frame, op: Op, handle: Array, *indices: Array) -> list[Array]:
    source, index = op.operands[0].type, int(indices[0][0]) if indices else 0
    if handle[0] < 0 or not 0 <= index < source.shape[0]:
        return [_NOWHERE]

    def make() -> View:
        parent = _view(frame, op, handle)
        if op.name == "ttg.memdesc_reinterpret" and op.type.pointee == source.pointee:
            if view := parent.reinterpreted(op):
                return view
        elif op.type.pointee == source.pointee:
            view = parent.then(_picker(op, index))
            if np.may_share_memory(view.values, parent.values):
                return view
        raise CannotEmulate(f"this reinterpretation of shared memory ({op.where})")

    return [_own(frame).program.handle((op, int(handle[0]), index), make)]


def _load(frame: Frame, op: Op, handle: Array, *tokens: Array) -> list[Array]:
    return [_read(frame, handle, _own(frame).event(op)).copy()]


def _store(frame: Frame, op: Op, values: Array, handle: Array) -> None:
    _write(frame, handle, _own(frame).event(op), values)


def _barrier(frame: Frame, op: Op, handle: Array) -> Barrier:
    if (barrier := _own(frame).program.barriers.get(_view(frame, op, handle).address)) is None:
        raise _stop(frame, op, Symptom.BARRIER_MISUSE, "an mbarrier is used that is not initialised")
    return barrier


def _initialise(frame: Frame, op: Op, handle: Array) -> None:
    _own(frame).program.barriers[_view(frame, op, handle).address] = Barrier(op.integer("count"), op.integer("count"))


def _invalidate(frame: Frame, op: Op, handle: Array) -> None:
    _own(frame).program.barriers.pop(_view(frame, op, handle).address, None)


def _signal(frame: Frame, op: Op, handle: Array, arrivals: int, size: int) -> None:
    barrier = _barrier(frame, op, handle)
    if arrivals > barrier.pending:
        raise _stop(frame, op, Symptom.BARRIER_MISUSE, f"more arrivals than are due at an mbarrier {barrier}")
    if arrivals and frame.run.sanitize and _own(frame).clock[barrier] < barrier.last_copied:
        message = "an arrival at an mbarrier has no wait for its last phase, whose copy may not have landed"
        frame.run.report(op, Failure(Symptom.BARRIER_MISUSE, message, op.where))
    frame.run.phase += 1
    barrier.signal(_own(frame), arrivals, size)


def _arrive(frame: Frame, op: Op, handle: Array, *wanted: Array) -> None:
    """To expect bytes is to arrive as well."""
    if all(each[0] for each in wanted):
        _signal(frame, op, handle, op.integer("count", 1), op.integer("size"))


def _deadlock(frame: Frame, waits: list[tuple[Op, Barrier]]) -> Exception:
    op, barrier = max(waits, key=lambda wait: (bool(wait[1].size), wait[1].pending < wait[1].expected))
    return _stop(frame, op, Symptom.DEADLOCK, f"the kernel hangs: it waits for an mbarrier {barrier}")


def wait_for_barrier(op: Op) -> Construct:
    predicates = [operand.slot for operand in op.operands[2:] if operand.type.element == "i1"]

    def wait(frame: Frame) -> Running:
        own, (handle, parity) = _own(frame), (frame.values[operand.slot] for operand in op.operands[:2])
        if not all(frame.values[slot][0] for slot in predicates):
            return []
        barrier = _barrier(frame, op, handle)
        awaited = barrier.phase + (barrier.phase % 2 == parity[0] % 2)
        while barrier.phase < awaited:
            if not own.is_specialised:
                raise _deadlock(frame, [(op, barrier)])
            own.waits_at = op, barrier
            yield True
            own.waits_at = None
        own.clock |= barrier.passed
        frame.run.phase += 1
        return []

    return wait


def _tma_load(frame: Frame, op: Op, descriptor: Array, *rest: Array) -> None:
    *offsets, barrier_handle, handle, wanted = rest
    if len(offsets) != len(op.operands[0].type.shape) or "multicast" in op.attributes:
        raise CannotEmulate(f"a TMA load with multicast or in im2col mode ({op.where})")
    if wanted[0]:
        barrier, block = _barrier(frame, op, barrier_handle), descriptors.load(frame, op, offsets)
        _write(frame, handle, Event(op, barrier, barrier.phase + 1), block)
        _signal(frame, op, barrier_handle, 0, -block.size * formats.stored(op.operands[0].type.pointee).itemsize)


def _tma_store(frame: Frame, op: Op, descriptor: Array, *rest: Array) -> None:
    own, (*offsets, handle) = _own(frame), rest
    block = _read(frame, handle, own.queued(op, own.stores))
    own.stores.commit()
    descriptors.store(frame, op, offsets, block.reshape(1, *op.operands[0].type.shape).copy())


def _copy(frame: Frame, op: Op, pointers: Array, handle: Array, *optional: Array) -> None:
    own, target, (mask, other) = _own(frame), op.operands[1].type, (*optional, None, None)[:2]
    kind = Type(target.pointee, target.shape)
    other = np.zeros(1, formats.held(kind.element)) if other is None else other
    _write(frame, handle, own.queued(op, own.copies), access.read(frame, op, pointers, mask, other, kind))


def _commit(frame: Frame, op: Op, *tokens: Array) -> None:
    _own(frame).copies.commit()


def _arrive_after_copies(frame: Frame, op: Op, handle: Array) -> None:
    own = _own(frame)
    _barrier(frame, op, handle).gathered[own.copies] = own.copies.issued
    _signal(frame, op, handle, 32 * own.warps * ("noIncrement" in op.attributes), 0)


def _fence(frame: Frame, op: Op) -> None:
    own = _own(frame)
    own.fences.append((len(own.program.events), own.event(op).time))


def _product(op: Op) -> Callable[..., list[Array]]:
    left, right = (Type(each.type.pointee or each.type.element, each.type.shape) for each in op.operands[:2])
    dot = tensors.dot_of(op, left, right)

    def multiply(frame: Frame, op: Op, a: Array, b: Array, sums: Array, *adds: Array) -> list[Array]:
        own = _own(frame)
        event = own.queued(op, own.products)
        own.products.commit()
        a = _read(frame, a, event) if op.operands[0].type.element == "memdesc" else a
        result = dot(a, _read(frame, b, event), sums if all(each[0] for each in adds) else np.zeros_like(sums))
        if op.attributes.get("isAsync") == "true":
            own.sums.append((result, event))
        else:
            _await_products(frame, op)
        return [result]

    return multiply


def _await_products(frame: Frame, op: Op, *passed: Array) -> list[Array]:
    own = _own(frame)
    own.wait(own.products, op.integer("pendings"))
    own.sums = [(result, event) for result, event in own.sums if not own.knows(event)]
    return list(passed)


def guard(op: Op, accumulators: set[Type]) -> Step | None:
    """Before an operation that may use the sums of a product which has not been waited for."""
    slots = [operand.slot for operand in op.operands if operand.type in accumulators]
    if not slots or op.name.startswith(("ttng.warp_group_dot", "scf.", "tt.call")):
        return None

    def check(frame: Frame) -> None:
        for result, event in _own(frame).sums:
            if any(frame.values[slot] is result for slot in slots):
                message = f"an accumulator is used with no wait for its warpgroup_mma ({event.op.where})"
                frame.run.report(op, Failure(Symptom.ACCUMULATOR_IN_USE, message, op.where))

    return check


def specialise(op: Op, default: Body, workers: list[Body]) -> Construct:
    """Each partition runs until it waits. They start knowing all that came before, and all end together."""
    passed = [*op.operands, *op.regions[1][0].ops[0].operands]  # older Tritons have them on the outer operation

    def run(frame: Frame) -> Running:
        own, state = _own(frame), frame.run
        others = [Partition(own.program, warps, own.release().copy()) for warps in op.integers("partitionNumWarps")]
        arguments = [frame.values[value.slot] for value in passed]
        running = {own: default(frame, [])}
        for partition, body in zip(others, workers, strict=True):
            running[partition] = body(Frame(state, frame.programs, frame.values, partition), arguments)
        for partition in running:
            partition.is_specialised = True
        if state.observation and state.observation.conditions.schedule % 2:
            running = dict(reversed(running.items()))
        results: list[Array] = []
        while running:
            signals, is_idle = own.program.signals, True
            for partition, steps in list(running.items()):
                state.phase += 1
                try:
                    is_idle &= next(steps)
                except StopIteration as finished:
                    results = finished.value if partition is own else results
                    del running[partition]
            is_idle &= signals == own.program.signals
            waits = [partition.waits_at for partition in running if partition.waits_at]
            if len(waits) < len(running):  # one polls global memory, so other programs must run
                yield is_idle
            elif waits and is_idle:
                raise _deadlock(frame, waits)
        own.is_specialised = False
        for partition in others:
            own.clock |= partition.release()
        return results

    return run


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"ttg.local_alloc": _allocate, "ttg.local_load": _load, "ttg.local_store": _store},
    **{f"ttg.memdesc_{name}": _derive for name in ("index", "trans", "subslice", "reshape", "reinterpret")},
    **{"ttng.init_barrier": _initialise, "ttng.inval_barrier": _invalidate},
    **{"ttng.arrive_barrier": _arrive, "ttng.barrier_expect": _arrive, "ttng.fence_async_shared": _fence},
    **{"ttng.async_tma_copy_global_to_local": _tma_load, "ttng.warp_group_dot_wait": _await_products},
    **{"ttng.async_tma_copy_local_to_global": _tma_store, "ttng.async_tma_reduce": _tma_store},
    **{"ttg.async_copy_global_to_local": _copy, "ttg.async_commit_group": _commit},
    "ttng.async_copy_mbarrier_arrive": _arrive_after_copies,
    "ttng.async_tma_store_wait": lambda frame, op: _own(frame).wait(_own(frame).stores, op.integer("pendings")),
    "ttg.async_wait": lambda frame, op, *tokens: _own(frame).wait(_own(frame).copies, op.integer("num")),
    "ttg.local_dealloc": lambda frame, op, handle: None,
}


def _step(op: Op) -> Step:
    function = _product(op) if op.name == "ttng.warp_group_dot" else _FUNCTIONS[op.name]
    tokens = [np.zeros(1, np.int64)] * len(op.results)

    def step(frame: Frame) -> None:
        results = function(frame, op, *(frame.values[operand.slot] for operand in op.operands))
        for result, value in zip(op.results, results or tokens, strict=True):
            frame.values[result.slot] = value

    return step


STEPS: dict[str, Callable[[Op], Step]] = dict.fromkeys((*_FUNCTIONS, "ttng.warp_group_dot"), _step)
