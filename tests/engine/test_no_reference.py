"""`"self"`: the checks that need no reference, each on a faulty kernel beside its twin."""

import textwrap

import pytest
import torch
from torch.autograd.function import once_differentiable

import verify
from verify.cli import main

SCALE = """
    import torch, triton, triton.language as tl

    @triton.jit
    def scale(out, x, n):
        i = tl.program_id(0).to(tl.int64) * 64 + tl.arange(0, 64)
        tl.store(out + i, 2 * tl.load(x + i{load}), i < n{also})

    def kernel(x):
        out = x.new_empty(x.shape)
        scale[(triton.cdiv(x.numel(), 64),)](out, x{dense}, x.numel())
        return out

    reference, inputs, dtypes, examples = "self", ["m n"], ["float32", "bfloat16"], 80
"""
RIGHT = {"load": ", i < n, 0", "also": "", "dense": ".contiguous()"}


def reaches(report):
    assert report.verdict != "error", report.text()
    return {finding.id: finding.reach for finding in report.findings}


def found(kernel, *inputs, **keywords):
    return reaches(verify.check(kernel, "self", *inputs or ["m n"], **{"examples": 60, "seed": 0, **keywords}))


@pytest.mark.no_gpu
@pytest.mark.parametrize(
    ("change", "ids"),
    [
        ({}, {}),
        ({"load": ""}, {"memory:tail": "ordinary"}),
        ({"also": " - 1"}, {"memory:general": "ordinary"}),
        ({"dense": ""}, {"memory:strides:x": "edge"}),
    ],
    ids=["right", "unmasked", "unwritten", "strides"],
)
def test_faults_of_memory_and_strides(tmp_path, change, ids):
    (path := tmp_path / "scale.py").write_text(textwrap.dedent(SCALE).format(**RIGHT | change))
    report = verify.check_file(path, seed=0)
    assert reaches(report) == ids
    assert "no reference" in report.text().splitlines()[0]


def test_a_missing_reference_stays_a_usage_error(tmp_path, capsys):
    (path := tmp_path / "plain.py").write_text("kernel, inputs = lambda x: x * 2, ['n']")
    assert main(["check", str(path)]) == 2
    assert "defines no `reference`" in capsys.readouterr().err
    assert main(["check", str(path), "--ref", "self", "--examples", "20"]) == 0


@pytest.mark.parametrize("widens", [True, False])
def test_half_types_are_held_to_its_own_float32(widens):
    def total(x):
        out = x.new_zeros((), dtype=torch.float32 if widens else x.dtype)
        for part in x.split(max(len(x) // 600, 1)):
            out = out + part.sum(dtype=out.dtype)
        return out.to(x.dtype)

    example, sizes = verify.tensor("n", low=1, high=2), {"n": verify.sizes(min=600, max=1200)}
    keywords = {"dtypes": ["float32", "bfloat16"], "skip": ["gradients"], "fail_on": "ordinary", "examples": 6}
    assert bool(found(total, example, sizes=sizes, **keywords)) != widens


def with_slope(forward, slope):
    methods = {
        "forward": staticmethod(lambda ctx, x: ctx.save_for_backward(x) or forward(x.float()).to(x.dtype)),
        "backward": staticmethod(once_differentiable(lambda ctx, up: up * slope(ctx.saved_tensors[0]))),
    }
    return type("Kernel", (torch.autograd.Function,), methods).apply


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("forward", "slope", "is_right"),
    [
        (torch.sin, torch.cos, True),
        (torch.relu, lambda x: x > 0, True),
        (torch.sin, lambda x: 1.5 * x.cos(), False),
        (torch.sin, torch.sin, False),
    ],
    ids=["smooth", "a kink", "a wrong scale", "a wrong formula"],
)
def test_gradients_are_held_to_its_own_forward_pass(forward, slope, is_right, dtype):
    ids = found(with_slope(forward, slope), dtypes=[dtype], skip=["special-values"])
    assert ids == ({} if is_right else {"gradients:finite-differences": "edge"})


def test_a_result_that_is_not_finite_is_edge_unless_a_stated_call_shows_it():
    assert found(torch.log, "n", dtypes=["float32"]) == {"values:not-finite": "edge"}
    assert found(torch.log, "n", dtypes=["float32"], fail_on="ordinary") == {}
    assert found(torch.log, torch.linspace(-1, 1, 9), dtypes=["float32"]) == {"values:not-finite": "stated"}


CACHED = """
    launch, kept = kernel, {{}}

    def kernel(x):
        if (key := (x.shape, x.dtype)) not in kept:
            kept[key] = launch({made_from})
        return kept[key].clone()
"""


@pytest.mark.no_gpu
@pytest.mark.parametrize(("made_from", "ids"), [("x", ["state:earlier-calls"]), ("torch.ones_like(x)", [])])
def test_a_result_may_be_kept_by_shape_only_if_it_is_not_made_from_the_values(tmp_path, made_from, ids):
    (path := tmp_path / "kept.py").write_text(
        textwrap.dedent(SCALE.format(**RIGHT) + CACHED.format(made_from=made_from))
    )
    assert list(reaches(verify.check_file(path, seed=0, examples=30, fail_on="ordinary"))) == ids


def test_state_and_mutation():
    results = {}

    def into_one_buffer(x):
        return results.setdefault((x.shape, x.dtype), x.new_empty(x.shape)).copy_(x.detach())

    assert list(found(into_one_buffer, "n")) == ["state:shared-result"]
    assert list(found(lambda x: x.detach().add_(1) * 1, "n", fail_on="ordinary")) == ["mutation:overwritten:x"]
    assert found(lambda x: x.add_(1) * 1, "n", mutates=[0]) == {}


def test_examples_keep_the_relations_between_their_sizes():
    report = verify.check(
        lambda x, half: x[:, ::2] * half, "self", torch.randn(6, 20), torch.randn(10), dtypes=["float32"], examples=60
    )
    assert report.verdict == "pass", report.text()
    assert report.subjects[0].inferred.startswith('"m 2*n", "n"')
