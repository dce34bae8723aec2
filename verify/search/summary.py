"""Sums a search up for its report: the obstacle to a pass, if any, and all that was left out."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from verify.model.fault import Fault
from verify.model.outcome import Status
from verify.model.paths import Path
from verify.model.reach import Reach
from verify.model.remarks import CPU_GAPS, Gap, Reason, Remark, gap, remark
from verify.model.symptoms import Check
from verify.search.explorer import Explorer
from verify.search.tally import Coverage
from verify.search.verdict import demands_of, obstacle_to_a_pass


@dataclass(frozen=True)
class Summary:
    obstacle: Remark | None  # to a pass
    cases: int = 0
    refused: int = 0
    refusals: tuple[Fault, ...] = ()
    gaps: tuple[Gap, ...] = ()
    notes: tuple[Remark, ...] = ()
    coverage: Coverage = field(default_factory=dict)
    worst_ratio: float = 0.0
    stated_judged: bool = False
    complete: bool = True
    resolution: dict[str, float | None] = field(default_factory=dict)
    unreached: tuple[Path, ...] = ()


def _gaps(explorer: Explorer, cut_short: Remark | None) -> Iterator[Gap]:
    yield from (gap(check, Reason.SKIPPED) for check in explorer.options.skip)
    yield from (*explorer.loaded.gaps, *explorer.tally.gaps)
    if explorer.options.reach is not Reach.EDGE:
        yield gap(Check.VALUES, Reason.FARTHER_OUT, explorer.options.reach)
    elif explorer.loaded.device.is_emulated:
        yield from CPU_GAPS
    if explorer.stated:
        yield from explorer.stated[0].gaps()
        yield from explorer.stated[-1].gaps()  # the heaviest
    if why := cut_short or explorer.stopped:
        yield gap(Check.VALUES, Reason.CUT_SHORT, why)


def summarize(explorer: Explorer, is_fuzzing: bool, cut_short: Remark | None = None) -> Summary:
    """`cut_short` is why the run did not come to its end."""
    evidence, tally, triage = explorer.evidence, explorer.tally, explorer.triage
    obstacle = obstacle_to_a_pass(demands_of(explorer.loaded, explorer.keeps_to_the_stated, is_fuzzing), evidence)
    if obstacle and obstacle.reason is Reason.LIST_UNFINISHED:
        obstacle = explorer.stopped or obstacle
    return Summary(
        obstacle=obstacle and (cut_short or obstacle),
        cases=explorer.ran,
        refused=evidence.count(Status.REFUSED),
        refusals=tuple(known for known in triage.known if known.refusal and known.reach is not Reach.STATED),
        gaps=tuple(_gaps(explorer, cut_short)),
        notes=(*explorer.loaded.notes, *tally.remarks(), *triage.doubts),
        coverage=tally.coverage(),
        worst_ratio=tally.worst_ratio,
        stated_judged=0 in evidence.stated and bool(evidence.stated[0].judged),
        complete=cut_short is None and explorer.stopped != remark(Reason.OUT_OF_TIME),
        resolution={dtype: each[1] if each else None for dtype, each in evidence.resolutions.coarsest().items()},
        unreached=tuple(tally.branches.never_taken()),
    )
