"""Progress on stderr, and each verdict on stdout as it comes."""

import sys
import threading
import time
from collections import Counter

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from verify.report.model import Report
from verify.report.text import gap_line, subject_text
from verify.search.results import SubjectReport
from verify.search.verdict import CPU_GAPS

_STYLES = {
    "^PASS": "bold green",
    "^FAIL": "bold red",
    "^ERROR": "bold yellow",
    "^  (not checked|note|refused):.*": "dim",
}
_QUIET_SECONDS = 15.0  # in a log, between lines of progress


class Terminal:
    def __init__(self, targets: int, coverage: bool = False) -> None:
        self._targets, self._coverage = targets, coverage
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
        self._tasks: dict[str, TaskID] = {}
        self._lock, self._last_line = threading.Lock(), time.monotonic()

    def __enter__(self) -> "Terminal":
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bars.stop()

    def progress(self, name: str, done: int, total: int, findings: int, activity: str) -> None:
        state = ", ".join([f"{done} cases", *[f"{findings} found"] * bool(findings), *[activity] * bool(activity)])
        with self._lock:
            if name not in self._tasks:
                self._tasks[name] = self._bars.add_task(name, total=None, state=state)
            self._bars.update(self._tasks[name], completed=done, total=total or None, state=state)
            quiet = time.monotonic() - self._last_line
            if not self._live and quiet > (_QUIET_SECONDS if not activity.endswith(("cu", "cpp")) else 2):
                self._last_line = time.monotonic()
                print(f"... {name}: {state}", file=sys.stderr)

    def _print(self, words: str) -> None:
        text = Text(words)
        for pattern, style in _STYLES.items():
            text.highlight_regex(f"(?m){pattern}", style)
        self._out.print(text)

    def finished(self, subject: SubjectReport) -> None:
        with self._lock:
            if subject.name in self._tasks:
                self._bars.remove_task(self._tasks.pop(subject.name))
            self._last_line = time.monotonic()
            if self._targets == 1 and subject.verdict == "error" and not subject.not_checked:
                return  # `conclude` says it, once
            if self._live:
                self._bars.stop()
            self._print(subject_text(subject, said_elsewhere=CPU_GAPS))
            for aspect, sorts in subject.coverage.items() if self._coverage else ():
                counts = ", ".join(f"{sort} {sum(by_dtype.values())}" for sort, by_dtype in sorts.items())
                self._print(f"  covered {aspect}: {counts}")
            if self._live:
                self._bars.start()

    def conclude(self, report: Report) -> None:
        only = report.subjects[0] if len(report.subjects) == 1 else None
        if only is not None and only.verdict == "error" and not only.not_checked:
            print(f"kernel-verify: {only.error}", file=sys.stderr)
            return
        for gap in CPU_GAPS if set(CPU_GAPS) <= set(report.not_checked) else ():
            self._print(gap_line(gap))
        counts = Counter(subject.verdict for subject in report.subjects)
        words = {"pass": "passed", "fail": "failed", "error": "could not be checked"}
        where = "on a GPU" if report.mode == "gpu" else "with no GPU (emulated)"
        self._print(
            f"{', '.join(f'{counts[v]} {word}' for v, word in words.items() if counts[v])} {where}, seed {report.seed}"
        )
