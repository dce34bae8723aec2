"""From a fault to a finding, and from the summary of a search to a subject's report."""

import json
from collections.abc import Sequence
from dataclasses import replace

from verify.inputs.kinds.base import TensorKind
from verify.inputs.signature import Signature
from verify.model.case import Case
from verify.model.factors import SIZE_NEEDS
from verify.model.failure import ErrorMap, Failure
from verify.model.fault import Fault
from verify.model.reach import Reach
from verify.model.regimes import NORMAL
from verify.model.target import Target
from verify.problem.loaded import Loaded
from verify.report.branches import branch_of
from verify.report.causes import cause_text, refused_text
from verify.report.failures import failure_text, lead_text
from verify.report.freedoms import forbidding_line
from verify.report.model import Finding, SubjectReport, Verdict, nearest_first
from verify.report.remarks import not_checked, remark_text
from verify.report.repairs import repair_for
from verify.report.words import listed
from verify.search.ids import NEED_WORDS
from verify.search.labels import check_of, leading_failure
from verify.search.store.cases import Heading, SavedCase, saved_to_json
from verify.search.summary import Summary

_MOST_EARLIER_CALLS = 3
_MOST_PARAMETERS = 4
_SHOWN_SETTINGS = (
    "rtol",
    "atol",
    "precision",
    "fail_on",
    "allow_torch",
    "allow_smaller",
    "overwrites",
    "deterministic",
    "batch_invariant",
)
_OF_SIZES = {NEED_WORDS[need] for need in SIZE_NEEDS}


def input_lines(case: Case, signature: Signature) -> list[str]:
    inputs = list(zip(signature.slots(case), case.args, strict=True))
    parameters = sum(slot.key is None and slot.given for slot, _ in inputs)
    if parameters > _MOST_PARAMETERS:
        inputs = [(slot, arg) for slot, arg in inputs if slot.key is not None or not slot.given]
    # A choice of built_by that shares its name with an argument has an underscore after it, and stands for both.
    chosen = {slot.name.removesuffix("_"): slot.name for slot, _ in inputs if slot.key is None and slot.options}
    lines, width = [], max((len(arg.name) for _, arg in inputs), default=0)
    for position, (slot, arg) in enumerate(inputs):
        if arg.shape is None and chosen.get(arg.name, arg.name) != arg.name:
            continue
        text = f"the same tensor as {arg.same_as}" if arg.same_as else slot.kind.shown(arg)
        if isinstance(slot.kind, TensorKind) and (elements := slot.kind.preview(case, position)):
            text += f": {elements}"
        name = arg.name.removesuffix("_") if arg.name in chosen.values() else arg.name
        lines.append(f"{name:<{width}}  {text}")
    if signature.is_built:
        lines.insert(0, f"built with {', '.join(f'{name}={size}' for name, size in (*case.axes, ('seed', case.seed)))}")
    if parameters > _MOST_PARAMETERS:
        lines.append(f"and the module's {parameters} parameters and buffers")
    if case.upstream_regime != NORMAL:
        lines.append(f"upstream gradient {listed(case.upstream)}, {case.upstream_regime.meaning}")
    elif not case.has_plain_upstream:
        lines.append(f"upstream gradient {listed(case.upstream)}")
    if case.no_grad:
        lines.append("under torch.no_grad()")
    for earlier in case.after[:_MOST_EARLIER_CALLS]:
        lines.append(f"after a call with {'; '.join(input_lines(signature.resolve(earlier), signature))}")
    return lines


def message_of(fault: Fault) -> str:
    leading = leading_failure(fault)
    lines = [failure_text(leading)]
    if fault.refusal:
        lines = [f"the kernel refuses it: {lines[0]}"]
    if fault.experiment and fault.experiment.plan.emulated:
        lines = [f"under emulation: {lines[0]}"]
    if leading is not fault.failure:
        lines.append(lead_text(fault.failure))
    if fault.emulated_access:
        lines.append(f"under emulation: {failure_text(fault.emulated_access)}")
    if fault.presumed:
        lines.append("the stated inputs were not judged for this, but have all that it needs")
    if fault.sanitized_access:
        lines.append(failure_text(fault.sanitized_access))
    return "\n".join(lines)


