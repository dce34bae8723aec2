"""How much slower a benchmark got, apart from the state of the card that it ran on.

At its power limit one card runs a few percent slower than the next of the same model. So a time is also held against a
yardstick that slows down with it.
"""

from dataclasses import dataclass

from verify.timing.timings import Benchmark

_IQR_A_STDDEV = 1.349
COPY, READ = "a device copy", "a device read"
# A copy's speed varies by about 1% with where its buffers lie, which is more than a kernel's does.
_NOISE_OF = {COPY: 0.02, READ: 0.01}
_BOUND_ALIKE_FROM = 0.8  # of its ceiling: such work is held back by whatever holds the ceiling back


@dataclass(frozen=True)
class Change:
    ratio: float  # of the new time to the old
    noise: float  # as a share of the old time. A shift of more than this parts the middle halves of the two samples
    beside: str = ""  # the yardstick

    def is_past(self, percent: float) -> bool:
        return self.ratio > 1 + percent / 100 + 1e-12

    def is_slower(self, percent: float) -> bool:
        return self.is_past(percent) and self.ratio - 1 > self.noise


def _spread(benchmark: Benchmark) -> float:
    return benchmark.stats.get("iqr", _IQR_A_STDDEV * benchmark.stats.get("stddev", 0))


def _by_the_clock(old: Benchmark, new: Benchmark) -> Change:
    noise = max((_spread(old) + _spread(new)) / 2, min(each.info.get("resolution", 0) for each in (old, new)))
    return Change(new.median / old.median, noise / old.median)


def _in_turns(old: Benchmark, new: Benchmark) -> Change | None:
    before, now = old.info.get("yardstick"), new.info.get("yardstick")
    if not before or not now or before["name"] != now["name"]:
        return None
    return Change(now["cost"] / before["cost"], (before["iqr"] + now["iqr"]) / 2 / before["cost"], now["name"])


def _in_the_same_run(old: Benchmark, new: Benchmark, plain: Change) -> Change | None:
    """For products that were not timed in turns. Memory runs at one clock on every card."""
    if not old.info.get("unit") == new.info.get("unit") == "TFLOP/s":
        return None
    before, now = ((each.info.get("eager") or {}).get("seconds") for each in (old, new))
    if before and now:
        return Change(plain.ratio * before / now, plain.noise, "torch eager")
    before, now = old.info.get("ceiling"), new.info.get("ceiling")
    return Change(plain.ratio * now / before, plain.noise, "torch's matmul") if before and now else None


def change_of(old: Benchmark, new: Benchmark, same_torch: bool) -> Change:
    """Where the yardstick may not slow down exactly as the work does, the truth lies between it and the clock."""
    plain, paced = _by_the_clock(old, new), _in_turns(old, new)
    if paced and abs(plain.ratio / paced.ratio - 1) < _NOISE_OF.get(paced.beside, 0):
        return plain
    if paced and same_torch and old.info.get("share", 0) >= _BOUND_ALIKE_FROM:
        return paced
    other = paced or _in_the_same_run(old, new, plain)
    return plain if other is None else min(plain, other, key=lambda change: change.ratio)
