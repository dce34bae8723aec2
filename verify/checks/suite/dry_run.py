"""Launches a case that is too large to emulate, for its limits and bounds and for the names of its kernels."""

from dataclasses import replace

from verify.checks import crash
from verify.checks.run import KernelRaised, Run, Setting
from verify.checks.suite.summing import launches_of
from verify.model.outcome import Outcome, Readings, Status, unchecked
from verify.model.plan import Experiment
from verify.model.remarks import Reason, remark
from verify.model.symptoms import Check
from verify.modes.clock import TimeIsUp
from verify.modes.memory.dry import NeedsValues
from verify.modes.memory.placement import Placement
from verify.modes.observation import Conditions
from verify.problem.problem import Candidate

_BUDGET = 0.05  # past it a launch runs only its first and last programs
_WHATEVER_THE_VALUES = (Check.LAUNCH, Check.MEMORY, Check.CRASH)


def dry_run(candidate: Candidate, experiment: Experiment) -> Outcome:
    values = candidate.problem.inputs.values(experiment.case, dry=True)

    def prepared() -> Run:
        return Run(candidate, experiment, values, Setting(Conditions(_BUDGET), Placement(dry=True)))

    run, ending = prepared(), Outcome(Status.RAN)
    try:
        run.forward()
    except KernelRaised as raised:
        if run.allocations.read_a_value or isinstance(raised.error, NeedsValues):
            # Of any other case the report says already that so many elements need a GPU.
            return unchecked(remark(Reason.DRY_VALUES_READ)) if experiment.plan.stated else Outcome(Status.UNCHECKED)
        if isinstance(raised.error, TimeIsUp):  # a wrapper may loop over so many rows
            return unchecked(remark(Reason.LARGE_CASE_TOO_SLOW, experiment.case.elements, raised.error.seconds))
        ending = crash.interpret(raised, lambda: prepared().forward())
    failures = [failure for failure in run.failures if failure.check in _WHATEVER_THE_VALUES]
    if failures and not run.allocations.read_a_value:
        ending = Outcome(Status.RAN, tuple(failures[:1]))
    seen = run.observation
    readings = Readings(own_kernel=bool(seen.launches), skipped_compiled_code=seen.skipped_compiled_code)
    return replace(ending, launches=launches_of(seen), readings=readings, cost=seen.cost)
