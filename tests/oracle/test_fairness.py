"""The same mathematics gets the same verdict, however the reference is spelled and whatever it is written in."""

import math

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.utils._python_dispatch import TorchDispatchMode

import verify
from verify.model.outputs import Output, Role
from verify.oracle.compare import compare
from verify.oracle.comparers.base import Precision
from verify.oracle.envelope import Envelope

STATED = {"fail_on": "stated", "fixed_shapes": True}


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def direct(u, taps):
    return F.conv1d(F.pad(u, (u.shape[1] - 1, 0))[None], taps.flip(1)[:, None], groups=len(u))[0]


def by_fft(u, taps):
    length = 2 * u.shape[1]
    return torch.fft.irfft(torch.fft.rfft(u, length) * torch.fft.rfft(taps, length), length)[:, : u.shape[1]]


@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_a_kernel_may_keep_a_special_value_out_of_results_that_do_not_depend_on_it(special):
    u, taps = normal(2, 9), normal(2, 9, seed=1)
    u[0, 5] = special
    verify.assert_close(direct(u, taps), by_fft, u, taps)


def test_but_not_out_of_those_that_do():
    u, taps = normal(2, 9), normal(2, 9, seed=1)
    u[0, 5] = math.nan
    for wrong in (direct(u.nan_to_num(), taps), direct(u, taps) * torch.tensor([[1.5], [1]])):
        with pytest.raises(AssertionError, match="should be nan"):
            verify.assert_close(wrong, by_fft, u, taps)


@pytest.mark.parametrize(
    "reference", [F.relu, lambda x: x.clamp(0, 1), lambda x: x.tanh() ** 2, lambda x: x.amin()[None]]
)
def test_a_nan_that_a_function_saturates_on_must_show(reference):
    x = torch.tensor([math.nan, 0.5])
    for stand_in in (-1e4, 0.0, 1e4):
        with pytest.raises(AssertionError, match="should be nan"):
            verify.assert_close(reference(x.nan_to_num(stand_in)), reference, x)


@triton.jit
def _rows_summed(out, x, width, block: tl.constexpr):
    columns = tl.arange(0, block)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * width + columns, columns < width, 0.0)))


def by_a_kernel(x, make=torch.empty):
    out = make(len(x), device=x.device)
    _rows_summed[(len(x),)](out, x.contiguous(), x.shape[1], 512)
    return out


OPAQUE = {
    "numpy": lambda x: torch.from_numpy(x.detach().cpu().numpy().sum(1)).to(x.device),
    "lists": lambda x: x.new_tensor([sum(row) for row in x.tolist()]),
    "items": lambda x: x.new_tensor([row.sum().item() for row in x]),
    "a kernel": by_a_kernel,
    "a kernel on zeros": lambda x: by_a_kernel(x, torch.zeros) * 1,
}


@pytest.mark.parametrize("reference", OPAQUE.values(), ids=OPAQUE)
def test_a_reference_that_no_op_shows_passes_sound_code_and_fails_a_thousandth(reference):
    def in_a_loop(x):
        return torch.from_numpy(x.detach().cpu().numpy().cumsum(1)[:, -1].copy()).to(x.device)

    x = normal(8, 400)
    report = verify.assert_matches(in_a_loop, reference, x, skip=["gradients"], **STATED)
    assert any("do not show all" in note for note in report.subjects[0].notes)
    for wrong in (lambda x: x.sum(1) * 1.001, lambda x: x.sum(1) * 0):
        assert verify.check(wrong, reference, x, skip=["gradients"], **STATED).verdict == "fail"


def routed(x, router, experts, dtype=None):
    """Python follows the picks, and the shapes do too."""
    picks, out = (x.to(dtype or x.dtype) @ router.to(dtype or x.dtype)).argmax(1), torch.zeros_like(x)
    for expert in picks.unique().tolist():
        out[picks == expert] = x[picks == expert] * experts[expert]
    return out


def test_a_near_tie_may_steer_the_reference_another_way():
    x, router, experts = normal(512, 16).bfloat16(), normal(16, 4, seed=1).bfloat16(), normal(4, 16, seed=2).bfloat16()
    got = routed(x, router, experts, torch.float32)
    assert not got.equal(routed(x, router, experts))
    verify.assert_close(got, routed, x, router, experts)
    with pytest.raises(AssertionError, match="should be"):
        verify.assert_close(routed(x, router.roll(1, 1), experts), routed, x, router, experts)


