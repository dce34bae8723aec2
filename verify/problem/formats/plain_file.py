"""A file that defines a kernel, and may define its reference, its inputs and any keyword of `verify.check`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from verify.errors import UsageError
from verify.inputs.describe import parameters_of
from verify.model.options import OPTION_NAMES, Options, options_from
from verify.model.target import Target
from verify.problem.definition import Definition
from verify.problem.importing import attribute_of, find_reference
from verify.problem.parcel import origin_at


def _keyword(module: ModuleType, name: str) -> Any:
    """A function or a module that happens to have the name, such as pytest's `skip`, is no keyword."""
    value = getattr(module, name, None)
    return None if callable(value) or isinstance(value, ModuleType) else value


def keywords_in(module: ModuleType, is_meant_for_us: bool = False) -> Options:
    # In a file that was not written for us, a global named `atol` or `seed` is the author's own business.
    is_meant_for_us |= hasattr(module, "reference") or any(_keyword(module, n) is not None for n in ("inputs", "like"))
    names = [name for name in OPTION_NAMES if name not in ("time", "arch")] if is_meant_for_us else []
    return options_from(**{name: _keyword(module, name) for name in names})


def _comparison(module: ModuleType) -> Callable[..., object] | None:
    """A helper of that name which takes only two tensors is no keyword."""
    function = getattr(module, "compare", None)
    parameters = declared.parameters.values() if callable(function) and (declared := parameters_of(function)) else ()
    takes_inputs = sum(p.default is p.empty for p in parameters) > 2 or any(
        p.kind is p.VAR_POSITIONAL for p in parameters
    )
    return function if takes_inputs else None


def plain_definition(module: ModuleType, reference_file: ModuleType | None, target: Target) -> Definition:
    """What `reference_file` says outranks what the kernel's own file does."""
    path = Path(module.__file__ or target.path)
    if not target.attribute and not hasattr(module, "kernel"):
        hint = f"name the function, as in {path.name}:NAME"
        raise UsageError(f"{path.name} defines neither `kernel` nor `ModelNew`: {hint}")
    attribute = target.attribute or "kernel"
    kernel, like = attribute_of(module, attribute), target.like or _keyword(module, "like")
    if isinstance(kernel, type) and issubclass(kernel, torch.autograd.Function):
        kernel, attribute = kernel.apply, f"{attribute}.apply"
    reference = find_reference(target.reference, module) if target.reference else getattr(module, "reference", None)
    if reference is None and not like:
        raise UsageError(f"{path.name} defines no `reference`: name one with --ref, or borrow one with --like")
    options = keywords_in(reference_file).over(keywords_in(module)) if reference_file else keywords_in(module)
    definition = Definition(
        kernel, reference, like=like and str(like), options=options, origin=origin_at(path, attribute)
    )
    definition = replace(definition, compare=_comparison(reference_file or module))
    if target.inputs:  # they replace the file's, and with them what the file says of its own
        return replace(definition, inputs=target.inputs)
    described = reference_file if reference_file and _keyword(module, "inputs") is None and not like else module
    written = {key: _keyword(described, key) for key in ("inputs", "kwargs", "sizes", "mutates")}
    if written["inputs"] is None and written["kwargs"] is None and not like:
        written |= {
            key: _keyword(module, key) for key in ("calls", "stated", "sizes", "mutates") if _keyword(module, "calls")
        }
    return replace(definition, **{key: value for key, value in written.items() if value is not None})
