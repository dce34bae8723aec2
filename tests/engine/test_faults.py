"""Each sort of fault is found under its own check, once, with its cause. The kernels here are plain torch."""

import math
import random

import pytest
import torch
import torch.nn.functional as F

import verify
from verify.checks.launch import driver_failure


def only_finding(kernel, reference, *inputs, **keywords):
    report = verify.check(kernel, reference, *inputs, **keywords)
    assert len(report.findings) == 1, report
    return report.findings[0]


def shapes(finding):
    return [tuple(arg["shape"]) for arg in finding.case["args"] if "shape" in arg]


def with_backward(forward, backward):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x
            return forward(x)

        @staticmethod
        def backward(ctx, grad):
            return backward(ctx.x.detach(), grad)

    return Function.apply


def as_if_contiguous(x):
    return x.as_strided(x.shape, torch.empty(x.shape).stride())


def double(x):
    return 2 * x


def row_sum(x):
    return x.sum(-1)


def softmax(x):
    return x.softmax(-1)


def test_ignored_strides_shrink_to_two_by_two():
    finding = only_finding(lambda x, y: x + as_if_contiguous(y), torch.add, "m n", "m n")
    assert (finding.check, shapes(finding)) == ("values", [(2, 2), (2, 2)])
    assert "strides of y" in finding.cause


@pytest.mark.parametrize("constant", [torch.ones_like, torch.zeros_like, lambda x: torch.empty_like(x).fill_(3)])
def test_a_constant_is_no_sign_of_a_launch_that_autograd_missed(constant):
    def kernel(x):
        out = 2 * x + 0 * constant(x)
        if out.requires_grad:
            out.register_hook(lambda grad: 1.5 * grad)
        return out

    assert only_finding(kernel, double, "m n", dtypes=["float32"]).check == "gradients"


def test_ignored_gradient_strides():
    finding = only_finding(with_backward(double, lambda x, grad: 2 * as_if_contiguous(grad)), double, "m n")
    assert finding.check == "gradients"
    assert "strides of the upstream gradient" in finding.cause


def test_a_threshold_is_found_exactly():
    finding = only_finding(lambda x: x[..., :3000].sum(-1), row_sum, "m n", dtypes=["float32"])
    assert (finding.check, shapes(finding)) == ("values", [(1, 3001)])
    assert "passes at 3,000" in finding.cause


