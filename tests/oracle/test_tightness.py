"""Errors that are small, and still more than rounding explains."""

import math

import pytest
import torch
import torch.nn.functional as F

import verify
from verify.model.outputs import Output, Role
from verify.oracle.comparers.base import Precision
from verify.oracle.envelope import Envelope


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("reference", [torch.sum, lambda x: x.softmax(0)], ids=["sum", "softmax"])
def test_a_long_dense_sum_shows_a_thousandth(reference):
    x = normal(70_001) + 0.01
    with pytest.raises(AssertionError, match="should be"):
        verify.assert_close(reference(x) * 1.001, reference, x)


@pytest.mark.parametrize(
    "x",
    [normal(70_001), normal(70_001).abs(), torch.full([70_001], 0.1), normal(70_001) + 1e4, normal(70_001).round() / 3],
    ids=["normal", "positive", "constant", "far from zero", "few values"],
)
def test_a_plain_loop_passes(x):
    verify.assert_close(torch.tensor(x.numpy().cumsum()[-1]), torch.sum, x)


def test_after_float_the_noise_is_float32s():
    def reference(x):
        return x.float().abs().amax(1) / 448

    x = normal(4, 64).bfloat16()
    verify.assert_close(x.float().abs().amax(1) * (1 / 448), reference, x)
    with pytest.raises(AssertionError, match="should be"):
        verify.assert_close(x.float().abs().amax(1) / 450, reference, x)


@pytest.mark.parametrize(
    "reference",
    [lambda x: F.rms_norm(x, x.shape), lambda x: x * (x.square().mean() + torch.finfo(x.dtype).eps).rsqrt()],
    ids=["default", "finfo"],
)
def test_eps_stays_the_tested_dtypes(reference):
    x = normal(32) * 1e-4
    verify.assert_close(x / (x.square().mean() + 2**-23).sqrt(), reference, x)
    with pytest.raises(AssertionError, match="should be"):
        verify.assert_close(x / (x.square().mean() + 1e-16).sqrt(), reference, x)


def test_every_returned_value_is_compared():
    def reference(x):
        return {"doubled": 2 * x, "row sum": x.sum(1)}

    x = normal(3, 5)
    with pytest.raises(AssertionError, match="row sum"):
        verify.assert_close({"doubled": 2 * x}, reference, x)
    with pytest.raises(AssertionError, match="row sum"):
        verify.assert_close({"doubled": 2 * x, "row sum": x.mean(1)}, reference, x)


def test_a_result_beside_a_written_argument_is_not_optional():
    def reference(x, residual):
        return residual.add_(x).square()

    def kernel(x, residual):
        residual.add_(x)

    report = verify.check(kernel, reference, "n", "n", mutates=[1], examples=20)
    assert [finding.check for finding in report.findings] == ["metadata"]


def test_an_infinity_passes_where_only_the_formula_makes_nan():
    def reference(w, x):
        return w * x - w * 0.5

    w, x = torch.tensor([math.inf]), torch.tensor([2.0])
    verify.assert_close(w * (x - 0.5), reference, w, x)
    for wrong in (-w, x):
        with pytest.raises(AssertionError, match="should be nan"):
            verify.assert_close(wrong, reference, w, x)


HELD = torch.linspace(-2, 2, 64).view(1, 8, 8).bfloat16()
ON_A_HELD_TENSOR = {
    "keys": lambda x: F.scaled_dot_product_attention(x, HELD, HELD),
    "mask": lambda x: F.scaled_dot_product_attention(x, x, x, attn_mask=HELD),
    "tensordot": lambda x: torch.tensordot(x, HELD, ([2], [1])),
    "inner": lambda x: x.inner(HELD),
    "vecdot": lambda x: torch.linalg.vecdot(x, HELD),
    "multi_dot": lambda x: torch.linalg.multi_dot([x[0], HELD[0], x[0]]),
    "bilinear": lambda x: F.bilinear(x, x, HELD),
    "prelu": lambda x: F.prelu(x, HELD[0, 0]),
}


@pytest.mark.parametrize("reference", ON_A_HELD_TENSOR.values(), ids=ON_A_HELD_TENSOR)
def test_a_reference_that_holds_a_tensor_of_its_own_is_followed(reference):
    def results(convert):
        return {Output(Role.RETURNED, "out"): reference(convert(HELD.flip(1)))}

    envelope = Envelope(results, None, [HELD.dtype], Precision())
    assert envelope.witness(0) is not None
    assert not envelope.is_black_box


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_batch_norm_in_evaluation_is_judged_sharply(dtype):
    generator = torch.Generator().manual_seed(0)
    x, mean, variance = (torch.rand(shape, generator=generator).add(1).to(dtype) for shape in ((9, 4, 5), 4, 4))

    def norm(x, mean, variance):
        return torch.nn.functional.batch_norm(x, mean, variance)

    spelled = ((x.float() - mean.float()[:, None]) / (variance.float()[:, None] + 1e-5).sqrt()).to(dtype)
    verify.assert_close(spelled, norm, x, mean, variance)
    with pytest.raises(AssertionError):
        verify.assert_close(spelled * 1.05, norm, x, mean, variance)
