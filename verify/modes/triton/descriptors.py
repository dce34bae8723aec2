"""Tensor descriptors. One is a row of integers: its pointer, whether it pads with NaN, its shape and strides."""

from collections.abc import Callable

import numpy as np

from verify.model.failure import Failure
from verify.model.symptoms import Symptom
from verify.modes.device import emulated_card
from verify.modes.observation import CannotEmulate
from verify.modes.triton import access, atomics, flow, formats
from verify.modes.triton.arithmetic import EXACT, Function, extreme
from verify.modes.triton.formats import Array
from verify.modes.triton.ir import Op, Type
from verify.modes.triton.machine import Frame, Step

_PAD_WITH_NAN = 2
_PIECE = 16  # bytes that TMA moves at a time
_BITWISE: dict[int, Function] = {6: np.bitwise_and, 7: np.bitwise_or, 8: np.bitwise_xor}
_REDUCTIONS: dict[int, Function] = {1: np.add, 2: np.minimum, 3: np.maximum, **_BITWISE}
_UNSIGNED_REDUCTIONS = {2: EXACT["arith.minui"], 3: EXACT["arith.maxui"]}
_FLOAT_REDUCTIONS = {2: extreme("arith.minnumf"), 3: extreme("arith.maxnumf")}


def _make(op: Op) -> Step:
    rank, size = len(op.type.shape), formats.stored(op.type.pointee).itemsize
    padding = np.array([op.integer("padding") == _PAD_WITH_NAN])

    def make(frame: Frame) -> None:
        base, *layout = (frame.values[operand.slot] for operand in op.operands)
        row = np.stack(np.broadcast_arrays(base, padding, *layout), axis=1)
        if (base % 16).any() or ((row[:, 2 + rank : -1] * size % 16 != 0) & (row[:, 2 : 1 + rank] > 1)).any():
            message = "a tensor descriptor needs its base and its leading strides aligned to 16 bytes"
            frame.run.report(op, Failure(Symptom.MISALIGNED, message, op.where))
        frame.values[op.results[0].slot] = row

    return make


def _has_tma() -> bool:
    """On older cards Triton turns descriptors into plain loads and stores."""
    return emulated_card().arch >= 90


def _check_offsets(frame: Frame, op: Op, offsets: list[Array], size: int) -> None:
    if (odd := offsets[-1][offsets[-1].astype(np.int64) * size % _PIECE != 0]).size:
        message = (
            f"a block of a tensor descriptor starts {int(odd[0]) * size} bytes into its rows; "
            f"TMA needs a multiple of {_PIECE}"
        )
        frame.run.report(op, Failure(Symptom.MISALIGNED, message, op.where))
    if op.name in flow.WRITES and any((offset < 0).any() for offset in offsets):
        message = "a store through a tensor descriptor starts at a negative offset, which TMA takes only for loads"
        frame.run.report(op, Failure(Symptom.ILLEGAL_INSTRUCTION, message, op.where))


def _block(frame: Frame, op: Op, offsets: list[Array]) -> tuple[Array, Array, Type]:
    """The pointers of a block, which of them are reached, and its type."""
    descriptor, described = frame.values[op.operands[0].slot], op.operands[0].type
    rank, size = len(described.shape), formats.stored(described.pointee).itemsize
    column, extents = (-1, *[1] * rank), list(descriptor[:, 2 : 2 + rank].T)
    if _has_tma():
        _check_offsets(frame, op, offsets, size)
        if op.name in flow.WRITES:  # a row that ends inside a piece is written to the end of that piece
            extents[-1] = extents[-1] + -extents[-1] % (_PIECE // size)
    pointers, mask = descriptor[:, 0].reshape(column), np.ones([1] * (rank + 1), bool)
    for axis, (offset, length) in enumerate(zip(offsets, described.shape, strict=True)):
        index = offset.reshape(column) + np.arange(length).reshape(-1, *[1] * (rank - axis - 1))
        pointers = pointers + index * descriptor[:, 2 + rank + axis].reshape(column) * size
        if not (inside := (index >= 0) & (index < extents[axis].reshape(column))).all():
            mask = mask & inside
    return pointers, mask, Type(described.pointee, described.shape)


def load(frame: Frame, op: Op, offsets: list[Array]) -> Array:
    """Through the descriptor that is the operation's first operand."""
    pointers, mask, kind = _block(frame, op, offsets)
    other = np.full(1, np.nan if frame.values[op.operands[0].slot][0, 1] else 0, formats.held(kind.element))
    return access.read(frame, op, pointers, mask, other, kind)


def _reduction(op: Op) -> Function:
    described = op.operands[0].type
    # On a map of signed 64-bit integers these are illegal instructions, and which map Triton makes is not in the IR.
    may_be_illegal = op.integer("kind") in _BITWISE and described.pointee == "i64" and not described.is_unsigned
    if op.integer("kind") not in _REDUCTIONS or (may_be_illegal and _has_tma()):
        raise CannotEmulate(f"this reduction through a tensor descriptor ({op.where})")
    own = _UNSIGNED_REDUCTIONS if described.is_unsigned else {} if described.pointee[0] == "i" else _FLOAT_REDUCTIONS
    return (_REDUCTIONS | own)[op.integer("kind")]


def store(frame: Frame, op: Op, offsets: list[Array], block: Array) -> None:
    """Or reduce, if the operation is an atomic."""
    pointers, mask, kind = _block(frame, op, offsets)
    if op.name in flow.ATOMICS:
        atomics.update(frame, op, _reduction(op), pointers, [block], mask, kind)
    else:
        access.write(frame, op, pointers, block, mask, kind)


def _use(op: Op) -> Step:
    rank = len(op.operands[0].type.shape)

    def use(frame: Frame) -> None:
        _, *rest = (frame.values[operand.slot] for operand in op.operands)
        if op.name == "tt.descriptor_load":
            block = load(frame, op, rest[-rank:])
            frame.values[op.results[0].slot] = block.reshape(len(block), *op.type.shape)
        else:
            store(frame, op, rest[-rank:], rest[0])

    return use


STEPS: dict[str, Callable[[Op], Step]] = {
    "tt.make_tensor_descriptor": _make,
    **dict.fromkeys(("tt.descriptor_load", "tt.descriptor_store", "tt.descriptor_reduce"), _use),
}
