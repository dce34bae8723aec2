"""What the cases of a search add up to: coverage, refusals, gaps, and what shows only over many cases."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from verify.cases.case import Case
from verify.checks.outcome import BIAS_LIMIT, NO_BACKWARD, Outcome
from verify.modes.observation import Gap

_BIAS_CASES = 6
_RECOMPILES = 8  # distinct values of one constexpr, powers of two aside


def features(case: Case) -> set[tuple[str, str]]:
    """The sorts that a case belongs to."""
    sizes = {"empty" if 0 in case.sizes.values() else f"< 2^{-(-case.elements.bit_length() // 4) * 4}"}
    return {
        *(("layout", arg.layout) for arg in case.tensors),
        *(("values", arg.regime) for arg in case.tensors),
        *(("elements", size) for size in sizes),
        ("rank", str(max((len(arg.shape or ()) for arg in case.tensors), default=0))),
    }


@dataclass
class Tally:
    statuses: Counter[str] = field(default_factory=Counter)
    reasons: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by status
    covered: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    gaps: dict[Gap, None] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    sums: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    worst_ratio: float = 0.0
    block_sizes: set[int] = field(default_factory=set)
    samples: dict[tuple[int, str, bool], Case] = field(default_factory=dict)  # clean cases for the sanitizer
    _leanings: dict[tuple[str, str], list[tuple[float, Case]]] = field(default_factory=lambda: defaultdict(list))
    _constants: dict[tuple[str, str], set[int]] = field(default_factory=lambda: defaultdict(set))

    def add(self, case: Case, outcome: Outcome) -> None:
        self.statuses[outcome.status] += 1
        if len(self.reasons[outcome.status]) < 100:
            self.reasons[outcome.status][outcome.why] += 1
        self.gaps.update(dict.fromkeys(outcome.gaps))
        self.notes.update(dict.fromkeys(outcome.notes))
        if outcome.status == "ran":
            self.covered.update((*feature, case.dtype) for feature in features(case))
            if not outcome.failures and 0 < case.elements <= 2**16:
                self.samples.setdefault((case.form, case.dtype, case.elements > 4096), case)
        for reading in outcome.readings:
            self.sums[reading.name] += bool(reading.value)
            self.counts[reading.name] += 1
            if reading.name == "ratio":
                self.worst_ratio = max(self.worst_ratio, reading.value)
            elif reading.name.endswith("bias") and len(self._leanings[reading.name, case.dtype]) < 500:
                self._leanings[reading.name, case.dtype].append((reading.value, case))
        for launch in outcome.launches:
            self.block_sizes.update(launch.block_sizes)
            for name, value in launch.constants:
                if value.isdigit() and int(value).bit_count() > 1 and int(value) in case.sizes.values():
                    self._constants[launch.kernel, name].add(int(value))

    @property
    def lacks_backward(self) -> bool:
        return NO_BACKWARD in self.gaps and not self.sums["differentiated"]

    def commonest(self, status: str) -> str:
        return self.reasons[status].most_common(1)[0][0]

    def biased_cases(self) -> Iterator[Case]:
        """For each pool that leans one way, its most telling case. One case alone never decides."""
        for pool in self._leanings.values():
            values = [value for value, _ in pool]
            if len(values) >= _BIAS_CASES:
                mean, error = statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values))
                if abs(mean) > BIAS_LIMIT + 4 * error:
                    leaning = [case for value, case in pool if value * mean > 0 and abs(value) >= abs(mean)]
                    yield replace(min(leaning, key=lambda case: abs(case.elements - 1000)), probes=("bias",))

    def remarks(self) -> Iterator[str]:
        yield from self.notes
        if self.sums["weak"] > self.counts["weak"] / 2:
            yield "this check is weak: a result of all zeros would pass most cases"
        for (kernel, name), values in self._constants.items():
            if len(values) >= _RECOMPILES:
                yield f"{kernel} recompiles for every size, because {name} is a constexpr"

    def coverage(self) -> dict[str, dict[str, dict[str, int]]]:
        grid: dict[str, dict[str, dict[str, int]]] = {}
        for (aspect, sort, dtype), count in sorted(self.covered.items()):
            grid.setdefault(aspect, {}).setdefault(sort, {})[dtype] = count
        return grid
