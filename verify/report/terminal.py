"""Progress on stderr, each verdict on stdout as it comes, and the closing table."""

import itertools
import sys
import textwrap
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from verify.model.remarks import CPU_GAPS
from verify.report.characters import visible
from verify.report.model import SubjectReport
from verify.report.remarks import not_checked
from verify.report.report import Report, counts_of, gist, tally_line
from verify.report.text import gap_line, subject_text

_STYLES = {
    "^(PASS|pass)\\b": "bold green",
    "^(FAIL|fail)\\b": "bold red",
    "^(ERROR|error)\\b": "bold yellow",
    "^  (not checked|not reached|note|refused):.*": "dim",
}
_QUIET_SECONDS = 15.0  # in a log, between lines of progress
_MOST_ROWS = 200
_MOST_HELPERS = 10
_SAID_ONCE = tuple(map(not_checked, CPU_GAPS))  # for the whole run


class State(Protocol):
    @property
    def done(self) -> int: ...
    @property
    def total(self) -> int: ...
    @property
    def findings(self) -> int: ...
    @property
    def activity(self) -> str: ...
    @property
    def so_far(self) -> SubjectReport | None: ...


def _state_text(now: State) -> str:
    parts = []
    if now.done or not now.activity:
        parts.append(f"{now.done} cases")
    if now.findings:
        parts.append(f"{now.findings} found")
    if now.activity:
        parts.append(now.activity)
    return visible(", ".join(parts))


def _table(report: Report, verdicts: Counter[str]) -> list[str]:
    """Failures come last, where the eye lands. A long run lists only what did not pass."""
    shown = (each for each in report.subjects if each.verdict != "pass" or verdicts.total() <= _MOST_ROWS)
    rows = [
        (each.verdict, visible(each.name), each.reach or "", f"{each.cases:,}", f"{each.seconds:.1f}", gist(each))
        for each in itertools.islice(shown, _MOST_ROWS)
    ]
    if not rows:
        return []
    rows.sort(
        key=lambda row: (("pass", "error", "fail").index(row[0]), ("", "edge", "ordinary", "stated").index(row[2]))
    )
    width, unlisted = max(len("target"), *(len(row[1]) for row in rows)), verdicts.total() - len(rows)
    lines = [
        f"{verdict:<7}  {name:<{width}}  {reach:<8}  {cases:>6}  {seconds:>7}  {textwrap.shorten(found, 100)}".rstrip()
        for verdict, name, reach, cases, seconds, found in [
            ("verdict", "target", "reach", "cases", "seconds", "found"),
            *rows,
        ]
    ]
    if unlisted:
        lines.append(f"and {unlisted:,} more: --json, --junit and --html list them all")
    for heading, counts in zip(("targets by nearest reach", "targets by id"), counts_of(report), strict=True):
        lines += ["", f"{heading}:", *(f"{count:>7,}  {name}" for name, count in counts.items())] if counts else []
    return ["", *lines, ""]


class Terminal:
    def __init__(self, targets: int, coverage: bool = False, verbose: bool = False) -> None:
        self._verbose = verbose
        self._targets, self._coverage, self._finished = targets, coverage, 0
        self._out, errors = Console(soft_wrap=True), Console(stderr=True)
        columns = TextColumn("{task.description}", markup=False), BarColumn(20), TimeElapsedColumn()
        self._live = errors.is_terminal
        self._bars = Progress(
            *columns,
            TextColumn("{task.fields[state]}", markup=False),
            console=errors,
            transient=True,
            disable=not self._live,
        )
        self._overall = self._bars.add_task("all", total=targets, state=f"0 of {targets:,}", visible=targets > 1)
        self._tasks: dict[str, TaskID] = {}
        self._announced: set[tuple[str, str]] = set()
        self._lock, self._last_line = threading.Lock(), time.monotonic()

    def __enter__(self) -> "Terminal":
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bars.stop()

    def progress(self, name: str, now: State) -> None:
        state = _state_text(now)
        with self._lock:
            if name not in self._tasks:
                self._tasks[name] = self._bars.add_task(visible(name), total=None, state=state)
            self._bars.update(self._tasks[name], completed=now.done, total=now.total or None, state=state)
            if now.so_far:
                for finding in now.so_far.failing:
                    if not finding.is_explained and (name, finding.reproducer) not in self._announced:
                        self._announced.add((name, finding.reproducer))
                        print(visible(f"... {name}: found, and shrinking it: {finding.message}"), file=sys.stderr)
            quiet = time.monotonic() - self._last_line
            if not self._live and quiet > _QUIET_SECONDS:
                self._last_line = time.monotonic()
                overall = f" ({self._finished:,} of {self._targets:,} done)" if self._targets > 1 else ""
                print(f"... {visible(name)}: {state}{overall}", file=sys.stderr)

    def _print(self, words: str) -> None:
        text = Text(visible(words))
        for pattern, style in _STYLES.items():
            text.highlight_regex(f"(?m){pattern}", style)
        self._out.print(text)

    def _advance(self, count: int) -> None:
        self._finished += count
        self._bars.update(self._overall, completed=self._finished, state=f"{self._finished:,} of {self._targets:,}")

    def resuming(self, subjects: Iterable[SubjectReport], count: int) -> None:
        """Earlier findings are shown again, as the screen that held them may be gone."""
        self._print(f"resuming: {count:,} of {self._targets:,} targets were checked before the run was cut short")
        self._advance(count)
        for subject in subjects:
            if subject.findings:
                self._print(subject_text(subject, _SAID_ONCE, self._verbose))

    def _is_bad_input(self, subject: SubjectReport) -> bool:
        return self._targets == 1 and subject.verdict == "error" and not subject.not_checked

    def finished(self, subject: SubjectReport) -> None:
        with self._lock:
            if subject.name in self._tasks:
                self._bars.remove_task(self._tasks.pop(subject.name))
            self._advance(1)
            self._last_line = time.monotonic()
            if self._is_bad_input(subject):
                return  # `conclude` says it, once
            if self._live:
                self._bars.stop()
            self._print(subject_text(subject, _SAID_ONCE, self._verbose))
            if self._coverage:
                for aspect, sorts in subject.coverage.items():
                    counts = ", ".join(f"{sort} {sum(by_dtype.values())}" for sort, by_dtype in sorts.items())
                    self._print(f"  covered {aspect}: {counts}")
            if self._live:
                self._bars.start()

    def conclude(self, report: Report, helpers: Sequence[object] = ()) -> None:
        """`helpers` are the files in a folder that were left out."""
        if self._is_bad_input(first := report.subjects[0]):
            print(f"kernel-verify: {visible(first.error)}", file=sys.stderr)
            return
        verdicts = Counter[str](subject.verdict for subject in report.subjects)
        lines = _table(report, verdicts) if self._targets > 1 else []
        if helpers:
            more = f" and {len(helpers) - _MOST_HELPERS:,} more" if len(helpers) > _MOST_HELPERS else ""
            lines.append(f"no kernel to check in: {', '.join(map(str, helpers[:_MOST_HELPERS]))}{more}")
        lines += [gap_line(gap) for gap in _SAID_ONCE if any(gap in each.not_checked for each in report.subjects)]
        self._print("\n".join([*lines, tally_line(report, verdicts)]))
