"""From a target to a problem and its candidate."""

import importlib
import os
from dataclasses import replace
from pathlib import Path

import torch

from verify.errors import UsageError
from verify.model.failure import Failure
from verify.model.options import Options, settled
from verify.model.remarks import Reason, gap, remark
from verify.model.symptoms import Check, Symptom
from verify.model.target import Target
from verify.modes.device import current_mode
from verify.modes.exceptions import is_driver_error, place_of, summary, user_frame
from verify.modes.observation import CannotEmulate, KernelFault, compile_errors
from verify.modes.other_languages import for_want_of_a_gpu
from verify.ops import backends
from verify.oracle.chance import seed_torch
from verify.problem.definition import Definition, candidate_of
from verify.problem.examples import kept_signs
from verify.problem.formats.kernelbench import is_kernelbench, kernelbench_definition
from verify.problem.formats.plain_file import plain_definition
from verify.problem.formats.problem_places import is_solution_file
from verify.problem.formats.solution import solution_definition
from verify.problem.formats.submission import submission_definition
from verify.problem.formats.task_files import submission_reference
from verify.problem.importing import attribute_of, existing_file, import_file, split_target
from verify.problem.loaded import Loaded
from verify.problem.memo import Memo
from verify.problem.no_reference import SELF
from verify.problem.parcel import origin_of, unpack
from verify.problem.patches import Patches, with_its_classes
from verify.problem.problem import Candidate


def _from_file(target: Target, given: Options, memo: Memo) -> Definition:
    path, apart = existing_file(target.path), split_target(target.reference)[0]
    # The reference comes first, so that it is known as it was before any of the kernel's code ran.
    reference_file = import_file(existing_file(apart)) if apart.endswith(".py") and Path(apart) != path else None
    patches = Patches(with_its_classes(reference_file) if reference_file else ())
    seed_torch(0)
    with patches.applied():
        module = import_file(path)
    problem = reference_file if reference_file and apart == target.reference else module
    if target.attribute:
        names_a_model = isinstance(attribute_of(module, target.attribute), type)
    elif problem is not module and is_kernelbench(problem) and hasattr(module, "ModelNew"):
        names_a_model = True
    else:
        names_a_model = not hasattr(module, "inputs")
    if names_a_model and not target.inputs and (is_kernelbench(module) or is_kernelbench(problem)):
        if target.reference == SELF:
            raise UsageError("a solution is checked against its problem: --ref self is for a kernel that has none")
        return kernelbench_definition(module, problem, target.attribute or "ModelNew", given, patches, memo)
    if not target.reference and not target.like:  # one author wrote both sides
        patches.share()
    return replace(plain_definition(module, reference_file, target), patches=patches)


def definition_of(target: Target, options: Options | None = None, memo: Memo | None = None) -> Definition:
    if target.parcel:
        kernel, rest = unpack(target.parcel)
        return Definition(kernel, **rest, origin=origin_of(kernel))
    if target.op:
        package = importlib.import_module(backends()[target.backend])
        return Definition(attribute_of(package, target.op), like=target.op, is_built_in=True)
    if is_solution_file(target.path):
        return solution_definition(target, memo or Memo())
    if reference := submission_reference(target):
        return submission_definition(target, reference, options or Options(), memo or Memo())
    return _from_file(target, options or Options(), memo or Memo())


def _unloadable(error: BaseException, target: Target) -> Loaded:
    """A kernel that does not compile is a finding. Anything else that stops a file from loading is bad input."""
    error = for_want_of_a_gpu(error) or error
    if isinstance(error, CannotEmulate):
        return Loaded(current_mode(), gaps=(gap(Check.VALUES, Reason.NEEDS_A_GPU, str(error)),))
    if isinstance(error, KernelFault):
        return Loaded(current_mode(), failure=error.failure)
    if compile_errors:  # the wrapper has raised an error of its own for it
        return Loaded(current_mode(), failure=compile_errors[0])
    if "Error building extension" in str(error) or is_driver_error(error):
        lines = [line.strip() for line in str(error).splitlines() if "error" in line.lower() and "building" not in line]
        return Loaded(current_mode(), failure=Failure(Symptom.FAILED_LOAD, lines[0] if lines else summary(error)))
    if isinstance(error, SyntaxError):
        raise UsageError(f"{error.filename or target.path}:{error.lineno or 1}: syntax error: {error.msg}") from None
    where = f" ({place})" if (place := place_of(user_frame(error))) else ""
    raise UsageError(f"loading {target.name} raised {summary(error)}{where}") from None


def _looks_like_a_solution(target: Target) -> bool:
    """For a file that did not load."""
    if is_solution_file(target.path) or submission_reference(target) is not None:
        return True
    return os.path.isfile(target.path) and b"ModelNew" in Path(target.path).read_bytes()


def load(
    target: Target, options: Options, definition: Definition | None = None, memo: Memo | None = None
) -> tuple[Candidate | None, Loaded]:
    """`definition` stands in for a target that lives in this process alone."""
    memo = memo or Memo()
    compile_errors.clear()
    try:
        seed_torch(0)  # so that every worker gets the same examples and parameters from the file
        definition = definition or definition_of(target, options, memo)
        options = settled(options, definition.options)
        if compile_errors:
            failure = replace(compile_errors[0], swallowed=True)
            return None, Loaded(current_mode(), options=options, failure=failure, is_solution=definition.is_solution)
        candidate = candidate_of(definition, options, memo)
    except (UsageError, KeyboardInterrupt):
        raise
    except BaseException as error:
        is_solution = _looks_like_a_solution(target)
        return None, replace(_unloadable(error, target), options=settled(options, Options()), is_solution=is_solution)
    signature, notes = candidate.problem.inputs.signature, list(definition.notes)
    if definition.is_solution and not options.dtypes and not definition.workloads:
        notes.append(remark(Reason.ONLY_THE_STATED_DTYPE, signature.dtypes[0]))
    notes += [remark(Reason.CAST, name) for name in sorted(candidate.problem.inputs.cast)]
    if definition.full_size:
        notes.append(remark(Reason.SCALED_DOWN, definition.full_size.changes))
    gaps = [gap(Check.VALUES, Reason.LOOPED_AXIS, *each) for each in signature.looped.items()]
    bound = {**candidate.kernel.bound, **candidate.problem.reference.bound}
    gaps += [gap(Check.GRADIENTS, Reason.BOUND_NOT_DIFFERENTIATED, name) for name in bound]
    notes += [remark(Reason.SIGN_KEPT, *each) for each in kept_signs(signature).items()]
    if signature.frozen:
        gaps.append(gap(Check.VALUES, Reason.FROZEN, signature.frozen))
    has_parameters = isinstance(definition.kernel, torch.nn.Module) and candidate.kernel.state
    origin = None if has_parameters else definition.origin
    return candidate, Loaded(
        current_mode(),
        signature,
        options,
        origin,
        gaps=tuple(gaps),
        notes=tuple(notes),
        is_solution=definition.is_solution,
        memo=memo,
        has_reference=candidate.problem.has_reference,
        has_own_comparison=definition.compare is not None,
        takes_either_sign=definition.generate is not None,
    )
