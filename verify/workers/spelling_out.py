"""A case's inputs in a form that a script can hold."""

import ast
import io
import math
from typing import Any

import torch

from verify.inputs.building import upstream_gradient
from verify.model.layouts import Geometry
from verify.model.plan import Experiment
from verify.model.spelled_out import SpelledOut, TensorLiteral
from verify.oracle.formats import comparable_form
from verify.problem.problem import Problem
from verify.problem.unread import values_of

_LITERAL_UP_TO = 512  # elements in all; more go into a file beside the script
_STORED_UP_TO = 2**23


def _source_of(value: Any) -> str | None:
    """Python source for a plain value, if it has any."""
    if isinstance(value, torch.dtype):
        return str(value)
    if type(value) is float and not math.isfinite(value):
        return f'float("{value}")'
    try:
        return repr(value) if ast.literal_eval(repr(value)) == value else None
    except (ValueError, SyntaxError):
        return None


def spell_out(problem: Problem, experiment: Experiment, backward: bool) -> SpelledOut | None:
    """None if one of the inputs has no such form."""
    if experiment.case.elements > _STORED_UP_TO:
        return None
    case = problem.inputs.realised(experiment.case)
    values = values_of(problem, experiment.on(case))
    plain = {arg.name: _source_of(values[arg.name]) for arg in case.args if arg.shape is None}
    if None in plain.values():
        return None
    tensors = {arg.name: (values[arg.name], problem.inputs.geometry(arg)) for arg in case.tensors if not arg.same_as}
    upstream = {}
    if backward:
        reference = problem.run_reference(Experiment(case), values)
        upstream = {
            x: upstream_gradient(case, at, reference.native[x]) for at, x in enumerate(reference.differentiable)
        }
    is_large = sum(elements.numel() for elements, _ in (*tensors.values(), *upstream.values())) > _LITERAL_UP_TO
    stored: list[torch.Tensor] = []

    def literal(elements: torch.Tensor, layout: Geometry) -> TensorLiteral:
        if not is_large:
            return TensorLiteral(comparable_form(elements).flatten().tolist(), str(elements.dtype), layout)
        stored.append(elements.cpu())
        return TensorLiteral(len(stored) - 1, str(elements.dtype), layout)

    arguments = {name: literal(*each) for name, each in tensors.items()}
    gradients = {output: literal(*each) for output, each in upstream.items()}
    file = io.BytesIO()
    if stored:
        torch.save({"format": 2, "tensors": stored}, file)
    return SpelledOut(arguments, {name: str(source) for name, source in plain.items()}, gradients, file.getvalue())
