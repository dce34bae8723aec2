"""The reference's side of a case: its results in the tested dtype, and the envelopes around its exact ones."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from verify.inputs.signature import Slot
from verify.model.outputs import Output, Role
from verify.model.plan import Allowance, Experiment, Question
from verify.oracle.chance import Scripted, generator_states, seed_torch
from verify.oracle.comparers.base import Precision
from verify.oracle.envelope import Compute, Convert, Envelope, Results, is_finite
from verify.oracle.tape.recorder import Tape
from verify.oracle.witnesses.traced import Trace, trace_of, trace_on
from verify.problem.callee import Callee, outputs_of, result_of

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
    def __init__(
        self,
        callee: Callee,
        slots: Sequence[Slot],
        experiment: Experiment,
        values: Mapping[str, Any],
        precision: Precision,
        turn: int,
    ) -> None:
        self.callee, self.slots, self.precision = callee, slots, precision
        self.case, self.plan, self.given = experiment.case, experiment.plan, values
        self._seed = self.case.seed + turn
        self.values = callee.with_own_weights(values) if Allowance.OWN_WEIGHTS in self.plan else values
        self.draws: torch.Tensor | float | None = None  # stands in for a random reference's uniform numbers
        seed_torch(self._seed)
        before, tape = generator_states(), Tape()
        with contextlib.nullcontext() if self.plan.question is Question.ACCESSES else tape.recording():
            outputs, leaves, self.result = self._call(tape.given, grad=True)  # the last for the user's own comparison
        self.is_random = not all(map(torch.equal, before, generator_states()))
        self.differentiable = [output for output, x in outputs.items() if x.requires_grad and x.element_size() > 1]
        self.native = {output: value.detach() for output, value in outputs.items()}
        self.trace = trace_on(tape, self.native)
        self._graph: Graph | None = outputs, leaves  # until its backward pass has been added to the tape

    @property
    def is_finite(self) -> bool:
        return all(is_finite(result) for result in self.native.values() if result.is_floating_point())

    @property
    def follows_the_candidate(self) -> bool:
        """Whether it may be made to draw or to pick as a candidate has."""
        return self.is_random or self.trace.tape.has_picked

    def _call(self, convert: Convert, grad: bool) -> tuple[Results, dict[str, torch.Tensor], Any]:
        # A large case has no room for copies, and needs none unless the reference writes.
        shared = self.plan.is_large and not any(slot.mutable for slot in self.slots if slot.key is not None)
        copies: dict[str, Any] = {}
        leaves: dict[str, torch.Tensor] = {}
        for slot, arg in zip(self.slots, self.case.args, strict=True):
            value = self.values[arg.name]
            if arg.same_as:
                value = copies[arg.same_as]
            elif isinstance(value, torch.Tensor):
                value = convert(value).detach()
                value = value if shared and not slot.is_written else value.clone()
                if grad and arg.grad:
                    leaves[arg.name] = value.requires_grad_()
                    value = value.clone() if slot.mutable else value  # torch lets nothing write to a leaf
            copies[arg.name] = value
        script = contextlib.nullcontext() if self.draws is None else Scripted(self.draws)
        with torch.set_grad_enabled(not self.case.no_grad), script:
            result = self.callee(self.slots, copies)
        return outputs_of(result, self.slots, copies), leaves, result_of(result, self.slots, copies)

    def graph(self, convert: Convert, grad: bool = True, turn: int = 0) -> Graph:
        """Of one more call."""
        if self.is_random:
            seed_torch((self._seed + turn) % 2**63)
        return self._call(convert, grad)[:2]

    def forward(self, convert: Convert = _unchanged, turn: int = 0) -> Results:
        return {output: value.detach() for output, value in self.graph(convert, False, turn)[0].items()}

    def gradients(self, upstream: Results, convert: Convert = _unchanged) -> Results:
        with torch.enable_grad():
            return _gradients(self.graph(convert), upstream, convert)

    def envelope_of(self, compute: Compute, trace: Trace | None = None) -> Envelope:
        dtypes = [value.dtype for value in (*self.values.values(), *self.native.values()) if torch.is_tensor(value)]
        return Envelope(compute, trace, dtypes, self.precision)

    @functools.cached_property
    def envelope(self) -> Envelope:
        return self.envelope_of(self.forward, self.trace if self.draws is None else None)

    def gradient_envelope(self, upstream: Results) -> Envelope:
        compute, tape = functools.partial(self.gradients, upstream), self.trace.tape
        forward = self.envelope.trace.tape if "envelope" in vars(self) else tape
        graph, self._graph = self._graph, None
        if graph is None or forward is not tape or self.draws is not None:
            return self.envelope_of(compute, trace_of(compute, forward.imposed))
        with tape.recording():
            gradients = _gradients(graph, upstream, tape.given)
        return self.envelope_of(compute, trace_on(tape, gradients))
