"""A report, and its JSON."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from verify.modes.observation import Gap
from verify.report.text import subject_text
from verify.search.results import Finding, SubjectReport, Verdict

FORMAT = 1


@dataclass(frozen=True, repr=False)
class Report:
    """What `verify.check` returns. It is true only for a pass, and prints as the command line does."""

    mode: str
    seed: int
    subjects: tuple[SubjectReport, ...]

    @property
    def verdict(self) -> Verdict:
        verdicts = {subject.verdict for subject in self.subjects}
        return "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "error"

    @property
    def findings(self) -> list[Finding]:
        return [finding for subject in self.subjects for finding in subject.findings]

    @property
    def not_checked(self) -> list[Gap]:
        return [gap for subject in self.subjects for gap in subject.not_checked]

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        return "\n".join(map(subject_text, self.subjects))

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "mode": self.mode,
            "seed": self.seed,
            "subjects": list(map(subject_to_json, self.subjects)),
        }


def subject_to_json(subject: SubjectReport) -> dict[str, Any]:
    return json.loads(json.dumps(dataclasses.asdict(subject)))
