"""The checking of a grade: the stated inputs, then both signs, then many calls on the same tensors.

Each phase is left out once a finding has been confirmed.
"""

from dataclasses import replace

from verify.model.case import Case
from verify.model.dtypes import FLOATS
from verify.model.outcome import REFILLED_CALLS, STATED_SECONDS, Outcome, Status
from verify.model.plan import Allowance, Experiment, Extra, Fit, Plan
from verify.model.regimes import FRESH, SIGNED
from verify.model.remarks import Reason, Remark, gap, remark
from verify.model.symptoms import Check
from verify.search.evidence import is_judged
from verify.search.explorer import Explorer
from verify.search.phases import close, explain, open_with_the_stated
from verify.search.stated import CASES, Stated


def as_called(stated: Stated) -> Experiment:
    """The stated inputs, with values that no earlier case had, and no gradients."""
    assert stated.fit is not None
    plan = Plan(fit=stated.fit, stated=True).adding(Allowance.UNBUDGETED)
    case = stated.signature.resolve(stated.like_them(stated.case, CASES).with_tensors(grad=False))
    return Experiment(case, plan.adding(Allowance.OWN_WEIGHTS) if stated.loaded.is_solution else plan)


def run_as_stated(explorer: Explorer, stated: Stated, experiment: Experiment) -> Outcome:
    """Whatever fails here counts as failing on the stated inputs."""
    outcome = explorer.run(experiment)
    explorer.note(experiment, outcome, stated=stated)
    explain(explorer)
    return outcome


def _a_stand_in(explorer: Explorer, stated: Stated) -> Experiment | None:
    """A smaller case that the solution gets right with kernels of its own, if the stated one has any."""
    for experiment in stated.small_cases_like_them():
        experiment = experiment.on(experiment.case.with_tensors(grad=False)).without(*Extra)
        outcome = explorer.tester.run(experiment)
        if is_judged(outcome) and not outcome.failures and (outcome.launches or not explorer.tally.any_launch):
            return experiment
    return None


def _signed(case: Case, names: list[str]) -> Case:
    return case.with_args(lambda arg: arg.name in names, regime=SIGNED)


def _with_both_signs(explorer: Explorer, stated: Stated, plain: Experiment) -> list[str]:
    """Returns the arguments that the reference takes with either sign."""
    names = [arg.name for arg in plain.case.tensors if arg.regime == FRESH and arg.dtype in FLOATS]

    def is_taken(chosen: list[str]) -> bool:
        outcome = run_as_stated(explorer, stated, plain.on(_signed(plain.case, chosen)))
        return outcome.status is not Status.DROPPED

    if not names or is_taken(names):
        return names
    taken: list[str] = []
    for name in names:
        if not explorer.has_failed and [*taken, name] != names and is_taken([*taken, name]):
            taken.append(name)
    return taken


def _is_dear_to_repeat(stated: Stated) -> bool:
    if not stated.loaded.device.is_emulated:
        return False
    return stated.fit is not Fit.WHOLE or REFILLED_CALLS * min(x.cost for x in stated.outcomes) > STATED_SECONDS


def _refill(explorer: Explorer, stated: Stated, experiment: Experiment) -> Remark | None:
    outcome = run_as_stated(explorer, stated, experiment.adding(Extra.REFILLS))
    if outcome.readings.refilled_calls < REFILLED_CALLS:
        return remark(Reason.TOO_FEW_REFILLS, outcome.readings.refilled_calls, REFILLED_CALLS, outcome.why)
    if outcome.readings.own_stores is False:
        return remark(Reason.NO_OWN_KERNEL)
    return None


def check_for_a_grade(explorer: Explorer) -> tuple[Remark | None, list[str]]:
    """Returns what denies a pass beyond the conditions of `check`, and the arguments that took both signs."""
    open_with_the_stated(explorer)
    close(explorer)
    stated, unfinished = explorer.stated[0], remark(Reason.LIST_UNFINISHED)
    if explorer.has_failed or explorer.stopped:
        return explorer.stopped or unfinished, []
    in_full = as_called(stated) if stated.has_run else None
    smaller = _a_stand_in(explorer, stated) if not in_full or _is_dear_to_repeat(stated) else None
    if (plain := in_full or smaller) is None:
        return remark(
            Reason.TOO_FEW_REFILLS, 0, REFILLED_CALLS, remark(Reason.STATED_TOO_LARGE, stated.case.elements)
        ), []
    signed = _with_both_signs(explorer, stated, plain) if explorer.loaded.takes_either_sign else []
    if explorer.has_failed or not (in_full or explorer.options.allow_smaller):
        return unfinished, signed
    if smaller:
        explorer.tally.gaps[gap(Check.STATE, Reason.REFILLED_SMALLER)] = None
    repeated = smaller or plain
    case = replace(_signed(repeated.case, signed), seed=plain.case.seed)
    return _refill(explorer, stated, repeated.on(explorer.signature.resolve(case))), signed


def timed_experiment(stated: Stated, signed: list[str]) -> Experiment:
    plain = as_called(stated)
    return plain.on(_signed(plain.case, signed)).adding(Extra.REFILLS, Extra.TIMED)
