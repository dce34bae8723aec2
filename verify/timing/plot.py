"""Time against size, with a line for each implementation."""

import contextlib
import importlib.util
import io
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from verify.errors import UsageError
from verify.files import write_atomically
from verify.ops import backends
from verify.timing.job import PEERS
from verify.timing.timings import EMULATED, Benchmark, Machine

_SUFFIXES = (".png", ".svg", ".pdf")
_COLUMNS = 4
_MARKS = ((40, (1, 2, 5)), (1e3, (1, 3)), (math.inf, (1,)))  # in each decade of an axis, by the ratio of its ends
# Lines often coincide, so each has a marker that shows through the others.
_PEER_STYLES: dict[str, Any] = {
    "torch eager": {"color": "#555555", "marker": "x", "linestyle": "--"},
    "torch.compile": {"color": "#009E73", "marker": "+", "linestyle": "--"},
    "ceiling": {"color": "#BBBBBB", "linestyle": ":"},
}
_OWN_STYLES = ({"color": "#0072B2", "marker": "o"}, {"color": "#D55E00", "marker": "s"}, {"marker": "^"})

Lines = dict[str, dict[float, float]]  # for each implementation, microseconds by megabytes


def check_can_plot(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"--plot takes a file ending in {', '.join(_SUFFIXES)}, not {str(path)!r}")
    if importlib.util.find_spec("matplotlib") is None:
        raise UsageError("--plot needs matplotlib: pip install 'kernel-verify[plot]'")


def panels_of(benchmarks: Sequence[Benchmark]) -> dict[str, Lines]:
    """Work that was timed at one size alone is left out, unless there is no other."""
    panels: dict[str, Lines] = defaultdict(lambda: defaultdict(dict))
    for each in benchmarks:
        info, backend = each.info, each.target.partition(":")[0]
        lines, size = panels[info["series"].replace(": ", f", {info['pass']}\n", 1)], info["bytes"] / 1e6
        lines[backend if backend in backends() else "kernel"][size] = each.median * 1e6
        for peer, label in zip(PEERS, _PEER_STYLES, strict=False):
            if peer in info:
                lines[label][size] = info[peer]["seconds"] * 1e6
        if "share" in info:
            lines["ceiling"][size] = each.median * info["share"] * 1e6
    return {title: lines for title, lines in panels.items() if max(map(len, lines.values())) > 1} or dict(panels)


@contextlib.contextmanager
def picture(titles: Sequence[str], machine: Machine, y_label: str, path: Path) -> Iterator[Any]:
    """A figure with a log-log panel for each title. It is saved when the block ends."""
    from matplotlib.figure import Figure

    columns, rows = min(len(titles), _COLUMNS), math.ceil(len(titles) / _COLUMNS)
    figure = Figure(figsize=(max(3.6 * columns, 7), 2.8 * rows + 1.1), layout="constrained")
    for index, title in enumerate(titles):
        axes = figure.add_subplot(rows, columns, index + 1, xscale="log", yscale="log")
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.tick_params(which="both", labelsize=8)
    figure.suptitle("Emulated: these times say nothing of a GPU's" if machine.gpu == EMULATED else machine.gpu)
    figure.supxlabel("MB read and written", fontsize=10)
    figure.supylabel(y_label, fontsize=10)
    yield figure
    figure.savefig(content := io.BytesIO(), format=path.suffix[1:].lower(), dpi=100)
    write_atomically(path, content.getvalue())


def draw(benchmarks: Sequence[Benchmark], machine: Machine, path: Path) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    panels = panels_of(benchmarks)
    own = sorted({label for lines in panels.values() for label in lines} - _PEER_STYLES.keys())
    styles = {label: _OWN_STYLES[min(index, 2)] for index, label in enumerate(own)} | _PEER_STYLES
    where, handles = "emulated" if machine.gpu == EMULATED else "on the device", {}
    with picture(list(panels), machine, f"µs a call, {where}", path) as figure:
        for axes, lines in zip(figure.axes, panels.values(), strict=True):
            for label, points in lines.items():
                sizes, times = zip(*sorted(points.items()), strict=True)
                [handles[label]] = axes.plot(sizes, times, fillstyle="none", lw=1.3, **styles[label])
            for axis, (low, high) in ((axes.xaxis, axes.get_xlim()), (axes.yaxis, axes.get_ylim())):
                axis.set_major_locator(LogLocator(subs=next(marks for span, marks in _MARKS if high < span * low)))
                axis.set_major_formatter("{x:,g}")
                axis.set_minor_formatter(NullFormatter())
            axes.grid(alpha=0.25)
        labels = [label for label in styles if label in handles]
        figure.legend([handles[label] for label in labels], labels, loc="outside right center", frameon=False)
