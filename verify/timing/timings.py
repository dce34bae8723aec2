"""Timings as plain data, and their file: pytest-benchmark's own JSON."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import msgspec

from verify.errors import UsageError
from verify.files import read_json, validated, write_atomically

FORMAT = 1
EMULATED = "emulated"  # stands for the GPU's name where there is none
RESOURCES = ("registers", "spill_bytes", "shared_bytes")  # of a kernel
_Amount = Annotated[float, msgspec.Meta(ge=0, lt=1e18)]
_VERSIONS = ("driver", "cuda", "nvcc", "torch", "triton", "kernel_verify")


@dataclass(frozen=True)
class Machine:
    gpu: str = ""  # empty in a file that kernel-verify did not write
    versions: Mapping[str, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, str]:
        return {"gpu": self.gpu, **{f"{name}_version": version for name, version in self.versions.items()}}


@dataclass(frozen=True)
class Benchmark:
    name: str
    stats: Mapping[str, Any]
    info: Mapping[str, Any] = field(default_factory=dict)  # pytest-benchmark's `extra_info`

    @property
    def median(self) -> float:
        return float(self.stats["median"])

    @property
    def target(self) -> str:
        return self.info.get("target", "")

    @property
    def resources(self) -> Mapping[str, Mapping[str, int]]:
        """For each kernel: its registers, spills and shared memory."""
        return self.info.get("resources", {})


@dataclass(frozen=True)
class Timings:
    machine: Machine
    benchmarks: tuple[Benchmark, ...]


def stats_of(seconds: Iterable[float]) -> dict[str, Any]:
    from pytest_benchmark.stats import Stats  # it imports pytest, which the other commands do without

    stats = Stats()
    for sample in seconds:
        stats.update(sample)
    return {**stats.as_dict(), "data": stats.data, "iterations": 1}


def write_timings(timings: Timings, path: Path) -> None:
    """One benchmark a line. Nothing in it names the host, as baselines are meant to be committed."""
    head = {
        "format": FORMAT,
        "machine_info": timings.machine.to_json(),
        "commit_info": {},
        "datetime": datetime.now(UTC).isoformat(timespec="seconds"),
        "version": metadata.version("pytest-benchmark"),
    }
    lines = [
        json.dumps(
            {"group": each.info.get("group"), "name": each.name, "fullname": each.name, "params": None, "param": None}
            | {"extra_info": each.info, "options": {}, "stats": each.stats},
            default=repr,
        )
        for each in timings.benchmarks
    ]
    write_atomically(path, json.dumps(head)[:-1] + ', "benchmarks": [\n' + ",\n".join(lines) + "\n]}\n")


class _Stats(msgspec.Struct):
    median: Annotated[float, msgspec.Meta(ge=1e-15, lt=1e18)]
    iqr: _Amount = 0.0
    stddev: _Amount = 0.0


class _Yardstick(msgspec.Struct):
    name: str
    cost: Annotated[float, msgspec.Meta(gt=0, lt=1e30)]
    iqr: Annotated[float, msgspec.Meta(ge=0, lt=1e30)]


class _Peer(msgspec.Struct):
    seconds: _Amount = 0.0


class _Info(msgspec.Struct):
    yardstick: _Yardstick | None = None
    eager: _Peer | None = None
    share: _Amount = 0.0
    ceiling: _Amount = 0.0
    target: str = ""
    resolution: _Amount = 0.0
    resources: dict[str, dict[str, _Amount]] = {}


class _Entry(msgspec.Struct):
    stats: _Stats
    extra_info: dict[str, Any] | None = None


def _benchmark(entry: Any) -> Benchmark:
    name = (entry.get("fullname") or entry.get("name")) if isinstance(entry, dict) else None
    if not isinstance(name, str) or not name:
        raise UsageError("one of its benchmarks has no name")
    try:
        info = validated(entry, _Entry).extra_info or {}
        if "clock" not in info:  # in anyone else's benchmark these keys may mean anything
            info = {}
        validated(info, _Info)
    except UsageError as error:
        raise UsageError(f"{name} has no stats with a median above 0, or is damaged: {error}") from None
    return Benchmark(name, entry["stats"], info)


def timings_from_json(data: Any) -> Timings:
    if not isinstance(data, dict) or not isinstance(data.get("benchmarks"), list):
        raise UsageError("it is not pytest-benchmark's JSON, as it has no list of benchmarks")
    if data.get("format", FORMAT) != FORMAT:
        raise UsageError(f"it has format {data['format']!r}, and this kernel-verify reads format {FORMAT}")
    benchmarks = tuple(map(_benchmark, data["benchmarks"]))
    if not benchmarks:
        raise UsageError("it is empty: it holds no benchmark")
    [(name, count)] = Counter(each.name for each in benchmarks).most_common(1)
    if count > 1:
        raise UsageError(f"it holds {name} {count} times")
    facts = data["machine_info"] if isinstance(data.get("machine_info"), dict) else {}
    versions = {name: str(facts[f"{name}_version"]) for name in _VERSIONS if f"{name}_version" in facts}
    return Timings(Machine(str(facts.get("gpu") or ""), versions), benchmarks)


def read_timings(path: Path) -> Timings:
    if path.is_file() and not path.stat().st_size:
        raise UsageError(f"{path} is empty")
    data = read_json(path)
    try:
        return timings_from_json(data)
    except UsageError as error:
        raise UsageError(f"cannot use {path}: {error}") from None
