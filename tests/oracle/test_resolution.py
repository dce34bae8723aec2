"""A run says how small an error it would have seen, and that is so."""

import json

import pytest
import torch
import torch.nn.functional as F

import verify


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def deep(x, weight):
    for _ in range(12):
        x = F.layer_norm(F.gelu(x @ weight) + x, x.shape[1:])
    return x


PROBLEMS = {
    "a deep product": (torch.mm, (normal(16, 16384), normal(16384, 16, seed=1)), 1e-4),
    "a convolution": (F.conv2d, (normal(2, 256, 8, 8), normal(4, 256, 3, 3, seed=1)), 1e-4),
    "a loss": (lambda x: F.cross_entropy(x, torch.arange(8, device=x.device)), (normal(8, 100),), 1e-4),
    "twelve layers": (deep, (normal(32, 64), normal(64, 64, seed=1) / 8), 1e-3),
    "bfloat16": (lambda a, b: (a @ b).softmax(1), (normal(64, 32).bfloat16(), normal(32, 64).bfloat16() / 6), 0.04),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_an_error_of_that_size_fails_and_a_far_smaller_one_does_not(name):
    reference, inputs, most = PROBLEMS[name]

    def check(share):
        def kernel(*args):
            return (reference(*args).double() * (1 + share)).to(args[0].dtype)

        return verify.check(kernel, reference, *inputs, fail_on="stated", fixed_shapes=True, skip=["gradients"])

    report = check(0)
    (resolution,) = json.loads(json.dumps(report.to_json()))["subjects"][0]["resolution"].values()
    assert 0 < resolution < most
    assert "sees errors from" in report.text()
    assert (check(resolution).verdict, check(resolution / 20).verdict) == ("fail", "pass")


def test_each_dtype_has_its_own_and_integers_have_none():
    resolution = verify.assert_matches(torch.exp, torch.exp, "n").subjects[0].resolution
    assert resolution["float64"] < resolution["float32"] < resolution["float16"] < resolution["bfloat16"] < 0.1
    report = verify.assert_matches(torch.argmax, torch.argmax, "n+1", dtypes=["float32"], examples=30)
    assert report.subjects[0].resolution == {"float32": None}


def cancelling(x):
    return (x + 3e5) - 3e5


def test_a_check_that_could_miss_a_tenth_is_no_pass():
    x = torch.linspace(1, 1.5, 8)
    subject = verify.check(cancelling, cancelling, x, fail_on="stated", skip=["gradients"]).subjects[0]
    assert (subject.verdict, subject.findings) == ("error", ())
    assert "rounding could hide an error of" in subject.error


@pytest.mark.parametrize("own", [{"rtol": 0.3}, {"compare": lambda got, want, x: torch.allclose(got, want, 0.3)}])
def test_under_the_users_own_tolerance_it_is_printed_and_not_enforced(own):
    report = verify.assert_matches(torch.exp, torch.exp, normal(8), fail_on="stated", skip=["gradients"], **own)
    assert 0.25 < report.subjects[0].resolution["float32"] < 0.4
