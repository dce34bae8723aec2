"""Gradients of ops that work in place, and gradients of gradients."""

import pytest
import torch
from torch.autograd.function import once_differentiable

import verify

FEW = {"dtypes": ["float32"], "examples": 12, "seed": 0}


def function(forward, backward):
    return type(
        "Kernel", (torch.autograd.Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    )


def reaches(kernel, reference, *inputs, **keywords):
    report = verify.check(kernel, reference, *inputs or ["m n"], **FEW | keywords)
    assert report.verdict != "error", report.text()
    return {finding.id: finding.reach for finding in report.findings}


@pytest.mark.parametrize(("slope", "found"), [(2, {}), (7, {"gradients:general": "ordinary"})])
@pytest.mark.parametrize("returns", [True, False])
def test_an_op_in_place_is_differentiated(slope, found, returns):
    double = function(lambda ctx, x: ctx.mark_dirty(x) or x.mul_(2), lambda ctx, grad: slope * grad)
    assert reaches(lambda x: [None, double.apply(x)][returns], lambda x: x.mul_(2)) == found


@pytest.mark.parametrize(("slope", "found"), [(2, {}), (7, {"gradients:general": "ordinary"})])
@pytest.mark.parametrize("refuses", [True, False])
def test_a_cache_that_takes_no_gradient_holds_up_no_other(slope, found, refuses):
    def forward(ctx, x, cache):
        assert not (refuses and ctx.needs_input_grad[1])
        cache.data.add_(x)
        return 2 * x

    def reference(x, cache):
        cache.add_(x)
        return 2 * x

    assert reaches(function(forward, lambda ctx, grad: (slope * grad, None)).apply, reference, "n", "n") == found


def cube(backward):
    return function(lambda ctx, x: ctx.save_for_backward(x) or x**3, backward).apply


def right(ctx, grad):
    return 3 * grad * ctx.saved_tensors[0] ** 2


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("backward", "is_found"),
    [
        (right, False),
        (once_differentiable(right), False),
        (lambda ctx, grad: right(ctx, grad).detach(), False),
        (lambda ctx, grad: 3 * grad * ctx.saved_tensors[0].detach() ** 2, True),
        (lambda ctx, grad: 3 * grad * ctx.saved_tensors[0].detach() * ctx.saved_tensors[0], True),
    ],
    ids=["right", "refused", "no graph", "lost", "half lost"],
)
def test_a_gradient_with_a_graph_must_give_the_second_derivative(backward, is_found, dtype):
    found = reaches(cube(backward), lambda x: x**3, dtypes=[dtype])
    assert found == ({"gradients:second-derivative": "edge"} if is_found else {})


def test_a_wrong_second_derivative_is_beyond_the_ordinary():
    lost = cube(lambda ctx, grad: 3 * grad * ctx.saved_tensors[0].detach() ** 2)
    assert reaches(lost, lambda x: x**3, fail_on="ordinary") == {}
    assert reaches(lost, lambda x: x**3, torch.randn(9), examples=None) == {"gradients:second-derivative": "edge"}


def test_a_backward_pass_that_spoils_what_was_saved_is_one_finding():
    def forward(ctx, x):
        ctx.slope = x.exp()
        return x.exp()

    spoiling = function(forward, once_differentiable(lambda ctx, grad: ctx.slope.mul_(grad).clone()))
    assert reaches(spoiling.apply, torch.exp, examples=60) == {"gradients:second-backward": "ordinary"}
