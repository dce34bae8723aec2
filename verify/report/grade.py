"""A grade: a subject's report, with its speed and a few lines for whoever is to improve it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from verify.model.outcome import KernelTime
from verify.report.model import SubjectReport
from verify.report.words import percent

_NOT_EXPLAINED = "Its cause was not looked for. `kernel-verify check` finds that, and the smallest input that shows it."
_MOST_KERNELS = 3
_LONGEST_NAME, _LONGEST_LINE, _MOST_LINES = 80, 400, 20


@dataclass(frozen=True)
class Grade(SubjectReport):
    """What `verify.grade` returns. It is true only for a pass.

    It has the fields of a subject in a report's JSON, such as `verdict`, `findings` and `error`, and those below. With
    no GPU, or with no pass, all but `feedback` are None. Several workloads give geometric means.

    Attributes:
        microseconds: The device time of a call.
        speedup: How many times as fast as `"eager"` and as `"compile"` it is. A peer that cannot run is None.
        ceiling: Its share of what the card's memory or tensor cores allow.
        own_share: The share of its device time that is spent in its own kernels.
        feedback: A few lines for a model to act on: the nearest finding, or where the time goes.
    """

    microseconds: float | None = None
    speedup: dict[str, float | None] | None = None
    ceiling: float | None = None
    own_share: float | None = None
    feedback: str = ""

    def __bool__(self) -> bool:
        return self.verdict == "pass"


@dataclass(frozen=True)
class Speed:
    seconds: float
    speedup: Mapping[str, float | None]
    ceiling: float | None
    own_share: float | None
    kernels: Sequence[KernelTime]  # of the slowest workload, the slowest first


def speed_text(grade: Grade) -> str:
    if grade.microseconds is None:
        return ""
    peers = [f"{ratio:.2f}× {peer}" for peer, ratio in (grade.speedup or {}).items() if ratio]
    shares = {"of the card's ceiling": grade.ceiling, "in its own kernels": grade.own_share}
    parts = [f"{percent(share)} {what}" for what, share in shares.items() if share is not None]
    return ", ".join([f"{grade.microseconds:,.1f} µs", *peers, *parts])


def _feedback(grade: Grade, kernels: Sequence[KernelTime]) -> Iterator[str]:
    if grade.verdict == "error":
        yield f"No pass: {grade.error}"
    elif grade.verdict == "fail":
        finding = grade.failing[0]
        yield f"Wrong ({finding.id}): {finding.message}"
        yield from (f"  {line}" for line in finding.inputs)
        yield f"Cause: {finding.cause}" if finding.is_explained else _NOT_EXPLAINED
    elif grade.microseconds is None:
        yield "Right on the stated inputs. It was not timed, as there is no GPU."
    else:
        yield f"Right on the stated inputs: {speed_text(grade)}."
        for kernel in kernels[:_MOST_KERNELS]:
            whose = "its own" if kernel.is_own else "torch's"
            yield f"  {kernel.seconds * 1e6:,.1f} µs in {kernel.name[:_LONGEST_NAME]} ({whose})"


def grade_of(subject: SubjectReport, speed: Speed | None = None) -> Grade:
    """A grade stays as it is."""
    if isinstance(subject, Grade):
        return subject
    grade = Grade(**vars(subject))
    if speed and grade:
        figures = {"speedup": dict(speed.speedup), "ceiling": speed.ceiling, "own_share": speed.own_share}
        grade = Grade(**{**vars(grade), **figures, "microseconds": speed.seconds * 1e6})
    lines = "\n".join(_feedback(grade, speed.kernels if speed else ())).splitlines()
    return dataclasses.replace(grade, feedback="\n".join(line[:_LONGEST_LINE] for line in lines[:_MOST_LINES]))