def _error_map(failure: Failure | None) -> ErrorMap:
    if failure is None:
        return ()
    return failure.mismatch.error_map if failure.mismatch else _error_map(failure.effect)


def saved_case_of(fault: Fault, finding_id: str, target: Target, loaded: Loaded) -> SavedCase:
    leading = leading_failure(fault)
    heading = Heading(
        check_of(fault), leading.symptom, leading.key.backward, cause_text(fault), finding_id, fault.reach
    )
    options = replace(loaded.options, strict=True) if fault.refusal else loaded.options  # or a replay would forgive it
    return SavedCase(target, options, fault.experiment, heading)


def finding_of(fault: Fault, saved: SavedCase, signature: Signature | None, reproducer: str = "") -> Finding:
    found, inputs = saved.found, list[str]()
    if fault.experiment and signature:
        inputs = input_lines(fault.realised or signature.resolve(fault.experiment.case), signature)
    return Finding(
        found.check.value,
        message_of(fault),
        found.cause,
        saved_to_json(saved),
        reproducer,
        tuple(inputs),
        fault.after_cases,
        round(fault.seconds, 2),
        fault.shows,
        fault.at_stated_shape,
        _error_map(fault.failure),
        found.id,
        found.reach and found.reach.value,
        repair=repair_for(fault, found.id) if found.id and found.reach is Reach.EDGE else "",
        is_explained=fault.refined,
        forbid=forbidding_line(fault, signature) if signature else "",
    )


def _headline(findings: Sequence[Finding], summary: Summary) -> str:
    """What it says is right has been checked, and has no finding, accepted or not."""
    lead, reaches = findings[0], {finding.reach for finding in findings}
    if lead.accepted or lead.reach is None:
        return ""
    if lead.reach == Reach.STATED:
        return "wrong on the stated inputs"
    stated_are_right = summary.stated_judged and Reach.STATED not in reaches
    if lead.reach == Reach.ORDINARY:
        elsewhere = "at other sizes" if lead.id.split(":")[1] in _OF_SIZES else "on other ordinary ones"
        return f"right on the stated inputs; wrong {elsewhere}" if stated_are_right else "wrong on ordinary inputs"
    if reaches != {Reach.EDGE} or summary.obstacle or not summary.complete:
        return "wrong on edge cases"
    return f"right on {'the stated and ' if stated_are_right else ''}ordinary inputs; wrong on edge cases"


def subject_report(
    name: str, loaded: Loaded, summary: Summary, findings: Sequence[Finding], seconds: float = 0.0
) -> SubjectReport:
    findings = nearest_first(findings)
    failing = [finding for finding in findings if not finding.accepted]
    verdict: Verdict = "fail" if failing else "error" if summary.obstacle else "pass"
    refusals = {refused_text(fault): failure_text(fault.failure) for fault in summary.refusals}
    settings = {key: value for key in _SHOWN_SETTINGS if (value := getattr(loaded.options, key)) is not None}
    if not loaded.has_reference:
        settings["reference"] = "self"
    return SubjectReport(
        name,
        verdict,
        summary.cases,
        summary.refused,
        tuple(findings),
        tuple(dict.fromkeys(map(not_checked, summary.gaps))),
        tuple(f"{what}: {words}" for what, words in refusals.items()),
        tuple(dict.fromkeys(map(remark_text, summary.notes))),
        remark_text(summary.obstacle) if summary.obstacle and not failing else "",
        loaded.signature.inferred if loaded.signature else "",
        summary.coverage,
        summary.worst_ratio,
        round(seconds, 2),
        loaded.mode,
        loaded.options.seed or 0,
        failing[0].reach if failing else None,
        _headline(findings, summary) if failing else "",
        json.loads(json.dumps(settings)),
        summary.complete,
        summary.resolution,
        tuple(map(branch_of, summary.unreached)),
    )
