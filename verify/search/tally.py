"""What the cases of a search add up to, beside the evidence: coverage, gaps, and what shows only over many cases."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from verify.model.case import Case
from verify.model.outcome import BIAS_LIMIT, Outcome, Readings, Status
from verify.model.paths import Paths
from verify.model.plan import Experiment, Extra, Fit
from verify.model.reach import Reach
from verify.model.regimes import Trait
from verify.model.remarks import NO_BACKWARD, Gap, Reason, Remark, remark
from verify.search.evidence import digest_of
from verify.search.reach import reach_of_case

_BIAS_CASES, _MOST_LEANINGS = 6, 500
_RECOMPILES = 8  # distinct values of one constexpr, powers of two aside

Coverage = dict[str, dict[str, dict[str, int]]]  # cases by aspect, sort and dtype


def features(case: Case) -> set[tuple[str, str]]:
    """The sorts that a case belongs to, each with its aspect."""
    size = "empty" if 0 in case.sizes.values() else f"< 2^{-(-case.elements.bit_length() // 4) * 4}"
    return {
        *(("layout", str(arg.layout)) for arg in case.tensors),
        *(("values", arg.regime.name) for arg in case.tensors),
        ("elements", size),
        ("rank", str(max((len(arg.shape or ()) for arg in case.tensors), default=0))),
    }


def _nearest_and_of_modest_size(experiment: Experiment) -> tuple[int, bool, int]:
    reach = Reach.STATED if experiment.plan.stated else reach_of_case(experiment.case)
    is_special = any(arg.regime.trait is not Trait.PLAIN for arg in experiment.case.tensors)
    return reach.distance, is_special, abs(experiment.case.elements - 1000)


@dataclass
class Tally:
    cases: set[object] = field(default_factory=set)  # the digest of each that ran, judged or not
    covered: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    gaps: dict[Gap, None] = field(default_factory=dict)
    notes: dict[Remark, None] = field(default_factory=dict)
    differentiated: bool = False
    saw_a_launch: bool = False
    any_launch: bool = False  # or any sign of one, in a case that was judged or not
    own_kernel: bool = False
    can_be_emulated: bool = False
    picks: bool = False
    worst_ratio: float = 0.0
    block_sizes: set[int] = field(default_factory=set)
    branches: Paths = field(default_factory=Paths)
    samples: dict[tuple[int, str, bool], Case] = field(default_factory=dict)  # clean cases for the sanitizer
    _zeros_would_pass: Counter[bool] = field(default_factory=Counter)
    _leanings: dict[tuple[bool, str], list[tuple[float, Experiment]]] = field(default_factory=lambda: defaultdict(list))
    _constants: dict[tuple[str, str], set[int]] = field(default_factory=lambda: defaultdict(set))

    def add(self, experiment: Experiment, outcome: Outcome) -> None:
        case, digest = experiment.case, digest_of(outcome)
        self.gaps.update(dict.fromkeys(outcome.gaps))
        self.notes.update(dict.fromkeys(outcome.notes))
        if outcome.status is Status.RAN and experiment.plan.fit is not Fit.DRY and digest not in self.cases:
            self.cases.add(digest)
            self.covered.update((*feature, case.dtype) for feature in features(case))
            if not outcome.failures and 0 < case.elements <= 2**16:
                self.samples.setdefault((case.form, case.dtype, case.elements > 4096), case)
        self._add_readings(experiment, outcome.readings)
        may_have_launched = outcome.fatal or outcome.not_emulated is not None or outcome.readings.skipped_compiled_code
        self.saw_a_launch |= bool(outcome.launches)
        self.any_launch |= self.saw_a_launch or may_have_launched or self.own_kernel
        for launch in outcome.launches:
            self.block_sizes.update(launch.block_sizes)
            for name, value in launch.constants:
                if value.isdigit() and int(value).bit_count() > 1 and int(value) in case.sizes.values():
                    self._constants[launch.kernel, name].add(int(value))

    def _add_readings(self, experiment: Experiment, readings: Readings) -> None:
        self.differentiated |= readings.differentiated
        self.worst_ratio = max(self.worst_ratio, readings.ratio)
        self.own_kernel |= bool(readings.own_kernel or readings.own_stores)
        self.can_be_emulated |= readings.can_be_emulated
        self.picks |= readings.picks
        self.branches.add(readings.branches)
        if readings.zeros_would_pass is not None:
            self._zeros_would_pass[readings.zeros_would_pass] += 1
        for backward, lean in ((False, readings.bias), (True, readings.gradient_bias)):
            if lean is not None and len(pool := self._leanings[backward, experiment.case.dtype]) < _MOST_LEANINGS:
                pool.append((lean, experiment))

    @property
    def lacks_backward(self) -> bool:
        return NO_BACKWARD in self.gaps and not self.differentiated

    def biased_cases(self) -> Iterator[Experiment]:
        """For each pool that leans one way, the nearest case that shows it. One case alone never decides."""
        for pool in self._leanings.values():
            values = [value for value, _ in pool]
            if len(values) < _BIAS_CASES:
                continue
            mean, error = statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values))
            if abs(mean) <= BIAS_LIMIT + 4 * error:
                continue
            leaning = [each for value, each in pool if value * mean > 0 and abs(value) >= (abs(mean) + BIAS_LIMIT) / 2]
            best = min(leaning, key=_nearest_and_of_modest_size)
            yield best.adding(Extra.BIAS).without(Extra.RESOLUTION, Extra.REPEAT, Extra.STREAMS, Extra.GRAPH)

    def remarks(self) -> Iterator[Remark]:
        yield from self.notes
        if self._zeros_would_pass[True] > self._zeros_would_pass[False]:
            yield remark(Reason.WEAK_CHECK)
        recompiling = [key for key, values in self._constants.items() if len(values) >= _RECOMPILES]
        for name in dict.fromkeys(name for _, name in recompiling):
            first, *others = (kernel for kernel, each in recompiling if each == name)
            yield remark(Reason.RECOMPILES_WITH_OTHERS if others else Reason.RECOMPILES, first, name, len(others))

    def coverage(self) -> Coverage:
        grid: Coverage = {}
        for (aspect, sort, dtype), count in sorted(self.covered.items()):
            grid.setdefault(aspect, {}).setdefault(sort, {})[dtype] = count
        return grid
