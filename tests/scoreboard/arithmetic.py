"""Sums and products that really round as kernels do. Their backward passes round too."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F


def in_a_loop(a, b):
    """Each term is added to one running sum. Torch's own cumsum would carry more digits."""
    terms = (a[:, None, :] * b.T[None]).numpy()
    return torch.from_numpy(terms.cumsum(-1)[..., -1].copy())


def split_in_three(a, b):
    length = math.ceil(a.shape[1] / 3)
    return sum(left @ right for left, right in zip(a.split(length, 1)[::-1], b.split(length)[::-1], strict=True))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, unit):
        ctx.save_for_backward(a, b)
        ctx.unit = unit
        return unit.multiply(a, b)

    @staticmethod
    def backward(ctx, grad):
        a, b = ctx.saved_tensors
        return ctx.unit.multiply(grad, b.T), ctx.unit.multiply(a.T, grad), None


@dataclass(frozen=True)
class Unit:
    """What a kernel multiplies matrices on."""

    order: object = torch.mm
    operands: torch.dtype | None = None  # a half type that it takes them in

    def rounded(self, x):
        return x.to(self.operands).to(x.dtype) if self.operands else x

    def multiply(self, a, b):
        return self.order(self.rounded(a.detach()), self.rounded(b.detach()))

    def __call__(self, a, b):
        return _Product.apply(a, b, self)


ORDERS = (torch.mm, in_a_loop, split_in_three)


class Flash(torch.autograd.Function):
    """It saves a log-sum-exp and its rounded result, and takes each row's sum from that."""

    @staticmethod
    def forward(ctx, q, k, v, hidden, unit):
        scale = q.shape[1] ** -0.5
        scores = unit.multiply(q * scale, k.T).masked_fill(hidden, -math.inf)
        powers = (scores - scores.amax(1, keepdim=True)).exp()
        out = unit.multiply(powers, v) / powers.sum(1, keepdim=True)
        ctx.saved = q, k, v, scores, scores.logsumexp(1, keepdim=True), unit.rounded(out), unit, scale
        return out

    @staticmethod
    def backward(ctx, grad):
        q, k, v, scores, level, out, unit, scale = ctx.saved
        weights, grad = (scores - level).exp(), unit.rounded(grad)
        slopes = weights * (unit.multiply(grad, v.T) - (grad * out).sum(1, keepdim=True))
        of_q, of_k = unit.multiply(slopes, k) * scale, unit.multiply(slopes.T, q) * scale
        return of_q, of_k, unit.multiply(weights.T, grad), None, None


def by_doubling(x):
    """A prefix sum in log2(n) rounds."""
    step = 1
    while step < x.shape[1]:
        x, step = x + F.pad(x[:, :-step], (step, 0)), 2 * step
    return x


def by_winograd(x, taps):
    """Two results of a window of three from four products."""
    width = x.shape[1]
    a, b, c, d = F.pad(x, (1, 1 + width % 2)).unfold(1, 4, 2).unbind(2)
    first, last = (a - c) * taps[0], (b - d) * taps[2]
    plus, minus = (b + c) * (taps.sum() / 2), (c - b) * ((taps[0] - taps[1] + taps[2]) / 2)
    return torch.stack([first + plus + minus, plus - minus - last], 2).flatten(1)[:, :width]
