"""Gives an `nn.Module` and its reference the same parameters, as further inputs of each case."""

import functools
import gc
import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from types import CellType, FunctionType
from typing import Any

import torch

from verify.errors import UsageError
from verify.inputs.infer.axes import NAMES_A_TILE
from verify.inputs.kinds.tensor import AnyValues
from verify.inputs.signature import Slot
from verify.model.dtypes import dtype_name
from verify.model.layouts import Layout
from verify.modes.device import device_name
from verify.problem.callee import Carried
from verify.torch_private import tree_leaves


@dataclass(frozen=True)
class SharedState:
    values: dict[str, torch.Tensor] = field(default_factory=dict)
    buffers: frozenset[str] = frozenset()
    counters: frozenset[str] = frozenset()  # buffers that nothing reads
    unvaried: dict[str, torch.Tensor] = field(default_factory=dict)  # the constants that `values` varies
    unmatched: dict[str, torch.Tensor] = field(default_factory=dict)  # the reference's buffers with no counterpart
    kernel_names: dict[str, str] = field(default_factory=dict)
    reference_names: dict[str, str] = field(default_factory=dict)
    incomplete: bool = False  # a module holds tensors that the other lacks, and these keep their dtype
    remembered: frozenset[int] = frozenset()  # numbers that a module holds, and that no parameter's shape explains
    # For modules that were built from one seed: the values that each had, by slot.
    kernel_initial: dict[str, torch.Tensor] = field(default_factory=dict)
    reference_initial: dict[str, torch.Tensor] = field(default_factory=dict)
    # Parameters that a module also holds in a list or a closure, by slot.
    kernel_bound: dict[str, torch.Tensor] = field(default_factory=dict)
    reference_bound: dict[str, torch.Tensor] = field(default_factory=dict)

    def slots(self, varying: torch.dtype | None = None) -> list[Slot]:
        """Tensors of dtype `varying` follow the dtype under test; by default, those like the first."""
        varying = varying or next((value.dtype for value in self.values.values() if value.is_floating_point()), None)
        slots = []
        for name, value in self.values.items():
            dtype = None if value.dtype == varying else dtype_name(value.dtype)
            # A bound parameter takes on a case's values, but its gradient does not flow back to them.
            grad = value.requires_grad and name not in self.kernel_bound | self.reference_bound
            kind = AnyValues(tuple(map(str, value.shape)), dtype, layouts=(Layout.CONTIGUOUS,), grad=grad)
            is_compared = name in self.buffers - self.counters
            slots.append(Slot(name, None, kind, mutable=is_compared, overwritten=name in self.counters, given=True))
        return slots


