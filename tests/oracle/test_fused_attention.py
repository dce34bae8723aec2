"""What attention on tensor cores may do that the plain formula does not, each with a twin that goes too far."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import verify
from verify.model.outputs import Output, Role
from verify.oracle.compare import compare
from verify.oracle.comparers.base import Precision
from verify.oracle.envelope import Envelope

GRADIENT = Output(Role.GRADIENT, "k")


class FusedAttention(torch.autograd.Function):
    """Its backward pass takes each row's sum from the stored result, and not from the weights."""

    @staticmethod
    def forward(ctx, q, k, v, factor):
        scores = factor(q) @ factor(k).mT / 4
        weights = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf).softmax(-1)
        out = (factor(weights) @ factor(v)).to(q.dtype)
        ctx.saved = q, k, v, weights, out.float(), factor
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        q, k, v, weights, out, factor = ctx.saved
        scores = factor(weights * (factor(grad) @ factor(v).mT - (grad.float() * out).sum(-1, keepdim=True)) / 4)
        gradients = scores @ factor(k), scores.mT @ factor(q), factor(weights).mT @ factor(grad)
        return *(each.to(q.dtype) for each in gradients), None


@pytest.mark.parametrize(
    ("dtype", "precision", "factor"),
    [
        ("float16", None, lambda x: x.half().float()),
        ("float32", None, lambda x: x),
        ("float32", "tf32", lambda x: (x.contiguous().view(torch.int32) & ~0x1FFF).view(torch.float32)),
    ],
)
def test_the_backward_pass_of_fused_attention_passes(dtype, precision, factor):
    verify.assert_matches(
        lambda q, k, v: FusedAttention.apply(q, k, v, factor),
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        *[verify.tensor("h n 16", low=-3, high=3)] * 3,
        sizes={"n": verify.sizes(min=1, max=5)},
        dtypes=[dtype],
        precision=precision,
    )


class Recomputing(torch.autograd.Function):
    """It saves each row's log-sum-exp, and finds the weights again from that."""

    @staticmethod
    def forward(ctx, q, k, v, gain):
        dtype, (q, k, v) = q.dtype, (each.float() for each in (q, k, v))
        out = ((q @ k.T).softmax(-1).to(dtype).float() @ v).to(dtype)
        ctx.saved = q, k, v, (q @ k.T).logsumexp(-1, keepdim=True), out.float(), gain
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        q, k, v, level, out, gain = ctx.saved
        slopes = grad.float() @ v.T - (grad.float() * out).sum(-1, keepdim=True)
        return (gain * (q @ k.T - level).exp() * slopes @ k).to(grad.dtype), None, None, None


@pytest.mark.parametrize(("score", "gain"), [(3000, 1), (3000, 1.05), (1, 1), (1, 1.001)])
def test_fused_attention_may_round_its_log_sum_exp(score, gain):
    """With these keys and values, an error in the weights cancels in the unfused backward pass."""

    def operands(x):
        k, v = x.new_tensor([[1, 0.5], [1, 2.5]]), x.new_tensor([[-1], [5]])
        return torch.stack([torch.full_like(x, score), x], 1), k, v

    report = verify.check(
        lambda x: Recomputing.apply(*operands(x), gain),
        lambda x: F.scaled_dot_product_attention(*(each[None] for each in operands(x)), scale=1)[0],
        verify.tensor("n", low=-1e-3, high=1e-3),
        sizes={"n": verify.sizes(min=1, max=300)},
        dtypes=["float32"],
        examples=60,
    )
    assert [finding.check for finding in report.findings] == ["gradients"] * (gain != 1), report


@pytest.mark.parametrize(("score", "gain"), [(16.5, 1), (2, 1.05)])
def test_fused_attention_may_round_a_subnormal_weight(score, gain):
    """The two keys are alike along the last axis, so that only the row's sum moves that gradient."""

    def operands(x):
        k, v = x.new_tensor([[1, 1], [0, 1]]), x.new_tensor([[0], [8000]])
        return torch.stack([x * (gain != 1) + score, x], 1), k, v

    report = verify.check(
        lambda x: Recomputing.apply(*operands(x), gain),
        lambda x: F.scaled_dot_product_attention(*(each[None] for each in operands(x)), scale=1)[0],
        verify.tensor("n", low=-1, high=1),
        sizes={"n": verify.sizes(min=1, max=300)},
        dtypes=["float16"],
        examples=60,
    )
    assert [finding.check for finding in report.findings] == ["gradients"] * (gain != 1), report


