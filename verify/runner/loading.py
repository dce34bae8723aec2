"""From a target to a subject."""

import importlib
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import torch

from verify.checks.crash import is_driver_error, needs_a_gpu, summary, user_frame
from verify.checks.memory import failure_of
from verify.checks.outcome import Failure
from verify.checks.subject import Subject
from verify.errors import UsageError
from verify.modes.device import current_mode
from verify.modes.observation import CannotEmulate, Gap, KernelFault
from verify.ops import backends
from verify.oracle.chance import seed_torch
from verify.runner.importing import attribute_of, existing_file, find_reference, import_file
from verify.runner.kernelbench import is_kernelbench, kernelbench_request
from verify.runner.parcel import origin_at, origin_of, unpack
from verify.runner.request import Request, subject_of
from verify.runner.target import OPTION_NAMES, Description, Options, Target, options_from, settled


def _setting(module: ModuleType, name: str) -> object:
    """A file's keyword. A function or a module that happens to have the name, such as pytest's `skip`, is none."""
    value = getattr(module, name, None)
    return None if callable(value) or isinstance(value, ModuleType) else value


def _from_file(target: Target, given: Options) -> Request:
    path = existing_file(target.path)
    module = import_file(path)
    # In a file that was not written for us, a global named `atol` or `seed` is the author's own business.
    addresses_us = any(_setting(module, name) is not None for name in ("inputs", "like")) or hasattr(
        module, "reference"
    )
    options = options_from(**{name: _setting(module, name) for name in OPTION_NAMES if addresses_us})
    problem = import_file(existing_file(target.reference)) if target.reference.endswith(".py") else module
    names_a_model = (
        isinstance(attribute_of(module, target.attribute), type) if target.attribute else not hasattr(module, "inputs")
    )
    if names_a_model and not target.inputs and (is_kernelbench(module) or is_kernelbench(problem)):
        fixed = settled(given, options).fixed_shapes
        return replace(kernelbench_request(module, problem, target.attribute or "ModelNew", fixed), options=options)
    if not target.attribute and not hasattr(module, "kernel"):
        raise UsageError(
            f"{path.name} defines neither `kernel` nor `ModelNew`: name the function, as in {path.name}:NAME"
        )
    attribute = target.attribute or "kernel"
    kernel, like = attribute_of(module, attribute), target.like or _setting(module, "like")
    if isinstance(kernel, type) and issubclass(kernel, torch.autograd.Function):
        kernel, attribute = kernel.apply, f"{attribute}.apply"
    reference = find_reference(target.reference, module) if target.reference else getattr(module, "reference", None)
    if reference is None and not like:
        raise UsageError(f"{path.name} defines no `reference`: name one with --ref, or borrow one with --like")
    # Inputs on the command line replace the file's, and with them what the file says of its own.
    keywords = {key: _setting(module, key) for key in ("inputs", "kwargs", "sizes", "mutates")}
    written = {"inputs": target.inputs} if target.inputs else {k: v for k, v in keywords.items() if v is not None}
    request = Request(kernel, reference, like=str(like) if like else None, options=options)
    return replace(request, origin=origin_at(path, attribute), **written)  # type: ignore[arg-type]


def request_of(target: Target, options: Options | None = None) -> Request:
    if target.parcel:
        kernel, rest = unpack(target.parcel)
        return Request(kernel, **rest, origin=origin_of(kernel))
    if target.op:
        package = importlib.import_module(backends()[target.backend])
        return Request(attribute_of(package, target.op), like=target.op)
    return _from_file(target, options or Options())


def _unloadable(error: BaseException, target: Target) -> Description:
    """A kernel that does not compile is a finding. Anything else that stops a file from loading is bad input."""
    if isinstance(error, CannotEmulate):
        return Description(current_mode(), gaps=needs_a_gpu(error).gaps)
    if isinstance(error, KernelFault):
        return Description(current_mode(), failure=replace(failure_of(error.fault), claim=None))
    if "Error building extension" in str(error) or is_driver_error(error):
        errors = [
            line.strip() for line in str(error).splitlines() if "error" in line.lower() and "building" not in line
        ]
        message = f"it fails as it is loaded: {errors[0] if errors else summary(error)}"
        return Description(current_mode(), failure=Failure("launch", "load", message))
    if isinstance(error, SyntaxError):
        raise UsageError(f"{error.filename or target.path}:{error.lineno or 1}: syntax error: {error.msg}") from None
    frame = user_frame(error)
    where = f" ({Path(frame.filename).name}:{frame.lineno})" if frame else ""
    raise UsageError(f"loading {target.name} raised {summary(error)}{where}") from None


def load(target: Target, options: Options, request: Request | None = None) -> tuple[Subject | None, Description]:
    """`request` stands in for a target that lives in this process alone."""
    try:
        seed_torch(0)  # so that every worker gets the same examples and parameters from the file
        request = request or request_of(target, options)
        options = settled(options, request.options)
        subject = subject_of(request, options)
    except (UsageError, KeyboardInterrupt):
        raise
    except BaseException as error:
        return None, _unloadable(error, target)
    signature, notes = subject.inputs.signature, []
    if request.seeded_alike and not options.dtypes:
        notes.append(f"only the stated dtype, {signature.dtypes[0]}, was tried: --dtype adds others")
    origin = None if isinstance(request.kernel, torch.nn.Module) and subject.kernel.state else request.origin
    gaps = (Gap("values", request.scaled),) if request.scaled else ()
    return subject, Description(
        current_mode(),
        signature,
        options,
        origin,
        gaps=gaps,
        notes=tuple(notes),
        expects_own_kernel=request.seeded_alike,
    )
