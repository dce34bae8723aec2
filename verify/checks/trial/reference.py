"""The reference's side of a case: its results in the tested dtype, and the envelopes around its exact ones."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from verify.checks.trial.subject import Subject, outputs_of, result_of
from verify.model.outputs import Output, Role
from verify.model.plan import Experiment
from verify.oracle.chance import Scripted, generator_states, seed_torch
from verify.oracle.envelope import Compute, Convert, Envelope, Results
from verify.oracle.tape.recorder import Tape
from verify.oracle.witnesses.traced import Trace, trace_of, trace_on

Graph = tuple[Results, dict[str, torch.Tensor]]  # the outputs of a call, and the inputs that want gradients


def _unchanged(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def _gradients(graph: Graph, upstream: Results, convert: Convert) -> Results:
    outputs, leaves = graph
    handed_back = [convert(gradient).to(outputs[output].dtype) for output, gradient in upstream.items()]
    wanted = list(leaves.values())
    gradients = torch.autograd.grad([outputs[each] for each in upstream], wanted, handed_back, allow_unused=True)
    return {
        Output(Role.GRADIENT, name): torch.zeros_like(leaf) if gradient is None else gradient.to_dense()
        for (name, leaf), gradient in zip(leaves.items(), gradients, strict=True)
    }


class Reference:
    def __init__(self, subject: Subject, experiment: Experiment, values: Mapping[str, Any], turn: int = 0) -> None:
        """Raises whatever the reference raises on these values. `turn` is added to the case's seed."""
        self.subject, self.case, self.plan = subject, experiment.case, experiment.plan
        self._seed = self.case.seed + turn
        self.values = subject.reference.with_own_weights(values) if self.plan.own_weights else values
        self.slots = subject.inputs.slots(self.case)
        self.draws: torch.Tensor | float | None = None  # stands in for a random reference's uniform numbers
        seed_torch(self._seed)
        before, tape = generator_states(), Tape()
        with contextlib.nullcontext() if self.plan.accesses_only else tape.recording():
            outputs, leaves, self.result = self._call(tape.given, grad=True)  # the last for the user's own comparison
        self.is_random = not all(map(torch.equal, before, generator_states()))
        self.differentiable = [output for output, x in outputs.items() if x.requires_grad and x.element_size() > 1]
        self.native = {output: value.detach() for output, value in outputs.items()}
        self.trace = trace_on(tape, self.native)
        self._graph: Graph | None = outputs, leaves  # until its backward pass has been added to the tape

    def _call(self, convert: Convert, grad: bool) -> tuple[Results, dict[str, torch.Tensor], Any]:
        # A large case has no room for copies, and needs none unless the reference writes.
        shared = self.plan.large and not any(slot.mutable for slot in self.slots if slot.key is not None)
        written = {slot.name for slot in self.slots if slot.mutable}
        copies: dict[str, Any] = {}
        for arg in self.case.args:
            value = self.values[arg.name]
            if arg.same_as:
                value = copies[arg.same_as]
            elif isinstance(value, torch.Tensor):
                value = convert(value).detach()
                value = value if shared and arg.name not in written else value.clone()
                value.requires_grad_(grad and arg.grad)
            copies[arg.name] = value
        leaves = {arg.name: copies[arg.name] for arg in self.case.args if arg.grad and not arg.same_as}
        script = contextlib.nullcontext() if self.draws is None else Scripted(self.draws)
        with torch.set_grad_enabled(not self.case.no_grad), script:
            result = self.subject.reference(self.slots, copies)
        as_returned = result_of(result, self.slots, copies) if self.subject.compare else None
        return outputs_of(result, self.slots, copies), leaves, as_returned

    def _again(self, convert: Convert, grad: bool, turn: int = 0) -> Graph:
        if self.is_random:
            seed_torch((self._seed + turn) % 2**63)
        return self._call(convert, grad)[:2]

    def forward(self, convert: Convert = _unchanged, turn: int = 0) -> Results:
        return {output: value.detach() for output, value in self._again(convert, False, turn)[0].items()}

    def gradients(self, upstream: Results, convert: Convert = _unchanged) -> Results:
        with torch.enable_grad():
            return _gradients(self._again(convert, grad=True), upstream, convert)

    def _envelope(self, compute: Compute, trace: Trace | None) -> Envelope:
        dtypes = [value.dtype for value in (*self.values.values(), *self.native.values()) if torch.is_tensor(value)]
        precision = self.subject.precision
        return Envelope(compute, trace, dtypes, replace(precision, tf32=precision.tf32 or self.plan.forgive_tf32))

    @functools.cached_property
    def envelope(self) -> Envelope:
        return self._envelope(self.forward, self.trace if self.draws is None else None)

    def gradient_envelope(self, upstream: Results) -> Envelope:
        compute, tape = functools.partial(self.gradients, upstream), self.trace.tape
        forward = self.envelope.trace.tape if "envelope" in vars(self) else tape
        graph, self._graph = self._graph, None
        if graph is None or forward is not tape or self.draws is not None:
            return self._envelope(compute, trace_of(compute, forward.imposed))
        with tape.recording():
            gradients = _gradients(graph, upstream, tape.given)
        return self._envelope(compute, trace_on(tape, gradients))
