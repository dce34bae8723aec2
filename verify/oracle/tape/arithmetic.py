"""Carries steps out in float64. Values that no step has rounded keep their dtype until one computes with them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from verify.oracle import selection
from verify.oracle.formats import WIDER, widen
from verify.oracle.tape.graph import Decision, Step, results_of
from verify.oracle.tape.kinds import Kind, holds_floats
from verify.oracle.tape.program import Instruction
from verify.torch_private import Op

Tensors = list[torch.Tensor]
_RESHAPES = ("view", "_unsafe_view")
_OF_MEMORY = ("view_as_complex", "view_as_real")


@dataclass
class Decisions:
    """Those of one replay."""

    imposed: Mapping[Decision, torch.Tensor] = field(default_factory=dict)
    steering: Mapping[Decision, torch.Tensor] = field(default_factory=dict)  # the tape holds only if these fall so
    turn: int = 0  # above 0, ties that are open fall another way in each turn
    picks: dict[Decision, selection.Pick] = field(default_factory=dict)
    dissent: dict[Decision, torch.Tensor] = field(default_factory=dict)  # where it would have steered otherwise

    def _settled(self, decision: Decision, own: torch.Tensor) -> torch.Tensor:
        given = self.imposed.get(decision, self.steering.get(decision, own)).to(own.device)
        if given.shape != own.shape:
            return own
        if decision in self.steering and decision not in self.imposed and not given.equal(own):
            self.dissent[decision] = own
        return given

    def result(self, op: Op, decision: Decision, args: Any, kwargs: dict[str, Any]) -> Any:
        if not decision.is_pick:
            return self._settled(decision, op(*args, **kwargs))
        args = selection.with_nan_greatest(op, args)
        result = op(*args, **kwargs)
        pick = self.picks[decision] = selection.pick_of(op, args, kwargs, result)
        own, only_groups = pick.returned, decision in self.steering and not args[0].is_floating_point()
        if pick.ties_are_open and self.turn and decision not in self.imposed and not only_groups:
            own = selection.in_another_order(op, args, kwargs, pick, self.turn)
        settled = self._settled(decision, own)
        return result if settled is pick.returned else pick.instead(settled, result)


def _wider(setting: Any) -> Any:
    return WIDER.get(setting, setting) if isinstance(setting, torch.dtype) else setting


class Arithmetic:
    def __init__(self, device: torch.device, decisions: Decisions | None = None) -> None:
        self.device, self.decisions = device, decisions or Decisions()

    def compute(self, instruction: Instruction, operands: Tensors, is_a_slice: bool = False) -> Tensors:
        step = instruction.step
        if step.kind is Kind.MOVE:
            return self._moved(step, operands, is_a_slice)
        if step.kind is Kind.BITS:
            as_traced = [x.to(value.dtype).contiguous() for x, value in zip(operands, step.inputs, strict=True)]
            return self.call(step, as_traced, is_wide=False)
        if step.kind is Kind.CAST:
            return [widen(operands[0])]
        if step.kind in (Kind.SCALE, Kind.ADD, Kind.FUNCTION) and not any(holds_floats(x.dtype) for x in operands):
            operands = [operand.double() for operand in operands]
        return self.computed(instruction, list(map(widen, operands)), is_a_slice)

    def computed(self, instruction: Instruction, operands: Tensors, is_a_slice: bool) -> Tensors:
        return self.call(instruction.step, operands, decides=not is_a_slice)

    def finished(self, instruction: Instruction, results: Tensors) -> Tensors:
        """Once a sum that was taken in slices is whole."""
        return results

    def _moved(self, step: Step, operands: Tensors, is_a_slice: bool) -> Tensors:
        if step.name in _RESHAPES:
            return [operands[0].reshape(step.shapes[0])]
        if step.name == "_to_copy" and holds_floats(operands[0].dtype) and step.dtype.is_floating_point:
            return operands
        if step.name in _OF_MEMORY:
            return self.call(step, [widen(operands[0]).resolve_conj().contiguous()])
        if getattr(step.op, "is_view", False):
            return self.call(step, operands, is_wide=False)
        if is_wide := any(x.dtype != value.dtype for x, value in zip(operands, step.inputs, strict=True)):
            operands = list(map(widen, operands))
        return self.call(step, operands, is_wide, decides=not is_a_slice)

    def call(self, step: Step, operands: Tensors, is_wide: bool = True, decides: bool = False) -> Tensors:
        args, kwargs = step.bound(operands)
        if is_wide and (kwargs or len(args) > len(operands)):
            args, kwargs = list(map(_wider, args)), {key: _wider(value) for key, value in kwargs.items()}
        if "device" in kwargs:
            kwargs = kwargs | {"device": self.device} | ({"pin_memory": False} if "pin_memory" in kwargs else {})
        if decides and step.decision and isinstance(step.op, Op):
            return results_of(args, self.decisions.result(step.op, step.decision, args, kwargs))
        return results_of(args, step.op(*args, **kwargs))


class AsTraced(Arithmetic):
    """In the dtypes of the plain run."""

    def compute(self, instruction: Instruction, operands: Tensors, is_a_slice: bool = False) -> Tensors:
        step = instruction.step
        if step.name in (*_RESHAPES, *_OF_MEMORY) or step.kind is Kind.BITS:
            results = super().compute(instruction, operands, is_a_slice)
        else:
            results = self.call(step, operands, is_wide=False, decides=not is_a_slice)
        return [result.to(dtype) for result, dtype in zip(results, step.dtypes, strict=True)]
