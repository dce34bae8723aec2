"""A trial: one case of one subject, with the runs that the checks share."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from verify.cases.case import Case
from verify.cases.tensors import upstream_gradient
from verify.checks.outcome import Seen
from verify.checks.reference import Reference
from verify.checks.run import Run, Setting, Upstream
from verify.checks.subject import Subject
from verify.modes.device import current_mode, device_name
from verify.modes.observation import Conditions
from verify.modes.placement import NAN_POISON, Placement
from verify.oracle.envelope import Envelope
from verify.oracle.judge import Judgement, Mismatch, judge

_SIDE_STREAM = 0x57AEA0  # the emulator's stand-in for a stream other than the default one
_WHOLE = 20.0


class Inconclusive(Exception):
    """The case can say nothing about values."""

    def __init__(self, why: str, fatal: bool = False) -> None:
        super().__init__(why)
        self.fatal = fatal  # the process can run no further case


@dataclass(frozen=True)
class Expectation:
    """The envelope of one phase, and which elements it speaks for."""

    envelope: Envelope
    finite_only: bool = False

    def comparable(self, results: Mapping[str, torch.Tensor | None]) -> dict[str, torch.Tensor]:
        """The results in the reference's shapes. One with another count of elements is left to the metadata check."""
        return {
            name: torch.zeros_like(native) if got is None else got.reshape(native.shape).to(native.device)
            for name, native in self.envelope.native.items()
            if name in results and ((got := results[name]) is None or got.numel() == native.numel())
        }

    def judgements(self, results: Mapping[str, torch.Tensor | None], hasty: bool) -> list[Judgement]:
        made = []
        for name, got in self.comparable(results).items():
            judged = self.envelope.exact[name].isfinite() if self.finite_only else None
            made.append(judge(self.envelope, name, got, judged=judged, hasty=hasty))
            if made[-1].mismatch:
                break
        return made


class Trial:
    def __init__(self, subject: Subject, case: Case, values: dict[str, Any], hasty: bool) -> None:
        """Raises whatever the reference raises on these values."""
        self.subject, self.case, self.values, self.hasty = subject, case, values, hasty
        self.reference = Reference(subject, case, values)
        self.runs: list[Run] = []
        self.seen: list[Seen] = []
        self.silent: dict[str, torch.Tensor] = {}  # output elements that must be handed no gradient
        self.differentiated: Expectation | None = None  # set once the gradients have passed

    def prepare(self, poison: int = NAN_POISON, *, values: Any = None, **changes: Any) -> Run:
        """A run that has not started. `changes` are fields of `Conditions` and `Setting`."""
        on_side_stream = "stream" in self.case.probes and current_mode() == "cpu" and "streams" not in self.subject.skip
        conditions = Conditions(
            budget=_WHOLE if "whole" in self.case.probes else Conditions.budget,
            schedule=changes.pop("schedule", self.case.seed),
            config=changes.pop("config", None),
            sanitize=changes.pop("sanitize", not self.runs and "glance" not in self.case.probes),
            stream=_SIDE_STREAM if on_side_stream else 0,
        )
        setting = Setting(conditions, Placement(poison, guard_start=poison != NAN_POISON), **changes)
        self.runs.append(Run(self.subject, self.case, values or self.values, setting))
        return self.runs[-1]

    def release(self) -> None:
        """Let go of every tensor now. Caught exceptions tie a trial into cycles, which would keep them for long."""
        for holder in (*self.runs, self.reference, self):
            vars(holder).clear()

    @functools.cached_property
    def first(self) -> Run:
        run = self.prepare()
        run.forward()
        return run

    @functools.cached_property
    def other_values(self) -> dict[str, Any]:
        return self.subject.inputs.values(replace(self.case, seed=self.case.seed + 1), device_name())

    @functools.cached_property
    def forward(self) -> Expectation:
        return Expectation(self.reference.envelope)

    @functools.cached_property
    def upstream(self) -> Upstream:
        """A gradient for each output that both sides can differentiate."""
        made = {}
        for index, name in enumerate(self.reference.differentiable):
            if name in self.first.live and self.first.live[name].requires_grad:
                gradient, layout = upstream_gradient(self.case, index, self.reference.native[name])
                if name in self.silent:
                    if 0 in layout.strides and self.silent[name].any():
                        continue
                    gradient = gradient.masked_fill(self.silent[name], 0)
                made[name] = gradient, layout
        return made

    def again(self, backward: bool, poison: int = NAN_POISON, **changes: Any) -> dict[str, torch.Tensor | None]:
        """The outputs of a new call, and with `backward` its gradients too."""
        run = self.prepare(poison, **changes)
        results: dict[str, torch.Tensor | None] = {**run.forward()}
        return results | run.backward(run.hand_back(self.upstream)) if backward else results

    def mismatch(self, results: Mapping[str, torch.Tensor | None], *phases: Expectation | None) -> Mismatch | None:
        """The first wrong result, by `phases` or else by every phase that has passed so far."""
        if any(run.observation.partial for run in self.runs):
            return None
        for phase in filter(None, phases or (self.forward, self.differentiated)):
            for judgement in phase.judgements(results, self.hasty):
                if judgement.mismatch:
                    return judgement.mismatch
        return None
