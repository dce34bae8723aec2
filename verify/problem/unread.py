"""The values of a case, with NaN put wherever the reference's result does not depend on an input."""

from collections.abc import Callable, Collection
from typing import Any

import torch

from verify.errors import raise_if_out_of_memory
from verify.inputs.building import as_seen_through
from verify.inputs.kinds.floats import NON_FINITE, UNREAD
from verify.model.case import Case
from verify.model.plan import Allowance, Experiment
from verify.model.regimes import Regime
from verify.modes.device import device_name
from verify.oracle.formats import same_bits
from verify.problem.problem import Problem

Change = Callable[[torch.Tensor], torch.Tensor]


def _changed_where_unread(
    problem: Problem, case: Case, values: dict[str, Any], regimes: Collection[Regime], change: Change
) -> dict[str, Any]:
    """A gradient of zero makes an element a candidate. It stays changed only if the result keeps every bit."""
    slots = {slot.name: slot for slot in problem.inputs.slots(case)}
    names = [arg.name for arg in case.tensors if arg.regime in regimes and not (arg.same_as or slots[arg.name].mutable)]
    names = [name for name in names if values[name].element_size() > 1]
    plain = Experiment(case.with_tensors(grad=False))
    finite = values | {name: values[name].nan_to_num(1, 1, 1) for name in names}
    probe = problem.run_reference(plain.on(plain.case.with_args(lambda arg: arg.name in names, grad=True)), finite)
    if not probe.differentiable or probe.is_random:
        return values
    gradients = probe.gradients({output: 1 + torch.rand_like(probe.native[output]) for output in probe.differentiable})
    before = problem.run_reference(plain, values).native
    for output, gradient in gradients.items():
        changed = torch.where(gradient == 0, change(values[output.name]), values[output.name])
        changed = as_seen_through(changed, problem.inputs.geometry(case.argument(output.name)))
        after = problem.run_reference(plain, trying := {**values, output.name: changed}).native
        values = trying if all(same_bits(before[each], after[each]) for each in before) else values
    return values


def values_of(problem: Problem, experiment: Experiment) -> dict[str, Any]:
    case = experiment.case
    values, regimes = problem.inputs.values(case, device_name()), {arg.regime for arg in case.tensors}
    if not problem.has_reference:  # nothing says which elements should go unread
        return values
    try:
        if UNREAD in regimes:
            return _changed_where_unread(problem, case, values, [UNREAD], lambda x: torch.full_like(x, torch.nan))
        if Allowance.FINITE_WHERE_UNREAD in experiment.plan and not regimes.isdisjoint(NON_FINITE):
            return _changed_where_unread(problem, case, values, NON_FINITE, lambda x: x.nan_to_num(0, 0, 0))
    except Exception as error:  # the reference has no gradient, or rejects the case and will do so again
        raise_if_out_of_memory(error)
    return values