def test_writes_through_views_are_followed():
    def reference(x):
        out = x.new_empty(4, 6).t()
        for row in range(6):
            out[row] = x[row] * 3
        before = out[1:3]
        out.mul_(0.1)[::2, 1] += x.sum()
        return out + before.sum(0)

    x = normal(6, 4)
    verify.assert_close(reference(x.double()).float(), reference, x)
    with pytest.raises(AssertionError, match="should be"):
        verify.assert_close(reference(x) * 1.0001, reference, x)


def test_a_reference_that_loops_is_called_once():
    calls = []

    def reference(x):
        calls.append(None)
        state = x[0]
        for row in x[1:]:
            state = state * 0.9 + row
        return state

    x = normal(50, 8)
    wrong = reference(x) * 1.01
    with pytest.raises(AssertionError, match="should be"):
        verify.assert_close(wrong, reference, x)
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda a, b: (a.bfloat16() @ b.bfloat16()).float(), "arithmetic in bfloat16"),
        (lambda a, b: a.bfloat16().float() @ b, "arithmetic in bfloat16"),
        (lambda a, b: (a @ b).half().float(), "arithmetic in float16"),
        (lambda a, b: a @ b * 1.0003, "the size of rounding"),
    ],
)
def test_a_small_error_is_named_as_one(kernel, words):
    (finding,) = verify.check(kernel, torch.mm, normal(8, 4096), normal(4096, 8), skip=["gradients"], **STATED).findings
    assert words in finding.cause


@pytest.mark.parametrize(
    "reference", [lambda x, w, b: F.linear(x, w, b), lambda x, w, b: (x[:, None] * w).sum(2) + b], ids=["linear", "sum"]
)
@pytest.mark.parametrize("are_alike", [False, True])
def test_a_running_sum_may_start_at_the_bias(reference, are_alike):
    x, w, bias = normal(8, 4096), normal(32, 4096, seed=1) / 4096, normal(32, seed=2) * 10
    if are_alike:
        x, w = torch.full_like(x, 0.3), torch.full_like(w, 1e-4)
    terms = torch.cat([bias.expand(8, 32)[..., None], x[:, None] * w], 2)
    got = torch.from_numpy(terms.numpy().cumsum(2)[..., -1].copy())
    verify.assert_close(got, reference, x, w, bias)
    with pytest.raises(AssertionError):
        verify.assert_close(got * 1.005, reference, x, w, bias)


def test_an_fft_passes_against_a_product_of_windows():
    x, taps = normal(4, 4096).relu(), normal(3, seed=1)
    got = torch.fft.irfft(torch.fft.rfft(x, 4098) * torch.fft.rfft(taps.flip(0), 4098), 4098)[:, 1:-1]
    for reference in (torch.matmul, lambda windows, taps: (windows * taps).sum(2)):
        verify.assert_close(got, lambda x, taps, f=reference: f(F.pad(x, (1, 1)).unfold(1, 3, 1), taps), x, taps)


def test_a_complex_product_may_be_taken_with_fused_multiply_adds():
    x, turn = normal(4096, 2), normal(4096, 2, seed=1)
    (a, b), (c, d) = x.unbind(1), turn.unbind(1)
    got = torch.stack([a.double() * c - b * d, a.double() * d + b * c], 1).float()
    verify.assert_close(got, lambda *pair: torch.view_as_real(torch.mul(*map(torch.view_as_complex, pair))), x, turn)


class AddingInAnyOrder(TorchDispatchMode):
    """As torch's atomics do on a GPU, in the half type."""

    is_descending = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is not torch.ops.aten.index_add.default:
            return op(*args, **kwargs or {})
        self.is_descending ^= args[0].dtype == torch.float16
        return sum(args[3].sort(0, descending=self.is_descending).values.split(1), args[0])


def test_torchs_own_sum_in_a_half_type_is_not_taken_for_the_truth():
    base, index, source = torch.zeros(1, 2).half(), torch.zeros(4096).long(), normal(4096, 2).abs().half()
    right, out = source.double().sum(0, keepdim=True).half(), Output(Role.RETURNED, "out")
    with AddingInAnyOrder():
        compute = lambda given: {out: given(base).index_add(0, index, given(source))}  # noqa: E731
        envelope = Envelope(compute, None, [torch.float16], Precision())
        assert compare(envelope, {out: right}).mismatch is None
    assert not envelope.is_black_box
    assert (envelope.native[out] / right).max() < 0.95
