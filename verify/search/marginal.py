"""Shrinking an error that is barely outside its tolerance."""

from collections.abc import Sequence

from verify.model.failure import Failure
from verify.model.plan import Experiment
from verify.search.identity import is_marginal
from verify.search.tester import Tester

_STEADY_DRAWS = 4
_MOST_REDRAWN = 2**18  # elements


def is_a_step_into_luck(tester: Tester, first: Experiment, smaller: Experiment, failure: Failure) -> bool:
    """Whether a fault that showed on every draw has shrunk to a marginal error on some. No cause could be told."""
    seen = tester.probe(smaller, failure).failure(failure.key)
    if seen is None or not is_marginal(seen) or failure.by_chance or first.plan.is_large:
        return False
    if tester.signature.weight(first.case) > _MOST_REDRAWN:
        return False
    before, after = (tester.shows_on_seeds(each, failure, _STEADY_DRAWS) for each in (first, smaller))
    return all(before) and not all(after)


def last_sure_step(tester: Tester, steps: Sequence[Experiment], failure: Failure) -> Experiment:
    """Shrinking judges in haste, so a marginal error may be gone from its last steps. The first was judged in full."""
    if failure.by_chance:
        return steps[-1]
    return next((step for step in steps[:0:-1] if tester.run(step).failure(failure.key)), steps[0])
