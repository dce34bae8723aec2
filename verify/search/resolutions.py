"""How small an error a search has been able to see, and which further cases should measure that."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from verify.model.outcome import COARSEST_RESOLUTION, Outcome
from verify.model.outputs import Output
from verify.model.plan import Experiment, Extra
from verify.model.reach import Reach
from verify.search.reach import reach_of_case

_TRIES_FOR_ANY, _TRIES_FOR_A_FINE_ONE = 3, 24


@dataclass
class _Measures:
    """Of one dtype. A run rejects an error if any one case does."""

    finest: dict[Output, float | None] = field(default_factory=dict)
    differentiated: set[str] = field(default_factory=set)  # the arguments that have wanted a gradient
    cases: int = 0

    @property
    def coarsest(self) -> tuple[Output, float] | None:
        known = [(output, share) for output, share in self.finest.items() if share is not None]
        return max(known, key=lambda each: each[1], default=None)

    def wants(self, experiment: Experiment) -> bool:
        if not self.cases or {arg.name for arg in experiment.case.args if arg.grad} - self.differentiated:
            return True
        if (coarsest := self.coarsest) and coarsest[1] > COARSEST_RESOLUTION:
            return self.cases < _TRIES_FOR_A_FINE_ONE
        return None in self.finest.values() and self.cases < _TRIES_FOR_ANY

    def add(self, experiment: Experiment, outcome: Outcome) -> None:
        self.cases += 1
        if not experiment.case.no_grad and not outcome.failures:
            self.differentiated |= {arg.name for arg in experiment.case.args if arg.grad}
        for output, share in outcome.readings.resolutions.items():
            self.finest[output] = min(filter(None, (self.finest.get(output), share)), default=None)


@dataclass
class Resolutions:
    """Those of the stated inputs count, and for a dtype that has none, those of ordinary cases."""

    _measures: dict[tuple[str, bool], _Measures] = field(default_factory=lambda: defaultdict(_Measures))
    _judged: Counter[tuple[str, bool]] = field(default_factory=Counter)
    _dtypes: dict[str, None] = field(default_factory=dict)
    was_measured: bool = False

    def wants(self, experiment: Experiment) -> bool:
        case, plan = experiment.case, experiment.plan
        if not self.was_measured and case.elements:
            return True
        is_ordinary = reach_of_case(case) is Reach.ORDINARY and not plan.is_large and not self._judged[case.dtype, True]
        return (plan.stated or is_ordinary) and self._measures[case.dtype, plan.stated].wants(experiment)

    def add(self, experiment: Experiment, outcome: Outcome) -> None:
        """For a case whose values were judged."""
        key = experiment.case.dtype, experiment.plan.stated
        self._dtypes[experiment.case.dtype] = None
        self.was_measured |= Extra.RESOLUTION in experiment.plan
        if Extra.RESOLUTION in experiment.plan and (outcome.readings.resolutions or not outcome.failures):
            self._judged[key] += 1
            self._measures[key].add(experiment, outcome)

    def coarsest(self) -> dict[str, tuple[Output, float] | None]:
        """By dtype, the result in which an error must be largest to show."""
        return {dtype: self._measures[dtype, self._judged[dtype, True] > 0].coarsest for dtype in self._dtypes}
