"""A whole run: what is left to do, where it runs, and the report that it comes to."""

import contextlib
import hashlib
import itertools
import math
import os
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from verify.batch.cluster import run_on_ray
from verify.batch.gpus import visible_gpus
from verify.batch.jobs import Job, merged
from verify.batch.journal import Identity, Journal, open_journal
from verify.batch.local import Results, run_locally
from verify.batch.shipping import bundle_of
from verify.engine import Progress, cut_short
from verify.errors import UsageError
from verify.model.options import Options
from verify.model.remarks import Reason
from verify.model.target import Target
from verify.modes.cache import prune_now_and_then
from verify.problem.sources import fingerprint, source_files, source_folders
from verify.report.model import SubjectReport, Verdict
from verify.report.report import Report
from verify.report.terminal import Terminal
from verify.search.fuzz import Campaign
from verify.search.store.accepted import Accepted, with_accepted

_MOST_DEFAULT_JOBS, _MOST_JOBS = 8, 4096
_PACKAGES = ("kernel-verify", "torch", "triton")


def require_sensible_jobs(jobs: int | None) -> None:
    if jobs is not None and not 1 <= jobs <= _MOST_JOBS:
        raise UsageError(f"--jobs must be from 1 to {_MOST_JOBS:,}, not {jobs}")


def default_jobs() -> int:
    return min(len(os.sched_getaffinity(0)), max(_MOST_DEFAULT_JOBS, len(visible_gpus())))


@dataclass(frozen=True)
class Batch:
    targets: Sequence[Target]
    options: Options
    jobs: int | None = None
    campaign: Campaign | None = None  # for all targets together
    ray: str = ""
    folders: tuple[Path, ...] = ()  # those that were named; a run over any can be resumed
    reports: tuple[Path, ...] = ()  # what the run itself writes
    accepted: tuple[Accepted, ...] = ()
    deadline: float = math.inf  # by the wall clock
    grades: bool = False  # in place of a search

    @property
    def workers(self) -> int:
        if self.jobs:
            return self.jobs
        return min(default_jobs(), len(self.targets))

    def sources(self) -> Iterator[Path]:
        return source_files(source_folders(self.targets, self.folders), {path.resolve() for path in self.reports})


def _identity(batch: Batch) -> Identity | None:
    if not batch.folders:
        return None
    name = hashlib.sha256(ascii(sorted(folder.resolve() for folder in batch.folders)).encode()).hexdigest()[:12]
    facts = (
        batch.options,
        batch.accepted,
        batch.campaign,
        batch.ray,
        batch.grades,
        bool(visible_gpus()),
        *map(metadata.version, _PACKAGES),
    )
    return Identity(name, fingerprint(batch.sources(), (*facts, *batch.targets)))


def _jobs(batch: Batch, indices: Sequence[int], seed: int, workers: int, shares: int) -> list[Job]:
    defaults = batch.options.defaults or Options()
    options = replace(batch.options, defaults=replace(defaults, seed=seed))
    variants = [options, *(replace(options, seed=seed + share) for share in range(1, shares))]
    campaign = batch.campaign
    if campaign is not None:
        campaign = Campaign(campaign.seconds / math.ceil(len(batch.targets) / workers), campaign.max_bytes // workers)
    jobs = []
    for index, variant in itertools.product(indices, variants):
        target = batch.targets[index]
        accepting = with_accepted(variant, target, batch.accepted)
        jobs.append(Job(index, target, accepting, campaign, batch.deadline, batch.grades))
    return jobs


def _results(batch: Batch, jobs: Sequence[Job], workers: int, show: Callable[[str, Progress], None]) -> Results:
    if batch.ray and jobs:
        at_a_time = workers if batch.ray == "local" else batch.jobs
        return run_on_ray(jobs, at_a_time, show, batch.ray, bundle_of(batch.sources()))
    return run_locally(jobs, workers, show)


def _carry_out(batch: Batch, journal: Journal, left: set[int], shares: int, terminal: Terminal) -> None:
    """Each target in `left` gets its report in the journal, however the run ends."""
    partial: dict[int, list[SubjectReport]] = defaultdict(list)
    so_far: dict[str, SubjectReport] = {}

    def show(name: str, progress: Progress) -> None:
        if progress.so_far:
            so_far[name] = progress.so_far
        terminal.progress(name, progress)

    jobs = _jobs(batch, sorted(left), journal.seed, batch.workers, shares)
    try:
        with terminal, contextlib.closing(_results(batch, jobs, batch.workers, show)) as results:
            for job, share in results:
                partial[job.index].append(share)
                if len(partial[job.index]) == shares:
                    subject = merged(partial.pop(job.index))
                    journal.write(job.index, subject)
                    left.discard(job.index)
                    so_far.pop(subject.name, None)
                    terminal.finished(subject)
    except KeyboardInterrupt:
        for index in sorted(left):
            name = batch.targets[index].name
            subject = so_far.get(name) or cut_short(name, Reason.INTERRUPTED, journal.seed)
            journal.write(index, subject)
            if subject.findings:
                terminal.finished(subject)
        raise


def _report(journal: Journal, shares: int) -> Report:
    loaded = next((subject for subject in journal if subject.mode), None)
    if loaded is None:
        return Report("gpu" if visible_gpus() else "cpu", journal.seed, journal)
    # A lone file may set its own seed. Of many, the run's is the one that repeats them all.
    is_one_search = len(journal) == 1 and shares == 1
    return Report(loaded.mode, loaded.seed if is_one_search else journal.seed, journal)


def run_batch(batch: Batch, terminal: Terminal, conclude: Callable[[Report], None]) -> Verdict:
    """`conclude` is called after an interrupt too. The report reads from disk, and lasts only that long."""
    seed = batch.options.over(batch.options.defaults or Options()).seed
    if seed is None:
        seed = random.SystemRandom().randrange(10_000)
    # A fuzzing run with workers to spare searches each target several times over, from other seeds.
    shares = max(batch.workers // len(batch.targets), 1) if batch.campaign else 1
    with open_journal(_identity(batch), len(batch.targets), seed) as journal:
        left = {index for index in range(len(journal)) if journal.reusable(index) is None}
        if len(left) < len(journal):
            terminal.resuming(filter(None, map(journal.reusable, range(len(journal)))), len(journal) - len(left))
        try:
            _carry_out(batch, journal, left, shares, terminal)
        except KeyboardInterrupt:
            conclude(_report(journal, shares))
            raise
        conclude(report := _report(journal, shares))
        prune_now_and_then()
        return report.verdict
