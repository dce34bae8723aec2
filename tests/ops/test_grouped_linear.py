"""grouped_linear on each of its paths."""

import itertools
import math

import pytest
import torch

from verify.modes.device import device_name
from verify.ops import contract_of

DEVICE = device_name()
reference = contract_of("grouped_linear").reference


def whole(*shape, dtype=torch.bfloat16):
    """Sums of these are exact in any order, so a kernel that rounds once must match to the bit."""
    return torch.randint(-2, 3, shape, device=DEVICE).to(dtype)


def offsets_of(counts):
    return torch.tensor([0, *itertools.accumulate(counts)], dtype=torch.int32, device=DEVICE)


def both_passes(function, x, weight, offsets, upstream):
    leaves = x.detach().requires_grad_(), weight.detach().requires_grad_()
    out = function(*leaves, offsets)
    return out, *torch.autograd.grad(out, leaves, upstream)


def assert_exact(kernels, x, weight, offsets, upstream):
    got = both_passes(kernels.grouped_linear, x, weight, offsets, upstream)
    exact = both_passes(reference, x.double(), weight.double(), offsets, upstream.double())
    torch.testing.assert_close(got, [each.to(x.dtype) for each in exact], rtol=0, atol=0, equal_nan=True)


# Tokens of each group, n and k.
SHAPES = {
    "ragged": ([0, 131, 1, 0, 64, 77, 0], 136, 72),
    "one has all": ([0, 300, 0], 136, 72),
    "many groups": ([0, 1, 0, 2] * 35, 8, 16),
    "unaligned": ([150, 0, 151], 131, 109),
}
if DEVICE == "cuda":  # the largest tiles, and more of them than multiprocessors
    SHAPES |= {"large": ([700, 0, 1, 1029, 64, 2047, 128, 15], 1288, 1032), "decoding": ([3, 0, 9, 1] * 32, 520, 264)}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("name", SHAPES)
def test_each_token_meets_its_own_weight(kernels, name, dtype):
    counts, n, k = SHAPES[name]
    x, weight, upstream = (
        whole(*shape, dtype=dtype) for shape in [(sum(counts), k), (len(counts), n, k), (sum(counts), n)]
    )
    assert_exact(kernels, x, weight, offsets_of(counts), upstream)


def test_any_operand_may_lie_by_column(kernels):
    x, weight, upstream = whole(72, 272).t(), whole(2, 72, 136).mT, whole(136, 272).t()
    assert_exact(kernels, x, weight, offsets_of([101, 171]), upstream)
    assert both_passes(kernels.grouped_linear, x, weight, offsets_of([0, 272]), upstream)[2].stride() == weight.stride()


def test_a_nan_stays_in_its_group(kernels):
    x, weight, upstream = whole(272, 72), whole(4, 136, 72), whole(272, 136)
    x[100], upstream[100], weight[1] = math.nan, math.nan, math.nan
    assert_exact(kernels, x, weight, offsets_of([100, 0, 1, 171]), upstream)


@pytest.mark.parametrize(
    ("given", "meant"),
    [([5, 20, 20, 200], [5, 20, 20, 200]), ([-9, 150, 30, 2**40], [0, 150, 150, 272])],
    ids=["padding", "out of order and range"],
)
def test_tokens_that_no_group_holds_give_zeros(kernels, given, meant):
    x, weight, upstream, held = whole(272, 72), whole(3, 136, 72), whole(272, 136), slice(meant[0], meant[-1])
    x[: held.start], x[held.stop :] = math.nan, math.nan
    out, dx, dw = both_passes(kernels.grouped_linear, x, weight, torch.tensor(given, device=DEVICE), upstream)
    offsets = torch.tensor(meant, device=DEVICE) - meant[0]
    exact = both_passes(reference, x[held].double(), weight.double(), offsets, upstream[held].double())
    torch.testing.assert_close((out[held], dx[held], dw), [each.to(x.dtype) for each in exact], rtol=0, atol=0)
    assert not any(part.any() for each in (out, dx) for part in (each[: held.start], each[held.stop :]))


def test_no_groups(kernels):
    out, dx, dw = both_passes(kernels.grouped_linear, whole(2, 8), whole(0, 3, 8), offsets_of([]), whole(2, 3))
    assert (out.tolist(), dx.tolist(), dw.shape) == ([[0] * 3] * 2, [[0] * 8] * 2, (0, 3, 8))


def test_the_host_never_reads_the_offsets(kernels):
    class Unread(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            assert function.__name__ not in ("tolist", "item", "cpu", "numpy", "__int__", "__index__", "__bool__")
            return function(*args, **(kwargs or {}))

    x, weight, upstream, offsets = whole(5, 8), whole(2, 3, 8), whole(5, 3), offsets_of([2, 3])
    expected = both_passes(reference, x, weight, offsets, upstream)
    with Unread():
        got = both_passes(kernels.grouped_linear, x, weight, offsets, upstream)
    torch.testing.assert_close(got, expected)


def test_bad_shapes_and_dtypes_are_refused(kernels):
    x, weight, offsets = whole(5, 8), whole(2, 3, 8), offsets_of([2, 3])
    for args in (x[:, 1:], weight, offsets), (x, weight[0], offsets), (x, weight, offsets[1:]):
        with pytest.raises(RuntimeError, match=r"expected input \(t, k\), weight \(e, n, k\) and offsets \(e \+ 1,\)"):
            kernels.grouped_linear(*args)
    with pytest.raises(RuntimeError, match="int32 or int64"):
        kernels.grouped_linear(x, weight, offsets.float())
    with pytest.raises(RuntimeError, match="same dtype"):
        kernels.grouped_linear(x, weight.half(), offsets)
