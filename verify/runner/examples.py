"""Inputs that hold example tensors: the first case as given, and a signature inferred around it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from verify.cases.case import Argument, Case
from verify.cases.describe import argument_names, describe, entries, plain_values
from verify.cases.dtypes import FLOATS, dtype_name
from verify.cases.infer import infer
from verify.cases.patterns import Patterned, impose
from verify.cases.probing import weight_of
from verify.cases.regimes import GIVEN
from verify.cases.signature import Slot
from verify.cases.specs import Choice, Form, IndexSpec, SizeOf, TensorSpec
from verify.cases.spelling import spell
from verify.cases.tensors import Inputs
from verify.checks.subject import Callee
from verify.errors import UsageError
from verify.runner.modules import SharedState
from verify.runner.target import Options


@dataclass(frozen=True)
class _PatternedInputs(Inputs):
    def values(self, case: Case, device: str = "cpu") -> dict[str, Any]:
        made = super().values(case, device)
        for slot, arg in zip(self.slots(case), case.args, strict=True):
            if arg.same_as:
                made[arg.name] = made[arg.same_as]
            elif isinstance(slot.spec, Patterned) and (arg.regime != GIVEN or self.given[arg.name].is_meta):
                made[arg.name] = impose(slot.spec.patterns, made[arg.name])
        return made


def from_examples(
    form: Form,
    functions: Sequence[Callable[..., Any]],
    reference: Callee,
    state: SharedState,
    options: Options,
    own_dtype_only: bool,
) -> Inputs:
    names, written = argument_names(form, *functions), entries(form)
    if any(isinstance(entry, TensorSpec | IndexSpec | SizeOf) for entry in written.values()):
        raise UsageError("give every tensor as an example, or every tensor as a shape, not some of each")
    # Beside example tensors a string is an argument like any other, as in cross_entropy(x, y, reduction="sum").
    values = {names[key]: plain_values(names[key], entry)[0] for key, entry in written.items()}
    examples = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    slots = [Slot(names[key], key, Choice(())) for key in written]
    call_reference = functools.partial(reference, slots)
    inferred = infer(call_reference, values | state.values, state.values, state.remembered, options.fixed_shapes)

    specs = {key: inferred.specs.get(names[key], entry) for key, entry in written.items()}
    args = tuple(spec for key, spec in specs.items() if isinstance(key, int))
    form = Form(args, {key: specs[key] for key in form.kwargs}, form.mutates, {**inferred.ranges, **form.sizes})
    text = spell(form)
    plain = {key: Choice((spec,)) if isinstance(spec, str) else spec for key, spec in specs.items()}
    form = replace(form, args=tuple(plain[key] for key in range(len(args))), kwargs={k: plain[k] for k in form.kwargs})

    own = next((x.dtype for x in (*examples.values(), *state.values.values()) if x.is_floating_point()), None)
    first = "float32" if own is None else dtype_name(own)
    dtypes = options.dtypes or ((first,) if own is None or own_dtype_only else FLOATS)
    inputs = describe([form], dtypes, functions, state.slots(own), examples | state.values)
    call = inputs.signature.calls[0]
    call = replace(call, slots=tuple(replace(s, given=s.given or s.name in inferred.given) for s in call.slots))
    stated = Case(
        0,
        first if first in dtypes else dtypes[0],
        tuple(inferred.stated.items()),
        tuple(
            Argument(slot.name, tuple(examples[slot.name].shape), layout=GIVEN, regime=GIVEN, grad=True)
            if slot.name in examples
            else Argument(slot.name, grad=True)
            for slot in call.slots
        ),
        probes=("whole",),
    )
    weight = weight_of(call_reference, values | state.values)
    signature = replace(inputs.signature, calls=(call,), example=stated, inferred=text, example_weight=weight)
    return _PatternedInputs(replace(signature, example=signature.resolve(stated)), inputs.choices, inputs.given)
