"""Spells a tape's composite ops out, so that a softmax and `exp / sum` come to the same kinds of step."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from verify.errors import raise_if_out_of_memory
from verify.oracle.formats import accumulator
from verify.oracle.tape.graph import Step, Value, cast, replaced, steps_behind, tensors_in
from verify.oracle.tape.kinds import Kind, holds_floats
from verify.oracle.tape.recorder import Tape
from verify.oracle.tape.sizes import most_at_once
from verify.oracle.tape.spellings import has_own_spelling, is_attention, spelling_of
from verify.torch_private import Op

Name = TypeVar("Name")
_MOST_SPELLINGS, _MOST_NESTED = 256, 8


@dataclass(frozen=True)
class _Spelling:
    operands: list[Value]
    steps: list[Step]
    results: list[Value]


_spellings: dict[Hashable, _Spelling | None] = {}


def _worked_in(dtype: torch.dtype) -> torch.dtype:
    return accumulator(dtype) if dtype.is_floating_point and dtype.itemsize == 2 else dtype


def _signature(step: Step, device: torch.device) -> Hashable:
    described = replaced((*step.args, *step.kwargs.items()), Value, lambda value: (value.shape, value.dtype))
    return step.op, repr(described), device


def _traced(step: Step, device: torch.device) -> _Spelling | None:
    """On zeros, or on shapes alone where those would take too much."""
    assert isinstance(step.op, Op)
    if (spelled := spelling_of(step.op)) is None:
        return None
    largest = max(math.prod(shape) for shape in (*step.shapes, *(value.shape for value in step.inputs)))
    if is_attention(step.name):
        largest = largest // step.inputs[0].shape[-1] * max(value.shape[-2] for value in step.inputs[:3])
    place = "meta" if largest > most_at_once(device) else device
    blanks = [torch.zeros(value.shape, dtype=_worked_in(value.dtype), device=place) for value in step.inputs]
    tape = Tape()
    operands, (args, kwargs) = [tape.value_of(blank) for blank in blanks], step.bound(blanks)
    try:
        with tape:
            result = spelled(*args, **kwargs)
    except Exception as error:  # torch's decompositions take fewer inputs than the ops that they stand for
        raise_if_out_of_memory(error)
        return None
    if result is NotImplemented or tape.is_blind or tape.draws:
        return None
    results = [tape.value_of(tensor) for tensor in tensors_in(result)]
    steps = steps_behind(results)
    constants = {x for x in (*results, *(x for inner in steps for x in inner.inputs)) if x.step is None} - {*operands}
    if any(value.held is None or value.held.is_meta for value in constants):
        return None
    for value in operands:
        value.held = None
    for inner in steps:
        inner.decision = None
        if "device" in inner.kwargs:
            inner.kwargs = inner.kwargs | {"device": device}
    return _Spelling(operands, steps, results)


def _spelling(step: Step, device: torch.device) -> _Spelling | None:
    if step.kind is Kind.ADD:
        is_plain = step.kwargs.get("alpha", 1) == 1 and step.args[2:] in ((), (1,))
    else:
        is_plain = step.kind is not Kind.OTHER and not has_own_spelling(step.name)
    if is_plain or not step.is_computed or not holds_floats(step.dtype) or not math.prod(step.shapes[0]):
        return None
    if (key := _signature(step, device)) not in _spellings:
        if len(_spellings) >= _MOST_SPELLINGS:
            _spellings.clear()
        _spellings[key] = _traced(step, device)
    return _spellings[key]


class _Copier:
    def __init__(self, device: torch.device, leaves: Mapping[Value, Value], inside: torch.dtype | None = None) -> None:
        self.device, self.leaves, self.inside = device, leaves, inside
        self._results: dict[Step, list[Value]] = {}

    def __call__(self, value: Value) -> Value:
        if value.step is None:
            return self.leaves.get(value, value)
        return self._results[value.step][value.place] if value.step in self._results else value

    def copy(self, steps: list[Step], depth: int = 0) -> None:
        for step in steps:
            inputs = list(map(self, step.inputs))
            new = step if inputs == step.inputs and not self.inside else step.on(inputs, self.inside)
            spelling = _spelling(new, self.device) if depth < _MOST_NESTED else None
            if new is step and not spelling:
                continue
            self._results[step] = [new.result(place) for place in range(len(new.shapes))]
            for place, value in enumerate(self._spelled_out(new, spelling, depth) if spelling else ()):
                if place < len(new.shapes) and value.shape == new.shapes[place]:
                    is_a_statistic = place and "norm" in step.name and not step.name.endswith("backward")
                    self._results[step][place] = value if is_a_statistic else cast(value, new.dtypes[place])

    def _spelled_out(self, step: Step, spelling: _Spelling, depth: int) -> list[Value]:
        operands = zip(spelling.operands, step.inputs, strict=True)
        leaves = {blank: cast(value, blank.dtype) for blank, value in operands}
        inside = torch.float32 if is_attention(step.name) else step.dtype  # its scores are never stored
        inner = _Copier(self.device, leaves, step.inside or inside)
        inner.copy(spelling.steps, depth + 1)
        return list(map(inner, spelling.results))


def lowered(outputs: Mapping[Name, Value], device: torch.device) -> dict[Name, Value]:
    copier = _Copier(device, {})
    copier.copy(steps_behind(outputs.values()))
    return {name: copier(value) for name, value in outputs.items()}


def with_leaves(outputs: Mapping[Name, Value], leaves: Mapping[Value, Value], device: Any) -> dict[Name, Value]:
    """The same tape, on other values."""
    copier = _Copier(device, leaves)
    copier.copy(steps_behind(outputs.values()), _MOST_NESTED)
    return {name: copier(value) for name, value in outputs.items()}
