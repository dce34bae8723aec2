"""A sweep as text, as JSON and as a picture."""

import io
import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from verify.files import write_atomically
from verify.model.plan import Experiment
from verify.report.findings import input_lines
from verify.report.words import counted, listed
from verify.timing.sweep.conditions import SHORT, Condition, Kind
from verify.timing.sweep.search import SLOW, Cliff, Sample, Sweep, Untried
from verify.timing.timings import EMULATED, Machine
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
        Untried.NOT_TIMED: "no change that could be timed mends it",
        None: "no one change of size, layout, option or dtype mends it",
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
    return input_lines(Experiment(sample.case), sweep.signature)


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
        mended = (
            f". With {_change(cliff, cliff.mended)} it has {cliff.mended.speed:.2f}× torch's speed"
            if cliff.mended
            else ""
        )
        yield f"    {duration(worst.seconds)}, against torch's {duration(worst.reference_seconds)}{mended}"
    if swept.untimed:
        yield f"  not timed: {counted(len(swept.untimed), 'shape')}, such as: {swept.untimed[0]}"


def overall_mean(results: Sequence[Swept]) -> float | None:
    """Each target counts once, however many shapes it got."""
    means = [mean for each in results if each.sweep and (mean := each.sweep.mean)]
    return statistics.geometric_mean(means) if means else None


def _target_json(swept: Swept) -> dict[str, Any]:
    def sample(sweep: Sweep, each: Sample) -> dict[str, Any]:
        times = {"seconds": each.seconds, "reference_seconds": each.reference_seconds, "speed": each.speed}
        return {
            "sizes": each.case.sizes,
            "dtype": each.case.dtype,
            "inputs": _inputs(sweep, each),
            "bytes": each.bytes,
            **times,
        }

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
    from matplotlib.figure import Figure

    timed = [each for each in results if each.samples]
    columns = min(len(timed), 4)
    rows = -(-len(timed) // columns)
    figure = Figure(figsize=(max(3.6 * columns, 6), 2.8 * rows + 1.1), layout="constrained")
    for index, swept in enumerate(timed):
        axes = figure.add_subplot(rows, columns, index + 1, xscale="log", yscale="log")
        colours = ["#D55E00" if each.speed < SLOW else "#0072B2" for each in swept.samples]
        axes.scatter([each.bytes / 1e6 for each in swept.samples], [each.speed for each in swept.samples], 12, colours)
        axes.axhline(1, color="#555555", linewidth=0.8)
        axes.set_title(swept.name, fontsize=9, parse_math=False)
        axes.tick_params(which="both", labelsize=8)
    figure.suptitle("Emulated: these times say nothing of a GPU's" if machine.gpu == EMULATED else machine.gpu)
    figure.supxlabel("MB read and written", fontsize=10)
    figure.supylabel("speed against torch eager", fontsize=10)
    figure.savefig(picture := io.BytesIO(), format=path.suffix[1:].lower(), dpi=100)
    write_atomically(path, picture.getvalue())
