"""Sums a search up. A pass must mean something, so too few cases are an error, and every gap is listed."""

from collections.abc import Iterator

from verify.modes.observation import Gap
from verify.search.explorer import Explorer
from verify.search.factors import listed
from verify.search.results import Finding, SubjectReport

LEAST_CASES = 50
CPU_GAPS = (
    Gap("streams", "graph replay and a second device need a GPU"),
    Gap("launch", "a tensor that really holds more than 2^31 elements needs a GPU"),
)


def _why_not(explorer: Explorer) -> str:
    tally, least = explorer.tally, min(LEAST_CASES, explorer.wanted)
    if explorer.ran >= least:
        return ""
    others = [(count, status) for status, count in tally.statuses.items() if status != "ran"]
    if not others:
        return next((f"no case could run: {gap.why}" for gap in tally.gaps), "no case could run")
    status = max(others)[1]
    share = "every case" if not explorer.ran else f"all but {explorer.ran} cases, and a pass needs {least}"
    lead = {
        "refused": "the kernel refused",
        "dropped": "the reference rejected",
        "unchecked": "this mode could not run",
    }
    return f"{lead[status]} {share}: {tally.commonest(status)}"


def _gaps(explorer: Explorer) -> Iterator[Gap]:
    yield from (Gap(check, "skipped on request") for check in explorer.options.skip)
    yield from (*explorer.description.gaps, *explorer.tally.gaps)
    slots = explorer.signature.calls[0].slots
    if not explorer.tally.sums["differentiated"] and any(slot.mutable and slot.key is not None for slot in slots):
        yield Gap("gradients", "an argument that is written in place is not differentiated")
    if explorer.description.mode == "cpu":
        yield from CPU_GAPS


def _refusals(explorer: Explorer) -> Iterator[str]:
    for known in explorer.triage.known:
        if known.refusal:
            what = listed(factor.refused for factor in known.factors) if known.factors else "some calls"
            yield f"{what}: {known.failure.message}"


def summarize(name: str, explorer: Explorer, findings: tuple[Finding, ...], seconds: float) -> SubjectReport:
    tally, description = explorer.tally, explorer.description
    notes = [*description.notes, *tally.remarks(), *explorer.triage.doubts]
    if description.expects_own_kernel and explorer.ran and not tally.sums["own kernel"] and tally.counts["own kernel"]:
        notes.append("ModelNew launches no kernel of its own")
    error = "" if findings else _why_not(explorer)
    return SubjectReport(
        name,
        "fail" if findings else "error" if error else "pass",
        explorer.ran,
        tally.statuses["refused"],
        findings,
        tuple(dict.fromkeys(_gaps(explorer))),
        tuple({text.partition(": ")[0]: text for text in _refusals(explorer)}.values()),
        tuple(dict.fromkeys(notes)),
        error,
        explorer.signature.inferred,
        tally.coverage(),
        tally.worst_ratio,
        seconds,
        description.mode,
        explorer.options.seed or 0,
    )
