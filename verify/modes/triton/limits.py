"""What a GPU refuses to launch."""

import math
import operator
import weakref
from typing import Any

from verify.model.failure import Failure
from verify.model.symptoms import Symptom
from verify.modes.device import emulated_card
from verify.modes.observation import KernelFault
from verify.modes.triton import adapter, compiler, formats
from verify.modes.triton.adapter import Call
from verify.modes.triton.ir import Op, Type
from verify.modes.triton.program import Program

_GRID_LIMITS = (2**31 - 1, 65535, 65535)
_MOST_THREADS = 1024
_PADDING = 1024  # the most that aligning a buffer takes
_LOADS = ("tt.load", "tt.descriptor_load")
_shared_bytes: weakref.WeakKeyDictionary[Program, dict[object, int]] = weakref.WeakKeyDictionary()


def _shared_bound(ops: list[Op], stages: int) -> int:
    """More shared memory than a kernel can need."""

    def size(kind: Type) -> int:
        return math.prod(kind.shape) * formats.stored(kind.element).itemsize

    stages = max(stages, *(op.integer("tt.num_stages") for op in ops))
    pipelined = any(op.name in ("tt.dot", "tt.dot_scaled") or "tt.num_stages" in op.attributes for op in ops)
    bound = 0
    for op in ops:
        if op.name == "ttg.local_alloc":
            bound += size(Type(op.type.pointee, op.type.shape)) + _PADDING
        elif op.name == "ttg.convert_layout":
            bound += size(op.type)
        elif op.name == "tt.descriptor_load" or (op.name == "tt.load" and pipelined):
            bound += size(op.type) * stages
        elif op.name in ("tt.dot", "tt.dot_scaled"):
            bound += sum(size(operand.type) for operand in op.operands)
        elif op.name in ("tt.gather", "tt.descriptor_store", "tt.descriptor_reduce", "tt.trans", "tt.histogram"):
            bound += max(size(value.type) for value in (*op.operands, *op.results) if value.type.element[0] != "d")
    # Any block of two or more axes may pass through shared memory on its way to another layout.
    tiles = [op.type for op in ops if op.name in _LOADS and sum(length > 1 for length in op.type.shape) > 1]
    return bound + max(map(size, tiles), default=0)


def warps(call: Call) -> int:
    return int(call.options.get("num_warps") or 4)


def check_resources(call: Call, program: Program) -> None:
    if warps(call).bit_count() != 1:
        raise ValueError("num_warps must be a power of 2")
    if (threads := 32 * warps(call)) > _MOST_THREADS:
        raise adapter.OutOfResources(threads, _MOST_THREADS, "threads")
    known, limit = _shared_bytes.setdefault(program, {}), emulated_card().shared_bytes
    if (stages := call.options.get("num_stages") or 3) not in known:
        known[stages] = _shared_bound(program.ops, stages)
    if known[stages] > limit:
        if (key := str((call.kinds, call.options))) not in known:
            known[key] = int(compiler.on_disk(call, call.shared_bytes, exact=True))
        if known[key] > limit:
            raise adapter.OutOfResources(known[key], limit, "shared memory")


def most_resident(call: Call) -> int:
    """No more programs than this run at a time on the real card. Registers and shared memory may make it fewer."""
    card, threads = emulated_card(), 32 * warps(call)
    return card.multiprocessors * min(card.blocks, card.threads // threads)


def check_cooperative(call: Call, grid: tuple[int, int, int]) -> None:
    if call.options.get("launch_cooperative_grid") and math.prod(grid) > most_resident(call):
        message = (
            f"{call.kernel.__name__}: a cooperative grid must fit the card at once, "
            f"and {math.prod(grid):,} programs are more than its {most_resident(call):,}"
        )
        raise KernelFault(Failure(Symptom.GRID_TOO_LARGE, message, compiler.where(call.kernel)))


def dimensions(kernel: Any, given: Any) -> tuple[int, int, int]:
    try:
        x, y, z = (operator.index(given[axis]) if axis < max(len(given), 1) else 1 for axis in range(3))
    except (TypeError, IndexError):
        message = f"{kernel.__name__}: the grid must be a tuple of integers, not {given!r}"
        raise KernelFault(Failure(Symptom.FAILED_LAUNCH, message, compiler.where(kernel))) from None
    for axis, (length, limit) in enumerate(zip((x, y, z), _GRID_LIMITS, strict=True)):
        if length > limit and min(x, y, z) > 0:
            message = (
                f"{kernel.__name__}: the grid has {length:,} programs along axis {axis}, and the limit is {limit:,}"
            )
            raise KernelFault(Failure(Symptom.GRID_TOO_LARGE, message, compiler.where(kernel)))
    return max(x, 0), max(y, 0), max(z, 0)