def test_a_subnormal_weight_may_not_be_flushed():
    q, k, v = (torch.tensor([each]).half() for each in ([[11]], [[1], [0]], [[0], [8000]]))
    with pytest.raises(AssertionError, match=r"should be 0\.133"):
        verify.assert_close(torch.zeros_like(q), F.scaled_dot_product_attention, q, k, v)


@pytest.mark.parametrize(("size", "factor", "passes"), [(6e4, 1, True), (1e3, 1, True), (1e3, 64, False)])
def test_the_gradient_of_the_scores_may_overflow_only_where_float16_must(size, factor, passes):
    """That gradient is 25 times `size` for an upstream gradient of 1, and the query's is far smaller."""

    def operands(x):
        k, v = x.new_tensor([[1e-3], [-1e-3]]).expand(2, 16), x.new_tensor([[size], [-size]]).expand(2, 50)
        return x[None, :, None].expand(1, -1, 16), k[None], v[None]

    def kernel(x):
        return FusedAttention.apply(*operands(x), lambda y: (y * factor).half().float() / factor)[..., 1:, :]

    report = verify.check(
        kernel,
        lambda x: F.scaled_dot_product_attention(*operands(x), is_causal=True)[..., 1:, :],
        verify.tensor("2", low=-1, high=1),
        dtypes=["float16"],
        examples=60,
    )
    assert {finding.check for finding in report.findings} == (set() if passes else {"gradients"}), report


@pytest.mark.parametrize("gain", [1, 1.5])
def test_fused_attention_may_take_a_row_sum_from_a_subnormal_result(gain):
    """A large upstream gradient magnifies the half step that the result loses."""

    def plain(q, k, v):
        with sdpa_kernel(SDPBackend.MATH):  # torch's fused kernel errs alike, which would be excuse enough
            return F.scaled_dot_product_attention(q[None], k[None], v[None], scale=1)[0] * 1000

    report = verify.check(
        lambda q, k, v: Recomputing.apply(q, k, v, gain) * 1000,
        plain,
        verify.tensor("n 1", low=-1, high=1),
        verify.tensor("2 1", low=0, high=2, grad=False),
        verify.tensor("2 1", low=1e-7, high=2e-6, grad=False),
        sizes={"n": verify.sizes(min=1, max=300)},
        dtypes=["float16"],
        examples=60,
    )
    assert [finding.check for finding in report.findings] == ["gradients"] * (gain != 1), report


@pytest.mark.parametrize(("result", "passes"), [(1 + 2**-7, True), (1 + 2**-1, False)])
def test_scores_too_large_for_bfloat16_leave_room_for_a_small_weight(result, passes):
    """One of 2,000 large scores has all the weight but e^-8. The gradient of the next is almost cancelled."""
    q, k = torch.tensor([[256.0, 1, 0]]), torch.tensor([[-256.0, -10, 0]]).repeat(2000, 1)
    k[:2, 1], v = torch.tensor([8, 0]), torch.ones(2000, 1)
    k[:, 2] = torch.randn(2000, generator=torch.Generator().manual_seed(0))  # equal keys would round alike
    inputs = [each.bfloat16() for each in (q, k, v)]

    def gradient(convert):
        q, k, v = (convert(each).detach() for each in inputs)
        out = (q @ k.requires_grad_().T).softmax(-1) @ v
        return {GRADIENT: torch.autograd.grad(out.sum(), k)[0][1]}

    envelope = Envelope(gradient, None, [torch.bfloat16], Precision())
    got = (q[0] * math.exp(-8) * (1 - result)).bfloat16()
    assert (compare(envelope, {GRADIENT: got}).mismatch is None) == passes
