"""A tape in the order of its replay, with the part that each step plays."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from verify.model.outputs import Output
from verify.oracle.tape.graph import Step, Value, steps_behind
from verify.oracle.tape.kinds import Kind


@dataclass(slots=True)
class Role:
    """How a sound implementation may round at one step. `normal_form.py` decides it."""

    rounds_to: torch.dtype | None = None  # a half type that its result may be stored in
    factors: tuple[int, ...] = ()  # the operands that tensor cores may take in a narrower type
    stored: tuple[int, ...] = ()  # those that may have been kept in the half type since an earlier pass
    is_product: bool = False
    is_over_windows: bool = False  # it ends a convolution, however that is spelled
    is_final: bool = False  # nothing but moves lies between it and the results
    is_whole: bool = False  # its operands are whole numbers, and so it is exact
    has_zero_point: bool = False  # a difference of whole numbers that a kernel may multiply out
    terms: int = 1  # of the longest sum in which a kernel may multiply it out
    starts: tuple[tuple[int, Step], ...] = ()  # operands that a contraction may take as the start of its running sum
    is_anew: bool = False  # it repeats another step, and rounds in its own way
    scan: tuple[int, int] | None = None  # a factor of a recurrence: the operand, and the recurrence's length
    rounds_times: int = 1  # it may be taken as a running sum of so many such results, which mostly cancel


@dataclass(slots=True, eq=False)
class Instruction:
    step: Step
    inputs: list[Value]
    role: Role = field(default_factory=Role)
    turn: int = 0
    is_shared: bool = False  # by several readers
    spent: list[Step] = field(default_factory=list)  # those that nothing after it reads
    largest: int = field(init=False)  # the elements of its largest operand or result

    def __post_init__(self) -> None:
        self.largest = max(map(math.prod, [*self.step.shapes, *[value.shape for value in self.inputs]]))


class Program:
    def __init__(self, outputs: Mapping[Output, Value], instructions: list[Instruction] | None = None) -> None:
        if instructions is None:
            instructions = [Instruction(step, step.inputs) for step in steps_behind(outputs.values())]
        self.outputs, self.instructions = outputs, list[Instruction]()
        self.kept: dict[Any, Any] = {}  # what comes out the same in every replay
        readers = dict.fromkeys((value.step for value in outputs.values()), 1)
        for each in reversed(instructions):
            if each.step in readers:
                each.is_shared = readers[each.step] > 1
                for value in each.inputs:
                    if value.step is not None and value.step not in readers:
                        each.spent.append(value.step)
                    readers[value.step] = readers.get(value.step, 0) + 1
                self.instructions.append(each)
        self.instructions.reverse()
        for turn, each in enumerate(self.instructions):
            each.turn = turn
        self.largest = max((each.largest for each in self.instructions), default=0)

    @functools.cached_property
    def leaves(self) -> list[Value]:
        values = (*self.outputs.values(), *(value for each in self.instructions for value in each.inputs))
        return list(dict.fromkeys(value for value in values if value.step is None))

    def seconds(self, device: torch.device) -> float:
        """Nominal, of one witness. It is counted and never timed, so that a busy machine reaches the same verdict."""
        each_step, each_element, each_product = _NOMINAL[device.type]
        steps = [each.step for each in self.instructions]
        elements = sum(each.largest for each in self.instructions if each.step.kind is not Kind.MOVE)
        products = sum(math.prod(step.shapes[0]) * terms_of(step) for step in steps if step.kind is Kind.PRODUCT)
        return len(steps) * each_step + elements * each_element + products * each_product


_NOMINAL = {"cpu": (2e-5, 1e-8, 1e-10), "cuda": (3e-5, 1e-10, 2e-13)}


def terms_of(step: Step) -> int:
    """A bound on the terms in one element of a sum or a product."""
    first, made = step.inputs[0], max(math.prod(step.shapes[0]), 1)
    if step.name == "convolution":
        weight = step.inputs[1]
        return weight.numel // max(step.shapes[0][1], 1)
    if step.name == "convolution_backward":
        _, x, weight = step.inputs
        if step.args[-1][0]:
            return weight.numel // max(x.shape[1], 1)
        return max(each.numel // max(each.shape[1], 1) for each in (first, x))
    if step.kind is Kind.PRODUCT:
        return first.shape[-1]
    if step.kind is Kind.SCAN or step.name == "cumprod":
        return first.shape[step.args[1]] if first.shape else 1
    return max(first.numel // made, 1)
