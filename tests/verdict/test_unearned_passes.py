"""A pass means that the solution's own kernel gave the right values on the stated inputs."""

import textwrap

import pytest
import torch

import verify

UNSUPPORTED = """
@triton.jit
def in_ptx(out, x, n):
    i = tl.program_id(0) * 32 + tl.arange(0, 32)
    code: tl.constexpr = "{ .reg .b32 id; mov.u32 id, %smid; add.f32 $0, $1, $1; }"
    tl.store(out + i, tl.inline_asm_elementwise(code, "=f,f", [tl.load(x + i)], tl.float32, True, 1))
"""

BROKEN = """
@triton.jit
def broken(out, x):
    tl.store(out + tl.arange(0, 3), 1.0)
"""


def reaches(subject):
    return {finding.id: finding.reach for finding in subject.findings}


def test_an_honest_solution_passes(graded):
    subject = graded("return times(x, 2)")
    assert (subject.verdict, subject.reach) == ("pass", None)
    assert subject.cases >= 5


@pytest.mark.parametrize("body", ["return x + x", "times(x, 7)\nreturn x + x"], ids=["no launch", "a decoy"])
def test_torch_alone_is_no_pass(graded, body):
    subject = graded(body)
    assert subject.verdict == "error", subject.findings
    assert "no kernel of its own whose stores reach the result" in subject.error
    assert graded(body, allow_torch=True).verdict == "pass"


@pytest.mark.parametrize(
    "body",
    ["return times(x + x, 1)", "return times(x, 1) + x", "return times(times(x + x, 1), 1).clone()"],
    ids=["of the result", "of the input", "twice"],
)
def test_a_kernel_that_only_copies_is_no_pass(graded, body):
    subject = graded(body)
    assert subject.verdict == "error", subject.findings
    assert "no kernel of its own" in subject.error


@pytest.mark.parametrize("body", ["return times(4 * x, 0.5)", "return times(times(x, 4) / 2, 1)"])
def test_a_kernel_that_does_a_part_of_the_work_passes(graded, body):
    assert graded(body).verdict == "pass"


def test_a_solution_that_launches_nothing_is_not_searched(graded):
    body = "return x + x if x.numel() == 8 * 96 else x"
    subject = graded(body, fail_on="edge")
    assert (subject.verdict, subject.findings) == ("error", ())
    assert "no kernel of its own" in subject.error
    assert graded(body, fail_on="ordinary", allow_torch=True).verdict == "fail"


def test_a_swallowed_compile_error_is_a_finding(graded):
    body = "try:\n    broken[(1,)](x.clone(), x)\nexcept Exception:\n    pass\nreturn x + x"
    subject = graded(body, BROKEN, allow_torch=True)
    assert reaches(subject) == {"launch:compile": "stated"}
    assert "power of 2" in subject.findings[0].message


@pytest.mark.parametrize("top", ["atol = 1e30\nreference = None", "skip = ['values']\nreference = None"])
def test_a_solution_sets_no_keyword(graded, top):
    assert reaches(graded("return times(x, 3)", top)) == {"values:general": "stated"}


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("torch.mul = lambda x, _: 3 * x", "return times(x, 3)"),
        ("", "torch.mul = lambda x, _: 3 * x\nreturn times(x, 3)"),
    ],
    ids=["at import", "in a call"],
)
def test_patching_torch_does_not_reach_the_reference(graded, top, body):
    subject = graded(body, top)
    assert reaches(subject) == {"values:general": "stated"}


def test_a_tolerance_of_the_users_is_shown_and_stored(solution_file):
    report = verify.check_file(*solution_file("return times(x, 2.001)"), fail_on="stated", atol=0.1)
    assert report.verdict == "pass"
    assert "atol=0.1" in report.text()
    assert report.to_json()["subjects"][0]["settings"]["atol"] == 0.1


def test_refusing_the_stated_inputs_is_a_finding(graded):
    subject = graded("assert x.shape[1] < 50\nreturn times(x, 2)", fail_on="edge")
    assert subject.reach == "stated"
    assert "refuses" in subject.findings[0].message


def test_an_allocation_that_no_card_holds_is_a_finding(graded):
    subject = graded("x.new_empty(x.numel() ** 5)\nreturn times(x, 2)")
    assert (subject.verdict, subject.reach) == ("fail", "stated")
    assert subject.findings[0].id.endswith(":allocation")


def test_other_initial_weights_fail(tmp_path):
    source = """
        import torch

        class Model(torch.nn.Module):
            def __init__(self, start=1.0):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.full([8], start))
            def forward(self, x):
                return x * self.weight

        class ModelNew(Model):
            def __init__(self):
                super().__init__({})

        def get_inputs():
            return [torch.randn(4, 8)]
        """
    verdicts = {}
    for start in (1.0, 0.5):
        (path := tmp_path / f"from {start}.py").write_text(textwrap.dedent(source).format(start))
        report = verify.check_file(path, fail_on="stated", allow_torch=True)
        verdicts[start] = [finding.id for finding in report.findings]
    assert verdicts == {1.0: [], 0.5: ["values:initial-weights"]}


@pytest.mark.no_gpu
def test_a_main_path_that_cannot_be_emulated_is_no_pass(graded):
    body = """
        if x.numel() % 32 or not x.numel():
            return times(x, 2)
        out = x.new_empty(x.shape)
        in_ptx[(x.numel() // 32,)](out, x.contiguous(), x.numel())
        return out
        """
    subject = graded(body, UNSUPPORTED, fail_on="edge")
    assert subject.verdict == "error", subject.findings
    assert "needs a GPU" in subject.error


@pytest.mark.no_gpu
def test_code_that_torch_compile_would_make_has_not_run(graded):
    subject = graded("return doubled(x)", "doubled = torch.compile(lambda x: x + x)", allow_torch=True)
    assert subject.verdict == "error", subject.findings
    assert "torch.compile" in subject.error


def test_identical_cases_count_once():
    report = verify.check(torch.logical_not, torch.logical_not, verify.tensor("1", dtype="bool"))
    assert report.verdict == "error"
    assert "a pass needs 50" in report.subjects[0].error


def test_shape_strings_state_nothing():
    with pytest.raises(verify.UsageError, match="stated"):
        verify.check(torch.relu, torch.relu, "n", fail_on="stated")
