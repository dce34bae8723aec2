"""Turns a kernel's IR into closures, once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from verify.model.failure import Failure
from verify.model.symptoms import Symptom
from verify.modes.observation import CannotEmulate, KernelFault
from verify.modes.triton import (
    access,
    arithmetic,
    atomics,
    control,
    descriptors,
    flow,
    gluon,
    hints,
    inline_ptx,
    libdevice,
    reductions,
    scaled_dot,
    tensors,
)
from verify.modes.triton.formats import Array
from verify.modes.triton.ir import Block, Module, Op, place_in_source
from verify.modes.triton.machine import Body, Frame, Running, Step
from verify.modes.triton.memory import address

_BUILDERS = {**arithmetic.BUILDERS, **tensors.BUILDERS, **libdevice.BUILDERS, **scaled_dot.BUILDERS}
_STEPS = {**access.STEPS, **atomics.STEPS, **descriptors.STEPS, **inline_ptx.STEPS, **gluon.STEPS}
_BARRIERS = {"gpu.barrier", "ttg.barrier"}
_FOLDS = {"tt.reduce", "tt.scan", "tt.map_elementwise"}

# Nominal seconds for an operation, and for each of its lanes.
_COSTS = {
    **dict.fromkeys(tensors.VIEWS, (5e-7, 0.0)),
    **dict.fromkeys(flow.READS, (3e-5, 6e-9)),
    **dict.fromkeys(flow.WRITES, (4e-5, 1.5e-8)),
    **dict.fromkeys(("math.erf", "tt.extern_elementwise", "tt.elementwise_inline_asm"), (5e-6, 2e-8)),
    **dict.fromkeys(("math.fma", "arith.truncf", "arith.divsi", "arith.remsi"), (6e-6, 2e-9)),
    **dict.fromkeys(("scf.for", "scf.while", "scf.if"), (8e-6, 0.0)),
}


def _cost(op: Op) -> tuple[float, float]:
    fixed, each = _COSTS.get(op.name, (1.5e-6, 5e-10))
    if op.name in flow.READS | flow.WRITES and not op.name.startswith("tt."):  # Gluon's, by way of shared memory
        return 3 * fixed, 2 * each * math.prod(op.operands[0].type.shape)
    if op.name.startswith("ttg.memdesc"):
        return 3e-6, 0.0
    if op.name == "ttng.warp_group_dot":
        return 1.5e-4, op.lanes * (2e-9 + 8e-11 * op.operands[0].type.shape[-1])
    if op.name in ("tt.dot", "tt.dot_scaled"):
        return 1e-5, op.lanes * (1e-9 + 4e-11 * op.operands[0].type.shape[-1])
    return fixed, each * (math.prod(op.operands[0].type.shape) if op.name in _FOLDS else op.lanes)


def _pure(op: Op) -> Step:
    function, result = _BUILDERS[op.name](op), op.results[0].slot
    slots = [operand.slot for operand in op.operands]
    first, last = (slots[0], slots[-1]) if slots else (0, 0)

    def unary(frame: Frame) -> None:
        frame.values[result] = function(frame.values[first])

    def binary(frame: Frame) -> None:
        values = frame.values
        values[result] = function(values[first], values[last])

    def general(frame: Frame) -> None:
        frame.values[result] = function(*[frame.values[slot] for slot in slots])

    return {1: unary, 2: binary}.get(len(slots), general)


def _program_id(frame: Frame, op: Op) -> list[Array]:
    grid, axis = frame.run.grid, op.integer("axis")
    if grid[axis] == 1:
        return [np.zeros(1, np.int32)]
    return [(frame.programs // math.prod(grid[:axis]) % grid[axis]).astype(np.int32)]


def _assert(frame: Frame, op: Op, condition: Array) -> list[Array]:
    if not condition.all() and frame.run.trusts(op):
        raise KernelFault(Failure(Symptom.DEVICE_ASSERT, f"device-side assertion: {op.text('message')}", op.where))
    return []


def _assume(frame: Frame, op: Op, condition: Array) -> list[Array]:
    if not condition.all() and frame.run.trusts(op):
        frame.run.note(f"tl.assume is false for some inputs ({op.where}); the compiler may do anything there")
    return []


def _barrier(frame: Frame, op: Op) -> list[Array]:
    frame.run.phase += 1
    return []


_OTHERS: dict[str, Callable[..., list[Array]]] = {
    **{"tt.get_program_id": _program_id, "tt.assert": _assert, "llvm.intr.assume": _assume},
    "tt.get_num_programs": lambda frame, op: [np.array([frame.run.grid[op.integer("axis")]], np.int32)],
    **dict.fromkeys(_BARRIERS, _barrier),
    "tt.split": lambda frame, op, x: [x[..., 0], x[..., -1]],
    "tt.ptr_to_int": lambda frame, op, x: [address(x)],
    "tt.int_to_ptr": lambda frame, op, x: [frame.run.memory.adopt(x)],
}


def _other(op: Op) -> Step:
    function = _OTHERS[op.name]

    def step(frame: Frame) -> None:
        results = function(frame, op, *(frame.values[operand.slot] for operand in op.operands))
        for result, value in zip(op.results, results, strict=True):
            frame.values[result.slot] = value

    return step


def _release(slots: list[int]) -> Step:
    def release(frame: Frame) -> None:
        for slot in slots:
            frame.values[slot] = None

    return release


class Program:
    def __init__(self, module: Module, fuse: bool, reads_warps: bool, constants: list[tuple[str, int, bool]]) -> None:
        """`constants` has the file, line and value of each condition that the front end has decided."""
        self.reads_warps = reads_warps
        self.constant_conditions = [(place_in_source(x, line), (x, line), holds) for x, line, holds in constants]
        if fuse:
            flow.fuse_multiply_adds(module)
        flow.trace(module)
        self.module = module
        self.ops = list(module.walk())
        self.parameters = [argument.type for argument in module.entry.regions[0][0].arguments]
        self.written = flow.written(module)
        self.updated = flow.updated(module)
        self.lanes = max(op.lanes for op in self.ops)
        self.makes_descriptors = any(op.name == "tt.make_tensor_descriptor" for op in self.ops)
        self.has_shared_memory = any(op.name in ("ttg.local_alloc", "ttg.warp_specialize") for op in self.ops)
        self._accumulators = {op.type for op in self.ops if op.attributes.get("isAsync") == "true"}
        self.waits = False  # programs may wait for each other, so they cannot run in step
        self.constants: list[Any] = [None] * module.slots
        self.body = self._region(module.entry.regions[0])

    def _region(self, blocks: list[Block]) -> Body:
        return control.region(blocks, [self._block(block) for block in blocks])

    def _block(self, block: Block) -> Body:
        ops = [op for op in block.ops[:-1] if op.name != "tt.print"]
        inputs, outputs = [value.slot for value in block.arguments], [value.slot for value in block.ops[-1].operands]
        # The largest values are let go after their last use, which keeps the rest in the cache.
        uses = {value: value.uses for op in ops if op.name not in tensors.CONSTANTS for value in op.results}
        steps: list[Step] = []
        fixed, each = 3e-6, 0.0
        for op in ops:
            if op.name in tensors.CONSTANTS:
                self.constants[op.results[0].slot] = tensors.constant(op)
                continue
            steps += filter(None, (gluon.guard(op, self._accumulators), self._step(op), hints.check(op)))
            fixed, each = fixed + (cost := _cost(op))[0], each + cost[1]
            dead = []
            for value in (value for inner in op.walk() for value in inner.operands if value in uses):
                uses[value] -= 1
                if not uses[value] and value.type.shape and 4 * math.prod(value.type.shape) >= self.lanes:
                    dead.append(value.slot)
            if dead:
                steps.append(_release(dead))

        def run(frame: Frame, arguments: list[Array]) -> Running:
            values = frame.values
            for slot, argument in zip(inputs, arguments, strict=True):
                values[slot] = argument
            frame.run.cost += fixed + each * len(frame.programs)
            for step in steps:
                if (running := step(frame)) is not None:
                    yield from running
            return [values[slot] for slot in outputs]

        return run

    def _step(self, op: Op) -> Step:
        if op.name in _BUILDERS:
            return _pure(op)
        if op.name in _STEPS:
            return _STEPS[op.name](op)
        if op.name in _OTHERS:
            return _other(op)
        if op.name in _FOLDS:
            return reductions.build(op, self._region(op.regions[0]))
        construct = self._construct(op)

        def step(frame: Frame) -> Running:
            for result, value in zip(op.results, (yield from construct(frame)), strict=True):
                frame.values[result.slot] = value
            return []

        return step

    def _construct(self, op: Op) -> control.Construct:
        if op.name == "ttng.wait_barrier":
            return gluon.wait_for_barrier(op)
        if op.name == "ttg.warp_specialize":
            workers = [self._region(blocks) for blocks in op.regions[1][0].ops[0].regions]
            return gluon.specialise(op, self._region(op.regions[0]), workers)
        bodies = [self._region(blocks) for blocks in op.regions if blocks]
        if op.name == "scf.if":
            return control.conditional(op, bodies)
        if op.name == "scf.for":
            return control.counted_loop(op, bodies[0])
        if op.name == "scf.while":
            polls = flow.polls(op, self.module)
            self.waits |= polls
            return control.open_loop(op, bodies[0], bodies[1], polls)
        if op.name == "tt.call":
            body = self._region(self.module.functions[flow.callee(op)].regions[0])
            return lambda frame: body(
                Frame(frame.run, frame.programs, self.constants.copy(), frame.partition),
                [frame.values[operand.slot] for operand in op.operands],
            )
        raise CannotEmulate(f"the Triton operation {op.name} ({op.where})")
