"""A trial: one experiment on one candidate, with the runs that the checks share."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from verify.checks.run import Run, Setting, Upstream
from verify.inputs.building import upstream_gradient
from verify.model.failure import Failure, Held, Mismatch
from verify.model.outcome import STATED_SECONDS, Readings, Seen
from verify.model.outputs import Output
from verify.model.plan import Allowance, Experiment, Extra, Haste, Question
from verify.model.regimes import FRESH, GIVEN
from verify.model.remarks import Remark
from verify.model.symptoms import Check
from verify.modes.device import current_device, device_name
from verify.modes.memory.placement import NAN_POISON, Placement
from verify.modes.observation import Conditions
from verify.oracle.compare import MaybeResults, comparable, compare, left_out
from verify.oracle.envelope import Envelope
from verify.problem.problem import Candidate
from verify.problem.reference import Reference

_SIDE_STREAM = 0x57AEA0  # the emulator's stand-in for a stream other than the default one
_LARGEST_BUDGET, _LEAST_BUDGET = 20.0, 0.1


class Inconclusive(Exception):
    """The case can say nothing about values."""

    def __init__(self, why: Remark, fatal: bool = False) -> None:
        super().__init__(why)
        self.why = why
        self.fatal = fatal  # the process can run no further case


class RunAgain(Exception):
    """The trial has learned something of the candidate that changes its inputs."""


class Trial:
    def __init__(self, candidate: Candidate, experiment: Experiment, reference: Reference, haste: Haste) -> None:
        self.candidate, self.problem, self.options = candidate, candidate.problem, candidate.problem.options
        self.reference, self.values, self.haste = reference, reference.given, haste
        self.case, self.plan = reference.case, experiment.plan  # the reference may take fewer gradients
        self.experiment = experiment.on(self.case)
        self.runs: list[Run] = []
        self.seen: list[Seen] = []
        self.readings = Readings()
        self.judged: set[Output] = set()
        self.overwritten: set[Held] = set()  # inputs that the kernel should have left alone
        self.silent: dict[Output, torch.Tensor] = {}  # elements that must be handed no gradient
        self.follows_the_draws = False  # a random reference has drawn as the kernel has
        self.gradient_envelope: Envelope | None = None  # set once the gradients have passed
        self.fatal = False  # the process can run no further case

    @property
    def _budget(self) -> float:
        if Allowance.UNBUDGETED in self.plan:
            return STATED_SECONDS if self.plan.stated else _LARGEST_BUDGET
        return _LEAST_BUDGET if self.plan.question is Question.ACCESSES else Conditions.budget

    def prepare(self, poison: int = NAN_POISON, *, values: Any = None, **changes: Any) -> Run:
        """A run that has not started. `changes` are fields of `Conditions` and `Setting`."""
        names_a_stream = Extra.STREAMS in self.plan and Check.STREAMS not in self.options.skip
        conditions = Conditions(
            budget=self._budget,
            schedule=changes.pop("schedule", self.case.seed),
            config=changes.pop("config", None),
            sanitize=changes.pop("sanitize", not self.runs),
            must_join=self.plan.is_refilled,
            stream=_SIDE_STREAM if names_a_stream and current_device().is_emulated else 0,
        )
        guard_start = poison != NAN_POISON or Allowance.ROOM_PAST_THE_END in self.plan
        setting = Setting(conditions, Placement(poison, guard_start), **changes)
        self.runs.append(Run(self.candidate, self.experiment, values or self.values, setting))
        return self.runs[-1]

    def release(self) -> None:
        """Let go of every tensor now. Caught exceptions tie a trial into cycles, which would keep them for long."""
        if self.reference not in self.problem.kept.values():
            vars(self.reference).clear()
        for holder in (*self.runs, self):
            vars(holder).clear()

    def mark_judged(self, outputs: Iterable[Output]) -> None:
        """Their values have been compared. Only a case in which all were counts towards a pass."""
        self.judged.update(outputs)
        self.readings.unjudged = (*left_out(self.judged, self.reference.native), *self.candidate.lacks)
        self.readings.values_judged = not self.readings.unjudged

    @functools.cached_property
    def first(self) -> Run:
        run = self.prepare()
        run.forward()
        return run

    @functools.cached_property
    def other_values(self) -> Mapping[str, Any]:
        case = self.case.reseeded(1).with_args(lambda arg: arg.regime == GIVEN, regime=FRESH)
        inputs = self.problem.inputs
        weights = {slot.name: self.values[slot.name] for slot in inputs.slots(case) if slot.key is None}
        kept = weights if self.plan.is_refilled else None
        values = inputs.values(case if inputs.build else inputs.signature.resolve(case), device_name(), kept=kept)
        # A function of the user's may draw its shapes too.
        has_the_same_shapes = all(values[arg.name].shape == arg.shape for arg in self.case.tensors)
        values |= {name: self.values[name] for name in self.candidate.weights_left_alone(self.case) if name in values}
        return values if has_the_same_shapes else self.values

    @property
    def envelope(self) -> Envelope:
        """That of the forward pass."""
        return self.reference.envelope

    @property
    def failures(self) -> list[Failure]:
        """Those that the checks have yielded so far."""
        return [seen for seen in self.seen if isinstance(seen, Failure)]

    @property
    def seen_by_the_device(self) -> list[Failure]:
        return [failure for run in self.runs for failure in run.failures]

    @property
    def failed_checks(self) -> set[Check]:
        """A broken rule holds up no other check."""
        return {failure.check for failure in (*self.failures, *self.seen_by_the_device) if not failure.rule}

    @property
    def is_partial(self) -> bool:
        """Whether a launch ran only in part, so that the results mean nothing."""
        return any(run.observation.partial for run in self.runs)

    @functools.cached_property
    def upstream(self) -> Upstream:
        """A gradient for each output that both sides can differentiate."""
        made, expected, differentiable = {}, self.reference.native, self.reference.differentiable
        if not self.problem.has_reference:
            expected, differentiable = self.first.outputs, self.first.differentiable
        for index, output in enumerate(differentiable):
            if output not in self.first.differentiable:
                continue
            gradient, layout = upstream_gradient(self.case, index, expected[output])
            if output in self.silent:
                if 0 in layout.strides and self.silent[output].any():
                    continue
                gradient = gradient.masked_fill(self.silent[output], 0)
            made[output] = gradient, layout
        return made

    def again(self, backward: bool, poison: int = NAN_POISON, **changes: Any) -> MaybeResults:
        """The outputs of a new call, and with `backward` its gradients too."""
        run = self.prepare(poison, **changes)
        results: dict[Output, torch.Tensor | None] = {**run.forward()}
        return results | run.backward(run.hand_back(self.upstream)) if backward else results

    def mismatch(self, results: MaybeResults, envelope: Envelope | None = None) -> Mismatch | None:
        """The first wrong result, by `envelope` or else by that of every pass that has been right so far."""
        if self.is_partial:
            return None
        if not envelope and not self.envelope.is_following(comparable(self.envelope, results)):
            envelope = self.envelope  # ties fell another way this time, and the gradients with them
        envelopes = [envelope] if envelope else filter(None, (self.envelope, self.gradient_envelope))
        mismatches = (compare(each, results, haste=self.haste).mismatch for each in envelopes)
        return next(filter(None, mismatches), None)
