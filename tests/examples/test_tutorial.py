"""The files of docs/tutorial.md and docs/recipes.md do what those pages say."""

import subprocess
import sys
from pathlib import Path

import pytest

import verify

TUTORIAL = Path(__file__).parents[2] / "examples" / "tutorial"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_the_draft_is_right_only_at_powers_of_two():
    report = verify.check_file(TUTORIAL / "draft.py")
    assert [finding.id for finding in report.findings if finding.reach == "ordinary"] == ["values:tail"]
    edge = {finding.id for finding in report.findings if finding.reach == "edge"}
    assert edge == {"launch:offsets", "values:strides:x+weight", "launch:empty", "launch:large"}


def test_the_repaired_kernel_passes_its_tests():
    command = [sys.executable, "-m", "pytest", "--import-mode=prepend", TUTORIAL]  # pytest's default, and not ours
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert " passed" in done.stdout


@pytest.mark.parametrize("recipe", sorted((TUTORIAL / "recipes").glob("*.py")), ids=lambda path: path.stem)
def test_each_recipe_passes(recipe):
    report = verify.check_file(recipe, examples=60)
    assert report.verdict == "pass", report.text(verbose=True)


@pytest.mark.no_gpu
def test_a_stride_that_is_cut_to_32_bits_is_found_by_the_fixed_list(tmp_path):
    source = (TUTORIAL / "rms_norm.py").read_text().replace("row_stride: tl.int64", "row_stride: int")
    (path := tmp_path / "narrow.py").write_text(source)
    assert {finding.id for finding in verify.check_file(path, seed=0).findings} == {"launch:empty", "launch:offsets"}
