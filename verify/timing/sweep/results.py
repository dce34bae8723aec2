"""A sweep as text, as JSON and as a picture."""

import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from verify.files import write_atomically
from verify.report.findings import input_lines
from verify.report.words import counted, listed
from verify.timing.plot import picture
from verify.timing.sweep.conditions import SHORT, Condition, Kind
from verify.timing.sweep.search import SLOW, Cliff, Sample, Sweep, Untried
from verify.timing.timings import Machine
from verify.timing.units import duration

FORMAT = 1


@dataclass
class Swept:
    """One target."""

    name: str
    sweep: Sweep | None = None  # None if it did not load
    wrong: list[str] = field(default_factory=list)
    untimed: list[str] = field(default_factory=list)  # why, for each case

    @property
    def samples(self) -> list[Sample]:
        return self.sweep.samples if self.sweep else []


def _when(condition: Condition) -> str:
    names = listed(condition.names, "or") if condition.names else ""
    return {
        Kind.LAYOUT: f"{names} is {condition.value}",
        Kind.UNALIGNED: f"{names} is no multiple of {condition.value}",
        Kind.SHORT: f"{names} is {SHORT} or less",
        Kind.LONG: f"{names} is as long as {condition.value}",
        Kind.OPTION: f"{names} is {condition.value}",
        Kind.DTYPE: f"the dtype is {condition.value}",
    }[condition.kind]


def _headline(cliff: Cliff) -> str:
    slower = f"{1 / cliff.worst.speed:.1f}× slower than torch"
    if cliff.condition:
        return f"{slower} when {_when(cliff.condition)}"
    why = {
        Untried.NO_TIME: "the time ran out before its cause was found",
        Untried.NOT_TIMED: "no change that could be timed fixes it",
        None: "no one change of size, layout, option or dtype fixes it",
    }
    return f"{slower}; {why[cliff.untried]}"


def _change(cliff: Cliff, mended: Sample) -> str:
    before, after = cliff.worst.case, mended.case
    changes = [f"{name} = {size:,}" for name, size in after.axes if size != before.sizes[name]]
    for old, new in zip(before.args, after.args, strict=True):
        if new.layout != old.layout:
            changes.append(f"{new.name} {new.layout}")
        elif new.choice != old.choice:
            changes.append(f"{new.name} = {new.shown}")
    return listed(changes or [after.dtype])


def _inputs(sweep: Sweep, sample: Sample) -> list[str]:
    return input_lines(sweep.signature.resolve(sample.case), sweep.signature)


def _worst_first(sweep: Sweep) -> list[Cliff]:
    return sorted(sweep.cliffs, key=lambda cliff: cliff.worst.speed)


def lines_of(swept: Swept) -> Iterator[str]:
    yield from (f"FAIL {swept.name} gets no time: {why}" for why in swept.wrong)
    if not (sweep := swept.sweep) or not sweep.samples:
        return
    speeds = [sample.speed for sample in sweep.samples]
    yield (
        f"{swept.name}: {sweep.mean:.2f}× torch's speed over {counted(len(speeds), 'shape')} "
        f"(geometric mean; from {min(speeds):.2f}× to {max(speeds):.2f}×)"
    )
    for cliff in _worst_first(sweep):
        worst = cliff.worst
        yield f"  {_headline(cliff)} ({counted(cliff.count, 'shape')})"
        yield from (f"    {line}" for line in _inputs(sweep, worst))
        line = f"    {duration(worst.seconds)}, against torch's {duration(worst.reference_seconds)}"
        if cliff.mended:
            line += f". With {_change(cliff, cliff.mended)} it has {cliff.mended.speed:.2f}× torch's speed"
        yield line
    if swept.untimed:
        yield f"  not timed: {counted(len(swept.untimed), 'shape')}, such as: {swept.untimed[0]}"


def overall_mean(results: Sequence[Swept]) -> float | None:
    """Each target counts once, however many shapes it got."""
    means = [mean for each in results if each.sweep and (mean := each.sweep.mean)]
    return statistics.geometric_mean(means) if means else None


def _target_json(swept: Swept) -> dict[str, Any]:
    def sample(sweep: Sweep, each: Sample) -> dict[str, Any]:
        case = {"sizes": each.case.sizes, "dtype": each.case.dtype, "inputs": _inputs(sweep, each), "bytes": each.bytes}
        return case | {"seconds": each.seconds, "reference_seconds": each.reference_seconds, "speed": each.speed}

    head = {"target": swept.name, "wrong": swept.wrong, "untimed": swept.untimed}
    if not (sweep := swept.sweep):
        return head | {"geometric_mean": None, "cliffs": [], "samples": []}
    cliffs = [
        {
            "message": _headline(cliff),
            "cause": cliff.condition and {key: getattr(cliff.condition, key) for key in ("kind", "names", "value")},
            "count": cliff.count,
            "worst": sample(sweep, cliff.worst),
            "mended": cliff.mended and sample(sweep, cliff.mended),
        }
        for cliff in _worst_first(sweep)
    ]
    return head | {"geometric_mean": sweep.mean, "cliffs": cliffs, "samples": [sample(sweep, x) for x in sweep.samples]}


def write_json(results: Sequence[Swept], machine: Machine, seed: int, path: Path) -> None:
    head = {"format": FORMAT, "machine_info": machine.to_json(), "seed": seed, "geometric_mean": overall_mean(results)}
    write_atomically(path, json.dumps(head | {"targets": list(map(_target_json, results))}, indent=1) + "\n")


def draw(results: Sequence[Swept], machine: Machine, path: Path) -> None:
    timed = [each for each in results if each.samples]
    with picture([each.name for each in timed], machine, "speed against torch eager", path) as figure:
        for axes, swept in zip(figure.axes, timed, strict=True):
            megabytes, speeds = [each.bytes / 1e6 for each in swept.samples], [each.speed for each in swept.samples]
            axes.scatter(megabytes, speeds, 12, ["#D55E00" if speed < SLOW else "#0072B2" for speed in speeds])
            axes.axhline(1, color="#555555", linewidth=0.8)
