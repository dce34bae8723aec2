"""Correct kernels that round differently from torch must never raise an alarm."""

import math

import pytest
import torch
import torch.nn.functional as F

import verify


def widened(function):
    """Computes half types in float32 and rounds once, as a fused kernel does."""

    def kernel(*args):
        dtype = args[0].dtype
        wide = torch.promote_types(dtype, torch.float32)
        return function(*(x.to(wide) if x.is_floating_point() else x for x in args)).to(dtype)

    return kernel


def sequential_sum(x):
    """Left to right in the tensor's own dtype. Torch's cumsum would carry more digits."""
    if x.shape[-1] == 0:
        return x.sum(-1)
    rounded = torch.from_numpy(x.detach().cpu().numpy().cumsum(-1)[..., -1].copy()).to(x.device)
    total = x.sum(-1)
    total.detach().copy_(rounded)
    return total


def blocked_sum(x):
    return F.pad(x, (0, -x.shape[-1] % 32)).unflatten(-1, (math.ceil(x.shape[-1] / 32), 32)).sum(-2).flip(-1).sum(-1)


def online_softmax(x):
    peak, total = torch.full_like(x[..., :1], -math.inf), torch.zeros_like(x[..., :1])
    for block in x.split(max(x.shape[-1] // 3, 1), -1) if x.numel() else ():
        higher = torch.maximum(peak, block.detach().amax(-1, keepdim=True))
        shift = higher.masked_fill(higher == -math.inf, 0)
        peak, total = higher, total * (peak - shift).exp() + (block - shift).exp().sum(-1, keepdim=True)
    return (x - peak).exp() / total


def exp2_softmax(x):
    scaled = x * math.log2(math.e)
    powers = (scaled - scaled.detach().amax(-1, keepdim=True)).exp2() if x.numel() else x
    return powers * powers.sum(-1, keepdim=True).reciprocal()


def split_k_matmul(a, b):
    half = a.shape[1] // 2
    return a[:, half:] @ b[half:] + a[:, :half] @ b[:half]


def unfused_linear(x, weight, bias):
    """Rounds the product before it adds the bias, except where the product alone would overflow."""
    out = F.linear(x, weight, bias)
    with torch.no_grad():
        product = x @ weight.T
        out.detach().copy_(torch.where(product.isinf(), out, product + bias))
    return out


def two_pass_layer_norm(x, weight):
    centred = x - x.sum(-1, keepdim=True) / x.shape[-1]
    return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight


def rms_norm(x, weight):
    return (x * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * weight


def gathered_cross_entropy(x, target):
    shifted = x - x.detach().amax(1, keepdim=True)
    return (shifted.exp().sum(1).log() - shifted.gather(1, target[:, None])[:, 0]).mean()


def sigmoid_gelu(x):
    return x * torch.sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


def attention(q, k, v):
    scores = q @ k.T / math.sqrt(q.shape[-1])
    masked_out = (scores == -math.inf).all(-1, keepdim=True)  # torch gives such a row no weight, not NaN
    return scores.masked_fill(masked_out, 0).softmax(-1).masked_fill(masked_out, 0) @ v


def row_sum(x):
    return x.sum(-1)


def softmax(x):
    return x.softmax(-1)


def row_scales(x, most):
    return x.float().abs().amax(1, keepdim=True).clamp(min=1e-4) / most


def int8_rows(x, by_reciprocal=False):
    scales = row_scales(x, 127)
    scaled = x.float() * scales.reciprocal() if by_reciprocal else x.float() / scales
    return scaled.round().clamp(-127, 127).to(torch.int8), scales


def fp8_rows(x, by_reciprocal=False):
    scales = row_scales(x, 448)
    scaled = x.float() * scales.reciprocal() if by_reciprocal else x.float() / scales
    return scaled.clamp(-448, 448).to(torch.float8_e4m3fn), scales


def int4_rows(x, by_reciprocal=False):
    scales = row_scales(x, 7)
    scaled = x.float() * scales.reciprocal() if by_reciprocal else x.float() / scales
    codes = (scaled.round().clamp(-7, 7) + 8).to(torch.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4, scales


def by_reciprocal(quantise):
    return lambda x: quantise(x, by_reciprocal=True)


def sorted_with_late_ties_first(x, descending=False):
    values, indices = x.flip(1).sort(dim=1, descending=descending, stable=True)
    return values, x.shape[1] - 1 - indices


def routing(logits, payload):
    weights, experts = logits.float().softmax(1).topk(2)
    return weights, experts, payload[experts]


def routing_by_logits(logits, payload):
    experts = sorted_with_late_ties_first(logits, descending=True)[1][:, :2]
    return logits.float().softmax(1).gather(1, experts), experts, payload[experts]


def nth(x, place):
    return tuple(part[:, place] for part in sorted_with_late_ties_first(x))


def complex_rope(x, angle):
    turn = torch.polar(torch.ones_like(angle.float()), angle.float())
    turned = torch.complex(*x.float().unbind(1)) * turn
    return torch.view_as_real(turned).to(x.dtype)


def turned(x, cos, sin):
    a, b = x.double().unbind(1)
    return torch.stack([a * cos - b * sin, a * sin + b * cos], 1).to(x.dtype)


def real_rope(x, angle):
    wide = angle.double()  # once: with a cast for each use, autograd would add the gradients in the narrow dtype
    return turned(x, wide.cos(), wide.sin())


def finite(shape):
    """For a variant that differs from torch only in what it makes of NaN."""
    return verify.tensor(shape, low=-1e4, high=1e4)


VARIANTS = {
    "int8 by a reciprocal": (by_reciprocal(int8_rows), int8_rows, finite("m n+1")),
    "fp8 by a reciprocal": (by_reciprocal(fp8_rows), fp8_rows, "m n+1"),
    "int4 by a reciprocal": (by_reciprocal(int4_rows), int4_rows, finite("m 2*n+2")),
    "top-k by logits": (routing_by_logits, routing, "m n+2", "n+2"),
    "sort with other ties": (sorted_with_late_ties_first, lambda x: x.sort(1), "m n"),
    "kthvalue by a sort": (lambda x: nth(x, 1), lambda x: x.kthvalue(2, 1), "m n+2"),
    "median by a sort": (lambda x: nth(x, (x.shape[1] - 1) // 2), lambda x: x.median(1), finite("m n+1")),
    "rope in real numbers": (real_rope, complex_rope, "n 2", "n"),
    "sequential sum": (widened(sequential_sum), row_sum, "m n"),
    "blocked sum": (widened(blocked_sum), row_sum, "m n"),
    "fused axpy": (lambda x, y: (0.3 * x.double() + y.double()).to(x.dtype), lambda x, y: 0.3 * x + y, "n", "n"),
    "unfused axpy": (lambda x, y: 0.3 * x + y, lambda x, y: torch.add(y, x, alpha=0.3), "n", "n"),
    "unfused linear": (unfused_linear, F.linear, "m k", "n k", "n"),
    "online softmax": (widened(online_softmax), softmax, "m n"),
    "exp2 softmax": (widened(exp2_softmax), softmax, "m n"),
    "split-k matmul": (widened(split_k_matmul), torch.matmul, "m k", "k n"),
    "two-pass layer norm": (widened(two_pass_layer_norm), lambda x, w: F.layer_norm(x, w.shape, w), "m n", "n"),
    "fused rms norm": (widened(lambda x, w: F.rms_norm(x, w.shape, w, 1e-6)), rms_norm, "m n", "n"),
    "gathered loss": (widened(gathered_cross_entropy), F.cross_entropy, "b c+1", verify.indices("b", below="c+1")),
    "sigmoid gelu": (widened(sigmoid_gelu), lambda x: F.gelu(x, approximate="tanh"), "n"),
    "sigmoid tanh": (widened(lambda x: 2 * torch.sigmoid(2 * x) - 1), torch.tanh, "n"),
    "saturated tanh": (widened(lambda x: (20 * x).tanh()), lambda x: (20 * x).tanh(), "m n"),
    "cancelling gradient": (widened(lambda x: softmax(x).sum(-1)), lambda x: softmax(x).sum(-1), "m n"),
    "plain attention": (widened(attention), F.scaled_dot_product_attention, "m 16", "n+1 16", "n+1 16"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_sound_variant_passes(name):
    verify.assert_matches(*VARIANTS[name])


def test_attention_to_no_keys_may_give_zeros_for_any_query():
    q, k = torch.tensor([[[math.inf]]]), torch.ones(1, 0, 1)
    verify.assert_close(torch.zeros(1, 1, 1), F.scaled_dot_product_attention, q, k, k)
    with pytest.raises(AssertionError, match="should be nan"):
        verify.assert_close(torch.zeros(1, 1, 1), lambda q: q - q.flip(1) / 2, q)
    with pytest.raises(AssertionError, match="should be 0"):
        verify.assert_close(torch.ones(1, 1, 1), F.scaled_dot_product_attention, torch.ones(1, 1, 1), k, k)


@pytest.mark.parametrize("gain", [1, 1 + 1e-9])
def test_a_float64_layer_norm_may_be_more_exact_than_torchs(gain):
    """Torch's own gradient cancels terms as large as the mean."""

    def centred(x):
        y = F.layer_norm(x - x.mean().detach().round(), x.shape)
        return y.detach() + gain * (y - y.detach())

    report = verify.check(
        centred,
        lambda x: F.layer_norm(x, x.shape),
        verify.tensor("n", low=30_000, high=30_003),
        sizes={"n": verify.sizes(min=20_000, max=50_000)},
        dtypes=["float64"],
        examples=50,
    )
    assert [finding.check for finding in report.findings] == ["gradients"] * (gain != 1), report


def test_the_backward_pass_of_a_complex_op_may_round_to_the_tested_dtype():
    report = verify.check(
        lambda x, angle: turned(x, angle.double().cos(), angle.double().sin()),
        complex_rope,
        verify.tensor("n 2", low=-1e-6, high=1e-6),
        verify.tensor("n", low=-3, high=3),
        dtypes=["float16"],
        examples=60,
    )
    assert (report.findings, report.subjects[0].cases) == ([], 60)


@pytest.mark.parametrize("result", [0.0, math.nan])
def test_a_query_whose_visible_scores_are_all_minus_infinity_may_give_zero_or_nan(result):
    """Torch's plain attention lets the hidden score of +inf through its mask, as NaN."""
    q, k, v = torch.tensor([[math.inf]]), torch.tensor([[-1.0], [1.0]]), torch.ones(2, 1)
    verify.assert_close(
        torch.tensor([[result]]), lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), q, k, v
    )


def test_the_offsets_inside_torchs_blas_are_not_the_kernels():
    far = verify.tensor("k n", layouts="far")
    verify.assert_matches(torch.mm, torch.mm, "2 k", far, sizes={"k": 1, "n": 3}, dtypes=["float32"], examples=10)


def test_torchs_own_dropout_passes():
    report = verify.assert_matches(lambda x, p: F.dropout(x, p), like="dropout")
    assert not any(gap.check == "random" for gap in report.not_checked)


def test_infinity_times_a_difference_that_may_round_to_zero():
    x, weight = torch.tensor([0.1 + 2**-27]), torch.tensor([math.inf])
    verify.assert_close(torch.tensor([math.nan]), lambda x, w: (x - 0.1) * w, x, weight)
    with pytest.raises(AssertionError, match="is nan"):
        verify.assert_close(torch.tensor([math.nan]), lambda x, w: (x - 0.2) * w, x, weight)


def test_runs_that_happen_to_stay_finite_are_no_yardstick():
    """As in the backward pass of fused attention, which recomputes its weights from scores near 1e8."""

    def reference(score):
        weight = (score * 3 - score * 3).exp()  # 1, but with rounding either 0 or inf
        return weight - weight

    verify.assert_close(torch.full([16], 1e-3), reference, torch.full([16], 1e12))
    with pytest.raises(AssertionError, match="should be 0"):
        verify.assert_close(torch.full([16], 1e-3), reference, torch.ones(16))


def _gated_memory(q, k, v, logs, state):
    rows = []
    for query, key, value, log in zip(q, k, v, logs, strict=True):
        state = state * log.exp()[:, None] + key[:, None] * value
        rows.append((query[:, None] * state).sum(0))
    return torch.stack(rows)


class _ByDifferences(torch.autograd.Function):
    """The gradient of the decays is a running sum of differences, back to the first step."""

    @staticmethod
    def forward(ctx, error, *inputs):
        ctx.save_for_backward(*inputs)
        ctx.error = error
        return _gated_memory(*inputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        with torch.enable_grad():
            q, k, *_ = inputs = [x.detach().requires_grad_() for x in ctx.saved_tensors]
            dq, dk, dv, _, dstate = torch.autograd.grad(_gated_memory(*inputs), inputs, grad)
        return None, dq, dk, dv, (q * dq - k * dk).flip(0).cumsum(0).flip(0) * (1 + ctx.error), dstate


@pytest.mark.parametrize(("error", "verdict"), [(0, "pass"), (1e-3, "fail")])
def test_a_decays_gradient_by_differences_from_a_given_state(error, verdict):
    inputs = [*[verify.tensor("t d", low=0, high=1)] * 3, verify.tensor("t d", low=-1, high=0)]
    report = verify.check(
        lambda *inputs: _ByDifferences.apply(error, *inputs),
        _gated_memory,
        *inputs,
        verify.tensor("d d", low=0, high=0.01),
        sizes={"t": 8, "d": 32},
        dtypes=["float32"],
        fail_on="ordinary",
        examples=6,
        seed=0,
    )
    assert report.verdict == verdict, report.text()
