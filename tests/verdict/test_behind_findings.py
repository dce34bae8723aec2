"""An accepted finding hides no other, and a run that is cut short is no pass."""

import textwrap

import pytest
import torch

import verify
from verify.engine import examine_with
from verify.model.options import Options
from verify.model.target import Target
from verify.workers.runner import OutOfTime
from verify.workers.supervisor import Worker

TWICE = """
    import torch, triton, triton.language as tl

    @triton.jit
    def twice(x, out, n):
        start = tl.program_id(0).to(tl.int64) * 16
        i = start + tl.arange(0, 16)
        value = tl.load(x + i{load})
        tl.store(out + i, {result}{store})

    def kernel(x):
        out = torch.empty_like(x := x.contiguous())
        twice[(triton.cdiv(x.numel(), 16),)](x, out, x.numel())
        return out

    reference, inputs, dtypes = lambda x: 2 * x, ["n"], ["float32"]
"""
TRIPLES_THE_TAIL = "tl.where(start + 16 > n, 3.0, 2.0) * value"


@pytest.fixture
def twice(tmp_path):
    def write(result="2 * value", load=", i < n, 0", store=", i < n"):
        (path := tmp_path / "twice.py").write_text(textwrap.dedent(TWICE).format(**locals()))
        return path

    return write


def failing(report):
    return [finding.id for finding in report.findings if not finding.accepted]


@pytest.mark.no_gpu
@pytest.mark.parametrize("unmasked", ["load", "store"])
def test_wrong_values_are_seen_behind_an_accepted_access(twice, unmasked):
    keywords = {"accept": ["memory:tail"], "examples": 60, "seed": 0}
    assert verify.check_file(twice(**{unmasked: ""}), **keywords).verdict == "pass"
    assert failing(verify.check_file(twice(TRIPLES_THE_TAIL, **{unmasked: ""}), **keywords)) == ["values:tail"]


@pytest.mark.gpu
def test_wrong_values_are_seen_behind_a_guard_page(twice):
    ids = failing(verify.check_file(twice(load=""), examples=60, seed=0))
    assert ids == ["memory:tail"]
    assert failing(verify.check_file(twice(TRIPLES_THE_TAIL, load=""), accept=ids, examples=60, seed=0))


@pytest.mark.no_gpu
def test_a_result_that_follows_the_stray_read_is_no_second_finding(twice):
    report = verify.check_file(twice("2 * value + 0 * tl.sum(value)", load=""), fail_on="ordinary", examples=60)
    assert failing(report) == ["memory:tail"]


@pytest.mark.parametrize(
    ("slope", "saves_it", "ids"), [(2, True, []), (2, False, []), (3, True, ["gradients:general"])]
)
def test_gradients_are_judged_behind_an_overwritten_input(slope, saves_it, ids):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            out = x * x
            if x.is_contiguous():
                x.data.mul_(slope)
            ctx.kept, ctx.factor = x.data, 1 if saves_it and x.is_contiguous() else slope
            return out

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, grad):
            return grad * ctx.kept * ctx.factor

    keywords = {"dtypes": ["float32"], "accept": ["mutation:overwritten:x"], "examples": 20, "fail_on": "ordinary"}
    assert failing(verify.check(Square.apply, torch.square, "n", **keywords)) == ids


def test_an_accepted_wrong_shape_leaves_nothing_judged():
    report = verify.check(lambda x: x.repeat(2), torch.clone, "n", accept=["metadata:shape"], examples=20)
    assert report.verdict == "error"
    assert "nothing to compare with out" in report.subjects[0].error


def test_an_accepted_crash_on_the_stated_inputs_is_no_pass():
    def kernel(x):
        return x.clone() if len(x) < 40 else x.missing

    report = verify.check(kernel, torch.clone, torch.randn(64), accept=["crash:large"], dtypes=["float32"])
    assert (report.verdict, failing(report)) == ("error", [])
    assert "stated inputs were not judged" in report.subjects[0].error


@pytest.mark.parametrize("runs", [60, 150])
def test_a_search_that_runs_out_of_time_is_no_pass(twice, runs):
    class Hurried(Worker):
        def run(self, *args):
            if len(self.history) == runs:
                raise OutOfTime
            return super().run(*args)

    target = Target("twice", path=str(twice()))
    with Hurried(target, Options(seed=0)) as worker:
        subject = examine_with(worker, target)
    assert (subject.verdict, subject.error, subject.complete) == ("error", "the time ran out", False)
    assert subject.cases >= 50
