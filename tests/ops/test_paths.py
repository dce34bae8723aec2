"""Shapes that select a kernel or a tile which a search of small cases may never reach."""

import math

import pytest
import torch

from verify.modes.device import device_name
from verify.ops import contract_of

DEVICE = device_name()
HALF = torch.bfloat16


def normal(*shape, dtype=HALF):
    return torch.randn(shape, device=DEVICE).to(dtype)


def assert_rounded_once(kernels, op, x, *rest, **options):
    ours, exact = x.detach().requires_grad_(), x.detach().double().requires_grad_()
    got, expected = getattr(kernels, op)(ours, *rest, **options), contract_of(op).reference(exact, *rest, **options)
    torch.testing.assert_close(got, expected.to(got.dtype), rtol=torch.finfo(x.dtype).eps * 1.01 + 2e-6, atol=1e-30)
    upstream = torch.randn_like(got)
    got.backward(upstream)
    expected.backward(upstream.double())
    error = (ours.grad - exact.grad).norm() / exact.grad.norm()
    assert error < 2 * torch.finfo(x.dtype).eps + 2e-6


# Either side of what fits in registers and in shared memory, with and without a rim.
@pytest.mark.parametrize("length", [128, 509, 2048, 4099, 8192, 16384, 16393, 50257, 70000])
def test_softmax_rows(kernels, length):
    assert_rounded_once(kernels, "softmax", normal(3, length), 1)


@pytest.mark.parametrize("shape", [(3, 50257), (1024, 300), (33000, 3)], ids=str)
def test_cross_entropy_rows(kernels, shape):
    target = torch.randint(shape[1], shape[:1], device=DEVICE)
    target[:2] = torch.tensor([0, shape[1] - 1])
    assert_rounded_once(kernels, "cross_entropy", normal(*shape, dtype=torch.float32), target)


# (1030, 64) leaves the last split empty.
REDUCTIONS = [((2, 70001), 1), ((4100, 16), 0), ((4100, 19), 0), ((1030, 64), 0), ((9, 40, 136), None)]


@pytest.mark.parametrize(("shape", "dim"), [*REDUCTIONS, ((9, 3, 4104), (0, 2)), ((90, 8, 50, 8), (0, 2))], ids=str)
def test_a_sum_counts_every_element_once(kernels, shape, dim):
    x = torch.randint(1, 100, shape, device=DEVICE).to(HALF)
    assert torch.equal(kernels.sum(x, dim, dtype=torch.float32).double(), x.double().sum(dim))


@pytest.mark.parametrize("top", [9, math.nan, -math.inf])
@pytest.mark.parametrize(("shape", "dim"), REDUCTIONS, ids=str)
def test_argmax_finds_the_first_of_far_apart_ties(kernels, shape, dim, top):
    x = normal(*shape) if top != -math.inf else torch.full(shape, top, dtype=HALF, device=DEVICE)
    x[torch.rand(shape, device=DEVICE) < 1e-3] = top
    assert torch.equal(kernels.argmax(x, dim), x.argmax(dim))


@pytest.mark.parametrize("shape", [(136, 72), (2, 131, 67)], ids=str)
def test_either_input_may_be_transposed(kernels, shape):
    x, turned = normal(*shape), normal(*shape).mT.contiguous().mT
    assert torch.equal(kernels.add(x, turned), x + turned)
    assert torch.equal(kernels.axpy(1, turned, x, out=torch.empty_like(x)), x + turned)


@pytest.mark.parametrize("turned", [None, 0, 1, 2])
@pytest.mark.parametrize("shape", [(40, 72), (19, 21)], ids=str)
def test_both_gradients_of_mul(kernels, shape, turned):
    x, y, grad = (normal(*shape[::-1]).T if each == turned else normal(*shape) for each in range(3))
    dx, dy = torch.autograd.grad(kernels.mul(x.requires_grad_(), y.requires_grad_()), (x, y), grad)
    assert torch.equal(dx, grad * y) and torch.equal(dy, grad * x)


@pytest.mark.parametrize("width", [8, 128, 2048, 4104])
def test_index_add_of_whole_packs(kernels, width):
    x, source = normal(4, width), torch.randint(9, (6, width), device=DEVICE).to(HALF).requires_grad_()
    index = torch.tensor([3, 0, 3, 1, 3, 0], device=DEVICE)
    out = kernels.index_add(x * 0, 0, index, source)
    assert torch.equal(out, torch.index_add(x * 0, 0, index, source))
    assert torch.equal(torch.autograd.grad(out, source, x)[0], x[index])


def test_many_axes_that_do_not_merge(kernels):
    x = normal(*[2] * 11, dtype=torch.float32)
    turned = x.permute(*reversed(range(11)))
    assert torch.equal(kernels.add(x, turned), x + turned)
    assert torch.equal(kernels.argmax(turned), turned.argmax())
    torch.testing.assert_close(kernels.sum(turned, (0, 2, 4, 6, 8)), turned.sum((0, 2, 4, 6, 8)))
    torch.testing.assert_close(kernels.softmax(turned, 4), turned.softmax(4))
