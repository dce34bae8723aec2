"""The reference's side of an experiment: the values of its inputs, and the results that are expected of them."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from verify.errors import is_out_of_memory
from verify.inputs.kinds.base import NoSuchInput
from verify.model.case import Case
from verify.model.dtypes import DTYPES
from verify.model.plan import Allowance, Experiment, Question
from verify.model.regimes import SIGNED
from verify.model.remarks import Reason, remark
from verify.modes.active import synchronize
from verify.modes.exceptions import is_driver_error
from verify.problem.bounds import require_room_for_backward, within_memory
from verify.problem.callee import Callee
from verify.problem.problem import Problem
from verify.problem.reference import Reference
from verify.problem.unread import values_of

_KEPT_UP_TO = 2**16  # elements


def with_fewer_gradients(problem: Problem, case: Case) -> Iterator[Case]:
    """For code that cannot be differentiated: with none for what it writes in place, and then with none at all."""
    written = {slot.name for slot in problem.inputs.slots(case) if slot.mutable}
    for fewer in (case.with_args(lambda arg: arg.name in written, grad=False), case.with_tensors(grad=False)):
        if fewer != case:
            yield (case := fewer)


def _first_that_runs(problem: Problem, experiment: Experiment, values: dict[str, Any]) -> Reference:
    """The reference may have no gradient, as for out= or a trip through numpy."""
    try:
        with within_memory(problem.inputs.signature, experiment):
            return problem.run_reference(experiment, values)
    except Exception as error:
        fewer = next(with_fewer_gradients(problem, experiment.case), None)
        if fewer is None or is_out_of_memory(error) or is_driver_error(error):
            raise
    return _first_that_runs(problem, experiment.on(fewer), values)


def _values(problem: Problem, experiment: Experiment, unvaried: Collection[str]) -> dict[str, Any]:
    if experiment.is_large_backward:
        require_room_for_backward(experiment.case)
    values = values_of(problem, experiment)
    return values | {name: problem.unvaried[name].to(values[name]) for name in unvaried if name in problem.unvaried}


def _worked_out(problem: Problem, experiment: Experiment, unvaried: Collection[str]) -> Reference:
    reference = _first_that_runs(problem, experiment, _values(problem, experiment, unvaried))
    synchronize()
    if not reference.native:
        raise NoSuchInput(remark(Reason.REFERENCE_HAS_NO_OUTPUT))
    if any(arg.regime == SIGNED for arg in experiment.case.tensors) and not reference.is_finite:
        raise NoSuchInput(remark(Reason.NOT_FINITE_WITH_SIGNS))
    has_indices = any(arg.dtype and not DTYPES[arg.dtype].is_float for arg in experiment.case.tensors)
    if has_indices and not reference.is_random and reference.trace.tape.is_open:
        raise NoSuchInput(remark(Reason.LEFT_OPEN))
    return reference


def expected_of(problem: Problem, experiment: Experiment, unvaried: Collection[str] = ()) -> Reference:
    """Raises whatever the reference raises. The weights in `unvaried` keep the values that their module gave them.

    The latest small case is kept, with the witnesses that its envelope has heard.
    """
    plan, case = experiment.plan, problem.inputs.realised(experiment.case)
    allowances = frozenset(flag for flag in plan.flags if isinstance(flag, Allowance))
    key = replace(case, after=()), allowances, plan.fit, plan.question is Question.ACCESSES, frozenset(unvaried)
    if key in problem.kept:
        return problem.kept[key]
    problem.kept.clear()
    reference = _worked_out(problem, experiment.on(case), unvaried)
    if problem.inputs.signature.weight(case) <= _KEPT_UP_TO and not reference.follows_the_candidate:
        problem.kept[key] = reference
    return reference


def nothing_expected(problem: Problem, experiment: Experiment, unvaried: Collection[str] = ()) -> Reference:
    """The values of the inputs, and no results."""
    silent = replace(problem, reference=Callee(lambda *args, **kwargs: None))
    experiment = experiment.on(problem.inputs.realised(experiment.case))
    return silent.run_reference(experiment, _values(silent, experiment, unvaried))
