"""A kernel, its reference and its inputs, loaded and ready to call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from verify.cases.signature import Slot
from verify.cases.tensors import Inputs
from verify.oracle.close import tensors_of
from verify.oracle.envelope import Precision


@dataclass(frozen=True)
class Callee:
    function: Callable[..., Any]
    state: Mapping[str, str] = field(default_factory=dict)  # a module's own name for each slot without a key

    def __call__(self, slots: Sequence[Slot], values: Mapping[str, Any]) -> Any:
        args = tuple(values[slot.name] for slot in slots if isinstance(slot.key, int))
        kwargs = {slot.key: values[slot.name] for slot in slots if isinstance(slot.key, str)}
        if isinstance(self.function, torch.nn.Module) and self.state:
            state = {own: values[name] for name, own in self.state.items()}
            return torch.func.functional_call(self.function, state, args, kwargs)
        return self.function(*args, **kwargs)


def outputs_of(result: Any, slots: Sequence[Slot], values: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """What a call returned, and the arguments that it was meant to write."""
    written = {
        f"{slot.name} after the call": values[slot.name] for slot in slots if slot.mutable and slot.key is not None
    }
    return {**tensors_of(result), **{name: value for name, value in written.items() if torch.is_tensor(value)}}


@dataclass(frozen=True)
class Subject:
    kernel: Callee
    reference: Callee
    inputs: Inputs
    precision: Precision = field(default_factory=Precision)
    skip: frozenset[str] = frozenset()
