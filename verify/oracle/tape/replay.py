"""Runs a program. A value that is too large to hold stays lazy, and its readers take it in slices."""

import torch

from verify.model.outputs import Output
from verify.oracle.tape.arithmetic import Arithmetic
from verify.oracle.tape.graph import Step, Value
from verify.oracle.tape.program import Instruction, Program
from verify.oracle.tape.sizes import most_at_once, slice_size
from verify.oracle.tape.slices import Operand, at_full_size
from verify.oracle.tape.storage import write_strided
from verify.torch_private import is_sole_owner

_MOST_KEPT = 2**16  # values


def _on(device: torch.device, value: Value) -> torch.Tensor:
    assert value.held is not None
    if value.held.device != device:
        is_one_number = value.held.numel() > 1 and not any(value.held.stride())
        one = value.held[(0,) * value.held.ndim] if is_one_number else value.held
        value.held = one.to(device).expand(value.shape)
    return value.held


def _ours_to_write(instruction: Instruction, flat: torch.Tensor, program: Program) -> torch.Tensor:
    """A loop that fills a result row by row must not copy all of it each time."""
    before = instruction.inputs[0].step
    is_spare = before is not None and before.op is write_strided and before in instruction.spent
    return flat if is_spare and before not in program.kept and is_sole_owner(flat) else flat.clone()


def _held(instruction: Instruction) -> int:
    return 0 if getattr(instruction.step.op, "is_view", False) else instruction.largest


def replay(program: Program, arithmetic: Arithmetic) -> dict[Output, Operand]:
    device, kept = arithmetic.device, program.kept
    made: dict[Step, list[Operand]] = {}
    is_large, room = program.largest > most_at_once(device), 2 * slice_size(device)

    def operand(value: Value) -> Operand:
        return _on(device, value) if value.step is None else made[value.step][value.place]

    for instruction in program.instructions:
        step = instruction.step
        if (results := kept.get(step)) is None:
            operands = list(map(operand, instruction.inputs))
            if is_large and instruction.largest > most_at_once(device):
                results = at_full_size(instruction, operands, arithmetic)
            else:
                if step.op is write_strided:
                    operands[0] = _ours_to_write(instruction, operands[0], program)  # type: ignore[arg-type]
                results = [*arithmetic.finished(instruction, arithmetic.compute(instruction, operands))]  # type: ignore[arg-type]
            if (
                not step.is_computed
                and room >= 0
                and len(kept) < _MOST_KEPT
                and (room := room - _held(instruction)) >= 0
            ):
                kept[step] = results
        made[step] = results
        for spent in instruction.spent:
            del made[spent]
    return {output: operand(value) for output, value in program.outputs.items()}
