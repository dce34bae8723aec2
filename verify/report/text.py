"""A subject's report as plain text."""

import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

from verify.model.reach import Reach
from verify.report.branches import branch_lines
from verify.report.grade import Grade, speed_text
from verify.report.model import Finding, NotChecked, SubjectReport
from verify.report.words import counted, percent


def finding_lines(finding: Finding) -> Iterator[str]:
    yield "   ".join(filter(None, [finding.id or finding.check, finding.reach, "accepted" if finding.accepted else ""]))
    yield from (f"  {line}" for line in (*finding.inputs, *finding.message.splitlines()))
    yield f"  cause: {finding.cause}"
    if finding.repair:
        yield f"  usual repair: {finding.repair}"
    if finding.forbid:
        yield f"  to forbid such inputs: {finding.forbid}"
    if finding.shows is not None:
        yield f"  shows: in {finding.shows[0]} of {finding.shows[1]} replays"
    if finding.at_stated_shape is not None and finding.reach != Reach.STATED:
        yield "  where: " + ("at the stated shape too" if finding.at_stated_shape else "not at the stated shape")
    if finding.reproducer:
        yield f"  rerun: python {shlex.quote(finding.reproducer)}"


def gap_line(gap: NotChecked) -> str:
    return f"not checked: {gap.check}: {gap.why}"


def settings_text(subject: SubjectReport) -> str:
    settings = subject.settings.items()
    return ", ".join("no reference" if key == "reference" else f"{key}={value}" for key, value in settings)


def resolution_text(subject: SubjectReport) -> str:
    shares = {dtype: percent(share) for dtype, share in subject.resolution.items() if share is not None}
    if len(subject.resolution) > 1:
        shares = {dtype: f"{share} in {dtype}" for dtype, share in shares.items()}
    return f"sees errors from {', '.join(shares.values())}" if shares else ""


def _counts(subject: SubjectReport) -> str:
    refused = [f"{subject.refused} refused"] if subject.refused else []
    return ", ".join([counted(subject.cases, "case"), *refused, f"{subject.seconds:.1f} s"])


def _verdict_line(subject: SubjectReport) -> str:
    what = {"error": subject.error, "pass": _counts(subject), "fail": subject.headline}[subject.verdict]
    resolution = resolution_text(subject) if subject.verdict == "pass" else ""
    return "   ".join(
        filter(None, [f"{subject.verdict.upper()} {subject.name}", what, resolution, settings_text(subject)])
    )


def _folded(label: str, findings: list[Finding]) -> Iterator[str]:
    if findings:
        folder = next(
            (f"; reproducers are in {Path(each.reproducer).parent}/" for each in findings if each.reproducer), ""
        )
        yield f"{label}: {', '.join(each.id for each in findings)}   (-v shows each{folder})"


def _findings(subject: SubjectReport, verbose: bool) -> Iterator[str]:
    """The nearest in full, whatever its reach. Further edge findings fold into a line, as do accepted ones."""
    edge = [] if verbose else [each for each in subject.failing[1:] if each.reach == Reach.EDGE]
    accepted = [] if verbose else [each for each in subject.findings if each.accepted]
    yield from (line for each in subject.findings if each not in (*edge, *accepted) for line in finding_lines(each))
    yield from _folded("edge", edge)
    yield from _folded("accepted", accepted)
    if subject.failing:
        counts = f"{counted(len(subject.failing), 'finding')} in {_counts(subject)}"
        yield "   ".join(filter(None, [counts, resolution_text(subject)]))


def subject_text(subject: SubjectReport, said_elsewhere: Collection[NotChecked] = (), verbose: bool = False) -> str:
    lines = [_verdict_line(subject), *_findings(subject, verbose)]
    if isinstance(subject, Grade) and subject.microseconds is not None:
        lines.append(f"  speed: {speed_text(subject)}")
    if subject.inferred:
        lines.append(f"  inferred: {subject.inferred}")
    if subject.cases:
        lines += [f"  refused: {refusal}" for refusal in subject.refusals]
    lines += [f"  {gap_line(gap)}" for gap in subject.not_checked if gap not in said_elsewhere]
    lines += [f"  note: {note}" for note in subject.notes]
    lines += [f"  {line}" for line in branch_lines(subject.unreached, verbose)]
    return "\n".join(lines)
