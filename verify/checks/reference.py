"""The reference's side of a case: its results in the tested dtype, and the envelopes around its exact ones."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from verify.cases.case import Case
from verify.checks.subject import Subject, outputs_of
from verify.oracle.chance import Scripted, generator_states, seed_torch
from verify.oracle.envelope import Envelope

Convert = Callable[[torch.Tensor], torch.Tensor]


def gradient_name(argument: str) -> str:
    return f"{argument}.grad"


class Reference:
    def __init__(self, subject: Subject, case: Case, values: Mapping[str, Any]) -> None:
        """Raises whatever the reference raises on these values."""
        self.subject, self.case, self.values = subject, case, values
        self.slots = subject.inputs.slots(case)
        self.draws: torch.Tensor | float | None = None  # stands in for a random reference's uniform numbers
        seed_torch(case.seed)
        before = generator_states()
        outputs, _ = self._call(lambda tensor: tensor, grad=True)
        self.is_random = not all(map(torch.equal, before, generator_states()))
        self.differentiable = [name for name, value in outputs.items() if value.requires_grad]
        self.native = {name: value.detach() for name, value in outputs.items()}

    def _call(self, convert: Convert, grad: bool) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
        copies: dict[str, Any] = {}
        for arg in self.case.args:
            value = self.values[arg.name]
            if arg.same_as:
                value = copies[arg.same_as]
            elif isinstance(value, torch.Tensor):
                # A huge case has no room for copies, and needs none unless the reference writes.
                shared = "huge" in self.case.probes and not any(slot.mutable for slot in self.slots)
                value = convert(value.detach() if shared else value.detach().clone()).requires_grad_(grad and arg.grad)
            copies[arg.name] = value
        leaves = {arg.name: copies[arg.name] for arg in self.case.args if arg.grad and not arg.same_as}
        script = contextlib.nullcontext() if self.draws is None else Scripted(self.draws)
        with torch.set_grad_enabled(not self.case.no_grad), script:
            return outputs_of(self.subject.reference(self.slots, copies), self.slots, copies), leaves

    def forward(self, convert: Convert = lambda tensor: tensor) -> dict[str, torch.Tensor]:
        return {name: value.detach() for name, value in self._call(convert, grad=False)[0].items()}

    def gradients(
        self, upstream: Mapping[str, torch.Tensor], convert: Convert = lambda tensor: tensor
    ) -> dict[str, torch.Tensor]:
        outputs, leaves = self._call(convert, grad=True)
        handed_back = [convert(gradient) for gradient in upstream.values()]
        wanted = list(leaves.values())
        gradients = torch.autograd.grad([outputs[name] for name in upstream], wanted, handed_back, allow_unused=True)
        return {
            gradient_name(name): torch.zeros_like(leaf) if gradient is None else gradient.to_dense()
            for (name, leaf), gradient in zip(leaves.items(), gradients, strict=True)
        }

    def _envelope(self, compute: Callable[[Convert], dict[str, torch.Tensor]], native: Any) -> Envelope:
        dtypes = [value.dtype for value in (*self.values.values(), *self.native.values()) if torch.is_tensor(value)]
        precision = self.subject.precision
        precision = replace(precision, tf32=True) if "tf32" in self.case.probes else precision
        return Envelope(compute, native, dtypes, precision)

    @functools.cached_property
    def envelope(self) -> Envelope:
        return self._envelope(self.forward, self.native if self.draws is None else self.forward())

    def gradient_envelope(self, upstream: Mapping[str, torch.Tensor]) -> Envelope:
        return self._envelope(functools.partial(self.gradients, upstream), self.gradients(upstream))
