"""Reductions, scans and `tl.map_elementwise`. Their scalar function runs on all lanes at once, each as a program."""

from collections.abc import Callable

import numpy as np

from verify.modes.observation import CannotEmulate
from verify.modes.triton import flow, formats
from verify.modes.triton.arithmetic import EXACT, FLOAT
from verify.modes.triton.formats import Array, full
from verify.modes.triton.ir import Op
from verify.modes.triton.machine import Body, Frame, Step

Combine = Callable[[Frame, list[Array]], list[Array]]


def _plain(op: Op) -> np.ufunc | None:
    """The numpy function that does the same as the region, if there is one."""
    block = op.regions[0][0]
    if len(block.ops) != 2 or len(op.operands) != 1 or set(block.ops[0].operands) != set(block.arguments):
        return None
    name, element = block.ops[0].name, op.type.element
    if element == "i1" or name.startswith("arith.sub") or (name in FLOAT and formats.is_narrow(element)):
        return None
    function = EXACT.get(name) or FLOAT.get(name)
    return function if isinstance(function, np.ufunc) else None


def _on_lanes(op: Op, body: Body) -> Combine:
    if any(inner.name in flow.READS | flow.WRITES for inner in op.walk()):
        raise CannotEmulate(f"a memory access inside a combining function ({op.where})")
    outer = flow.captured(op)

    def apply(frame: Frame, operands: list[Array]) -> list[Array]:
        shape, values = operands[0].shape, frame.values.copy()
        count = operands[0].size
        for slot in outer:
            if len(values[slot]) > 1:
                values[slot] = values[slot].repeat(count // shape[0])
        lanes = Frame(frame.run, np.broadcast_to(frame.programs[:1], count), values)
        try:
            next(body(lanes, [operand.ravel() for operand in operands]))
        except StopIteration as finished:
            return [full(result, (), count).reshape(shape) for result in finished.value]
        raise CannotEmulate(f"waiting inside a combining function ({op.where})")

    return apply


def _tree(frame: Frame, combine: Combine, xs: list[Array]) -> list[Array]:
    """Half against half, as the lanes of a warp are combined."""
    while half := xs[0].shape[-1] // 2:
        xs = combine(frame, [x[..., :half] for x in xs] + [x[..., half:] for x in xs])
    return [x[..., 0] for x in xs]


def _prefixes(frame: Frame, combine: Combine, xs: list[Array]) -> list[Array]:
    distance = 1
    while distance < xs[0].shape[-1]:
        tails = combine(frame, [x[..., :-distance] for x in xs] + [x[..., distance:] for x in xs])
        xs = [np.concatenate([x[..., :distance], tail], axis=-1) for x, tail in zip(xs, tails, strict=True)]
        distance *= 2
    return xs


def build(op: Op, body: Body) -> Step:
    shape, axis = op.operands[0].type.shape, op.integer("axis") + 1
    plain, combine = _plain(op) if op.name != "tt.map_elementwise" else None, _on_lanes(op, body)
    direction = -1 if op.attributes.get("reverse") == "true" else 1
    if op.integer("pack", 1) != 1:
        raise CannotEmulate(f"tl.map_elementwise on packed lanes ({op.where})")

    def compute(frame: Frame) -> list[Array]:
        xs = [frame.values[operand.slot] for operand in op.operands]
        if plain and op.name == "tt.reduce":
            return [plain.reduce(full(xs[0], shape), axis, xs[0].dtype)]
        xs = [full(x, shape, len(frame.programs)) for x in xs]
        if op.name == "tt.map_elementwise":
            return combine(frame, xs)
        xs = [np.moveaxis(x, axis, -1)[..., ::direction] for x in xs]
        if op.name == "tt.reduce":
            return _tree(frame, combine, xs)
        # Floats take the long way: summed one after another they would lose more than on a GPU.
        whole = plain and xs[0].dtype.kind != "f"
        xs = [plain.accumulate(xs[0], -1, xs[0].dtype)] if plain and whole else _prefixes(frame, combine, xs)
        return [np.moveaxis(x[..., ::direction], -1, axis) for x in xs]

    def step(frame: Frame) -> None:
        # Warps share their parts of the result across a barrier.
        frame.run.phase += op.name != "tt.map_elementwise"
        for result, value in zip(op.results, compute(frame), strict=True):
            frame.values[result.slot] = value

    return step
