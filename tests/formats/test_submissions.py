"""GPU MODE's form."""

import pytest

import verify
from verify.cli import main

REFERENCE = """
import torch
from task import input_t
from utils import FACTOR

def generate_input(size: int, seed: int) -> input_t:
    generator = torch.Generator(device="cuda").manual_seed(seed)
    return torch.randn(size, device="cuda", generator=generator), torch.empty(size, device="cuda")

def ref_kernel(data):
    x, out = data
    out[...] = FACTOR * x
    return out
"""
SUBMISSION = """
import triton, triton.language as tl
from task import input_t

@triton.jit
def triple(x, out, n):
    i = tl.program_id(0).to(tl.int64) * 32 + tl.arange(0, 32)
    tl.store(out + i, 3 * tl.load(x + i, i < n, 0), i < n)

def custom_kernel(data: input_t):
    x, out = data
    triple[(GRID,)](x.contiguous(), out, len(x))
    return out
"""
TASK = """
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: utils.py, source: ../utils.py}
tests:
  - {size: 64, seed: 1}
benchmarks:
  - {size: 100, seed: 2}
"""


@pytest.fixture
def submit(tmp_path):
    (folder := tmp_path / "triple").mkdir()
    files = {"reference.py": REFERENCE, "task.yml": TASK, "task.py": "input_t = tuple", "../utils.py": "FACTOR = 3"}
    for name, text in files.items():
        (folder / name).write_text(text)

    def write(grid):
        (tmp_path / "submission.py").write_text(SUBMISSION.replace("GRID", grid))
        return tmp_path / "submission.py", folder / "reference.py"

    return write


@pytest.mark.parametrize(
    ("grid", "reach"), [("triton.cdiv(len(x), 32)", None), ("len(x) // 32", "stated"), ("4", "ordinary")]
)
def test_the_sizes_of_its_task_are_stated(submit, grid, reach):
    report = verify.check_file(*submit(grid), examples=60)
    assert (report.verdict, report.reach) == ("fail" if reach else "pass", reach), report


def test_it_is_timed(submit):
    submission, reference = submit("triton.cdiv(len(x), 32)")
    assert main(["bench", str(submission), "--ref", str(reference)]) == 0


def test_a_task_that_is_nested_too_deeply_is_named(submit):
    submission, reference = submit("4")
    reference.with_name("task.yml").write_text("tests:\n" + "- " * 200_000 + "1")
    assert "task.yml is nested too deeply" in verify.check_file(submission, reference).subjects[0].error


def test_a_cut_task_is_named(submit):
    submission, reference = submit("4")
    reference.with_name("task.yml").write_text(TASK[:-12])
    assert "task.yml" in verify.check_file(submission, reference).subjects[0].error
