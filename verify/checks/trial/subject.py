"""A subject: a kernel, its reference and its inputs, loaded and ready to call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from verify.checks.trial.patches import Patches
from verify.inputs.building import Inputs
from verify.inputs.containers import assembled
from verify.inputs.signature import Slot
from verify.model.case import Case
from verify.model.failure import Failure
from verify.model.outputs import Output, Role
from verify.model.symptoms import Check
from verify.oracle.comparers.base import Precision
from verify.torch_private import named_leaves, pass_for_a_parameter

Carried = tuple[torch.nn.Module, str, torch.Tensor]  # an attribute that a call may replace, such as a hidden state


def arguments_of(slots: Sequence[Slot], values: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return assembled((slot.place, values[slot.name]) for slot in slots)


@dataclass(frozen=True)
class Callee:
    function: Callable[..., Any]
    state: Mapping[str, str] = field(default_factory=dict)  # a module's own name for each slot without a key
    initial: Mapping[str, torch.Tensor] = field(default_factory=dict)  # what the module itself put in those slots
    patches: Patches = field(default_factory=Patches)
    carried: Sequence[Carried] = ()  # each call starts from these
    bound: Mapping[str, torch.Tensor] = field(default_factory=dict)  # parameters that it holds in a list or a closure

    def with_own_weights(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {**values, **{name: own.to(values[name]) for name, own in self.initial.items()}}

    def __call__(self, slots: Sequence[Slot], values: Mapping[str, Any]) -> Any:
        args, kwargs = arguments_of(slots, values)
        for owner, name, tensor in self.carried:
            setattr(owner, name, tensor)
        if isinstance(self.function, torch.nn.Module) and self.state:
            state = {own: values[name] for name, own in self.state.items()}
            for own, _ in self.function.named_parameters():
                if own in state:  # or `self.weight = self.weight.cuda()` would raise
                    pass_for_a_parameter(state[own])
            for name, parameter in self.bound.items():  # it cannot be replaced, so it changes as in `Module.to`
                parameter.requires_grad_(False).data = values[name]
            return torch.func.functional_call(self.function, state, args, kwargs)
        return self.function(*args, **kwargs)


@dataclass(frozen=True)
class Subject:
    kernel: Callee
    reference: Callee
    inputs: Inputs
    precision: Precision = field(default_factory=Precision)
    skip: frozenset[Check] = frozenset()
    is_solution: bool = False
    compare: Callable[..., object] | None = None  # the user's own, in place of the oracle
    deterministic: bool = False
    batch_invariant: str = ""  # an axis
    full_size: "FullSize | None" = None
    swallowed: list[Failure] = field(default_factory=list)  # a compile error that the wrapper has caught

    def for_case(self, case: Case) -> "Subject":
        if self.full_size is None:
            return self
        if self.inputs.signature.overloads[case.form].searched:
            self.full_size.built = None  # its parameters take too much memory to keep
            return self
        self.full_size.built = self.full_size.built or self.full_size.build()
        return self.full_size.built


@dataclass
class FullSize:
    """Modules that were scaled down for the search, as they are stated."""

    build: Callable[[], Subject]
    built: Subject | None = None


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    """A subclass could answer every comparison as it likes."""
    tensor = tensor if type(tensor) is torch.Tensor else torch.Tensor.as_subclass(tensor, torch.Tensor)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def returned(result: Any) -> dict[Output, torch.Tensor]:
    """The numbers in a result, as real tensors. None is left out."""
    outputs = {}
    for name, leaf in named_leaves(result, "out").items():
        if isinstance(leaf, int | float):
            leaf = torch.tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else None)
        if isinstance(leaf, torch.Tensor):
            outputs[Output(Role.RETURNED, name)] = _plain(leaf)
    return outputs


def outputs_of(result: Any, slots: Sequence[Slot], values: Mapping[str, Any]) -> dict[Output, torch.Tensor]:
    """What a call returned, and the arguments that it was meant to write."""
    names = [slot.name for slot in slots if slot.mutable and slot.key is not None]
    return returned(result) | {Output(Role.WRITTEN, n): values[n] for n in names if torch.is_tensor(values[n])}


def result_of(result: Any, slots: Sequence[Slot], values: Mapping[str, Any]) -> Any:
    """What a call returned. If that is nothing, the argument that it wrote, or a tuple of them."""
    written = tuple(outputs_of(None, slots, values).values())
    return result if result is not None else written[0] if len(written) == 1 else written
