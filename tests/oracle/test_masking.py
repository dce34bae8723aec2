"""Behind a mask or on padding a NaN may be skipped or not. Elsewhere it must show."""

import math

import pytest
import torch
import torch.nn.functional as F

import verify


def masked_softmax(q, k, v):
    future = torch.ones(len(q), len(k), dtype=torch.bool, device=q.device).triu(1)
    return (q @ k.T / 2).masked_fill(future, -math.inf).softmax(-1) @ v


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def row_by_row(q, k, v):
    """Never touches a later key or value."""
    return torch.stack([(k[: i + 1] @ q[i] / 2).softmax(0) @ v[: i + 1] for i in range(len(q))])


def inputs(**spoiled):
    made = dict(zip("qkv", torch.rand(3, 6, 4, generator=torch.Generator().manual_seed(0)), strict=True))
    for name, places in spoiled.items():
        for row, value in places.items():
            made[name][row, 1] = value
    return tuple(made.values())


@pytest.mark.parametrize("reference", [masked_softmax, causal])
@pytest.mark.parametrize(
    "spoiled",
    [
        {"k": {3: math.nan}},
        {"k": {3: math.inf}},
        {"v": {3: math.nan}},
        {"v": {1: math.inf, 4: -math.inf}},
        {"q": {2: -math.inf}},
    ],
)
def test_a_kernel_may_skip_what_is_masked(reference, spoiled):
    given = inputs(**spoiled)
    verify.assert_close(row_by_row(*given), reference, *given)
    verify.assert_close(reference(*given), reference, *given)


@pytest.mark.parametrize("reference", [masked_softmax, causal])
@pytest.mark.parametrize("name", "kv")
def test_a_nan_in_sight_must_show(reference, name):
    given = inputs(**{name: {3: math.nan}})
    with pytest.raises(AssertionError, match=r"out\[3, .* should be nan"):
        verify.assert_close(row_by_row(*(x.nan_to_num() for x in given)), reference, *given)


def test_a_row_that_the_mask_empties_must_be_zero():
    def reference(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, torch.ones(6, 6, dtype=torch.bool).tril(-1))

    result = reference(*inputs())
    result[0] = math.nan
    with pytest.raises(AssertionError, match=r"is nan, should be 0"):
        verify.assert_close(result, reference, *inputs())


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_convolution_may_skip_its_padding(value):
    def reference(x, weight):
        return F.conv1d(x, weight, padding=1)

    x, weight = torch.tensor([[[1.0, 2.0, 3.0]]]), torch.tensor([[[value, 1.0, 1.0]]])
    for first in (3.0, math.nan):
        verify.assert_close(torch.tensor([[[first, value, value]]]), reference, x, weight)
    if math.isnan(value):
        with pytest.raises(AssertionError, match="should be nan"):
            verify.assert_close(torch.tensor([[[3.0, 6.0, 5.0]]]), reference, x, weight)


@pytest.mark.parametrize("reference", [lambda x, keep: (x * keep).sum(), lambda x, keep: x[None] @ keep[:, None]])
def test_a_nan_that_the_reference_multiplies_by_a_mask_may_be_skipped(reference):
    x, keep = torch.tensor([2.0, math.nan]), torch.tensor([1.0, 0.0])
    verify.assert_close(reference(x.nan_to_num(), keep), reference, x, keep)
    with pytest.raises(AssertionError, match="should be nan"):
        verify.assert_close(reference(x.nan_to_num(), keep), reference, x, 1 - keep)


def test_a_nan_that_the_reference_adds_to_a_mask_may_be_skipped():
    x, mask = torch.tensor([2.0, math.nan]), torch.tensor([0, -math.inf])
    verify.assert_close(torch.tensor([1.0, 0.0]), lambda x, mask: (x + mask).softmax(0), x, mask)


def test_a_nan_that_the_reference_masks_out_must_not_show():
    x, keep = torch.tensor([2.0, math.nan]), torch.tensor([True, False])
    with pytest.raises(AssertionError, match="is nan"):
        verify.assert_close(x * keep, lambda x, keep: x.where(keep, 0), x, keep)
