"""What a pass takes. It is a pure function of the evidence, and whatever is missing denies it."""

from dataclasses import dataclass

from verify.model.outcome import COARSEST_RESOLUTION, Status
from verify.model.remarks import Reason, Remark, remark
from verify.problem.loaded import Loaded
from verify.search.evidence import COMPILED, WRAPPER, Evidence, Phase, StatedRecord

LEAST_CASES = 50
_MOSTLY = {
    Status.REFUSED: Reason.MOSTLY_REFUSED,
    Status.DROPPED: Reason.MOSTLY_DROPPED,
    Status.UNCHECKED: Reason.MOSTLY_UNCHECKED,
    Status.RAN: Reason.MOSTLY_UNJUDGED,
}


@dataclass(frozen=True)
class Demands:
    """They follow from the problem and the options, and from no run."""

    workloads: int  # sets of stated inputs
    only_stated: bool
    cases: int
    phases: frozenset[Phase]
    allow_smaller: bool
    own_kernel: bool
    sees_launches: bool
    fine_resolution: bool


def demands_of(loaded: Loaded, only_stated: bool, is_fuzzing: bool) -> Demands:
    signature, options = loaded.signature, loaded.options
    assert signature is not None
    # A tolerance or a comparison of the user's own is the user's to answer for.
    sets_the_tolerance = options.rtol is not None or options.atol is not None or loaded.has_own_comparison
    return Demands(
        workloads=len(signature.workloads) or int(signature.example is not None),
        only_stated=only_stated,
        cases=min(LEAST_CASES, options.examples or LEAST_CASES),
        phases=frozenset({Phase.WHOLE_RUN} if only_stated or is_fuzzing else Phase),
        allow_smaller=bool(options.allow_smaller),
        own_kernel=loaded.is_solution and signature.example is not None and not options.allow_torch,
        sees_launches=loaded.device.is_emulated,
        fine_resolution=loaded.has_reference and not sets_the_tolerance,
    )


def _the_checker_held(demands: Demands, evidence: Evidence) -> Remark | None:
    if not evidence.runs:
        return remark(Reason.NO_CASE_RAN, None)
    return next(iter(evidence.reasons(Status.BROKEN)), None)


def _the_stated_were_judged(demands: Demands, evidence: Evidence) -> Remark | None:
    for workload in range(demands.workloads):
        record = evidence.stated.get(workload, StatedRecord())
        if record.judged or (record.was_launched and demands.allow_smaller):
            continue
        if record.was_launched:
            return remark(Reason.NEEDS_SMALLER)
        return remark(Reason.STATED_NOT_JUDGED, record.why_not_judged or remark(Reason.LIST_UNFINISHED))
    return None


def _launches_nothing(evidence: Evidence) -> bool:
    return evidence.main_path.keys() <= {WRAPPER}


def _something_was_launched(demands: Demands, evidence: Evidence) -> Remark | None:
    """On a GPU an extension's launches go unseen, and only what they store shows."""
    is_unseen = evidence.own_stores and not demands.sees_launches
    if demands.own_kernel and _launches_nothing(evidence) and not is_unseen:
        return remark(Reason.NO_OWN_KERNEL)
    return None


def _enough_cases_were_judged(demands: Demands, evidence: Evidence) -> Remark | None:
    judged, least = len(evidence.cases), demands.cases
    if demands.only_stated:
        record = evidence.stated[0]
        judged, least = min(judged, len(record.judged | record.stand_ins)), record.wanted
    if judged >= least:
        return None
    with_a_reason = [status for status in _MOSTLY if evidence.reasons(status)]
    if not with_a_reason or evidence.runs[Status.RAN, None] >= least:
        return remark(Reason.TOO_FEW_DISTINCT, judged, least)
    commonest = max(with_a_reason, key=lambda status: evidence.count(status) - evidence.runs[status, None])
    return remark(_MOSTLY[commonest], judged, least, evidence.reasons(commonest)[0])


def _the_main_path_was_judged(demands: Demands, evidence: Evidence) -> Remark | None:
    for name, why in (evidence.main_path or {"": None}).items():
        if name not in evidence.judged_kernels:
            return remark(Reason.KERNEL_NOT_JUDGED, "" if name in (WRAPPER, COMPILED) else name, why)
    return None


def _its_own_kernel_did_the_work(demands: Demands, evidence: Evidence) -> Remark | None:
    return remark(Reason.NO_OWN_KERNEL) if demands.own_kernel and not evidence.own_stores else None


def _a_small_error_would_show(demands: Demands, evidence: Evidence) -> Remark | None:
    if not demands.fine_resolution:
        return None
    if not evidence.resolutions.was_measured:
        return remark(Reason.RESOLUTION_NOT_MEASURED)
    for dtype, coarsest in evidence.resolutions.coarsest().items():
        if coarsest and coarsest[1] > COARSEST_RESOLUTION:
            return remark(Reason.TOO_COARSE, coarsest[0], dtype, coarsest[1])
    return None


def _the_search_was_finished(demands: Demands, evidence: Evidence) -> Remark | None:
    return None if demands.phases <= evidence.finished else remark(Reason.LIST_UNFINISHED)


# The most telling breach first.
_CONDITIONS = (
    _the_checker_held,
    _the_stated_were_judged,
    _something_was_launched,
    _enough_cases_were_judged,
    _the_main_path_was_judged,
    _its_own_kernel_did_the_work,
    _a_small_error_would_show,
    _the_search_was_finished,
)


def obstacle_to_a_pass(demands: Demands, evidence: Evidence) -> Remark | None:
    """With none, and with no finding but accepted ones, the verdict is a pass."""
    for condition in _CONDITIONS:
        if breach := condition(demands, evidence):
            return breach
    return None
