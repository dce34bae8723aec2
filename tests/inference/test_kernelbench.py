import textwrap

import pytest

from verify.engine import examine_with
from verify.model.options import Options
from verify.model.target import Target
from verify.workers.in_process import InProcess

LINEAR = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, features, groups):
        super().__init__()
        self.linear, self.norm = nn.Linear(features, features), nn.GroupNorm(groups, features)
    def forward(self, x):
        return self.norm(self.linear(x))

def get_inputs():
    return [torch.rand(6, FEATURES)]
def get_init_inputs():
    return [FEATURES, 2]
"""

NO_PARAMETERS = """
import torch

class Model(torch.nn.Module):
    def forward(self, a, b):
        return {}
class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        return {}

N = 2**20
def get_inputs():
    return [{}]
"""


@pytest.fixture
def check(tmp_path, request, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is put back afterwards

    def check(solution, problem=None, **options):
        paths = [tmp_path / f"{request.function.__name__}_{role}.py" for role in ("solution", "problem")]
        for path, source in zip(paths, (solution, problem or ""), strict=True):
            path.write_text(textwrap.dedent(source))
        target = Target("k", path=str(paths[0]), reference=str(paths[1]) if problem else "")
        return examine_with(
            InProcess(target, Options(**{"examples": 4, "seed": 0, "allow_torch": True, **options}), None), target
        )

    return check


def test_one_file(check):
    subject = check(f"FEATURES = 16\n{LINEAR}\nModelNew = Model", allow_smaller=True)
    assert (subject.verdict, subject.inferred) == ("pass", '"m 16"')


def test_two_files_and_a_weight_that_is_stored_transposed(check):
    solution = """
        from torch import nn
        class ModelNew(nn.Module):
            def __init__(self, features, groups):
                super().__init__()
                linear, self.norm = nn.Linear(features, features), nn.GroupNorm(groups, features)
                self.weight, self.bias = nn.Parameter(linear.weight.T.contiguous()), linear.bias
            def forward(self, x):
                return self.norm(x @ self.weight + self.bias)
    """
    assert check(solution, f"FEATURES = 16\n{LINEAR}").verdict == "pass"


ONE_BATCH_ONLY = """
class ModelNew(Model):
    def forward(self, x):
        return super().forward(x) + (len(x) != 6)
"""


def test_a_fault_at_other_shapes_is_told_apart(check):
    source = f"FEATURES = 16\n{LINEAR}{ONE_BATCH_ONLY}"
    assert {finding.at_stated_shape for finding in check(source).findings} == {False}
    assert check(source, fixed_shapes=True).verdict == "pass"


def test_parameters_that_are_too_large_are_scaled_down_and_the_report_says_so(check):
    subject = check(f"FEATURES = 2**15\n{LINEAR}\nModelNew = Model", allow_smaller=True)
    assert (subject.verdict, subject.inferred) == ("pass", '"m 128"')
    assert any("128 for 32768" in note for note in subject.notes)


@pytest.mark.no_gpu
def test_terabytes_of_triangular_input_take_no_memory_and_stay_triangular(check):
    source = NO_PARAMETERS.format("a @ b", "a.triu() @ b.tril()", "torch.rand(N, N).triu(), torch.rand(N, N).tril()")
    subject = check(source, examples=30, allow_smaller=True)
    assert subject.verdict == "pass"
    assert any("the stated shape" in gap.why for gap in subject.not_checked)


@pytest.mark.no_gpu
def test_a_reference_that_reads_values_is_asked_about_smaller_shapes(check):
    formula = "a * b.sum().item()"
    subject = check(NO_PARAMETERS.format(formula, formula, "torch.rand(N, 2 * N), torch.rand(3 * N)"))
    assert (subject.findings, subject.inferred) == ((), '"m n", "k"')
    assert subject.cases >= 4


def test_zeros_are_no_kl_divergence(check):
    formula, rows = "torch.nn.functional.kl_div(a.log(), b, reduction='sum')", "torch.rand(6, 9).softmax(-1)"
    subject = check(NO_PARAMETERS.format(formula, f"0 * {formula}", f"{rows}, {rows}"))
    assert subject.findings[0].check == "values"
