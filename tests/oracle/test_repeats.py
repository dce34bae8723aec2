"""Attention to a few tokens that each come many times, whose rounding errors add up."""

import contextlib

import pytest
import torch

import verify

SCALE = 0.18


def in_float32(q, k, v, tokens):
    return ((q.float() @ k[tokens].float().T * SCALE).softmax(-1) @ v[tokens].float()).to(q.dtype)


def transposed(q, k, v, tokens):
    return (v[tokens].float().T @ (k[tokens].float() @ q.float().T * SCALE).softmax(0)).T.to(q.dtype)


def head_by_head(q, k, v, tokens):
    keys, values = k[tokens].float(), v[tokens].float()
    return torch.stack([values.T @ (keys @ head.float() * SCALE).softmax(0) for head in q]).to(q.dtype)


def in_half(q, k, v, tokens):
    return (q @ k[tokens].T * SCALE).softmax(-1) @ v[tokens]


def fused(q, k, v, tokens, scale=SCALE):
    """It rounds the scaled query and the weights, as tensor cores need."""
    scores = (q * scale).float() @ k[tokens].float().T
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return (weights.to(q.dtype).float() @ v[tokens].float() / weights.sum(-1, keepdim=True)).to(q.dtype)


def operands(dtype, size, heads=64):
    torch.manual_seed(0)
    floats = torch.randn(64, 32)[:heads] * size, torch.randn(16, 32), torch.randn(16, 32)
    return *(each.to(dtype) for each in floats), torch.arange(16).repeat(250)


@pytest.mark.parametrize("reference", [in_float32, transposed, head_by_head, in_half])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("size", [1e-3, 1, 5])
def test_a_fused_kernel_passes(reference, dtype, size):
    args = operands(dtype, size, heads=16 if reference is head_by_head else 64)
    verify.assert_close(fused(*args), reference, *args)


@pytest.mark.parametrize("reference", [in_float32, in_half])
@pytest.mark.parametrize(("dtype", "gain"), [(torch.bfloat16, 1.05), (torch.float16, 1.01)], ids=str)
def test_a_wrong_scale_still_fails(reference, dtype, gain):
    args = operands(dtype, 1)
    with pytest.raises(AssertionError, match="should be"):
        verify.assert_close(fused(*args, SCALE * gain), reference, *args)


def test_factors_that_need_no_rounding_get_no_more_room():
    """Each half of the terms is equal, and the two halves cancel."""
    a, b = torch.ones(4, 256).half(), torch.tensor([[1.0], [-1.0]]).repeat(128, 8).half()
    with pytest.raises(AssertionError, match="should be"):
        verify.assert_close(torch.full((4, 8), 0.05).half(), torch.matmul, a, b)


@pytest.mark.parametrize(("scale", "passes"), [(0.18, True), (0.25, False)])
def test_a_scale_may_be_rounded_into_a_factor(scale, passes):
    """A power of two leaves the factor exact, so the same error is then a fault."""
    a, b, _, _ = operands(torch.bfloat16, 1)
    got = ((a * 0.18).float() @ b.float().T * (scale / 0.18)).bfloat16()
    with contextlib.nullcontext() if passes else pytest.raises(AssertionError, match="should be"):
        verify.assert_close(got, lambda a, b: a @ b.T * scale, a, b)
