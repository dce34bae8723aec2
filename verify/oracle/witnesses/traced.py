"""The witnesses of a reference that torch's ops show in full."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch

from verify.errors import raise_if_out_of_memory
from verify.model.outputs import Output
from verify.oracle.tape.arithmetic import Arithmetic, AsTraced, Decisions
from verify.oracle.tape.graph import Decision, Step, Value, leaf
from verify.oracle.tape.kinds import holds_floats
from verify.oracle.tape.lowering import lowered, with_leaves
from verify.oracle.tape.normal_form import normal_form
from verify.oracle.tape.program import Program
from verify.oracle.tape.recorder import Tape
from verify.oracle.tape.replay import replay
from verify.oracle.tape.sizes import most_at_once
from verify.oracle.tape.spellings import is_attention
from verify.oracle.witnesses.source import Compute, Convert, Results, Source, Testimony, on_other_inputs
from verify.oracle.witnesses.witness import Formats, Witness
from verify.torch_private import with_function_modes


@dataclass(frozen=True)
class Trace:
    """One plain run of a reference."""

    tape: Tape
    native: Results
    values: Mapping[Output, Value]
    upstream: frozenset[Value] = field(default_factory=frozenset)

    @functools.cached_property
    def program(self) -> Program:
        return Program(self.values)

    @functools.cached_property
    def device(self) -> torch.device:
        held = [*self.native.values(), *(value.held for value in self.program.leaves if value.held is not None)]
        return max((tensor.device for tensor in held), key=lambda each: each.type != "cpu", default=torch.device("cpu"))

    @property
    def shows_everything(self) -> bool:
        leaves = self.program.leaves
        if self.tape.is_blind or any(value.held is None for value in leaves):
            return False
        is_constant = any(holds_floats(x.dtype) and x.numel and not x.varies for x in self.values.values())
        return not (is_constant and self.tape.took_numbers)

    @functools.cached_property
    def after_draws(self) -> set[Step | Value | None]:
        """What the reference drew, and the steps that depend on it."""
        found: set[Step | Value | None] = {draw.drawn for draw in self.tape.draws}
        if found:
            for each in self.program.instructions:
                if any((value.step or value) in found for value in each.inputs):
                    found.add(each.step)
        return found

    @property
    def drawn_outputs(self) -> set[Output]:
        is_unknown = not self.shows_everything or self.tape.follows_its_draws
        return {output for output, x in self.values.items() if is_unknown or (x.step or x) in self.after_draws}


def trace_on(tape: Tape, native: Results) -> Trace:
    values = {output: tape.value_of(tensor) for output, tensor in native.items()}
    return Trace(tape, native, values, frozenset(tape.upstream))


def trace_of(compute: Compute, imposed: Mapping[Decision, torch.Tensor] | None = None) -> Trace:
    tape = Tape(imposed)
    with with_function_modes(), tape.recording():
        native = compute(tape.given)
    return trace_on(tape, native)


class Traced(Source):
    def __init__(self, compute: Compute, trace: Trace, formats: Formats) -> None:
        self.compute, self.trace, self.formats, self.device = compute, trace, formats, trace.device

    @functools.cached_property
    def _lowered(self) -> dict[Output, Value]:
        return lowered(self.trace.values, self.device)

    @functools.cached_property
    def _normal(self) -> Program:
        return normal_form(self._lowered, self.trace.upstream, self.formats.half)

    @functools.cached_property
    def seconds(self) -> float:  # type: ignore[override]
        return (Program(self._lowered) if self._must_be_lowered else self.trace.program).seconds(self.device)

    @functools.cached_property
    def _must_be_lowered(self) -> bool:
        """Torch's fused ops take neither slices, nor always float64."""
        program = self.trace.program
        is_fused = any(is_attention(x.step.name) or x.step.name == "_scaled_mm" for x in program.instructions)
        return is_fused or program.largest > most_at_once(self.device)

    def _decisions(self, turn: int) -> Decisions:
        return Decisions(self.trace.tape.imposed, self.trace.tape.steering, turn)

    def _replayed(self, program: Program, arithmetic: Arithmetic) -> Testimony | None:
        try:
            results = replay(program, arithmetic)
        except Exception as error:
            raise_if_out_of_memory(error)
            return None
        is_whole = all(tuple(results[output].shape) == value.shape for output, value in program.outputs.items())
        return Testimony(results, arithmetic.decisions.picks) if is_whole else None

    def exact(self, turn: int = 0) -> Testimony | None:
        decisions = self._decisions(turn)
        plain = (
            None if self._must_be_lowered else self._replayed(self.trace.program, Arithmetic(self.device, decisions))
        )
        testimony = plain or self._replayed(Program(self._lowered), Arithmetic(self.device, decisions))
        return self._steered(decisions).exact() if turn and decisions.dissent else testimony

    def as_traced(self) -> Testimony | None:
        return self._replayed(Program(self.trace.values), AsTraced(self.device, self._decisions(0)))

    def witness(self, number: int, may_steer: bool = True) -> Testimony | None:
        decisions = self._decisions(number + 1)
        testimony = self._replayed(
            self._normal, Witness(self.device, decisions, number, self.formats, self._normal.kept)
        )
        if not decisions.dissent or not may_steer or (steered := self._steered(decisions)) is self:
            return testimony
        return steered.witness(number, may_steer=False) or testimony

    def _steered(self, decisions: Decisions) -> "Traced":
        """The tape that the reference leaves when it decides as this replay has."""
        try:
            trace = trace_of(self.compute, {**decisions.imposed, **decisions.dissent})
        except Exception as error:  # it asserts what the replay has denied
            raise_if_out_of_memory(error)
            return self
        shapes = [{output: value.shape for output, value in each.values.items()} for each in (trace, self.trace)]
        return Traced(self.compute, trace, self.formats) if trace.shows_everything and shapes[0] == shapes[1] else self

    def _given(self) -> dict[Value, torch.Tensor]:
        leaves = (value for value in self.trace.program.leaves if value.varies and value.dtype.is_floating_point)
        return {value: value.held for value in leaves if value.held is not None}

    def inputs(self) -> list[torch.Tensor]:
        return list(self._given().values())

    def with_inputs(self, change: Convert) -> Source:
        leaves = {value: leaf(change(held)) for value, held in self._given().items()}
        for old, new in leaves.items():
            new.dtype, new.varies = old.dtype, True
        trace = replace(self.trace, values=with_leaves(self.trace.values, leaves, self.device))
        return Traced(on_other_inputs(self.compute, change), trace, self.formats)
