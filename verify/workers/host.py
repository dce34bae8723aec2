"""Holds one loaded candidate and answers for it, in a worker or in the caller's own process."""

import contextlib
import math
import pkgutil
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from verify.checks.crash import OUT_OF_MEMORY, needs_a_gpu
from verify.checks.suite.running import run_experiment
from verify.errors import is_out_of_memory
from verify.model.options import Options
from verify.model.outcome import Outcome, Status, unchecked
from verify.model.plan import Experiment, Fit, Haste
from verify.model.remarks import Reason, remark
from verify.model.spelled_out import SpelledOut
from verify.model.target import Target
from verify.modes import clock
from verify.modes.active import room_on_the_gpu, running_kernels, taking_turns
from verify.modes.device import as_card, current_device, current_mode
from verify.modes.exceptions import is_driver_error, place_of, summary
from verify.modes.memory.budget import BUDGET
from verify.modes.observation import CannotEmulate, own_languages
from verify.problem.bounds import bytes_needed
from verify.problem.definition import Definition
from verify.problem.load import load
from verify.problem.loaded import Loaded
from verify.problem.memo import Memo
from verify.problem.problem import Candidate
from verify.torch_private import slow_imports
from verify.workers.spelling_out import spell_out


@contextlib.contextmanager
def _undisturbed(arch: str | None) -> Iterator[None]:
    """The same conditions whatever the caller has switched on."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        warnings.catch_warnings(action="ignore"),
        as_card(arch),
        running_kernels(),
        clock.paused(""),
    ):
        yield


def _attempts(candidate: Candidate, experiment: Experiment) -> Iterator[tuple[Experiment, float]]:
    """Each with the bytes to set aside. Stated inputs that do not fit get the whole card, and then no copies."""
    yield experiment, bytes_needed(candidate.problem.inputs.signature, experiment)
    if experiment.plan.stated and not current_device().is_emulated:
        yield experiment, math.inf
        if not experiment.plan.is_large:
            yield experiment.planned(fit=Fit.LARGE), math.inf


@dataclass
class Host:
    candidate: Candidate | None = None
    arch: str | None = None
    takes_turns: bool = False

    def take_turns(self) -> None:
        """From now on it gives way to timings on its card."""
        self.takes_turns = True

    def _turn(self) -> contextlib.AbstractContextManager[None]:
        return taking_turns() if self.takes_turns else contextlib.nullcontext()

    def load(
        self, target: Target, options: Options, definition: Definition | None = None, memo: Memo | None = None
    ) -> Loaded:
        self.arch = options.chosen_arch
        try:
            with _undisturbed(self.arch):
                self.candidate, loaded = load(target, options, definition, memo)
        except CannotEmulate as error:  # raised again on the way out, if the user's code had swallowed it
            return Loaded(current_mode(), gaps=needs_a_gpu(error).gaps)
        return replace(loaded, slow_imports=slow_imports(), has_cuda="cuda" in own_languages)

    def run(self, experiment: Experiment, haste: Haste, max_bytes: int | None = None) -> Outcome:
        assert self.candidate is not None
        try:
            if max_bytes is not None and not current_device().is_emulated:
                BUDGET.hold_to(max_bytes)
            for attempt, size in _attempts(self.candidate, experiment):
                with _undisturbed(self.arch), room_on_the_gpu(size), self._turn():
                    outcome = run_experiment(self.candidate, attempt, haste)
                if outcome.why != OUT_OF_MEMORY.why:
                    break
            return outcome
        except CannotEmulate as error:
            return needs_a_gpu(error)
        except Exception as error:  # a fault of our own costs one case, and is never hidden
            where = place_of(traceback.extract_tb(error.__traceback__)[-1])
            why = remark(Reason.OUR_FAULT, summary(error), where)
            return replace(unchecked(why, fatal=is_driver_error(error)), status=Status.BROKEN)

    def apply(self, name: str, *args: Any) -> Any:
        """Call "module:function" here, for the layers above."""
        return pkgutil.resolve_name(name)(*args)

    def stage(self, name: str, *args: Any) -> Any:
        """Call "module:function" on what is loaded. It turns on `running_kernels` itself, which would slow a timing."""
        assert self.candidate is not None
        with as_card(self.arch), clock.paused(""):
            return pkgutil.resolve_name(name)(self.candidate, *args)

    def stage_on(self, name: str, experiment: Experiment, asks_the_oracle: bool, *args: Any) -> Any:
        """As `stage`, with the experiment before `args`, and with its share of the card, or else all of it."""
        assert self.candidate is not None
        size = bytes_needed(self.candidate.problem.inputs.signature, experiment, asks_the_oracle)

        def within(room: float) -> Any:
            with _undisturbed(self.arch), room_on_the_gpu(room), self._turn():
                return pkgutil.resolve_name(name)(self.candidate, experiment, *args)

        try:
            return within(size)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        return within(math.inf)

    def spell_out(self, experiment: Experiment, backward: bool) -> SpelledOut | None:
        assert self.candidate is not None
        with _undisturbed(self.arch):
            return spell_out(self.candidate.problem, experiment, backward)