def _tensors(module: Any) -> dict[str, torch.Tensor]:
    if not isinstance(module, torch.nn.Module):
        return {}
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _is_rearranged(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    """As a square weight is that the kernel's module stores transposed or flipped."""
    first, second = (tensor.detach().cpu().flatten().double() for tensor in (ours, theirs))
    return not first.equal(second) and first.sort().values.equal(second.sort().values)


def _pairs(ours: dict[str, torch.Tensor], theirs: dict[str, torch.Tensor]) -> dict[str, str]:
    """By name; then by the name's last part; then by equal values; then in order. Shapes must always agree."""
    likenesses: tuple[Callable[[str, str], bool], ...] = (
        lambda name, other: name == other,
        lambda name, other: name.rpartition(".")[2] == other.rpartition(".")[2] and _same(ours[name], theirs[other]),
        lambda name, other: name.rpartition(".")[2] == other.rpartition(".")[2],
        lambda name, other: _same(ours[name], theirs[other]),
        lambda name, other: True,
    )
    pairs: dict[str, str] = {}
    for alike, (name, value) in itertools.product(likenesses, ours.items()):
        if name not in pairs:
            for other, candidate in theirs.items():
                learned = isinstance(value, torch.nn.Parameter) == isinstance(candidate, torch.nn.Parameter)
                if value.shape == candidate.shape and learned and other not in pairs.values() and alike(name, other):
                    pairs[name] = other
                    break
    return {name: other for name, other in pairs.items() if not _is_rearranged(ours[name], theirs[other])}


def _same(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    return ours.detach().cpu().double().equal(theirs.detach().cpu().double())


def _attributes(module: Any) -> list[tuple[str, Any]]:
    parts = module.modules() if isinstance(module, torch.nn.Module) else ()
    return [(name, value) for part in parts for name, value in vars(part).items() if not isinstance(value, dict)]


def _bound(module: Any, parameters: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Those of the parameters that the module can reach without looking them up by name."""
    parts = module.modules() if isinstance(module, torch.nn.Module) else ()
    own_parts = (part for part in parts if not type(part).__module__.startswith("torch."))  # torch's keep theirs fresh
    registries = vars(torch.nn.Module())
    waiting = [value for part in own_parts for name, value in vars(part).items() if name not in registries]
    seen: set[int] = set()
    while waiting:
        if id(held := waiting.pop()) in seen:
            continue
        seen.add(id(held))
        if isinstance(held, FunctionType):
            waiting += [held.__closure__, held.__defaults__]
        elif isinstance(held, list | tuple | dict | CellType | functools.partial):
            waiting += gc.get_referents(held)
    return {name: value for name, value in parameters.items() if id(value) in seen}


def _numbers(module: Any) -> set[int]:
    """A kernel may be launched with `self.num_features`, though the reference never looks at it."""
    held = tree_leaves([value for name, value in _attributes(module) if not NAMES_A_TILE.search(name)])
    return {value for value in held if type(value) is int and value > 1}


def _usable(ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
    """A module that expects to be loaded leaves whatever was in memory in its parameters."""
    return theirs if isinstance(ours, torch.nn.Parameter) and not ours.detach().abs().lt(1e6).all() else ours


def _is_constant(value: torch.Tensor) -> bool:
    return (
        value.is_floating_point()
        and value.element_size() > 1
        and value.numel() > 0
        and bool(value.min() == value.max())
    )


def _holds_a_float(module: Any) -> bool:
    """Then it may take a single number from there, and not from the tensor that holds it as well."""
    own_parts = (part for part in module.modules() if not type(part).__module__.startswith("torch."))
    return any(type(value) is float for part in own_parts for value in vars(part).values())


def _varied(constants: dict[str, torch.Tensor], buffers: Collection[str]) -> dict[str, torch.Tensor]:
    """Weights of all ones and biases of all zeros would hide a kernel that ignores them."""
    generator, varied = torch.Generator().manual_seed(0), {}
    for name in sorted(constants, key=lambda name: name in buffers or constants[name].numel() == 1):
        value = constants[name]
        step = torch.rand(value.shape, generator=generator, dtype=torch.float64) - 0.5
        if name in buffers or value.numel() == 1:  # it may be a variance or a temperature, which keeps its sign
            step = (step + 1) / 4 * (value.detach().double() if value.any() else 1)
        varied[name] = (value.detach() + step.to(value.dtype)).requires_grad_(value.requires_grad)
    return varied


def _counters(reference: Any) -> set[str]:
    """A batch norm counts its calls, and reads the count only if it has no momentum."""
    parts = reference.named_modules() if isinstance(reference, torch.nn.Module) else ()
    with_momentum = (path for path, part in parts if getattr(part, "momentum", None) is not None)
    return {f"{path}.num_batches_tracked".removeprefix(".") for path in with_momentum}


def share_state(kernel: Any, reference: Any, seeded_alike: bool) -> SharedState:
    ours, theirs = _tensors(kernel), _tensors(reference)
    pairs = _pairs(ours, theirs)
    lacking = [name for name, value in theirs.items() if name not in pairs.values() and value.requires_grad]
    if lacking and ours and not seeded_alike:
        shape = tuple(theirs[lacking[0]].shape)
        raise UsageError(f"the reference's parameter {lacking[0]} {shape} has no counterpart in the kernel's module")
    incomplete = len(pairs) < max(len(ours), len(theirs))
    if incomplete:
        for module in (kernel, reference):
            if isinstance(module, torch.nn.Module):
                module.to(device_name())
        ours, theirs = _tensors(kernel), _tensors(reference)  # moving a buffer replaces it
    kernel_names = {f"self.{name}": name for name in pairs}
    reference_names = {f"self.{name}": other for name, other in pairs.items()}
    kernel_own = {slot: ours[name] for slot, name in kernel_names.items()}
    reference_own = {slot: theirs[name] for slot, name in reference_names.items()}
    values = {slot: _usable(own, reference_own[slot]) for slot, own in kernel_own.items()}
    values = {slot: x.detach().cpu().requires_grad_(x.requires_grad) for slot, x in values.items()}
    buffers = frozenset(slot for slot, own in kernel_own.items() if not isinstance(own, torch.nn.Parameter))
    # A buffer that is left out of the state dict is a part of the formula.
    loadable = reference.state_dict().keys() if pairs else ()
    constants = {slot: x for slot, x in values.items() if reference_names[slot] in loadable and _is_constant(x)}
    if constants and _holds_a_float(kernel):
        constants = {slot: value for slot, value in constants.items() if value.numel() > 1}
    counters = _counters(reference)
    unmatched = theirs.keys() - pairs.values() - counters
    return SharedState(
        values=values | _varied(constants, buffers),
        buffers=buffers,
        counters=frozenset(slot for slot, name in reference_names.items() if name in counters),
        unvaried={slot: value.detach() for slot, value in constants.items()},
        unmatched={f"self.{name}": x for name, x in theirs.items() if name in unmatched and not x.requires_grad},
        kernel_names=kernel_names,
        reference_names=reference_names,
        incomplete=incomplete,
        remembered=frozenset(_numbers(kernel) | _numbers(reference)) - {n for x in values.values() for n in x.shape},
        kernel_initial={slot: own.detach() for slot, own in kernel_own.items() if seeded_alike},
        reference_initial={slot: own.detach() for slot, own in reference_own.items() if seeded_alike},
        kernel_bound=_bound(kernel, kernel_own),
        reference_bound=_bound(reference, reference_own),
    )


def carried_tensors(module: Any, reference: Any) -> list[Carried]:
    """The plain tensors that it holds under the same names as the reference, which the oracle calls far more often."""

    def held(root: Any) -> dict[tuple[str, str], Carried]:
        parts = root.named_modules() if isinstance(root, torch.nn.Module) else ()
        return {
            (path, name): (part, name, x)
            for path, part in parts
            for name, x in vars(part).items()
            if torch.is_tensor(x)
        }

    theirs = held(reference)
    return [carried for place, carried in held(module).items() if place in theirs]
