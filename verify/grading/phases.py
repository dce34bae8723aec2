"""The checking of a grade: the stated inputs, then both signs, then many calls on the same tensors.

Each phase is left out once a finding has been confirmed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from verify.model.dtypes import FLOATS
from verify.model.outcome import REFILLED_CALLS, STATED_SECONDS, Outcome, Status
from verify.model.plan import Allowance, Experiment, Extra, Fit, Plan
from verify.model.regimes import FRESH, SIGNED
from verify.model.remarks import Reason, Remark, gap, remark
from verify.model.symptoms import Check, Symptom
from verify.search.evidence import is_judged
from verify.search.explorer import Explorer
from verify.search.phases import close, explain, open_with_the_stated
from verify.search.stated import CASES, Stated

_CHEAP_TO_REPEAT = 0.1  # nominal seconds of emulation
_HALVES = ("float16", "bfloat16")


def as_called(stated: Stated) -> Experiment:
    """The stated inputs, with values that no earlier case had, and no gradients."""
    assert stated.fit is not None
    plan = Plan(fit=stated.fit, stated=True).adding(Allowance.UNBUDGETED)
    case = stated.like_them(stated.case, CASES)
    if stated.is_refilled_later:  # the same for every solution, so that the oracle's work can be shared
        weights = {slot.name for slot in stated.signature.slots(case) if slot.key is None}
        case = replace(
            case, seed=CASES, args=tuple(stated.case.argument(x.name) if x.name in weights else x for x in case.args)
        )
    case = stated.signature.resolve(case.with_tensors(grad=False))
    return Experiment(case, plan.adding(Allowance.OWN_WEIGHTS) if stated.loaded.is_solution else plan)


def run_as_stated(explorer: Explorer, stated: Stated, experiment: Experiment) -> Outcome:
    """Whatever fails here counts as failing on the stated inputs."""
    outcome = explorer.run(experiment)
    explorer.note(experiment, outcome, stated=stated)
    explain(explorer)
    return outcome


def _a_stand_in(explorer: Explorer, stated: Stated) -> Experiment | None:
    """A smaller case that the solution gets right with kernels of its own, if the stated one has any."""
    found = None
    for experiment in stated.small_cases_like_them():
        experiment = experiment.on(experiment.case.with_tensors(grad=False)).without(*Extra)
        outcome = explorer.tester.run(experiment)
        if is_judged(outcome) and not outcome.failures and (outcome.launches or not explorer.tally.any_launch):
            found = experiment
            if outcome.cost <= _CHEAP_TO_REPEAT:
                break
            stated.draw_smaller()
        elif found:
            break
    return found


def with_signs(experiment: Experiment, names: list[str]) -> Experiment:
    return experiment.on(experiment.case.with_args(lambda arg: arg.name in names, regime=SIGNED))


def signs_taken(plain: Experiment, is_taken: Callable[[list[str]], bool]) -> list[str]:
    """The arguments that the reference takes with either sign."""
    names = [arg.name for arg in plain.case.tensors if arg.regime == FRESH and arg.dtype in FLOATS]
    if not names or is_taken(names):
        return names
    taken: list[str] = []
    for name in names:
        if [*taken, name] != names and is_taken([*taken, name]):
            taken.append(name)
    return taken


def timed_workloads(explorer: Explorer) -> list[Stated]:
    return [each for each in explorer.stated if each.workload is None or each.workload.timed]


def _is_dear_to_repeat(stated: Stated) -> bool:
    if not stated.loaded.device.is_emulated:
        return False
    return stated.fit is not Fit.WHOLE or REFILLED_CALLS * min(x.cost for x in stated.outcomes) > STATED_SECONDS


def _called_again(explorer: Explorer, stated: Stated, experiment: Experiment, extras: Sequence[Extra]) -> Outcome:
    """A first call that fails is a plain finding, and is shrunk and explained as one."""
    outcome = explorer.run(again := experiment.adding(*extras))
    is_plain = outcome.failures and not any(each.rule or each.symptom is Symptom.HANG for each in outcome.failures)
    if is_plain and not outcome.readings.refilled_calls:
        run_as_stated(explorer, stated, experiment.adding(*(each for each in extras if each is Extra.REPEAT)))
    if not explorer.has_failed:
        explorer.note(again, outcome, stated=stated)
        explain(explorer)
    return outcome


def _obstacle_in(refilled: Outcome) -> Remark | None:
    if refilled.readings.refilled_calls < REFILLED_CALLS:
        return remark(Reason.TOO_FEW_REFILLS, refilled.readings.refilled_calls, REFILLED_CALLS, refilled.why)
    return remark(Reason.NO_OWN_KERNEL) if refilled.readings.own_stores is False else None


def _refilled_in_full(explorer: Explorer, stated: Stated, is_timed: bool) -> tuple[Remark | None, list[str]]:
    """One case serves for both signs, the refills and the timing, so that the oracle is asked once."""
    plain, outcomes = as_called(stated), dict[tuple[str, ...], Outcome]()
    extras = [Extra.REFILLS]
    if is_timed and stated in timed_workloads(explorer):
        extras.append(Extra.TIMED)
    if len(stated.outcomes) == 1:  # the second stated case would have had it
        extras.append(Extra.REPEAT)

    def is_taken(names: list[str]) -> bool:
        if not explorer.has_failed:
            outcomes[*names,] = _called_again(explorer, stated, with_signs(plain, names), extras)
        # The reference may stay finite on one draw of signs, and on too few of the refills.
        return explorer.has_failed or outcomes[*names,].readings.refilled_calls >= REFILLED_CALLS

    signed = signs_taken(plain, is_taken) if explorer.loaded.takes_either_sign else []
    if not signed:
        is_taken(signed)
    if explorer.has_failed:
        return remark(Reason.LIST_UNFINISHED), signed
    stated.outcomes.append(outcomes[*signed,])
    return _obstacle_in(stated.outcomes[-1]), signed


def _refilled_smaller(explorer: Explorer, stated: Stated, smaller: Experiment) -> tuple[Remark | None, list[str]]:
    plain = as_called(stated) if stated.has_run else smaller

    def is_taken(names: list[str]) -> bool:
        return (
            explorer.has_failed
            or run_as_stated(explorer, stated, with_signs(plain, names)).status is not Status.DROPPED
        )

    signed = signs_taken(plain, is_taken) if explorer.loaded.takes_either_sign else []
    if explorer.has_failed or not (stated.has_run or explorer.options.allow_smaller):
        return remark(Reason.LIST_UNFINISHED), signed
    explorer.tally.gaps[gap(Check.STATE, Reason.REFILLED_SMALLER)] = None
    case = explorer.signature.resolve(replace(with_signs(smaller, signed).case, seed=plain.case.seed))
    return _obstacle_in(run_as_stated(explorer, stated, smaller.on(case).adding(Extra.REFILLS))), signed


def spare_the_oracle(explorer: Explorer) -> None:
    """Where cases are dear one will do, as the refills bring twenty more. A half type's lean shows only over six."""
    stated = explorer.stated[0]
    stated.is_refilled_later = not stated.is_cheap and stated.case.dtype not in _HALVES
    # Explaining a fault takes dozens of small cases, and on a card that others use they cost more than a whole pass.
    explorer.tester.is_brief = not stated.is_cheap and not explorer.options.accept


def check_for_a_grade(
    explorer: Explorer, is_timed: bool, before_case: Callable[[int], None]
) -> tuple[Remark | None, list[str]]:
    """Returns what denies a pass beyond the conditions of `check`, and the arguments that took both signs."""
    stated = explorer.stated[0]
    if is_timed:
        spare_the_oracle(explorer)
    if stated.is_refilled_later:
        before_case(0)
    open_with_the_stated(explorer)
    close(explorer)
    if explorer.has_failed or explorer.stopped:
        return explorer.stopped or remark(Reason.LIST_UNFINISHED), []
    if (not stated.has_run or _is_dear_to_repeat(stated)) and (smaller := _a_stand_in(explorer, stated)):
        return _refilled_smaller(explorer, stated, smaller)
    if stated.has_run:
        if stated.is_refilled_later:
            before_case(1)
        return _refilled_in_full(explorer, stated, is_timed)
    return remark(Reason.TOO_FEW_REFILLS, 0, REFILLED_CALLS, remark(Reason.STATED_TOO_LARGE, stated.case.elements)), []
