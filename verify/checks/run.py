"""One watched call of the kernel, and its backward passes."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from verify.cases.case import Case
from verify.cases.layouts import Geometry
from verify.cases.tensors import distinct
from verify.checks.reference import gradient_name
from verify.checks.subject import Subject, outputs_of
from verify.modes import clock
from verify.modes.active import synchronize
from verify.modes.allocations import Allocations
from verify.modes.device import current_mode
from verify.modes.observation import Conditions, Observation, observing
from verify.modes.placement import Placed, Placement, place
from verify.oracle.chance import seed_torch

Upstream = Mapping[str, tuple[torch.Tensor, Geometry]]


@dataclass(frozen=True)
class Setting:
    conditions: Conditions = field(default_factory=Conditions)
    placement: Placement = field(default_factory=Placement)
    device: int | None = None  # a GPU other than the current one
    watched: bool = True  # False leaves the wrapper's allocations alone, as streams and graphs need


class KernelRaised(Exception):
    """Carries an exception out of the kernel, apart from any of our own."""

    def __init__(self, error: BaseException, run: "Run", launched: bool, backward: bool) -> None:
        super().__init__(error)
        self.error, self.run, self.launched, self.backward = error, run, launched, backward


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and first.dtype == second.dtype and torch.equal(bits(first), bits(second))


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """NaN is unequal to itself, and a kernel's stores do not bump a tensor's version, so compare bits."""
    return tensor.detach().view({1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


class Run:
    def __init__(self, subject: Subject, case: Case, values: Mapping[str, Any], setting: Setting) -> None:
        self.subject, self.case, self.setting = subject, case, setting
        self.slots = subject.inputs.slots(case)
        self.observation = Observation(setting.conditions)
        self.allocations = Allocations(self.observation, setting.placement, current_mode() == "gpu")
        self.placed: dict[str, tuple[Placed, torch.Tensor]] = {}  # each with the elements that were put there
        self.args = dict(values)
        for arg in case.tensors:
            if arg.same_as:
                self.args[arg.name] = self.args[arg.same_as]
            else:
                placed = self.hand_over(arg.name, values[arg.name], subject.inputs.geometry(arg))
                self.args[arg.name] = placed.requires_grad_(arg.grad)
        self.leaves = {arg.name: self.args[arg.name] for arg in case.args if arg.grad and not arg.same_as}
        self.forward_faults: int | None = None  # how many of the observed faults came before the first backward pass
        self.live: dict[str, torch.Tensor] = {}  # the outputs themselves
        self.outputs: dict[str, torch.Tensor] = {}  # copies made as the call returned

    @property
    def launched_its_own(self) -> bool:
        """On a GPU an extension's launches go unseen, but the buffers that it makes for them do not."""
        return bool(self.observation.launches) or self.allocations.has_foreign_writer

    def hand_over(self, name: str, elements: torch.Tensor, layout: Geometry) -> torch.Tensor:
        """A tensor for the kernel, in watched memory."""
        device = torch.device("cpu")
        if current_mode() == "gpu":
            device = torch.device("cuda", self.setting.device or torch.cuda.current_device())
        placement = self.setting.placement
        placed = place(layout.shape, layout.strides, layout.offset, elements.dtype, device, placement, spare=True)
        self.placed[name] = placed, elements
        self.refill({name: elements})
        self.observation.arguments.append((name, placed.tensor))
        # The kernel may reshape its tensor in place; ours keeps the geometry.
        return placed.tensor.detach()

    def refill(self, values: Mapping[str, Any]) -> None:
        """Write other elements into the same tensors."""
        for name, (placed, _) in self.placed.items():
            if name in values:
                strides = placed.tensor.stride()
                distinct(placed.tensor, strides).copy_(distinct(values[name], strides))
                self.placed[name] = placed, values[name]

    @contextlib.contextmanager
    def watching(self, backward: bool = False, wait: bool = True) -> Iterator[None]:
        launches = len(self.observation.launches)
        watcher = self.allocations if self.setting.watched else contextlib.nullcontext()
        try:
            with clock.running(), observing(self.observation):
                with watcher:
                    yield
                if wait:
                    synchronize()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise KernelRaised(error, self, len(self.observation.launches) > launches, backward) from None

    def forward(self, seed: int | None = 0, wait: bool = True) -> dict[str, torch.Tensor]:
        """`seed` is added to the case's; None leaves torch's generators as they are."""
        if seed is not None:
            seed_torch(self.case.seed + seed)
        with torch.set_grad_enabled(not self.case.no_grad), self.watching(wait=wait):
            result = self.subject.kernel(self.slots, self.args)
        self.live = outputs_of(result, self.slots, self.args)
        self.outputs = {name: self._copy(value) for name, value in self.live.items()}
        return self.outputs

    def _copy(self, result: torch.Tensor) -> torch.Tensor:
        """A huge case has no room for one."""
        return result.detach() if "huge" in self.case.probes else result.detach().clone()

    def hand_back(self, upstream: Upstream) -> dict[str, torch.Tensor]:
        return {name: self.hand_over(f"the gradient of {name}", *given) for name, given in upstream.items()}

    def backward(self, handed_back: Mapping[str, torch.Tensor], wait: bool = True) -> dict[str, torch.Tensor | None]:
        if self.forward_faults is None:
            self.forward_faults = len(self.observation.faults)
        outputs, leaves = [self.live[name] for name in handed_back], list(self.leaves.values())
        with self.watching(backward=True, wait=wait):
            found = torch.autograd.grad(outputs, leaves, [*handed_back.values()], retain_graph=True, allow_unused=True)
        return {
            gradient_name(name): None if gradient is None else self._copy(gradient.to_dense())
            for name, gradient in zip(self.leaves, found, strict=True)
        }
