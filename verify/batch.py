"""Checks many targets, several at a time."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from verify.engine import Progress, examine
from verify.report.terminal import Terminal
from verify.runner.processes import stop_servers
from verify.runner.target import Options, Target
from verify.search.fuzz import Campaign
from verify.search.results import SubjectReport


class _Cancelled(BaseException):
    pass


def examine_all(
    targets: Sequence[Target], options: Options, jobs: int, terminal: Terminal, campaign: Campaign | None = None
) -> tuple[SubjectReport, ...]:
    cancelled = threading.Event()

    def one(target: Target) -> SubjectReport:
        def show(progress: Progress) -> None:
            if cancelled.is_set():
                raise _Cancelled
            terminal.progress(target.name, progress.done, progress.total, progress.findings, progress.activity)

        subject = examine(target, options, show, campaign=campaign)
        if not cancelled.is_set():
            terminal.finished(subject)
        return subject

    with ThreadPoolExecutor(jobs) as pool:
        try:
            return tuple(pool.map(one, targets))
        except BaseException:
            cancelled.set()
            pool.shutdown(wait=False, cancel_futures=True)
            stop_servers()
            raise
