"""From inputs as a user writes them to a signature."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from hypothesis.errors import HypothesisException
from hypothesis.strategies import SearchStrategy

from verify.cases.drawing import examples_of
from verify.cases.shapes import BATCH
from verify.cases.signature import Call, Signature, Slot, Spec
from verify.cases.specs import Choice, Form, IndexSpec, SizeOf, TensorSpec, tensor
from verify.cases.tensors import Inputs
from verify.errors import UsageError, unknown

_DRAWS_A_STRATEGY = 100


def parameters_of(function: Callable[..., Any]) -> inspect.Signature | None:
    """None for a callable that does not say, as most of torch's do not."""
    owner = getattr(function, "__self__", None)
    try:
        if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
            forward = inspect.signature(owner.forward)
            takes_context = owner.setup_context is torch.autograd.Function.setup_context
            return forward.replace(parameters=list(forward.parameters.values())[takes_context:])
        return inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except (TypeError, ValueError):
        return None


def argument_names(form: Form, *functions: Callable[..., Any]) -> dict[int | str, str]:
    """What to call each position and keyword: as the first function that names them all does."""
    count = len(form.args)
    names = list("xyz"[:count]) if count <= 3 else [f"arg{index}" for index in range(count)]
    for declared in filter(None, map(parameters_of, reversed(functions))):
        positional = [p.name for p in declared.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        if len(positional) >= count:
            names = positional[:count]
    names = [f"arg{index}" if name in form.kwargs else name for index, name in enumerate(names)]
    return {**dict(enumerate(names)), **{key: key for key in form.kwargs}}


def entries(form: Form) -> dict[int | str, Any]:
    return dict([*enumerate(form.args), *form.kwargs.items()])


def _shown(value: Any) -> str:
    text = " ".join(repr(value).split())
    # An address would differ from one process to the next.
    return f"<{getattr(value, '__name__', type(value).__name__)}>" if " at 0x" in text else text


def plain_values(name: str, written: Any) -> tuple[Any, ...]:
    """The values that an input other than a tensor can take."""
    if isinstance(written, Choice):
        return written.values
    if not isinstance(written, SearchStrategy):
        return (written,)
    try:
        # One fixed seed: every worker must hold the same list, since a case names a value by its place.
        return tuple(examples_of(written, _DRAWS_A_STRATEGY, seed=0))
    except HypothesisException as error:
        raise UsageError(f"cannot draw from the strategy for {name}: {error}") from None


def describe(
    forms: Sequence[Form],
    dtypes: Sequence[str],
    functions: Sequence[Callable[..., Any]] = (),
    state: Sequence[Slot] = (),
    given: Mapping[str, torch.Tensor] | None = None,
) -> Inputs:
    """`functions` lend their parameters' names. `state` is a module's parameters and buffers."""
    calls, choices, given = [], {}, dict(given or {})
    for index, form in enumerate(forms):
        names, slots = argument_names(form, *functions), []
        for key in form.mutates:
            if key not in names and key not in names.values():
                raise UsageError(f"mutates names {key!r}, but the arguments are {', '.join(names.values())}")
        for key, written in entries(form).items():
            name = names[key]
            spec: Spec = tensor(written) if isinstance(written, str) else written
            if not isinstance(spec, TensorSpec | IndexSpec | SizeOf):
                choices[index, name] = plain_values(name, written)
                spec = Choice(tuple(map(_shown, choices[index, name])))
            slots.append(Slot(name, key, spec, mutable=key in form.mutates or name in form.mutates))
        calls.append(Call((*slots, *state), form.sizes))
    axes = sorted({name for call in calls for name in (*call.names, *[BATCH] * call.batched)})
    for name in (name for form in forms for name in form.sizes if name not in axes):
        raise unknown("axis in sizes", name, axes)
    return Inputs(Signature(tuple(calls), tuple(dtypes)), choices, given)
