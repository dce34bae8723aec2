"""What a reference shows when it is run: which inputs it writes, through which indices, and what it loops over."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from verify.inputs.building import Inputs
from verify.inputs.kinds import indices
from verify.inputs.kinds.base import WholeNumbers
from verify.inputs.kinds.indices import Indices
from verify.inputs.signature import Slot
from verify.model.case import Case
from verify.modes.device import device_name
from verify.oracle.formats import same_bits
from verify.oracle.open_results import writes_twice
from verify.problem.callee import Callee
from verify.torch_private import Op, OpMode

_SHORT, _LONG = 3, 131
_MOST_OPS, _LEAST_LOOPED = 300, 17  # the oracle runs each op several times, through Python


class _Watching(OpMode):
    ops = 0
    has_written_twice = False

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.ops += not op.is_view
        result = op(*args, **kwargs)
        self.has_written_twice = self.has_written_twice or writes_twice(op, args, kwargs)
        return result


def _small(inputs: Inputs, form: int = 0, /, **sizes: int) -> Case:
    blank = inputs.signature.blank(form)
    return inputs.signature.resolve(blank.with_sizes(dict.fromkeys(blank.sizes, _SHORT) | sizes))


def _watched(inputs: Inputs, reference: Callee, case: Case) -> tuple[_Watching, set[str]] | None:
    """With the names of the arguments that it has changed. None if it raises, which the search will report."""
    try:
        before = inputs.values(inputs.realised(case), device_name())
        after = {name: value.clone() if torch.is_tensor(value) else value for name, value in before.items()}
        with _Watching() as seen:
            reference(inputs.slots(case), after)
    except Exception:
        return None
    return seen, {
        name for name, value in before.items() if torch.is_tensor(value) and not same_bits(value, after[name])
    }


def writes_of(inputs: Inputs, reference: Callee, form: int) -> set[str] | None:
    """The arguments that it changes in a small case of this form. None if it raises."""
    seen = _watched(inputs, reference, _small(inputs, form))
    return seen[1] if seen else None


def _with_slots(inputs: Inputs, changed: Mapping[str, Slot]) -> Inputs:
    (overload,) = inputs.signature.overloads
    slots = tuple(changed.get(slot.name, slot) for slot in overload.slots)
    return replace(inputs, signature=replace(inputs.signature, overloads=(replace(overload, slots=slots),)))


def _written(inputs: Inputs, reference: Callee) -> dict[str, Slot]:
    """In-place and `out=` arguments need no declaring."""
    example = inputs.signature.example
    cases = [_small(inputs), *([example] if example and inputs.signature.weight(example) <= 2**20 else [])]
    names = next((seen[1] for case in cases if (seen := _watched(inputs, reference, case))), set())
    slots = inputs.signature.overloads[0].slots
    return {slot.name: replace(slot, mutable=True) for slot in slots if slot.name in names and slot.key is not None}


def _distinct(inputs: Inputs, reference: Callee) -> dict[str, Slot]:
    """Torch leaves a write through repeated indices open, so indices that are written through get no repeats."""
    slots = [slot for slot in inputs.signature.overloads[0].slots if isinstance(slot.kind, Indices)]

    def unique(slot: Slot) -> Slot:
        assert isinstance(slot.kind, Indices)
        return replace(slot, kind=slot.kind.narrowed(True, slot.kind.rising))

    def collides(repeating: Slot) -> bool:
        others = _with_slots(inputs, {slot.name: unique(slot) for slot in slots if slot is not repeating})
        cases = (_small(others).with_arg(repeating.name, regime=regime) for regime in (indices.CONSTANT, indices.ENDS))
        runs = (_watched(others, reference, others.signature.resolve(case)) for case in cases)
        return any(seen and seen[0].has_written_twice for seen in runs)

    return {slot.name: unique(slot) for slot in slots if slot.kind != unique(slot).kind and collides(slot)}


def _looped(inputs: Inputs, reference: Callee) -> Iterator[tuple[str, int]]:
    signature, short = inputs.signature, _small(inputs)
    base = _watched(inputs, reference, short)
    if not base:
        return
    for name, size in short.axes:
        long = _small(inputs, **{name: _LONG})
        if (
            base
            and long.elements <= 2**22
            and (seen := _watched(inputs, reference, long))
            and seen[0].ops > base[0].ops + 2
        ):
            most = _MOST_OPS * (long.sizes[name] - size) // (seen[0].ops - base[0].ops)
            yield name, max(most, _LEAST_LOOPED, signature.example.sizes[name] if signature.example else 0)


def with_loops_limited(inputs: Inputs, reference: Callee) -> Inputs:
    return replace(inputs, signature=replace(inputs.signature, looped=dict(_looped(inputs, reference))))


def with_what_the_reference_shows(inputs: Inputs, reference: Callee) -> Inputs:
    """For a signature of one overload."""
    slots = inputs.signature.overloads[0].slots
    inputs = _with_slots(inputs, _distinct(inputs, reference))
    if not any(slot.mutable for slot in slots if slot.key is not None):
        inputs = _with_slots(inputs, _written(inputs, reference))
    is_ragged = inputs.signature.is_built or any(isinstance(slot.kind, WholeNumbers) for slot in slots)
    signature = replace(inputs.signature, looped=dict(_looped(inputs, reference)) if is_ragged else {})
    return replace(
        inputs, signature=replace(signature, example=signature.example and signature.resolve(signature.example))
    )
