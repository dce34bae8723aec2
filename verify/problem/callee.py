"""A kernel or a reference, ready to be called with the values of a case, and what such a call gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from verify.inputs.containers import assembled
from verify.inputs.signature import Slot
from verify.model.outputs import Output, Role
from verify.problem.patches import Patches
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
            result = torch.func.functional_call(self.function, state, args, kwargs)
            for name, own in self.state.items():  # a module may update a buffer by assigning a new tensor to it
                if state[own] is not values[name] and getattr(state[own], "shape", None) == values[name].shape:
                    values[name].detach().copy_(state[own].detach())
            return result
        return self.function(*args, **kwargs)

    def held_apart(self) -> dict[str, torch.Tensor]:
        """The float tensors that a module holds beside those that a case hands to it."""
        if not isinstance(self.function, torch.nn.Module):
            return {}
        held: dict[str, Any] = {**dict(self.function.named_parameters()), **dict(self.function.named_buffers())}
        registries = vars(torch.nn.Module())
        for path, part in self.function.named_modules():
            own = {name: value for name, value in vars(part).items() if name not in registries}
            held |= named_leaves(own, path)
        shared = {id(held.get(own)) for own in self.state.values()}
        tensors = {name: value for name, value in held.items() if torch.is_tensor(value) and id(value) not in shared}
        return {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}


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
    """What a call returned, the arguments that it was meant to write, and a module's buffers."""
    names = [slot.name for slot in slots if slot.mutable]
    return returned(result) | {Output(Role.WRITTEN, n): values[n] for n in names if torch.is_tensor(values[n])}


def result_of(result: Any, slots: Sequence[Slot], values: Mapping[str, Any]) -> Any:
    """What a call returned. If that is nothing, the argument that it wrote, or a tuple of them."""
    written = tuple(outputs_of(None, [slot for slot in slots if slot.key is not None], values).values())
    return result if result is not None else written[0] if len(written) == 1 else written
