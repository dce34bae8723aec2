"""A subject's report in plain words."""

import shlex
from collections.abc import Collection, Iterator

from verify.cases.case import Case
from verify.cases.regimes import GIVEN, MEANING
from verify.modes.observation import Gap
from verify.search.results import Finding, SubjectReport


def input_lines(case: Case) -> tuple[str, ...]:
    lines, width = [], max((len(arg.name) for arg in case.args), default=0)
    for arg in case.args:
        if arg.shape is None or arg.same_as:
            text = f"the same tensor as {arg.same_as}" if arg.same_as else arg.shown
        else:
            parts = [f"{arg.shape} {arg.dtype} {'as given' if arg.layout == GIVEN else arg.layout}"]
            parts += [MEANING.get(arg.regime, arg.regime)] * (arg.regime not in ("normal", GIVEN))
            text = ", ".join(parts + ["requires grad"] * arg.grad)
        lines.append(f"{arg.name:<{width}}  {text}")
    if case.upstream != ("contiguous",) or case.upstream_regime != "normal":
        values = f", {MEANING.get(case.upstream_regime)}" * (case.upstream_regime != "normal")
        lines.append(f"upstream gradient {' and '.join(case.upstream)}{values}")
    lines += ["under torch.no_grad()"] * case.no_grad
    lines += [f"after a call with {'; '.join(input_lines(earlier))}" for earlier in case.after[:3]]
    return tuple(lines)


def finding_lines(name: str, finding: Finding) -> Iterator[str]:
    count = f"after {finding.after_cases} case{'s' * (finding.after_cases != 1)}"
    effort = f"   {count}, shrunk in {finding.shrink_seconds:.1f} s" if finding.after_cases else ""
    yield f"FAIL {name}   {finding.check}{effort}"
    yield from (f"  {line}" for line in (*finding.inputs, *finding.message.splitlines()))
    yield f"  cause: {finding.cause}"
    if finding.shows is not None:
        yield f"  shows: in {finding.shows[0]} of {finding.shows[1]} replays"
    if finding.at_stated_shape is not None:
        yield "  where: " + ("at the stated shape too" if finding.at_stated_shape else "not at the stated shape")
    if finding.reproducer:
        yield f"  rerun: python {shlex.quote(finding.reproducer)}"


def gap_line(gap: Gap) -> str:
    return f"not checked: {gap.check}: {gap.why}"


def subject_text(subject: SubjectReport, said_elsewhere: Collection[Gap] = ()) -> str:
    lines = [line for finding in subject.findings for line in finding_lines(subject.name, finding)]
    counts = f"{subject.cases} cases" + f", {subject.refused} refused" * bool(subject.refused)
    if subject.verdict == "error":
        lines.append(f"ERROR {subject.name}   {subject.error}")
    elif subject.verdict == "pass":
        lines.append(f"PASS {subject.name}   {counts}, {subject.seconds:.1f} s")
    else:
        lines.append(f"{subject.name}: {len(subject.findings)} finding{'s' * (len(subject.findings) > 1)} in {counts}")
    lines += [f"  inferred: {subject.inferred}"] * bool(subject.inferred)
    lines += [f"  refused: {refusal}" for refusal in subject.refusals if subject.cases]
    lines += [f"  {gap_line(gap)}" for gap in subject.not_checked if gap not in said_elsewhere]
    lines += [f"  note: {note}" for note in subject.notes]
    return "\n".join(lines)
