"""Every fault of the zoo is found under the right check, and its twin passes. `score.py` runs more seeds."""

import ast
from pathlib import Path

import pytest

from verify.api import with_defaults
from verify.engine import examine
from verify.modes.device import current_mode
from verify.report.text import subject_text
from verify.runner.target import Options, Target

FILES = [
    pytest.param(path, id=f"{path.parent.name}-{path.stem}", marks=pytest.mark.verify_backend(path.parent.name))
    for path in sorted(Path(__file__).parent.glob("*/[a-z]*.py"))
]


def stated(path, name):
    """Read from the text: importing the file would build its extension."""
    assignments = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.Assign)]
    return next((ast.literal_eval(node.value) for node in assignments if ast.unparse(node.targets[0]) == name), None)


def check(path, attribute):
    return examine(Target(f"{path.name}:{attribute}", path=str(path), attribute=attribute), with_defaults(Options()))


@pytest.mark.parametrize("path", FILES)
def test_the_fault_is_found(path):
    subject, expected = check(path, "faulty"), stated(path, "expected")
    if expected == "note":
        assert any("recompiles" in note for note in subject.notes), subject_text(subject)
    elif stated(path, "needs_gpu") and current_mode() == "cpu":
        assert subject.findings or expected in [gap.check for gap in subject.not_checked], subject_text(subject)
    else:
        assert expected in [finding.check for finding in subject.findings], subject_text(subject)


@pytest.mark.parametrize("path", FILES)
def test_its_twin_passes(path):
    subject = check(path, "twin")
    assert subject.verdict == "pass", subject_text(subject)
    assert not any("recompiles" in note for note in subject.notes)
