"""Each finding says how near the user's own inputs it lies, under an id that can be accepted."""

import json
import tomllib

import pytest
import torch

import verify
from verify.cli import main


def double(x):
    return 2 * x


def with_three_faults(x):
    """Right at (6, 32). Wrong for an odd width, for NaN and for no rows."""
    out = (2 * x).where(~x.isnan(), 0) * (x.shape[0] / x.shape[0])
    return torch.cat([out[:, :-1], 3 * x[:, -1:].nan_to_num(0)], 1) if x.shape[1] % 2 else out


def check(kernel=lambda x: with_three_faults(x), **keywords):
    example = torch.linspace(-2, 2, 192).view(6, 32)
    return verify.check(kernel, double, example, dtypes=["float32"], skip=["gradients"], **keywords)


EVERY = {"values:tail": "ordinary", "special-values:nan:x": "edge", "crash:empty": "edge"}


@pytest.mark.parametrize("seed", [0, 1])
def test_ids_and_reaches_hold_for_every_seed(seed):
    report = check(seed=seed)
    assert {finding.id: finding.reach for finding in report.findings} == EVERY
    assert report.reach == "ordinary"


def test_the_nearest_finding_leads_and_edge_ones_are_folded():
    report = check()
    lines = report.text().splitlines()
    assert "right on the stated inputs" in lines[0]
    assert lines[1].split() == ["values:tail", "ordinary"]
    assert any(line.startswith("edge: ") and "crash:empty" in line for line in lines)
    assert "ZeroDivisionError" not in report.text()
    assert "ZeroDivisionError" in report.text(verbose=True)
    assert all(finding.repair for finding in report.findings if finding.reach == "edge")


@pytest.mark.parametrize(("fail_on", "ids"), [("stated", []), ("ordinary", ["values:tail"])])
def test_fail_on_bounds_the_search(fail_on, ids):
    report = check(fail_on=fail_on)
    assert [finding.id for finding in report.findings] == ids
    assert report.verdict == ("fail" if ids else "pass")


def test_a_fault_on_the_users_own_inputs_is_stated():
    (finding,) = check(lambda x: 2 * x + (x.shape[1] > 20)).findings
    assert (finding.id, finding.reach) == ("values:large", "stated")


def test_accepting_one_finding_leaves_the_others():
    report = check(accept=["values:tail", "crash:empty"])
    assert (report.verdict, report.reach) == ("fail", "edge")
    assert [finding.id for finding in report.findings if not finding.accepted] == ["special-values:nan:x"]


def test_an_accepted_id_that_is_gone_gets_a_note():
    report = check(accept=[*EVERY, "launch:offsets"])
    assert (report.verdict, report.reach) == ("pass", None)
    assert "launch:offsets is accepted, but did not show in this run" in report.subjects[0].notes


def test_an_overwritten_argument_still_has_its_gradient_checked():
    def in_place_with(slope):
        class Double(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x.data.mul_(2).view_as(x))
            backward = staticmethod(lambda ctx, grad: slope * grad)

        return lambda x: Double.apply(x)

    def ids(slope, **keywords):
        report = verify.check(in_place_with(slope), double, "n", dtypes=["float32"], examples=60, **keywords)
        return {finding.id for finding in report.findings}

    assert "mutation:overwritten:x" in ids(2)
    assert ids(2, overwrites=[0]) == set()
    assert ids(3, overwrites=[0]) == {"gradients:general"}


def test_saved_findings_are_accepted_until_a_new_one_comes(solution_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    solution, problem = solution_file("return times(x, 2 * len(x) / len(x))")
    command = ["check", solution.name, "--ref", problem.name, "--seed", "0"]
    assert main([*command, "--save-accepted", "known.toml"]) == 1
    stored = tomllib.loads((tmp_path / "known.toml").read_text())
    assert stored == {"format": 1, "accept": {"solution.py": ["crash:empty"]}}

    assert main([*command, "--accepted", "known.toml", "--json", "r.json", "--html", "r.html", "--junit", "r.xml"]) == 0
    (subject,) = json.loads((tmp_path / "r.json").read_text())["subjects"]
    assert (subject["reach"], subject["findings"][0]["accepted"]) == (None, True)
    assert all("crash:empty" in (tmp_path / name).read_text() for name in ("r.html", "r.xml"))

    solution_file("return times(x, {False: 2}[x.shape[1] > 500] * len(x) / len(x))")
    assert main([*command, "--accepted", "known.toml"]) == 1


def test_pyproject_accepts_by_target(solution_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").write_text('[tool.kernel-verify.accept]\n"old*" = ["crash:empty"]\n')
    files = [solution_file("return times(x, 2 * len(x) / len(x))", name=name) for name in ("old.py", "new.py")]
    assert [verify.check_file(*each).verdict for each in files] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("text", "words"),
    [("format = 2", "format 2"), ("accept = 3", "accept"), ("[accept", "no list of accepted findings")],
)
def test_a_bad_file_of_accepted_findings_is_named_and_kept(solution_file, tmp_path, capsys, text, words):
    (known := tmp_path / "known.toml").write_text(text)
    solution, problem = solution_file("return times(x, 2)")
    assert main(["check", str(solution), "--ref", str(problem), "--save-accepted", str(known)]) == 2
    assert words in capsys.readouterr().err
    assert known.read_text() == text


def test_a_number_where_the_reference_makes_nan_of_finite_inputs_is_edge():
    def spread(x):
        return x.var(-1) if x.shape[-1] > 1 else x.new_zeros(x.shape[:-1])

    def reaches(kernel):
        keywords = {"dtypes": ["float32"], "seed": 0, "skip": ["gradients"], "fail_on": "ordinary"}
        return [each.reach for each in verify.check(kernel, lambda x: x.var(-1), "m n", **keywords).findings]

    assert reaches(spread) == []
    assert reaches(lambda x: spread(x) * 1.1) == ["ordinary"]


def test_a_backward_pass_that_overwrites_its_upstream_and_is_wrong_is_no_crash():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return grad.data.mul_(3 * ctx.saved_tensors[0])

    report = verify.check(Square.apply, torch.square, "n", dtypes=["float32"], examples=10, fail_on="ordinary", seed=0)
    assert {finding.check for finding in report.findings} >= {"mutation", "gradients"}
    assert "modified by an inplace operation" not in report.text(verbose=True)


def test_a_difference_that_needs_rows_of_zeros_is_edge():
    def unit_rows(eps):
        return lambda x: x / x.square().sum(-1, keepdim=True).clamp(min=eps).sqrt() + 1 / (x.abs().sum(-1, True) + eps)

    keywords = {"dtypes": ["float32"], "sizes": {"n": verify.sizes(min=16, max=64)}, "seed": 0, "skip": ["gradients"]}
    assert verify.check(unit_rows(1e-12), unit_rows(1e-14), "a b n", fail_on="ordinary", **keywords).findings == []
    assert verify.check(unit_rows(1e-12), unit_rows(1e-14), "a b n", examples=60, **keywords).reach == "edge"
