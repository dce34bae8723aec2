"""Inputs that hold example tensors: the first case as given, and a signature inferred around it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from hypothesis.strategies import SearchStrategy

from verify.errors import UsageError
from verify.inputs.building import Inputs
from verify.inputs.describe import argument_names, describe, plain_values
from verify.inputs.forms import Form
from verify.inputs.infer.examples import infer
from verify.inputs.infer.probing import sample_of, weight_of
from verify.inputs.kinds.base import Kind
from verify.inputs.kinds.choice import Choice, OneOf, choice
from verify.inputs.kinds.tensor import AnyValues
from verify.inputs.signature import Signature, Slot
from verify.inputs.spelling import spell
from verify.model.case import Argument, Case
from verify.model.dtypes import FLOATS, dtype_name
from verify.model.layouts import Layout
from verify.model.options import Options
from verify.model.regimes import FRESH, GIVEN
from verify.modes.device import current_mode
from verify.oracle.formats import comparable_form
from verify.problem.callee import Callee
from verify.problem.memo import Memo
from verify.problem.modules import SharedState

_LEAST_OF_ONE_SIGN = 16  # elements that are not zero


def stated_argument(name: str, example: Any) -> Argument:
    if not isinstance(example, torch.Tensor):
        return Argument(name, grad=True)
    regime = FRESH if example.is_meta else GIVEN
    return Argument(name, tuple(example.shape), layout=Layout.GIVEN, regime=regime, grad=True)


def from_examples(
    form: Form,
    functions: Sequence[Callable[..., Any]],
    reference: Callee,
    state: SharedState,
    options: Options,
    own_dtype_only: bool,
    memo: Memo,
) -> Inputs:
    names, written = argument_names(form, *functions), form.leaves
    if any(isinstance(entry, Kind) for entry in written.values()):
        raise UsageError("give every tensor as an example, or every tensor as a shape, not some of each")
    # Beside example tensors a string is an argument like any other, as in cross_entropy(x, y, reduction="sum").
    values = {names[key]: plain_values(names[key], entry)[0] for key, entry in written.items()}
    examples = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    slots = [Slot(names[place], place.key, Choice(()), path=place.path) for place in written]
    call_reference = functools.partial(reference, slots)
    everything, fixed = values | state.values, bool(options.fixed_shapes)
    inferred = memo.recall("form", lambda: infer(call_reference, everything, state.values, state.remembered, fixed))

    kinds = {key: inferred.kinds.get(names[key], entry) for key, entry in written.items()}
    form = replace(form, sizes={**inferred.ranges, **form.sizes})
    plain = {
        key: kind if isinstance(kind, Kind | SearchStrategy | OneOf) else choice(kind) for key, kind in kinds.items()
    }
    form = form.with_leaves(plain)

    varying = [x for name, x in examples.items() if getattr(inferred.kinds[name], "dtype", "") is None]
    own = next((x.dtype for x in (*varying, *state.values.values()) if x.is_floating_point()), None)
    first = "float32" if own is None else dtype_name(own)
    dtypes = options.dtypes or ((first,) if own is None or own_dtype_only else FLOATS)
    inputs = describe([form], dtypes, functions, state.slots(own), examples | state.values)
    overload = inputs.signature.overloads[0]
    overload = replace(
        overload, slots=tuple(replace(s, given=s.given or s.name in inferred.given) for s in overload.slots)
    )
    stated = Case(
        0,
        first if first in dtypes else dtypes[0],
        tuple(inferred.stated.items()),
        tuple(stated_argument(slot.name, examples.get(slot.name)) for slot in overload.slots),
    )
    weight = memo.recall(f"weight on {current_mode()}", lambda: weight_of(call_reference, everything))
    signature = replace(
        inputs.signature,
        overloads=(overload,),
        example=stated,
        example_weight=weight,
        frozen=() if fixed else inferred.frozen,
        unasked_gradients=frozenset(name for name, example in examples.items() if not example.requires_grad),
    )
    return replace(inputs, signature=replace(signature, example=signature.resolve(stated)))


def with_its_spelling(inputs: Inputs, form: Form) -> Inputs:
    """With the text that says, in place of the examples in `form`, all that was inferred from them."""
    (overload,) = inputs.signature.overloads
    slots = [slot for slot in overload.slots if slot.key is not None]
    leaves = {slot.place: form.leaves[slot.place] if isinstance(slot.kind, Choice) else slot.kind for slot in slots}
    mutates = tuple(dict.fromkeys(slot.key for slot in slots if slot.mutable and slot.key is not None))
    text = spell(replace(form, sizes=overload.ranges, mutates=form.mutates or mutates), leaves)
    return replace(inputs, signature=replace(inputs.signature, inferred=text))


def _sign_of(example: torch.Tensor) -> int:
    values = comparable_form(sample_of(example).detach())
    if values.is_meta or not values.is_floating_point():
        return 0
    positive, negative = int((values > 0).sum()), int((values < 0).sum())
    if (positive and negative) or positive + negative < _LEAST_OF_ONE_SIGN:
        return 0
    return 1 if positive else -1


def with_signs_kept(inputs: Inputs) -> Inputs:
    """An example that has one sign throughout may have it by construction, as a rate of decay has."""

    def kept(slot: Slot) -> Slot:
        if slot.given or type(slot.kind) is not AnyValues or slot.kind.is_bounded:
            return slot
        return replace(slot, kind=replace(slot.kind, sign=_sign_of(inputs.given[slot.name])))

    (overload,) = inputs.signature.overloads
    overload = replace(overload, slots=tuple(map(kept, overload.slots)))
    return replace(inputs, signature=replace(inputs.signature, overloads=(overload,)))


def kept_signs(signature: Signature) -> dict[str, str]:
    signs = {slot.name: slot.kind.sign for slot in signature.overloads[0].slots if isinstance(slot.kind, AnyValues)}
    return {name: "positive" if sign > 0 else "negative" for name, sign in signs.items() if sign}
