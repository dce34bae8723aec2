"""Gives an `nn.Module` and its reference the same parameters, as further inputs of each case."""

from dataclasses import dataclass, field
from typing import Any

import torch

from verify.cases.dtypes import dtype_name
from verify.cases.signature import Slot
from verify.cases.specs import TensorSpec
from verify.errors import UsageError
from verify.modes.device import device_name


@dataclass(frozen=True)
class SharedState:
    values: dict[str, torch.Tensor] = field(default_factory=dict)
    buffers: frozenset[str] = frozenset()
    kernel_names: dict[str, str] = field(default_factory=dict)
    reference_names: dict[str, str] = field(default_factory=dict)
    incomplete: bool = False  # a module holds tensors that the other lacks, and these keep their dtype

    def slots(self, varying: torch.dtype | None = None) -> list[Slot]:
        """Tensors of dtype `varying` follow the dtype under test; by default, those like the first."""
        varying = varying or next((value.dtype for value in self.values.values() if value.is_floating_point()), None)
        slots = []
        for name, value in self.values.items():
            dtype = None if value.dtype == varying else dtype_name(value.dtype)
            spec = TensorSpec(tuple(map(str, value.shape)), dtype, layouts=("contiguous",), grad=value.requires_grad)
            slots.append(Slot(name, None, spec, mutable=name in self.buffers, given=True))
        return slots


def _tensors(module: Any) -> dict[str, torch.Tensor]:
    if not isinstance(module, torch.nn.Module):
        return {}
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _pairs(ours: dict[str, torch.Tensor], theirs: dict[str, torch.Tensor]) -> dict[str, str]:
    """By name; then by the name's last part; then in order. Shapes must always agree."""
    pairs: dict[str, str] = {}
    for likeness in (str, lambda name: name.rpartition(".")[2], lambda name: ""):
        for name, value in ours.items():
            for other, candidate in theirs.items():
                free = name not in pairs and other not in pairs.values()
                learned = isinstance(value, torch.nn.Parameter) == isinstance(candidate, torch.nn.Parameter)
                if free and likeness(name) == likeness(other) and value.shape == candidate.shape and learned:
                    pairs[name] = other
    return pairs


def _telling(value: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Weights of all ones and biases of all zeros would hide a kernel that ignores them."""
    copy = value.detach().cpu()
    if (
        isinstance(value, torch.nn.Parameter)
        and copy.is_floating_point()
        and copy.numel() > 1
        and copy.min() == copy.max()
    ):
        copy = copy + (torch.rand(copy.shape, generator=generator, dtype=torch.float64) - 0.5).to(copy.dtype)
    return copy.requires_grad_(value.requires_grad)


def share_state(kernel: Any, reference: Any, seeded_alike: bool) -> SharedState:
    ours, theirs = _tensors(kernel), _tensors(reference)
    pairs = _pairs(ours, theirs)
    lacking = [name for name, value in theirs.items() if name not in pairs.values() and value.requires_grad]
    if lacking and ours and not seeded_alike:
        shape = tuple(theirs[lacking[0]].shape)
        raise UsageError(f"the reference's parameter {lacking[0]} {shape} has no counterpart in the kernel's module")
    incomplete = len(pairs) < max(len(ours), len(theirs))
    for module in (kernel, reference) if incomplete else ():
        if isinstance(module, torch.nn.Module):
            module.to(device_name())
    generator = torch.Generator().manual_seed(0)
    return SharedState(
        {f"self.{name}": _telling(ours[name], generator) for name in pairs},
        frozenset(f"self.{name}" for name in pairs if not isinstance(ours[name], torch.nn.Parameter)),
        {f"self.{name}": name for name in pairs},
        {f"self.{name}": other for name, other in pairs.items()},
        incomplete,
    )
