"""The end of a run with --verify-kernels: each kernel that ran, and the paths that no test took."""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

import pytest

from verify.model.paths import Path, Paths, Site, Way
from verify.report.words import counted

_ENTRY = "kernel_verify"  # an attribute of a test's report, which xdist carries to its controller
_NEVER = {
    Way.MASKED_OFF: "a mask never false",
    Way.CONDITION_FALSE: "a condition never false",
    Way.CONDITION_TRUE: "a condition never true",
    Way.LOOP_REPEATED: "a loop never repeated",
}


def attach(
    report: pytest.TestReport, launches: Mapping[str, int], taken: Mapping[Path, bool], accepted: list[str]
) -> None:
    paths = [(kernel, site.where, str(way), was_taken) for (kernel, site, way), was_taken in taken.items()]
    setattr(report, _ENTRY, {"launches": dict(launches), "paths": paths, "accepted": accepted})


def summarise(terminal: Any, is_emulated: bool) -> None:
    launches, tests, unjudged, accepted = (Counter[str]() for _ in range(4))
    taken = Paths()
    for report in itertools.chain(*terminal.stats.values()):
        if entry := getattr(report, _ENTRY, None):
            accepted.update(entry["accepted"])
            if report.skipped and not hasattr(report, "wasxfail"):
                unjudged.update(entry["launches"].keys())
                continue
            launches.update(entry["launches"])
            tests.update(entry["launches"].keys())
            taken.add((Path(name, Site(where), Way(way)), went) for name, where, way, went in entry["paths"])
    terminal.section(f"kernel-verify: kernels {'under emulation' if is_emulated else 'on a GPU'}")
    missed = taken.never_taken()
    for kernel in sorted(launches):
        times = "launch" if launches[kernel] == 1 else "launches"
        terminal.line(f"{kernel}: {launches[kernel]:,} {times} in {counted(tests[kernel], 'test')}")
        for way, words in _NEVER.items():
            if places := [x.site.where for x in missed if (x.kernel, x.way) == (kernel, way)]:
                terminal.line(f"  {words}: {', '.join(places)}")
    for kernel in sorted(unjudged.keys() - launches.keys()):
        terminal.line(f"{kernel}: only in tests that were skipped")
    if not is_emulated:
        terminal.line("On a GPU only Triton's launches are listed. Races, streams and paths need the emulators.")
    elif not launches and not unjudged:
        terminal.line("No kernel ran.")
    for line, count in accepted.items():
        terminal.line(f"accepted: {line} ({counted(count, 'test')})")
