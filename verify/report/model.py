"""What a report holds for one target. Everything in it is in words."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from verify.model.reach import Reach

Verdict = Literal["pass", "fail", "error"]


@dataclass(frozen=True)
class NotChecked:
    check: str
    why: str


@dataclass(frozen=True)
class Branch:
    """A side of a kernel's condition that no case took."""

    where: str
    missed: str  # such as "never true"
    before: str  # the source around the condition's line
    line: str
    after: str


@dataclass(frozen=True)
class Finding:
    """A fault, as it is reported."""

    check: str
    message: str
    cause: str
    case: dict[str, Any]  # what `kernel-verify replay` reads
    reproducer: str
    inputs: tuple[str, ...] = ()  # a line for each argument
    after_cases: int = 0
    shrink_seconds: float = 0.0
    shows: tuple[int, int] | None = None
    at_stated_shape: bool | None = None
    error_map: tuple[tuple[float, ...], ...] = ()  # the share of wrong elements in each patch of the result
    id: str = ""
    reach: str | None = None
    accepted: bool = False
    repair: str = ""  # the usual one, for an edge finding
    is_explained: bool = True  # False if the search ended before it was shrunk
    forbid: str = ""  # what to write if it needs a freedom that was inferred and is not meant


@dataclass(frozen=True)
class SubjectReport:
    name: str
    verdict: Verdict
    cases: int = 0
    refused: int = 0
    findings: tuple[Finding, ...] = ()
    not_checked: tuple[NotChecked, ...] = ()
    refusals: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    error: str = ""  # why it could not be checked
    inferred: str = ""
    # For each of "layout", "values", "elements" and "rank": how many cases of each sort ran, by dtype.
    coverage: dict[str, dict[str, dict[str, int]]] = field(default_factory=dict)
    worst_ratio: float = 0.0
    seconds: float = 0.0
    mode: str = ""
    seed: int = 0
    reach: str | None = None  # the nearest among the findings that are not accepted
    headline: str = ""  # that reach in words
    settings: dict[str, Any] = field(default_factory=dict)  # what the user has set that bears on the verdict
    complete: bool = True  # False if the search was cut short
    # By dtype: the least share by which any one result could have been too large and failed. None if none has one.
    resolution: dict[str, float | None] = field(default_factory=dict)
    unreached: tuple[Branch, ...] = ()

    @property
    def failing(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.accepted]

    @property
    def was_searched_in_full(self) -> bool:
        return self.complete and self.verdict != "error" and self.settings.get("fail_on", Reach.EDGE) == Reach.EDGE


def nearest_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Accepted ones come last."""
    return tuple(sorted(findings, key=lambda each: (each.accepted, Reach(each.reach or Reach.EDGE).distance)))
