"""What a check can declare that it needs. It is passed over in a trial that lacks any of them."""

import functools
from collections.abc import Callable, Iterable, Iterator

from verify.checks.trial import Trial
from verify.model.outcome import Seen
from verify.model.plan import Extra
from verify.model.symptoms import Check
from verify.modes.device import current_device

Need = Callable[[Trial], bool]
CheckFunction = Callable[[Trial], Iterable[Seen]]
# These can leave the results right.
_SURVIVABLE = frozenset({Check.MEMORY, Check.RACES, Check.MUTATION, Check.STREAMS})


def needs(*wanted: Need | Extra) -> Callable[[CheckFunction], Callable[[Trial], Iterator[Seen]]]:
    """They are asked in their order. An `Extra` must be in the trial's plan."""

    def declare(check: CheckFunction) -> Callable[[Trial], Iterator[Seen]]:
        @functools.wraps(check)
        def guarded(trial: Trial) -> Iterator[Seen]:
            if all(each in trial.plan if isinstance(each, Extra) else each(trial) for each in wanted):
                yield from check(trial)

        return guarded

    return declare


def oracle(trial: Trial) -> bool:
    """The user has given no comparison in its place."""
    return trial.problem.compare is None


def reference(trial: Trial) -> bool:
    return trial.problem.has_reference


def no_reference(trial: Trial) -> bool:
    """The kernel on contiguous inputs stands in for one."""
    return not trial.problem.has_reference


def gpu(trial: Trial) -> bool:
    return not current_device().is_emulated


def some_results(trial: Trial) -> bool:
    """The first call ran in full, and gave something to compare."""
    return not trial.first.outputs.keys().isdisjoint(trial.reference.native) and not trial.is_partial


def right_results(trial: Trial) -> bool:
    """Wrong results have wrong gradients. A harmless stray read or an overwritten input holds nothing up."""
    return trial.readings.values_judged and not trial.fatal and trial.failed_checks <= _SURVIVABLE


def no_failure(trial: Trial) -> bool:
    """But for those that the user skips: a check that compares calls would only show the same fault again."""
    forgiven = _SURVIVABLE.intersection(trial.options.skip) | {Check.STREAMS}
    return right_results(trial) and trial.failed_checks <= forgiven


def further_calls(trial: Trial) -> bool:
    """There is room for them, and they should give the same results."""
    return no_failure(trial) and not trial.plan.is_large and not trial.reference.is_random


def not_skipped(check: Check) -> Need:
    return lambda trial: check not in trial.options.skip
