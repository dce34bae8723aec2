"""One watched call of the kernel, and its backward passes."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from verify.inputs.building import distinct
from verify.model.failure import Failure, Held
from verify.model.layouts import Geometry
from verify.model.outputs import Output, Role
from verify.model.plan import Allowance, Experiment, Fit
from verify.model.regimes import NORMAL
from verify.modes import clock
from verify.modes.active import synchronize
from verify.modes.device import current_device
from verify.modes.memory.allocations import Allocations
from verify.modes.memory.dry import LARGEST_CARD
from verify.modes.memory.placement import Placed, Placement, place
from verify.modes.observation import Conditions, Observation, compile_errors, observing
from verify.oracle.chance import seed_torch
from verify.oracle.envelope import Results
from verify.problem.callee import outputs_of, result_of
from verify.problem.problem import Candidate
from verify.torch_private import is_custom_node

Upstream = Mapping[Output, tuple[torch.Tensor, Geometry]]

_PLAIN_FROM = 32  # normal values, of which hardly any kernel makes nothing but zeros


@dataclass(frozen=True)
class Setting:
    conditions: Conditions = field(default_factory=Conditions)
    placement: Placement = field(default_factory=Placement)
    device: int | None = None  # a GPU other than the current one
    watcher: contextlib.AbstractContextManager[Any] | None = None  # in place of the watch on the wrapper's allocations


UNWATCHED = contextlib.nullcontext()  # streams and graphs need torch's own allocations


@dataclass(eq=False)
class KernelRaised(Exception):
    """Carries an exception out of the kernel, apart from any of our own."""

    error: BaseException
    backward: bool
    launched: bool = False  # a kernel had been launched by then
    by_torch: bool = False  # one of torch's own ops raised it
    asked_for: int = 0  # on the stated inputs: the bytes for which there was no memory


class _InPlaceOf(torch.autograd.Function):
    """The memory of a leaf as a tensor that is none, which torch lets a kernel write to."""

    @staticmethod
    def forward(ctx: Any, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.data

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return gradients[0]


def _is_ours(node: Any) -> bool:
    return type(node).__name__.startswith(_InPlaceOf.__name__)


class Run:
    def __init__(
        self, candidate: Candidate, experiment: Experiment, values: Mapping[str, Any], setting: Setting
    ) -> None:
        self.candidate, self.case, self.plan, self.setting = candidate, experiment.case, experiment.plan, setting
        self.inputs, self.device = candidate.problem.inputs, current_device()
        self.slots = self.inputs.slots(self.case)
        self.observation = Observation(setting.conditions)
        self.allocations = Allocations(self.observation.allocations, setting.placement, not self.device.is_emulated)
        self.placed: dict[Held, tuple[Placed, torch.Tensor]] = {}  # each with the elements that were put there
        self.args = self.with_weights(values)
        for arg in self.case.tensors:
            if arg.same_as:
                self.args[arg.name] = self.args[arg.same_as]
            else:
                placed = self._hand_over(Held(arg.name), self.args[arg.name], self.inputs.geometry(arg))
                self.args[arg.name] = placed.requires_grad_(arg.grad)
        self.leaves = {arg.name: self.args[arg.name] for arg in self.case.args if arg.grad and not arg.same_as}
        self.result: Any = None
        self.live: dict[Output, torch.Tensor] = {}  # the outputs themselves
        self.outputs: dict[Output, torch.Tensor] = {}  # copies made as the call returned
        self._forward_failures: int | None = None  # how many the mode had seen before the first backward pass

    def with_weights(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return self.candidate.kernel.with_own_weights(values) if Allowance.OWN_WEIGHTS in self.plan else dict(values)

    @property
    def differentiable(self) -> list[Output]:
        """An argument that was written behind autograd's back is not among them."""
        return [output for output, value in self.live.items() if value.requires_grad and not _is_ours(value.grad_fn)]

    @property
    def has_own_backward(self) -> bool:
        waiting, seen = [output.grad_fn for output in self.live.values()], set()
        while waiting:
            node = waiting.pop()
            if node is None or node in seen or _is_ours(node):
                continue
            if is_custom_node(node):
                return True
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
        return False

    @property
    def launched_its_own(self) -> bool:
        """On a GPU an extension's launches go unseen, but the buffers that it makes for them do not."""
        is_plain = self.case.elements >= _PLAIN_FROM and all(arg.regime == NORMAL for arg in self.case.tensors)
        may_write_zeros = not self.device.is_emulated and not is_plain
        return bool(self.observation.launches) or self.allocations.has_foreign_writer(may_write_zeros)

    @property
    def failures(self) -> list[Failure]:
        """Those that the mode itself saw."""
        seen, count = self.observation.failures, self._forward_failures
        return seen if count is None else [*seen[:count], *(replace(each, backward=True) for each in seen[count:])]

    def _keeps_its_address(self, held: Held) -> bool:
        """A module's weights do not move between real calls, and a CUDA graph that it has captured counts on that."""
        is_as_called = self.plan.stated and Allowance.OWN_WEIGHTS in self.plan
        return is_as_called and held.argument in self.candidate.kernel.initial

    def _hand_over(self, held: Held, elements: torch.Tensor, layout: Geometry) -> torch.Tensor:
        """A tensor for the kernel, in watched memory."""
        if self.plan.fit is Fit.DRY:
            self.observation.arguments.append((held.argument, elements))
            return elements.detach()
        device = torch.device("cpu")
        if not self.device.is_emulated:
            index = self.setting.device
            device = torch.device("cuda", torch.cuda.current_device() if index is None else index)
        placement = self.setting.placement
        key = held, layout, elements.dtype, device
        memory = self.candidate.weight_memory if self._keeps_its_address(held) else {}
        if key not in memory:
            memory[key] = place(
                layout.shape, layout.strides, layout.offset, elements.dtype, device, placement, spare=True
            )
        elif (margins := memory[key].surroundings) is not None:
            margins.fill_(memory[key].poison)
        placed = memory[key]
        self._fill(held, placed, elements)
        label = f"the gradient of {held.gradient_of.name}" if held.gradient_of else held.argument
        self.observation.arguments.append((label, placed.tensor))
        # The kernel may reshape its tensor in place; ours keeps the geometry.
        return placed.tensor.detach()

    def _fill(self, held: Held, placed: Placed, elements: torch.Tensor) -> None:
        strides = placed.tensor.stride()
        distinct(placed.tensor, strides).copy_(distinct(elements, strides))
        self.placed[held] = placed, elements

    def refill(self, values: Mapping[str, Any], but_for: Collection[str] = ()) -> None:
        """Write other elements into the same arguments."""
        self.write(self.with_weights(values), but_for)

    def write(self, values: Mapping[str, Any], but_for: Collection[str] = ()) -> None:
        """As `refill`, once the weights are in `values`. A copy from the host would wait for the GPU."""
        for held, (placed, _) in self.placed.items():
            if held.argument in values and held.argument not in but_for:
                self._fill(held, placed, values[held.argument])

    def refill_upstream(self, upstream: Upstream) -> None:
        for output, (elements, _) in upstream.items():
            held = Held(gradient_of=output)
            self._fill(held, self.placed[held][0], elements)

    @contextlib.contextmanager
    def watching(self, backward: bool = False, wait: bool = True) -> Iterator[None]:
        launches = len(self.observation.launches)
        watcher = self.allocations if self.setting.watcher is None else self.setting.watcher
        compile_errors.clear()
        try:
            with clock.running(), observing(self.observation):
                with self.candidate.kernel.patches.applied(), watcher:
                    yield
                if wait:
                    synchronize()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            launched = len(self.observation.launches) > launches or (not backward and self._has_stored())
            fits_a_card = self.plan.stated and 8 * self.inputs.signature.weight(self.case) < LARGEST_CARD
            asked_for = self.allocations.largest_refused if fits_a_card else 0
            raise KernelRaised(error, backward, launched, error is self.allocations.torch_error, asked_for) from None
        if not backward or compile_errors:
            self._note_a_swallowed_error()

    def _has_stored(self) -> bool:
        """On a GPU that is the one sign of an extension's launch."""
        if self.device.is_emulated or self.setting.watcher is not None:
            return False
        try:
            return self.allocations.shows_a_foreign_store()
        except RuntimeError:  # a launch has left the device unusable
            return True

    def _note_a_swallowed_error(self) -> None:
        """A wrapper may remember that its kernel did not compile, and never try again."""
        self.candidate.swallowed[:] = compile_errors or self.candidate.swallowed
        if compile_errors or not self.launched_its_own:
            self.observation.failures += [replace(failure, swallowed=True) for failure in self.candidate.swallowed]

    def forward(self, seed: int | None = 0, wait: bool = True) -> Results:
        """`seed` is added to the case's; None leaves torch's generators as they are."""
        for slot in self.slots:  # anew for each call, or its graph would pass through that of the last
            if slot.is_written and slot.name in self.leaves:
                self.args[slot.name] = _InPlaceOf.apply(self.leaves[slot.name])
        if seed is not None:
            seed_torch(self.case.seed + seed)
        with torch.set_grad_enabled(not self.case.no_grad), self.watching(wait=wait):
            result = self.candidate.kernel(self.slots, self.args)
        self.result = result_of(result, self.slots, self.args)
        self.live = outputs_of(result, self.slots, self.args)
        self.outputs = {output: self._copy(value) for output, value in self.live.items()}
        return self.outputs

    def _copy(self, result: torch.Tensor) -> torch.Tensor:
        """A large case has no room for one."""
        dense = result.detach().to_dense()
        return dense.clone() if self.plan.fit is Fit.WHOLE else dense

    def hand_back(self, upstream: Upstream) -> Results:
        return {output: self._hand_over(Held(gradient_of=output), *given) for output, given in upstream.items()}

    def backward(self, handed_back: Results, wait: bool = True) -> dict[Output, torch.Tensor | None]:
        if self._forward_failures is None:
            self._forward_failures = len(self.observation.failures)
        outputs, leaves = [self.live[output] for output in handed_back], list(self.leaves.values())
        with self.watching(backward=True, wait=wait):
            found = torch.autograd.grad(outputs, leaves, [*handed_back.values()], retain_graph=True, allow_unused=True)
        return {
            Output(Role.GRADIENT, name): None if gradient is None else self._copy(gradient)
            for name, gradient in zip(self.leaves, found, strict=True)
            if gradient is not None or self._claims_a_gradient(name)
        }

    def _claims_a_gradient(self, name: str) -> bool:
        """Then a gradient of None counts as zeros."""
        if (written := Output(Role.WRITTEN, name)) in self.live:  # a cache is updated behind autograd's back
            return written in self.differentiable
        # A module may use a parameter under another name, which is not the one handed in.
        return self.has_own_backward or all(slot.key is not None for slot in self.slots if slot.name == name)
