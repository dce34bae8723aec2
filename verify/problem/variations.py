"""Further ways to call a kernel: the optional parameters that it shares with its reference, each changed alone."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from verify.inputs.building import Inputs
from verify.inputs.describe import parameters_of
from verify.inputs.kinds.base import TensorKind
from verify.inputs.kinds.choice import Choice
from verify.inputs.signature import Slot
from verify.problem.callee import Callee
from verify.problem.observed import writes_of

_MOST = 6
_PLAIN = (bool, int, float, str, type(None))


def _shared_defaults(kernel: inspect.Signature, reference: inspect.Signature) -> dict[str, Any]:
    """Of the parameters that both take by one name, with one default."""

    def defaults(declared: inspect.Signature) -> dict[str, Any]:
        named = (each for each in declared.parameters.values() if each.kind is not each.POSITIONAL_ONLY)
        return {each.name: each.default for each in named if isinstance(each.default, _PLAIN)}

    theirs = defaults(reference)
    return {name: x for name, x in defaults(kernel).items() if name in theirs and repr(theirs[name]) == repr(x)}


def _changes(slots: dict[str, Slot], defaults: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A value that the user has written for a boolean stands: the kernel may have no other."""
    tensors = [name for name in defaults if name in slots and isinstance(slots[name].kind, TensorKind)]
    yield from ({name: not x} for name, x in defaults.items() if isinstance(x, bool) and name not in slots)
    yield from ({name: None} for name in tensors if defaults[name] is None)
    given = {name: x for name, x in defaults.items() if name in slots and repr(x) not in slots[name].options}
    given = {name: x for name, x in given.items() if not isinstance(x, bool)}
    if given:
        yield given


def _with_overload(inputs: Inputs, change: dict[str, Any]) -> Inputs:
    signature, form = inputs.signature, len(inputs.signature.overloads)
    first = signature.overloads[0]
    slots = {slot.name: slot for slot in first.slots}
    for name, value in change.items():
        slots[name] = Slot(name, slots[name].key if name in slots else name, Choice.among((value,)))
    choices = {(form, name): values for (of, name), values in inputs.choices.items() if of == 0}
    choices |= {(form, name): (value,) for name, value in change.items()}
    overloads = (*signature.overloads, replace(first, slots=tuple(slots.values())))
    return replace(inputs, signature=replace(signature, overloads=overloads), choices={**inputs.choices, **choices})


def with_variations(inputs: Inputs, kernel: Any, reference: Callee) -> Inputs:
    """For a signature of one overload. Only what the reference takes, and writes no further argument for, is added."""
    ours, theirs = parameters_of(kernel), parameters_of(reference.function)
    if ours is None or theirs is None or inputs.signature.is_built or inspect.ismethod(kernel):
        return inputs
    slots = inputs.signature.overloads[0].slots
    in_containers = {slot.name.partition("[")[0] for slot in slots if slot.path}
    defaults = {name: x for name, x in _shared_defaults(ours, theirs).items() if name not in in_containers}
    written, tried = {slot.name for slot in slots if slot.is_written}, []
    for change in _changes({slot.name: slot for slot in slots}, defaults):
        if change in tried or len(inputs.signature.overloads) > _MOST or written & change.keys():
            continue
        tried.append(change)
        varied = _with_overload(inputs, change)
        changed = writes_of(varied, reference, len(inputs.signature.overloads))
        if changed is not None and changed <= written:
            inputs = varied
    return inputs
