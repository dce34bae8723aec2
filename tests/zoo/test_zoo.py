"""Every fault of the zoo is found under the right check, and its twin passes. `score.py` runs more seeds."""

import ast
import contextlib
import re
import runpy
from pathlib import Path

import pytest
import triton

from verify.api import with_defaults
from verify.engine import examine
from verify.model.options import Options
from verify.model.target import Target
from verify.modes.device import current_mode
from verify.modes.observation import Conditions, KernelFault, Observation, observing
from verify.report.text import subject_text


def stated(path, name):
    """Read from the text: importing the file would build its extension."""
    assignments = [node for node in ast.parse(path.read_text()).body if isinstance(node, ast.Assign)]
    return next((ast.literal_eval(node.value) for node in assignments if ast.unparse(node.targets[0]) == name), None)


def pairs(backend="*"):
    """On a GPU, but for those whose race the card may win, or that would hang it."""
    paths = sorted(Path(__file__).resolve().parent.glob(f"{backend}/[a-z]*.py"))
    return [path for path in paths if current_mode() == "cpu" or not stated(path, "needs_emulator")]


FILES = [
    pytest.param(path, id=f"{path.parent.name}-{path.stem}", marks=pytest.mark.verify_backend(path.parent.name))
    for path in pairs()
]


def check(path, attribute):
    target = Target(f"{path.name}:{attribute}", path=str(path), attribute=attribute)
    return examine(target, with_defaults(Options()))


def out_of_reach(path):
    return bool(stated(path, "needs_gpu")) and current_mode() == "cpu"


def is_mended(path):
    since = stated(path, "mended_by_triton")
    return since is not None and tuple(map(int, triton.__version__.split(".")[:2])) >= since


def is_reported(path, subject):
    """The fault, under the check that the file names: as a finding, or as not checked if it is out of reach."""
    expected = stated(path, "expected")
    if expected == "note":
        return any("recompiles" in note for note in subject.notes)
    return expected in [each.check for each in (subject.not_checked if out_of_reach(path) else subject.findings)]


@pytest.mark.parametrize("path", FILES)
def test_the_fault_is_found(path):
    subject = check(path, "faulty")
    assert subject.verdict == "pass" if is_mended(path) else is_reported(path, subject), subject_text(subject)


@pytest.mark.parametrize("path", FILES)
def test_its_twin_passes(path):
    subject = check(path, "twin")
    assert subject.verdict == "pass", subject_text(subject)
    assert not any("recompiles" in note for note in subject.notes)


@pytest.mark.parametrize(
    "path", [each for each in pairs("cuda") if stated(each, "symptom")], ids=lambda path: path.stem
)
def test_a_fault_of_protocol_has_its_name_and_line_on_any_schedule(path):
    hopper = runpy.run_path(str(path.with_name("_hopper.py")))
    for schedule in range(4):
        with observing(Observation(Conditions(schedule=schedule))) as seen, contextlib.suppress(KernelFault):
            hopper["product"](path.stem, *hopper["examples"]())
        named = [failure for failure in seen.failures if failure.symptom == stated(path, "symptom")]
        assert named and re.fullmatch(r"hopper\.cu:\d+", named[0].where), (schedule, seen.failures)


def test_a_marginal_error_is_one_finding_with_its_true_cause():
    """The running sum is first rounded in its second block of 32 rows."""
    (finding,) = check(Path(__file__).parent / "triton" / "half_accumulator.py", "faulty").findings
    assert finding.id == "values:large"
