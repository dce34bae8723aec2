"""The form of SOL-ExecBench and FlashInfer-Bench: a solution.json, and the folder of its problem."""

import inspect
import keyword
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from verify.errors import UsageError
from verify.model.target import Target
from verify.modes.device import device_name
from verify.oracle.chance import seed_torch
from verify.problem.definition import Definition
from verify.problem.formats.flashinfer_rules import comparison_for, support_for
from verify.problem.formats.problem_axes import shape_of
from verify.problem.formats.problem_files import Operand, Solution, read_solution
from verify.problem.formats.problem_inputs import ProblemInputs, inputs_of
from verify.problem.formats.problem_places import REFERENCE, Problem, problem_of
from verify.problem.formats.solution_sources import entry_point, sources_of, written_out
from verify.problem.importing import import_file
from verify.problem.memo import Memo
from verify.problem.patches import Patches, with_its_classes


def _by_name(result: Any, outputs: Mapping[str, Operand]) -> Any:
    """A tensor, a number, a sequence or a dict, in one form. What does not fit is left for the checks to describe."""
    if not isinstance(result, Mapping):
        parts = result if isinstance(result, tuple | list) else [result]
        if len(parts) != len(outputs):
            return result
        result = dict(zip(outputs, parts, strict=True))
    named = {name: result[name] for name in outputs if name in result}
    for name, value in named.items():
        if isinstance(value, int | float):
            named[name] = torch.tensor(value, dtype=getattr(torch, outputs[name].dtype), device=device_name())
    return next(iter(named.values()), None) if len(outputs) == 1 else named


def _with_names(function: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    parameters = [f"{name}_" if keyword.iskeyword(name) else name for name in names]
    declared = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in parameters])
    function.__signature__ = declared  # type: ignore[attr-defined]
    return function


def _kernel(solution: Solution, function: Callable[..., Any], inputs: ProblemInputs) -> Callable[..., Any]:
    definition = inputs.problem.definition
    # A solution may count on what its own format's tools hand it.
    allocate = torch.empty if solution.is_flashinfer else torch.zeros

    def kernel(*arguments: Any) -> Any:
        given = arguments[: len(definition.inputs)]
        if not solution.spec.destination_passing_style:
            return _by_name(function(*given), definition.outputs)
        sizes = inputs.sizes_in(arguments)
        device = next((each.device for each in given if isinstance(each, torch.Tensor)), device_name())
        outputs = [
            allocate(shape_of(operand, sizes), dtype=getattr(torch, operand.dtype), device=device)
            for operand in definition.outputs.values()
        ]
        function(*given, *outputs)
        return _by_name(outputs, definition.outputs)

    return _with_names(kernel, inputs.names)


def _reference(run: Callable[..., Any], inputs: ProblemInputs) -> Callable[..., Any]:
    definition, is_inferred = inputs.problem.definition, inputs.has_stored

    def reference(*arguments: Any) -> Any:
        if is_inferred:  # inference frees whatever the reference accepts
            inputs.require_the_defined_shapes(arguments)
        return _by_name(run(*arguments[: len(definition.inputs)]), definition.outputs)

    return _with_names(reference, inputs.names)


def _function(module: ModuleType, name: str, problem: Problem) -> Any:
    if not callable(getattr(module, name, None)):
        raise UsageError(f"{problem.path}: `reference` defines no {name}")
    return getattr(module, name)


def _require_room_for_the_arguments(solution: Solution, function: Any, problem: Problem) -> None:
    definition, passes_outputs = problem.definition, solution.spec.destination_passing_style
    names = [*definition.inputs, *(definition.outputs if passes_outputs else ())]
    if not inspect.isfunction(inspect.unwrap(function)):
        return
    try:
        inspect.signature(function).bind(*names)
    except TypeError:
        style = f"`destination_passing_style` is {str(passes_outputs).lower()}"
        takes = f"{solution.spec.entry_point} takes {inspect.signature(function)}"
        raise UsageError(f"{takes}, but is called with ({', '.join(names)}), as {style}") from None


def solution_definition(target: Target, memo: Memo) -> Definition:
    if target.attribute not in ("", REFERENCE) or target.inputs or target.like:
        raise UsageError("a solution.json names its own function and inputs: it takes no :NAME, --inputs or --like")
    solution = read_solution(Path(target.path))
    sources, problem = sources_of(solution, Path(target.path)), problem_of(target, solution.definition)
    inputs = inputs_of(problem, goes_by_name=not solution.is_flashinfer)
    # The reference comes first, so that it is known as it was before any of the solution's code ran.
    folder = written_out({"problem_reference.py": problem.definition.reference.encode(errors="backslashreplace")})
    module = import_file(folder / "problem_reference.py")
    run = _function(module, "run", problem)
    if maker := problem.definition.custom_inputs_entrypoint:
        inputs = replace(inputs, custom_inputs=_function(module, maker, problem))
    written, workloads = inputs.described(memo)
    reference = _reference(run, inputs)
    posed = Definition(reference, reference, written, is_solution=True, workloads=workloads, keeps_strides=bool(maker))
    if solution.is_flashinfer:
        compare = comparison_for(problem.definition, solution.spec.destination_passing_style)
        posed = replace(posed, compare=compare, support=support_for(problem.definition))
    if target.attribute == REFERENCE:
        return posed
    patches = Patches(with_its_classes(module))
    seed_torch(0)
    with patches.applied():
        function = entry_point(solution, sources)
    _require_room_for_the_arguments(solution, function, problem)
    return replace(posed, kernel=_kernel(solution, function, inputs), patches=patches)
