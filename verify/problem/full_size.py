"""Modules that were scaled down for the search keep their stated sizes as one more overload, which is never varied."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from verify.checks.trial.subject import Callee, FullSize, Subject
from verify.inputs.forms import Form
from verify.inputs.kinds.choice import Choice
from verify.inputs.kinds.tensor import AnyValues
from verify.inputs.signature import Overload, Slot
from verify.model.case import Case
from verify.model.dtypes import dtype_name
from verify.model.layouts import Layout
from verify.model.outcome import MOST_EMULATED
from verify.modes.device import current_mode, device_name
from verify.modes.memory.hollow import Hollow
from verify.problem.examples import stated_argument
from verify.problem.modules import carried_tensors


@dataclass(frozen=True)
class StatedModules:
    inputs: Sequence[Any]
    build: Callable[[], tuple[Any, Any]]  # the kernel's and the reference's
    weight: int  # in elements, as `Signature.weight` counts
    changes: tuple[tuple[int, int], ...]  # each stated size, and what the search has in its place


def _fixed(slot: Slot, value: Any) -> Slot:
    if not isinstance(value, torch.Tensor):
        return replace(slot, kind=Choice.among((value,)))
    kind = AnyValues(tuple(map(str, value.shape)), dtype_name(value.dtype), layouts=(Layout.CONTIGUOUS,), grad=False)
    return replace(slot, kind=kind, given=slot.given and not value.is_meta)


def with_full_size(subject: Subject, stated: StatedModules) -> Subject:
    inputs, signature = subject.inputs, subject.inputs.signature
    arguments = (slot for slot in signature.overloads[0].slots if slot.key is not None)
    leaves = Form(tuple(stated.inputs)).leaves
    slots = tuple(_fixed(slot, leaves[slot.place]) for slot in arguments)
    values = {slot.name: leaves[slot.place] for slot in slots}
    case = Case(1, signature.dtypes[0], (), tuple(stated_argument(*each) for each in values.items()))
    overloads = (*signature.overloads, Overload(slots, searched=False))
    signature = replace(signature, overloads=overloads, full_size=case, full_size_weight=stated.weight)
    signature = replace(signature, full_size=signature.resolve(case))
    given = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    choices = {(1, name): (value,) for name, value in values.items() if name not in given}

    def build() -> Subject:
        is_hollow = current_mode() == "cpu" and signature.weight(signature.resolve(case)) > MOST_EMULATED
        with Hollow() if is_hollow else contextlib.nullcontext():
            kernel, reference = (module.to(device_name()) for module in stated.build())
        ours = Callee(kernel, patches=subject.kernel.patches, carried=carried_tensors(kernel, reference))
        theirs = Callee(reference, carried=carried_tensors(reference, reference))
        full = replace(inputs, signature=signature, choices=choices, given=given)
        return replace(subject, kernel=ours, reference=theirs, inputs=full)

    return replace(subject, inputs=replace(inputs, signature=signature, generate=None), full_size=FullSize(build))
