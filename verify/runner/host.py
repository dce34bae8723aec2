"""Holds one loaded subject and answers for it, in a worker or in the caller's own process."""

import contextlib
import io
import pkgutil
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from verify.cases.case import Case
from verify.cases.tensors import upstream_gradient
from verify.checks.crash import is_driver_error, needs_a_gpu, summary
from verify.checks.outcome import OUR_FAULT, Outcome
from verify.checks.reference import Reference
from verify.checks.subject import Subject
from verify.checks.suite import run_case
from verify.modes import clock
from verify.modes.active import room_on_the_gpu, running_kernels
from verify.modes.device import current_mode, device_name
from verify.modes.gpu_budget import BUDGET
from verify.modes.observation import CannotEmulate, Gap
from verify.modes.torch_private import slow_imports
from verify.runner.exhibit import Exhibit, Literal
from verify.runner.loading import load
from verify.runner.request import Request
from verify.runner.target import Description, Options, Target

_LITERAL_UP_TO = 512  # elements in all; more go into a file beside the script
_EXHIBIT_UP_TO = 2**23


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """The same conditions whatever the caller has switched on."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        warnings.catch_warnings(action="ignore"),
        running_kernels(),
        clock.paused(""),
    ):
        yield


@dataclass
class Host:
    subject: Subject | None = None

    def load(self, target: Target, options: Options, request: Request | None = None) -> Description:
        try:
            with _undisturbed():
                self.subject, description = load(target, options, request)
        except CannotEmulate as error:  # raised again on the way out, if the user's code had swallowed it
            return Description(current_mode(), gaps=needs_a_gpu(error).gaps)
        return replace(description, slow_imports=slow_imports())

    def run(self, case: Case, hasty: bool, max_bytes: int | None = None) -> Outcome:
        assert self.subject is not None
        try:
            if max_bytes is not None and current_mode() == "gpu":
                BUDGET.hold_to(max_bytes)
            room = room_on_the_gpu(alone=case.is_huge_backward) if "huge" in case.probes else contextlib.nullcontext()
            with _undisturbed(), room:
                return run_case(self.subject, case, hasty)
        except CannotEmulate as error:
            return needs_a_gpu(error)
        except Exception as error:  # a fault of our own costs one case, and is never hidden
            place = traceback.extract_tb(error.__traceback__)[-1]
            why = f"{OUR_FAULT}: {summary(error)} ({Path(place.filename).name}:{place.lineno})"
            return Outcome("unchecked", why=why, gaps=(Gap("values", why),), fatal=is_driver_error(error))

    def apply(self, name: str, *args: Any) -> Any:
        """Call "module:function" here, for the layers above."""
        return pkgutil.resolve_name(name)(*args)

    def exhibit(self, case: Case, backward: bool) -> Exhibit | None:
        """The case's inputs in a form that a script can hold. None if one of them has no such form."""
        assert self.subject is not None
        if case.elements > _EXHIBIT_UP_TO:
            return None
        inputs = self.subject.inputs
        values = inputs.values(case, device_name())
        tensors = {arg.name: (values[arg.name], inputs.geometry(arg)) for arg in case.tensors if not arg.same_as}
        upstream = []
        if backward:
            with _undisturbed():
                reference = Reference(self.subject, case, values)
            upstream = reference.differentiable
            tensors |= {name: upstream_gradient(case, i, reference.native[name]) for i, name in enumerate(upstream)}
        plain = {arg.name: Literal.source_of(values[arg.name]) for arg in case.args if arg.shape is None}
        if None in plain.values():
            return None
        stored = io.BytesIO()
        if large := sum(elements.numel() for elements, _ in tensors.values()) > _LITERAL_UP_TO:
            torch.save({"format": 1, "tensors": {name: x.cpu() for name, (x, _) in tensors.items()}}, stored)
        literals = {
            name: Literal(None if large else x.flatten().tolist(), str(x.dtype), layout)
            for name, (x, layout) in tensors.items()
        }
        return Exhibit(
            literals, {name: str(source) for name, source in plain.items()}, tuple(upstream), stored.getvalue()
        )
