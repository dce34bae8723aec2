"""Sums a search up. A pass must mean something, so too few cases are an error, and every gap is listed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from verify.model.fault import Fault
from verify.model.outcome import COARSEST_RESOLUTION, Status
from verify.model.reach import Reach
from verify.model.remarks import CPU_GAPS, Gap, Reason, Remark, gap, remark
from verify.model.symptoms import Check
from verify.search.explorer import Explorer
from verify.search.stated import CASES
from verify.search.tally import Coverage, Tally

LEAST_CASES, LEAST_STATED_CASES = 50, 5
_MOSTLY = {
    Status.REFUSED: Reason.MOSTLY_REFUSED,
    Status.DROPPED: Reason.MOSTLY_DROPPED,
    Status.UNCHECKED: Reason.MOSTLY_UNCHECKED,
}


@dataclass(frozen=True)
class Summary:
    """What a search came to. With no fault but accepted ones, and no obstacle, it is a pass."""

    faults: tuple[Fault, ...] = ()
    obstacle: Remark | None = None  # to a pass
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


def _too_few_cases(explorer: Explorer) -> Remark | None:
    tally, ran, least = (
        explorer.tally,
        explorer.ran,
        min(LEAST_CASES, explorer.wanted, explorer.options.examples or LEAST_CASES),
    )
    if (stated := explorer.stated) and explorer.keeps_to_the_stated:
        ran, least = len(stated.judged), min(LEAST_STATED_CASES, stated.wanted if stated.was_judged else CASES)
    if ran >= least:
        return None
    if explorer.triage.found and explorer.stuck:
        return remark(Reason.ACCEPTED_TOO_MUCH, ran, least)
    if not tally.statuses:
        return remark(Reason.NO_CASE_RAN, next((gap.remark for gap in tally.gaps), None))
    unjudged = [status for status, _ in tally.statuses.most_common() if tally.reasons[status] and status in _MOSTLY]
    if not unjudged or tally.statuses[Status.RAN] >= least:
        return remark(Reason.TOO_FEW_DISTINCT, ran, least)
    return remark(_MOSTLY[unjudged[0]], ran, least, tally.commonest(unjudged[0]))


def _unjudged_kernel(tally: Tally) -> Remark | None:
    for name, why in tally.main_kernels.items():
        if name not in tally.judged_kernels:
            return remark(Reason.KERNEL_NOT_JUDGED, name, why)
    if tally.main_path_is_compiled and not tally.judged_kernels:
        return remark(Reason.KERNEL_NOT_JUDGED, "", remark(Reason.COMPILED_CODE_SKIPPED))
    return None


def _no_own_kernel(explorer: Explorer) -> Remark | None:
    if not explorer.loaded.is_solution or explorer.options.allow_torch or explorer.stated is None:
        return None
    outcomes = explorer.stated.outcomes
    # Every launch is seen with no GPU. On one, only what it stores is.
    launched = explorer.loaded.mode == "gpu" or any(outcome.launches for outcome in outcomes)
    is_wrong = any(outcome.failures for outcome in outcomes)  # and accepted: then no store could be followed
    reaches = explorer.tally.own_stores or (is_wrong and explorer.tally.own_kernel)
    return None if launched and reaches else remark(Reason.NO_OWN_KERNEL)


def _too_coarse(explorer: Explorer) -> Remark | None:
    """A tolerance or a comparison of the user's own is the user's to answer for."""
    options = explorer.options
    if options.rtol is not None or options.atol is not None or explorer.loaded.has_own_comparison:
        return None
    for dtype, coarsest in explorer.tally.resolutions.coarsest().items():
        if coarsest and coarsest[1] > COARSEST_RESOLUTION:
            return remark(Reason.TOO_COARSE, coarsest[0], dtype, coarsest[1])
    return None


def _obstacles(explorer: Explorer) -> Iterator[Remark | None]:
    """The conditions of a pass, the most telling breach first."""
    yield from (gap.remark for gap in explorer.tally.gaps if gap.remark.reason is Reason.OUR_FAULT)
    yield explorer.stated.obstacle() if explorer.stated else None
    yield from (further.obstacle() for further in explorer.further_stated)
    yield remark(Reason.NO_OWN_KERNEL) if explorer.launches_nothing else _too_few_cases(explorer)
    yield _unjudged_kernel(explorer.tally)
    yield _no_own_kernel(explorer)
    yield _too_coarse(explorer)


def _gaps(explorer: Explorer) -> Iterator[Gap]:
    yield from (gap(check, Reason.SKIPPED) for check in explorer.options.skip)
    yield from (*explorer.loaded.gaps, *explorer.tally.gaps)
    slots = explorer.signature.overloads[0].slots
    if not explorer.tally.differentiated and any(slot.mutable and slot.key is not None for slot in slots):
        yield gap(Check.GRADIENTS, Reason.IN_PLACE_NOT_DIFFERENTIATED)
    if explorer.launches_nothing:
        yield gap(Check.VALUES, Reason.CUT_SHORT, remark(Reason.NO_OWN_KERNEL))
    if explorer.options.reach is not Reach.EDGE:
        yield gap(Check.VALUES, Reason.FARTHER_OUT, explorer.options.reach)
    elif explorer.loaded.mode == "cpu":
        yield from CPU_GAPS


def summarize(explorer: Explorer, faults: Sequence[Fault], cut_short: Remark | None = None) -> Summary:
    """`cut_short` is why the search did not run to its end."""
    tally, of_the_stated = explorer.tally, list(explorer.stated.remarks() if explorer.stated else ())
    of_the_stated += [each for further in explorer.further_stated[-1:] for each in further.remarks()]  # the heaviest
    notes = [*explorer.loaded.notes, *tally.remarks(), *explorer.triage.doubts]
    gaps = [*_gaps(explorer), *(each for each in of_the_stated if isinstance(each, Gap))]
    obstacle = next(filter(None, _obstacles(explorer)), None)
    if cut_short:
        gaps.append(gap(Check.VALUES, Reason.CUT_SHORT, cut_short))
        obstacle = cut_short if obstacle or cut_short.reason is Reason.INTERRUPTED else None
    return Summary(
        tuple(faults),
        obstacle,
        explorer.ran,
        tally.statuses[Status.REFUSED],
        tuple(known for known in explorer.triage.known if known.refusal and known.reach is not Reach.STATED),
        tuple(gaps),
        (*notes, *(each for each in of_the_stated if isinstance(each, Remark))),
        tally.coverage(),
        tally.worst_ratio,
        explorer.stated is not None and explorer.stated.was_judged,
        cut_short is None,
        {dtype: each[1] if each else None for dtype, each in tally.resolutions.coarsest().items()},
    )
