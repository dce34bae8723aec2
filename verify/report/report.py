"""A report, and its JSON."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from verify.files import validated
from verify.model.reach import Reach
from verify.report.characters import visible
from verify.report.grade import Grade
from verify.report.model import Finding, NotChecked, SubjectReport, Verdict
from verify.report.text import subject_text

FORMAT = 1


@dataclass(frozen=True, repr=False)
class Report:
    """What `verify.check` returns. It is true only for a pass, and prints as the command line does.

    Attributes:
        mode: `"gpu"`, or `"cpu"` for the emulators.
        seed: The seed that repeats the run.
        subjects: One result for each target, with the fields that its JSON has.
    """

    mode: str
    seed: int
    subjects: Sequence[SubjectReport]

    @property
    def verdict(self) -> Verdict:
        """`"pass"`, `"fail"`, or `"error"` if nothing was found but no pass was earned."""
        verdicts = {subject.verdict for subject in self.subjects}
        if "fail" in verdicts:
            return "fail"
        return "pass" if verdicts == {"pass"} else "error"

    @property
    def reach(self) -> str | None:
        """The nearest among the findings that are not accepted."""
        reaches = {subject.reach for subject in self.subjects}
        return next((reach.value for reach in Reach if reach in reaches), None)

    @property
    def findings(self) -> list[Finding]:
        """Accepted ones too. Each has an `id`, a `reach`, a `message`, a `cause` and the path of its `reproducer`."""
        return [finding for subject in self.subjects for finding in subject.findings]

    @property
    def not_checked(self) -> list[NotChecked]:
        """What the run could not see. Each has the name of its `check`, and `why`."""
        return [gap for subject in self.subjects for gap in subject.not_checked]

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def text(self, verbose: bool = False) -> str:
        """The report as the command line prints it.

        Args:
            verbose: Show edge findings and accepted ones in full too.
        """
        return "\n".join(subject_text(subject, verbose=verbose) for subject in self.subjects)

    def __repr__(self) -> str:
        return self.text()

    def to_json(self) -> dict[str, Any]:
        """What `--json` writes."""
        return {
            "format": FORMAT,
            "mode": self.mode,
            "seed": self.seed,
            "subjects": list(map(subject_to_json, self.subjects)),
        }


def subject_to_json(subject: SubjectReport) -> dict[str, Any]:
    return json.loads(json.dumps(dataclasses.asdict(subject)))


def subject_from_json(data: Any) -> SubjectReport:
    return validated(data, Grade if isinstance(data, dict) and "feedback" in data else SubjectReport)


def json_chunks(report: Report) -> Iterator[str]:
    """The text of `to_json`, one subject at a time."""
    yield json.dumps(dataclasses.replace(report, subjects=()).to_json()).removesuffix("]}")
    for index, subject in enumerate(report.subjects):
        yield ("," if index else "") + "\n" + json.dumps(dataclasses.asdict(subject), indent=1)
    yield "\n]}\n"


def gist(subject: SubjectReport) -> str:
    """What a table says of a subject."""
    return visible(", ".join(finding.id or finding.check for finding in subject.failing) or subject.error)


def counts_of(report: Report) -> tuple[dict[str, int], dict[str, int]]:
    """How many targets fail with each reach as their nearest, and how many have each id, the commonest first."""
    reaches, ids = Counter[str | None](), Counter[str]()
    for subject in report.subjects:
        reaches[subject.reach] += 1
        ids.update({f"{each.id} (accepted)" if each.accepted else each.id: 1 for each in subject.findings if each.id})
    return {reach.value: reaches[reach] for reach in Reach if reaches[reach]}, dict(ids.most_common())


def tally_line(report: Report, verdicts: Counter[Any]) -> str:
    words = {"pass": "passed", "fail": "failed", "error": "could not be checked"}
    counts = ", ".join(f"{verdicts[verdict]:,} {word}" for verdict, word in words.items() if verdicts[verdict])
    return f"{counts}; {'on a GPU' if report.mode == 'gpu' else 'with no GPU (emulated)'}, seed {report.seed}"
