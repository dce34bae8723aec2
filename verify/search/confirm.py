"""Replays a failure in a fresh worker. What shows only after other calls is a matter of state."""

from dataclasses import replace

from verify.model.case import Case
from verify.model.failure import Failure
from verify.model.fault import Fault
from verify.model.plan import Experiment, Extra, Haste, Question
from verify.model.symptoms import Check, Symptom
from verify.search.shrink import shrink
from verify.search.tester import Tester

REPLAYS = 8
_FRESH_REPLAYS = 3
_MOST_EARLIER_CALLS = 300


def _shown(tester: Tester, experiment: Experiment, failure: Failure, fresh: bool) -> Failure | None:
    outcome = tester.run(experiment, fresh=fresh, patience=1 / 2 if failure.symptom is Symptom.HANG else 1)
    return outcome.failure(failure.key) or outcome.relative_of(failure)


def _replayed(tester: Tester, fault: Fault, experiment: Experiment) -> Fault | None:
    """None if it never shows."""
    failure = fault.failure
    first = _shown(tester, experiment, failure, fresh=True)
    if first is not None and not first.by_chance:
        return replace(fault, failure=failure if failure.symptom is Symptom.HANG else first, experiment=experiment)
    if failure.symptom is Symptom.HANG:  # too costly to count, and a busy machine is the likelier reason
        return None
    each_fresh = failure.check is Check.STATE
    count = _FRESH_REPLAYS if each_fresh else REPLAYS
    replays = [first, *(_shown(tester, experiment, failure, each_fresh) for _ in range(count - 1))]
    shown = [seen for seen in replays if seen]
    return replace(fault, failure=shown[0], experiment=experiment, shows=(len(shown), count)) if shown else None


def _blame_history(tester: Tester, experiment: Experiment, failure: Failure, history: list[Case]) -> Fault | None:
    """The fewest earlier calls after which the case fails."""

    def failures_after(earlier: list[Case], case: Case = experiment.case) -> tuple[Failure, ...]:
        return tester.run(experiment.on(replace(case, after=tuple(earlier))), fresh=True).failures

    history = [replace(earlier, after=()) for earlier in history[:_MOST_EARLIER_CALLS]]
    kept = next((part for part in (history[:1], history[-1:], history) if part and failures_after(part)), None)
    if kept is None:
        return None
    while len(kept) > 1:
        halves = kept[: len(kept) // 2], kept[len(kept) // 2 :]
        if (half := next((half for half in halves if failures_after(half)), None)) is None:
            break
        kept = half
    small = shrink(tester.signature, experiment.case, lambda other: bool(failures_after(kept, other)), runs=10)
    if failures_after([], small):  # it slipped to a fault that needs no history
        small = experiment.case
    effect = next(iter(failures_after(kept, small)), failure)
    blamed = Failure(Symptom.AFTER_OTHER_CALLS, count=len(kept), effect=effect)
    return Fault(blamed, experiment.on(replace(small, after=tuple(kept))))


def _blame_config(tester: Tester, first: Experiment, fault: Fault) -> Fault:
    """A wrong result is the autotuner's if another config gets both the first case and its shrunk form right."""
    assert fault.experiment is not None
    if not fault.failure.is_wrong_number or fault.failure.backward or first.plan.is_large:
        return fault
    small, key = fault.experiment.adding(Extra.OTHER_CONFIGS), Failure(Symptom.BAD_CONFIG).key
    blamed = tester.run(small).failure(key)
    if blamed and tester.run(first.adding(Extra.OTHER_CONFIGS)).failure(key):
        return replace(fault, failure=blamed, experiment=small, shows=None)
    return fault


def _shows_again(tester: Tester, experiment: Experiment, failure: Failure, is_its_first_case: bool) -> bool:
    """It has had a full judgement, so a hasty one will do. A process's first case needs no new process."""
    if failure.by_chance or failure.symptom is Symptom.HANG or experiment.plan.is_refilled:
        return False
    if is_its_first_case and failure.symptom is Symptom.WRONG and failure.mismatch and not experiment.plan.is_large:
        return True  # tracing it has taken two more calls
    plain = experiment.without(Extra.PROVENANCE).planned(question=Question.WHETHER)
    return bool(tester.run(plain, fresh=not is_its_first_case, haste=Haste.SOME).relative_of(failure))


def confirm(tester: Tester, first: Experiment, fault: Fault, history: list[Case]) -> Fault | None:
    """`first` failed after `history`, and `fault` has its shrunk form. None only for a hang that does not come back."""
    assert fault.experiment is not None
    if tester.is_brief and _shows_again(tester, first, fault.failure, is_its_first_case=not history):
        return fault
    for candidate in dict.fromkeys((fault.experiment, first)):
        if confirmed := _replayed(tester, fault, candidate):
            return _blame_config(tester, first, confirmed)
    tester.forget()
    if fault.failure.symptom is Symptom.HANG:
        return None
    if tester.runner.isolated and (blamed := _blame_history(tester, first, fault.failure, history)):
        return blamed
    # The search saw it with a full judgement, so it is real, however rare.
    return replace(fault, experiment=first, shows=(0, REPLAYS), only_once=tester.runner.isolated)
