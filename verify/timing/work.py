"""What is timed: one pass of one case, and calls of it on copies of their own."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from verify.inputs.building import Inputs, distinct
from verify.inputs.kinds.choice import Choice
from verify.inputs.kinds.tensor import AnyValues
from verify.inputs.signature import Overload, Signature, Slot
from verify.model.case import Argument, Case
from verify.model.dtypes import FLOATS
from verify.model.layouts import Geometry
from verify.model.outputs import Output, Role
from verify.model.regimes import GIVEN, NORMAL
from verify.modes.active import running_kernels
from verify.modes.device import device_name
from verify.oracle.formats import same_bits
from verify.problem.callee import Callee, arguments_of, outputs_of
from verify.problem.patches import Patches
from verify.problem.problem import Candidate, Problem
from verify.timing.job import Untimed

Results = dict[Output, torch.Tensor]


@dataclass(frozen=True, eq=False)
class Work:
    candidate: Candidate
    case: Case
    values: Mapping[str, Any]  # tensors have their final layout, and are never handed to a kernel
    backward: bool = False
    flops: int | None = None  # None: count those of the reference
    upstream: Results = field(default_factory=dict)

    @property
    def slots(self) -> tuple[Slot, ...]:
        return self.candidate.problem.inputs.slots(self.case)

    def gradient_for(self, name: Output, output: torch.Tensor) -> torch.Tensor:
        if name not in self.upstream:
            self.upstream[name] = _normal(output.shape, output.dtype, 1000 + len(self.upstream))
        return self.upstream[name]


def _normal(shape: Iterable[int], dtype: torch.dtype, seed: int) -> torch.Tensor:
    generator = torch.Generator(device_name()).manual_seed(seed)
    return torch.randn(tuple(shape), dtype=dtype, device=device_name(), generator=generator)


def _refill(tensor: torch.Tensor, elements: torch.Tensor) -> torch.Tensor:
    distinct(tensor.detach(), tensor.stride()).copy_(distinct(elements.detach(), tensor.stride()))
    return tensor


def _laid_out(elements: torch.Tensor, layout: Geometry | None = None) -> torch.Tensor:
    """A copy, by default with the same strides and alignment."""
    layout = layout or Geometry(tuple(elements.shape), elements.stride(), int(elements.storage_offset()) % 256)
    memory = torch.empty(layout.extent, dtype=elements.dtype, device=elements.device)
    return _refill(memory.as_strided(layout.shape, layout.strides, layout.offset).detach(), elements)


@running_kernels()  # the user's code may make the inputs
def work_of_case(candidate: Candidate, case: Case, backward: bool = False, flops: int | None = None) -> Work:
    inputs = candidate.problem.inputs
    case = inputs.realised(inputs.signature.resolve(case.with_tensors(grad=backward)))
    # Drawing a large tensor on the host takes longer than timing it.
    drawn = {
        arg.name: _normal(arg.shape or (), getattr(torch, arg.dtype), position)
        for position, (slot, arg) in enumerate(zip(inputs.slots(case), case.args, strict=True))
        if isinstance(slot.kind, AnyValues) and not slot.kind.is_bounded
        if arg.regime == NORMAL and arg.dtype in FLOATS
    }
    given = replace(inputs, given={**inputs.given, **drawn})
    values = given.values(case.with_args(lambda arg: arg.name in drawn, regime=GIVEN), device_name())
    values |= {arg.name: _laid_out(values[arg.name], inputs.geometry(arg)) for arg in case.tensors}
    return Work(candidate, case, values, backward, flops)


@running_kernels()
def work_of_call(
    kernel: Callable[..., Any], reference: Callable[..., Any] | None, entries: Mapping[int | str, Any], backward: bool
) -> Work:
    """`entries` holds the arguments by position and keyword. With no reference the kernel stands in for one."""
    names = {key: f"args[{key}]" if isinstance(key, int) else key for key in entries}
    values = {names[key]: value for key, value in entries.items()}
    tensors = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    everything = backward and not any(value.requires_grad for value in tensors.values())

    def argument(name: str, x: Any) -> Argument:
        if name not in tensors:
            return Argument(name)
        return Argument(name, tuple(x.shape), grad=x.requires_grad or (everything and x.is_floating_point()))

    case = Case(0, "", (), tuple(argument(*each) for each in values.items()))

    def work(written: Iterable[str] = ()) -> Work:
        slots = tuple(Slot(name, key, Choice(()), mutable=name in written) for key, name in names.items())
        callee, inputs = Callee(kernel), Inputs(Signature((Overload(slots),), ()))
        candidate = Candidate(Problem(inputs, callee if reference is None else Callee(reference)), callee)
        return Work(candidate, case, values, backward, 0 if reference is None else None)

    probe = TimedCall(plain := work(), plain.candidate.problem.reference)
    probe()
    return work([name for name, value in tensors.items() if not same_bits(value, probe.args[name])])


def _patched(patches: Patches, run: Callable[[], Any]) -> Any:
    with patches.applied():
        return run()


class TimedCall:
    """Calling it runs the timed pass and nothing else."""

    def __init__(self, work: Work, callee: Callee, wrap: Callable[[Any], Any] = lambda function: function) -> None:
        self.work, self.args = work, dict(work.values)
        copies: dict[int, torch.Tensor] = {}  # one tensor passed twice stays one
        for arg in work.case.tensors:
            if id(value := work.values[arg.name]) not in copies:
                copies[id(value)] = _laid_out(value).requires_grad_(arg.grad)
            self.args[arg.name] = copies[id(value)]
        self.tensors = list(copies.values())
        self._sources = [(self.args[arg.name], work.values[arg.name]) for arg in work.case.tensors]
        if callee.state:
            self._run = functools.partial(wrap(callee), work.slots, self.args)
        else:
            positional, keywords = arguments_of(work.slots, self.args)
            self._run = functools.partial(wrap(callee.function), *positional, **keywords)
        if callee.patches:
            self._run = functools.partial(_patched, callee.patches, self._run)
        self.outputs: Results = {}  # of the forward pass, where the backward one is timed
        self.saved: list[torch.Tensor] = []
        self._leaves = {Output(Role.GRADIENT, arg.name): self.args[arg.name] for arg in work.case.args if arg.grad}
        if work.backward:
            self._run_forward()

    def _run_forward(self) -> None:
        def keep(tensor: torch.Tensor) -> torch.Tensor:
            self.saved.append(tensor.detach())
            return self.saved[-1]

        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            self.outputs = outputs_of(self._run(), self.work.slots, self.args)
        live = {name: value for name, value in self.outputs.items() if value.requires_grad}
        if not live or not self._leaves:
            raise Untimed("it has no backward pass")
        gradients = [self.work.gradient_for(name, value) for name, value in live.items()]
        self._sources = [(gradient.clone(), gradient) for gradient in gradients]
        arguments = [*live.values()], [*self._leaves.values()], self.inputs
        self._run = functools.partial(torch.autograd.grad, *arguments, retain_graph=True, allow_unused=True)

    def __call__(self) -> Any:
        return self._run()

    @property
    def inputs(self) -> list[torch.Tensor]:
        """Those of the timed pass: the arguments, or the upstream gradients."""
        return [tensor for tensor, _ in self._sources]

    def refill(self, decoy: bool = False) -> None:
        """A result that is left over from decoy values is wrong for the true ones."""
        for tensor, elements in self._sources:
            if decoy and elements.is_floating_point():
                elements = (elements.float() if elements.itemsize == 1 else elements) * 0.75  # fp8 has no arithmetic
            _refill(tensor, elements)

    def results(self, returned: Any) -> Results:
        if not self.work.backward:
            return {name: value.detach() for name, value in outputs_of(returned, self.work.slots, self.args).items()}
        found = zip(self._leaves.items(), returned, strict=True)
        return {name: torch.zeros_like(leaf) if grad is None else grad.to_dense() for (name, leaf), grad in found}


def bytes_of(tensors: Iterable[torch.Tensor]) -> int:
    """Each tensor counts once, however often it is listed or its elements are repeated."""
    sizes: dict[int, int] = {}
    for tensor in tensors:
        size = distinct(tensor, tensor.stride()).numel() * tensor.element_size()
        sizes[tensor.data_ptr()] = max(size, sizes.get(tensor.data_ptr(), 0))
    return sum(sizes.values())
