"""Modules that were scaled down for the search keep their stated sizes as one more overload, which is never varied."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from verify.inputs.forms import Form
from verify.inputs.kinds.choice import Choice
from verify.inputs.kinds.tensor import AnyValues
from verify.inputs.signature import Overload, Slot
from verify.model.case import Case
from verify.model.dtypes import dtype_name
from verify.model.layouts import Layout
from verify.modes import clock
from verify.modes.device import current_device, device_name
from verify.modes.memory.dry import DryRun
from verify.problem.callee import Callee
from verify.problem.examples import stated_argument
from verify.problem.modules import carried_tensors
from verify.problem.problem import Candidate, FullSize, Problem


@dataclass(frozen=True)
class StatedModules:
    inputs: Sequence[Any]
    build_reference: Callable[[], Any]
    build_kernel: Callable[[], Any]
    buffers: Mapping[str, torch.Tensor]  # the reference's, on the meta device
    weight: int  # in elements, as `Signature.weight` counts
    changes: tuple[tuple[int, int], ...]  # each stated size, and what the search has in its place


def _fixed(slot: Slot, value: Any) -> Slot:
    if not isinstance(value, torch.Tensor):
        return replace(slot, kind=Choice.among((value,)))
    kind = AnyValues(tuple(map(str, value.shape)), dtype_name(value.dtype), layouts=(Layout.CONTIGUOUS,), grad=False)
    return replace(slot, kind=kind, given=slot.given and (slot.key is None or not value.is_meta))


def _built(build: Callable[[], Any], weight: int) -> Any:
    with DryRun() if weight > current_device().most_judged else contextlib.nullcontext():
        with clock.paused("building a module"):
            module = build()
        return module.to(device_name())


def _with_its_buffers(small: Callee, module: Any, names: Collection[str], reference: Any) -> Callee:
    state = {name: small.state[name] for name in names}
    initial = {name: module.get_buffer(own) for name, own in state.items()}
    return Callee(module, state, initial, small.patches, carried_tensors(module, reference))


def with_full_size(candidate: Candidate, stated: StatedModules) -> Candidate:
    """The parameters stay in the modules. The buffers are handed in, so that they can be compared."""
    problem, signature = candidate.problem, candidate.problem.inputs.signature
    leaves, searched = Form(tuple(stated.inputs)).leaves, signature.overloads[0].slots
    values = {slot.name: leaves[slot.place] for slot in searched if slot.key is not None}
    buffers = [slot.name for slot in searched if slot.key is None and slot.mutable]
    values |= {name: stated.buffers[problem.reference.state[name]] for name in buffers}
    slots = tuple(_fixed(slot, values[slot.name]) for slot in searched if slot.name in values)
    case = Case(1, signature.dtypes[0], (), tuple(stated_argument(slot.name, values[slot.name]) for slot in slots))
    overloads = (*signature.overloads, Overload(slots, searched=False))
    signature = replace(signature, overloads=overloads, full_size=case, full_size_weight=stated.weight)
    signature = replace(signature, full_size=signature.resolve(case))
    weight = signature.weight(signature.resolve(case))
    given = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    choices = {(1, name): (value,) for name, value in values.items() if name not in given}

    def build_problem() -> Problem:
        module = _built(stated.build_reference, weight)
        reference = _with_its_buffers(problem.reference, module, buffers, module)
        inputs = replace(problem.inputs, signature=signature, choices=choices, given={**given, **reference.initial})
        return replace(problem, inputs=inputs, reference=reference, unvaried={})

    def build_kernel() -> Callee:
        reference = both.for_case(case).reference.function
        return _with_its_buffers(candidate.kernel, _built(stated.build_kernel, weight), buffers, reference)

    inputs = replace(problem.inputs, signature=signature, generate=None)
    both = replace(problem, inputs=inputs, full_size=FullSize(build_problem))
    return replace(candidate, problem=both, full_size=FullSize(build_kernel))
