"""One target's search, as a unit of work that ends in a report whatever happens."""

import contextlib
import math
import traceback
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from verify.engine import Show, deadline_of, examine
from verify.errors import UsageError
from verify.files import findings_dir, write_atomically
from verify.grading.grader import grade_target
from verify.model.options import Options
from verify.model.reach import Reach
from verify.model.target import Target
from verify.report.model import SubjectReport, nearest_first
from verify.search.fuzz import Campaign
from verify.search.store.cases import identity, slug

_GRAVEST_FIRST = (*Reach, "fail", "error", "pass")


@dataclass(frozen=True)
class Job:
    index: int  # the target's place in the report
    target: Target
    options: Options
    campaign: Campaign | None = None
    deadline: float = math.inf  # by the wall clock
    is_a_grade: bool = False  # its `time` then counts from its own start


def carry_out(job: Job, show: Show, environment: Mapping[str, str]) -> SubjectReport:
    """A bug of ours costs the one target that met it."""
    try:
        if job.is_a_grade:
            return grade_target(job.target, job.options, show, environment, deadline_of(job.options))
        return examine(job.target, job.options, show, environment, job.campaign, job.deadline)
    except Exception as error:
        gist = f"{type(error).__name__}: {error}".strip().rpartition("\n")[2]
        log = findings_dir() / f"{slug(job.target)}-internal-error-{identity(job.target)}.log"
        with contextlib.suppress(UsageError):
            write_atomically(log, traceback.format_exc())
            gist += f" (traceback in {log})"
        return SubjectReport(job.target.name, "error", error=f"internal error of kernel-verify: {gist}")


def merged(shares: Sequence[SubjectReport]) -> SubjectReport:
    """One report from several searches of one target. A fault that more than one of them found stands once."""
    if len(shares) == 1:
        return shares[0]
    coverage: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for share in shares:
        for aspect, sorts in share.coverage.items():
            for sort, counts in sorts.items():
                coverage[aspect][sort].update(counts)
    findings = {each.id: each for each in reversed(nearest_first(x for share in shares for x in share.findings))}
    return replace(
        min(shares, key=lambda share: (_GRAVEST_FIRST.index(share.reach or share.verdict), share.seed)),
        cases=sum(share.cases for share in shares),
        refused=sum(share.refused for share in shares),
        findings=nearest_first(findings.values()),
        not_checked=tuple(dict.fromkeys(gap for share in shares for gap in share.not_checked)),
        refusals=tuple(dict.fromkeys(refusal for share in shares for refusal in share.refusals)),
        notes=tuple(dict.fromkeys(note for share in shares for note in share.notes)),
        coverage={aspect: {sort: dict(n) for sort, n in sorts.items()} for aspect, sorts in coverage.items()},
        worst_ratio=max(share.worst_ratio for share in shares),
        seconds=max(share.seconds for share in shares),
    )