def test_a_dropped_tail_names_the_block():
    finding = only_finding(lambda x: x[..., : x.shape[-1] // 32 * 32].sum(-1), row_sum, "m n", dtypes=["float32"])
    assert shapes(finding) == [(1, 1)]
    assert "no multiple of 32" in finding.cause


def test_one_term_of_a_million_is_missed():
    finding = only_finding(lambda x: x[: 2**20].sum(), torch.sum, "n", dtypes=["float32"], skip=["gradients"])
    assert shapes(finding) == [(2**20 + 1,)]


def test_an_unwritten_element_is_named():
    def kernel(x):
        out = torch.empty_like(x)
        out[:100] = 2 * x[:100].detach()
        return out

    finding = only_finding(kernel, double, "n")
    assert (finding.check, shapes(finding)) == ("memory", [(101,)])
    assert "out[100] is never written" in finding.message


def test_a_write_past_an_input_is_seen_though_the_values_are_right():
    def kernel(x):
        x.detach().as_strided((1,), (1,), x.numel()).zero_()
        return 2 * x

    finding = only_finding(kernel, double, verify.tensor("n+8", layouts="contiguous"), sizes={"n": verify.sizes(max=7)})
    assert (finding.check, finding.message) == ("memory", "the kernel writes past the end of x")


def test_overflow_out_of_finite_input_is_values():
    report = verify.check(lambda x: x.exp() / x.exp().sum(-1, keepdim=True), softmax, "m n", dtypes=["float32"])
    assert report.findings[0].check == "values"
    assert "ordinary values" in report.findings[0].cause


@pytest.mark.parametrize(
    ("kernel", "reference", "cause"),
    [
        (lambda x: torch.where(x > 0, x, 0), torch.relu, "NaN in x"),
        (with_backward(torch.relu, lambda x, grad: grad * (x >= 0)), torch.relu, "ties or zeros"),
        (lambda x: x.shape[-1] - 1 - x.flip(-1).nan_to_num(0, math.inf, -math.inf).argmax(-1), None, "ties or zeros"),
    ],
)
def test_special_values(kernel, reference, cause):
    finite = verify.tensor("m n", low=-math.inf)
    arguments = (kernel, reference or (lambda x: x.argmax(-1)), "m n" if reference else finite)
    finding = only_finding(*arguments, dtypes=["float32"])
    assert finding.check == "special-values"
    assert cause in finding.cause
    assert verify.check(*arguments, dtypes=["float32"], skip=["special-values"], examples=60)


def test_a_gradient_doubled_at_a_tie():
    kernel = with_backward(lambda x: x.amax(-1), lambda x, grad: grad[:, None] * (x == x.amax(-1, keepdim=True)))
    finding = verify.check(kernel, lambda x: x.amax(-1), "m n", dtypes=["float32"]).findings[0]
    assert finding.check == "special-values"
    assert "ties" in finding.cause


def test_saturation_where_torch_overflows():
    def kernel(x):
        exact = 8 * x.detach().float()
        return torch.where(exact.isfinite(), exact.clamp(-65504, 65504), exact).half()

    assert "should be" in only_finding(kernel, lambda x: 8 * x, "n", dtypes=["float16"]).message


def test_a_narrow_accumulator():
    def kernel(x):
        total = torch.zeros_like(x[:, :1]).sum(1)
        for block in x.split(max(x.shape[1] // 200, 1), 1):
            total = total + block.sum(1)
        return total

    finding = verify.check(kernel, row_sum, "m n", dtypes=["float32", "bfloat16"], skip=["gradients"]).findings[0]
    assert (finding.check, finding.case["dtype"]) == ("values", "bfloat16")


def test_cancellation_where_the_reference_avoids_it():
    assert verify.check(lambda x: x.exp() - 1, torch.expm1, "n", dtypes=["float32"]).findings[0].check == "values"


def test_truncation_is_seen_by_its_bias():
    def kernel(x, y):
        exact = x.detach().float() * y.detach().float()
        return torch.where(exact.isnan(), exact, (exact.view(torch.int32) & -65536).view(torch.float32)).bfloat16()

    assert "lean toward zero" in only_finding(kernel, torch.mul, "m n", "m n", dtypes=["bfloat16"]).message


def test_a_wrong_option_is_named():
    from hypothesis import strategies as st

    def kernel(x, scale):
        return x * (scale if scale != 3 else 1)

    finding = only_finding(kernel, torch.mul, "n", st.sampled_from([1, 2, 3]), dtypes=["float32"])
    assert "scale=3" in finding.cause


@pytest.mark.parametrize(
    ("kernel", "check", "words"),
    [
        (lambda x: (2 * x)[None], "metadata", "has shape (1, 1), should have (1,)"),
        (lambda x: (2 * x).double(), "metadata", "is float64, should be float32"),
        (lambda x: (2 * x, x), "metadata", "returns out[0], out[1]"),
        (lambda x: None, "metadata", "returns no tensor"),
        (lambda x: (2 * x, x.detach()[:1].zero_())[0], "mutation", "overwrote x"),
        (with_backward(double, lambda x, grad: grad.mul_(2)), "mutation", "overwrote the gradient of out"),
        (with_backward(double, lambda x, grad: None), "gradients", "x.grad is None"),
        (lambda x: {}["missing"], "crash", "KeyError"),
        (lambda x: 2 * x if x.numel() else x.max(), "crash", "max()"),
        (lambda x: 2 * x + (random.random() < 0.5), None, "should be"),
    ],
)
def test_plain_faults(kernel, check, words):
    random.seed(0)
    finding = verify.check(kernel, double, "n", dtypes=["float32"], examples=60).findings[0]
    assert finding.check in ([check] if check else ["races", "state", "values"])
    assert words in finding.message


def test_a_second_backward_pass():
    class Forgetful(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = x.exp()
            return x.exp()

        @staticmethod
        def backward(ctx, grad):
            return ctx.slope.mul_(grad)

    assert "second backward" in only_finding(Forgetful.apply, torch.exp, "n", dtypes=["float32"]).message


def test_a_cached_result():
    cache = {}
    report = verify.check(lambda x: cache.setdefault((x.shape, x.dtype), 2 * x.detach()).clone(), double, "n")
    assert [finding.check for finding in report.findings] == ["state"]


def test_grad_mode():
    finding = only_finding(lambda x: x * (2 if torch.is_grad_enabled() else 1), double, "n", dtypes=["float32"])
    assert "no_grad" in finding.cause


def test_a_kernel_without_backward_passes_and_says_so():
    report = verify.assert_matches(lambda x: 2 * x.detach(), double, "n", examples=20)
    assert "gradients" in [gap.check for gap in report.not_checked]


def test_a_check_that_zeros_would_pass_says_so():
    report = verify.check(torch.zeros_like, lambda x: x * 0.0, verify.tensor("n", low=-1, high=1), examples=40)
    assert any("weak" in note for note in report.subjects[0].notes)


def test_rtol_and_atol_replace_the_oracle():
    arguments = (F.gelu, lambda x: F.gelu(x, approximate="tanh"), verify.tensor("n", low=-5, high=5))
    assert verify.check(*arguments, dtypes=["float32"], examples=10).verdict == "fail"
    assert verify.check(*arguments, dtypes=["float32"], examples=50, rtol=0.1, atol=0.1).verdict == "pass"


@pytest.mark.parametrize("seed", range(3))
def test_three_faults_that_overlap_keep_their_own_causes(seed):
    def kernel(x, target):
        x, rows = x.detach(), torch.arange(len(x), device=x.device)
        peak = x.amax(1, keepdim=True)
        powers = (x - torch.where(peak < 0, -3e38, peak)).exp()  # a maximum that only sees positive numbers
        picked = torch.where(target >= 0, powers[rows, target.clamp(min=0)], 0)  # no ignore_index
        return -(picked / powers.sum(1)).log().mean()  # underflows

    inputs = verify.tensor("b c+1", low=-math.inf), verify.indices("b", below="c+1", also=[-100])
    report = verify.check(kernel, F.cross_entropy, *inputs, dtypes=["float32"], seed=seed)
    causes = " ".join(finding.cause for finding in report.findings)
    assert "-100 in target" in causes, report
    assert "negative" in causes, report
    assert any("is inf" in finding.message and "-100" not in finding.cause for finding in report.findings), report
    assert len(report.findings) == 3, report


def test_torchs_advice_on_assertions_is_no_assertion():
    advice = "\nCompile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.\n"
    faults = [
        driver_failure(RuntimeError(f"CUDA error: {text}{advice}"), False)
        for text in ("invalid argument", "device-side assert", "operation not supported on global/shared address space")
    ]
    assert [outcome.failures[0].check for outcome in faults] == ["launch", "crash", "memory"]


def spoiled_where(condition):
    def kernel(x):
        return 2 * x + (1000 if condition(x) else 0)

    return kernel


@pytest.mark.parametrize(
    ("shape", "condition", "smallest"),
    [
        ("m 64", lambda x: len(x) > 65_535, (65_536, 64)),
        ("m 128", lambda x: 1000 < len(x) < 2000, (1001, 128)),
        ("m n", lambda x: x.shape[0] > 1024 and x.shape[1] > 128, (1025, 129)),
        ("m n", lambda x: x.shape[1] > 8192 and x.stride(0) == x.shape[1] + 16, (1, 8193)),
    ],
    ids=["tall beside a fixed axis", "long beside a fixed axis", "two long axes", "long rows with a pitch"],
)
def test_sizes_that_take_two_things_at_once_are_reached(shape, condition, smallest):
    finding = only_finding(spoiled_where(condition), double, shape, dtypes=["float32"], skip=["gradients"])
    assert shapes(finding) == [smallest]


def test_a_reference_that_is_quadratic_in_an_axis_is_spared_the_longest():
    def distances(x):
        return (x[:, None] - x).abs().amax(1)

    report = verify.check(distances, distances, "n", dtypes=["float32"], examples=50)
    assert report
    assert any("too much memory" in gap.why for gap in report.not_checked)
