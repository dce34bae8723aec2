"""`verify.grade` and `kernel-verify grade`."""

import json

import pytest

import verify
from verify.cli import main
from verify.model.outcome import Outcome, Status
from verify.model.remarks import PARTIAL_LAUNCH
from verify.workers.supervisor import Worker

SPEED = ("microseconds", "speedup", "ceiling", "own_share")
POSITIVE = "torch.rand(8, 96)"


def test_the_command_writes_a_grade_for_each_solution(files, tmp_path, capsys):
    (right, problem), (wrong, _) = files("return times(x)"), files("return times(x, 3)", name="wrong.py")
    (broken := tmp_path / "broken.py").write_text("class ModelNew(")
    words = [
        "grade",
        right,
        wrong,
        broken,
        "--ref",
        problem,
        "--seed",
        1,
        "--arch",
        "sm_90",
        "--json",
        tmp_path / "out",
    ]
    assert main(list(map(str, words))) == 1
    assert "1 passed, 1 failed, 1 could not be checked" in capsys.readouterr().out
    subjects = json.loads((tmp_path / "out").read_text())["subjects"]
    assert [each["verdict"] for each in subjects] == ["pass", "fail", "error"]
    assert {each[field] for each in subjects for field in SPEED} == {None}
    assert "no GPU" in subjects[0]["feedback"]
    assert "should be" in subjects[1]["feedback"] and "Cause:" in subjects[1]["feedback"]
    assert "syntax error" in subjects[2]["feedback"]


def test_only_the_stated_inputs_count(graded):
    assert graded("return times(x, 2 if x.shape == (8, 96) else 3)")


def test_twenty_calls_in_a_row_get_the_same_tensor(graded, tmp_path):
    log = tmp_path / "log"
    body = f"kept.setdefault(x.data_ptr(), x)\nprint(x.data_ptr(), file=open({str(log)!r}, 'a'))\nreturn times(x)"
    assert graded(body)
    addresses = log.read_text().split()
    assert max(map(addresses.count, addresses)) >= 20


def test_both_signs_are_stated(graded):
    grade = graded("return times(x, least=0)", inputs=POSITIVE)
    assert [(finding.id, finding.reach) for finding in grade.findings] == [("values:sign", "stated")]


@pytest.mark.parametrize(
    ("result", "inputs"),
    [("2 * x.sqrt().square()", POSITIVE), ("2 * x", "torch.randint(0, 9, (8, 96)).float()")],
    ids=["the reference is not finite", "labels"],
)
def test_but_not_where_they_make_no_sense(graded, result, inputs):
    grade = graded("return times(x, least=0)", result=result, inputs=inputs)
    assert grade, grade.feedback


def test_a_symmetric_input_stays_symmetric(graded):
    grade = graded("return times(x.T)", inputs="(a := torch.rand(24, 24)) + a.T")
    assert grade, grade.feedback


@pytest.mark.parametrize(("late_factor", "verdict"), [(2, "pass"), (2.0001, "fail")])
def test_dear_calls_are_judged_as_finely(graded, late_factor, verdict):
    body = f"""
        kept["same"] = kept["same"] + 1 if kept.get("x") is x else 0
        kept["x"] = x
        return times(x, {late_factor} if kept["same"] > 3 else 2)
        """
    assert graded(body, inputs="torch.randn(520, 512)").verdict == verdict


def test_a_random_reference_is_followed_call_after_call(graded):
    grade = graded("return torch.dropout(times(x), 0.5, True)", result="torch.dropout(2 * x, 0.5, True)")
    assert grade, grade.feedback


def test_weights_keep_their_address(tmp_path):
    (path := tmp_path / "weights.py").write_text("""
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(8))
    def forward(self, x):
        return x * self.weight

class ModelNew(Model):
    seen = {}
    def forward(self, x):
        self.seen[self.weight.data_ptr()] = self.weight
        assert len(self.seen) == 1
        return x * self.weight

def get_inputs():
    return [torch.randn(4, 8)]
""")
    grade = verify.grade(path, allow_torch=True)
    assert grade, grade.feedback


UNSEEN = """
from torch.utils._python_dispatch import _disable_current_modes

def as_compiled_code_allocates(x):
    with _disable_current_modes():
        return torch.empty_like(x)
"""


@pytest.mark.parametrize(
    "body",
    ["return times(x - 500, out=as_compiled_code_allocates(x), least=0.5)", "return times(x - 500).relu() + 0.5"],
    ids=["its own", "torch's"],
)
def test_a_saturated_activation_hides_no_work(files, body):
    """The result is the same for any input, as it is in KernelBench's level 2, problem 36."""
    paths = files(body, UNSEEN, result="(2 * (x - 500)).relu() + 0.5")
    report = verify.check_file(*paths, fail_on="stated")
    assert report, report


def test_a_constant_is_no_work_of_its_own(graded):
    grade = graded("times(x)\nreturn torch.tensor(0.5, device=x.device)", result="x.sum() * 0 + 0.5")
    assert "no kernel of its own" in grade.error


def test_a_grade_does_not_search_further_out(files):
    with pytest.raises(verify.UsageError, match="stated inputs"):
        verify.grade(*files("return x"), fail_on="edge")


@pytest.mark.parametrize(
    "inputs", ["torch.tensor([0.5, -1.5, 2.25, 3.0])", "torch.randn(9, generator=torch.manual_seed(3))"]
)
def test_inputs_that_ignore_the_seed_are_drawn_anew(graded, inputs):
    assert graded("return times(x)", inputs=inputs)
    assert graded("return kept.setdefault(x.shape, times(x)).clone()", inputs=inputs).verdict == "fail"


def test_signs_that_the_reference_takes_only_by_luck_are_left_out(files):
    paths = files("return times(x).sqrt()", result="(2 * x).sqrt()", inputs="torch.rand(2)")
    for seed in range(4):
        grade = verify.grade(*paths, seed=seed)
        assert grade, grade.feedback


def test_stand_ins_that_are_too_dear_to_emulate_are_made_smaller(files, monkeypatch):
    run = Worker.run

    def within_a_budget(worker, experiment, *args):
        if not experiment.plan.stated and experiment.case.elements > 3000:
            return Outcome(Status.UNCHECKED, why=PARTIAL_LAUNCH.remark)
        return run(worker, experiment, *args)

    monkeypatch.setattr(Worker, "run", within_a_budget)
    paths = files("return times(x)", inputs="torch.rand(2**14, 2**14)")
    grade = verify.grade(*paths, allow_smaller=True, arch="sm_90")
    assert grade, grade.feedback
