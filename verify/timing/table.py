"""Benchmarks as lines of a table."""

from collections.abc import Iterator
from typing import Any

from verify.report.words import counted
from verify.timing.gate import Verdict
from verify.timing.job import PEERS
from verify.timing.timings import EMULATED, RESOURCES, Benchmark, Machine
from verify.timing.units import amount, duration

_NAME = 56
_ON_A_GPU = {"time": 9, "rate": 13, "ceiling": 7, "eager": 16, "compile": 16, "host (eager)": 20, "memory (eager)": 20}
_EMULATED = {"emulated": 9, "registers": 9, "spills": 7, "shared": 8}


def _line(name: str, cells: list[str], columns: dict[str, int]) -> str:
    return "  ".join([name.ljust(_NAME), *map(str.rjust, cells, columns.values())]).rstrip()


def heading(machine: Machine) -> str:
    versions = ", ".join(f"{name} {machine.versions[name]}" for name in ("driver", "torch", "triton"))
    if machine.gpu == EMULATED:
        title = "No GPU: small sizes, emulated. These times say nothing of a GPU's; the other figures are for sm_90."
        return f"{title}\n{_line('', list(_EMULATED), _EMULATED)}"
    title = f"{machine.gpu} ({versions}). Device time a call; above 1× the kernel beats the peer."
    return f"{title}\n{_line('', list(_ON_A_GPU), _ON_A_GPU)}"


def _beside_eager(info: Any, key: str, spell: Any) -> str:
    if key not in info:
        return ""
    return spell(info[key]) + (f" ({spell(info['eager'][key])})" if "eager" in info else "")


def row(benchmark: Benchmark) -> str:
    info, seconds = benchmark.info, benchmark.median
    if info["clock"] == EMULATED:
        most = [max((each[what] for each in benchmark.resources.values()), default="") for what in RESOURCES]
        return _line(benchmark.name, [duration(seconds), *map(str, most)], _EMULATED)
    idle = seconds < info.get("resolution", 0)
    cells = ["no kernel" if idle else duration(seconds)]
    if "rate" in info:
        decimals = 1 if info["rate"] < 100 else 0
        cells += [f"{info['rate']:,.{decimals}f} {info['unit']}", f"{info['share']:.0%}"]
    else:
        cells += ["", ""]
    for peer in PEERS:
        theirs = info[peer]["seconds"] if peer in info and not idle else None
        cells.append(f"{duration(theirs)} {theirs / seconds:5.2f}×" if theirs else "")
    cells += [_beside_eager(info, "host_seconds", duration), _beside_eager(info, "peak_bytes", amount)]
    line = _line(benchmark.name, cells, _ON_A_GPU)
    for peer in info.get("rivals", ()):
        line += f"  {peer} {duration(info[peer]['seconds'])} {info[peer]['seconds'] / seconds:.2f}×"
    if info["clock"] == "wall":
        return f"{line}  (by the wall clock)"
    return f"{line}  (by events)" if info["clock"] == "events" and not idle else line


def gap_lines(benchmarks: list[Benchmark]) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for benchmark in benchmarks:
        for gap in benchmark.info["not_checked"]:
            names.setdefault(gap, []).append(benchmark.name)
    for gap, (first, *others) in names.items():
        more = f" and {len(others)} more" if others else ""
        yield f"not checked: {gap} ({first}{more})"


def verdict_lines(verdict: Verdict) -> Iterator[str]:
    yield from (f"note: {note}" for note in verdict.notes)
    yield from (f"FAIL {regression}" for regression in verdict.regressions)
    if verdict.regressions or not verdict.errors:
        found = counted(len(verdict.regressions), "regression") if verdict.regressions else "no regression"
        yield f"{verdict.judged} compared with the baseline: {found}"
