"""The pieces that references are made of. Each maps a matrix to another, and has several spellings of one formula."""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from arithmetic import Flash, Unit, by_doubling, by_winograd


@dataclass(frozen=True)
class Block:
    spellings: tuple  # functions of the matrix and the parameters, fit for a reference
    parameters: object = lambda rows, width, other: ()
    variants: tuple = ()  # further sound ones, which also take the unit that multiplies
    faults: dict = field(default_factory=dict)  # as the variants
    most_rows: float = math.inf
    most_width: float = math.inf


def _wide(function):
    """For a formula that nobody would run in a half type."""

    def spelled(x, *rest):
        dtype = torch.promote_types(x.dtype, torch.float32)
        return function(x.to(dtype), *(each.to(dtype) for each in rest)).to(x.dtype)

    return spelled


def _exp_over_sum(x):
    powers = (x - x.detach().amax(1, keepdim=True)).exp()
    return powers / powers.sum(1, keepdim=True)


def _online_softmax(unit, x):
    peak, total = x.detach()[:, :1], 0
    for part in x.split(max(x.shape[1] // 3, 1), 1):
        higher = torch.maximum(peak, part.detach().amax(1, keepdim=True))
        peak, total = higher, total * (peak - higher).exp() + (part - higher).exp().sum(1, keepdim=True)
    return ((x - peak) * math.log2(math.e)).exp2() * total.reciprocal()


def _layer_norm(x, gain, eps=1e-5, lost=0):
    centred = x - x.sum(1, keepdim=True) / x.shape[1]
    return centred * ((centred * centred).sum(1, keepdim=True) / (x.shape[1] - lost) + eps).rsqrt() * gain


def _rms_norm(x, gain, eps=1e-5):
    return x / (x.pow(2).mean(1, keepdim=True) + eps).sqrt() * gain


def _later(rows, columns, shift=1):
    return torch.ones(rows, columns, dtype=torch.bool).triu(shift)


def _attention(softmax):
    return lambda q, k, v: softmax((q @ k.T * q.shape[1] ** -0.5).masked_fill(_later(len(q), len(k)), -math.inf)) @ v


def _decay_by_steps(x, logs):
    state, states = torch.zeros_like(x[0]), []
    for row, log in zip(x, logs, strict=True):
        states.append(state := state * log.exp() + row)
    return torch.stack(states)


def _decay_at_once(x, logs, multiply=torch.mm):
    sums = logs.cumsum(0)
    return multiply((sums[:, None] - sums).masked_fill(_later(len(x), len(x)), -math.inf).exp(), x)


def _decay_in_chunks(unit, x, logs, carry=1):
    state, parts = torch.zeros_like(x[0]), []
    for rows, part in zip(x.split(8), logs.split(8), strict=True):
        parts.append(_decay_at_once(rows, part, unit) + part.cumsum(0).exp()[:, None] * state * carry)
        state = parts[-1][-1]
    return torch.cat(parts)


def _memory_by_steps(q, k, v):
    state, rows = q.new_zeros(k.shape[1], v.shape[1]), []
    for query, key, value in zip(q, k, v, strict=True):
        state = state + key[:, None] * value
        rows.append((query[:, None] * state).sum(0))
    return torch.stack(rows)


def _memory_in_chunks(unit, q, k, v, diagonal=0):
    state, parts = q.new_zeros(k.shape[1], v.shape[1]), []
    for a, b, c in zip(q.split(8), k.split(8), v.split(8), strict=True):
        parts.append(unit(a, state) + unit(unit(a, b.T).tril(diagonal), c))
        state = state + unit(b.T, c)
    return torch.cat(parts)


def _window(x, taps):
    return F.conv1d(x[:, None], taps[None, None], padding=1)[:, 0]


def _window_by_fft(x, taps):
    length = x.shape[1] + 2
    return torch.fft.irfft(torch.fft.rfft(x, length) * torch.fft.rfft(taps.flip(0), length), length)[:, 1:-1]


def _from_the_bias(unit, x, w, b):
    """The running sum starts at the bias."""
    return Unit(unit.order)(F.pad(x, (1, 0), value=1), torch.cat([b[None], w]))


def _folded(unit, x, codes, scales, zero=8):
    """Both parts see the same rounded factor, forward and backward."""
    x = x + (unit.rounded(x) - x).detach()
    product = unit(x, codes.to(x.dtype)) - zero * x.sum(1, keepdim=True)
    if product.requires_grad:
        product.register_hook(unit.rounded)
    return product * scales


def _normal(*shape, size=1.0):
    return torch.randn(shape) * size


BLOCKS = {
    "linear": Block(
        (
            lambda x, w, b: x @ w + b,
            lambda x, w, b: F.linear(x, w.T, b),
            lambda x, w, b: torch.einsum("mk,kn->mn", x, w) + b,
            lambda x, w, b: (x[:, :, None] * w).sum(1) + b,
        ),
        lambda rows, width, other: (_normal(width, other, size=width**-0.5), _normal(other)),
        (lambda unit, x, w, b: unit(x, w) + b, _from_the_bias),
        {
            "a dropped term": lambda unit, x, w, b: unit(x[:, 1:], w[1:]) + b,
            "no bias in the last column": lambda unit, x, w, b: unit(x, w) + F.pad(b[:-1], (0, 1)),
        },
    ),
    "int4": Block(
        (lambda x, codes, scales: x @ ((codes.to(x.dtype) - 8) * scales),),
        lambda rows, width, other: (
            torch.randint(16, (width, other), dtype=torch.uint8),
            torch.rand(other) / width**0.5 / 2,
        ),
        (_folded,),
        {"a wrong zero point": lambda *args: _folded(*args, zero=7.5)},
    ),
    "softmax": Block(
        (lambda x: x.softmax(1), _exp_over_sum, _wide(lambda x: x.log_softmax(1).exp())),
        variants=(_online_softmax,),
        faults={"a padding lane": lambda unit, x: F.pad(x, (0, 1)).softmax(1)[:, :-1]},
    ),
    "layer norm": Block(
        (lambda x, gain: F.layer_norm(x, gain.shape, gain), _wide(_layer_norm)),
        lambda rows, width, other: (1 + _normal(width, size=0.3),),
        faults={
            "an unbiased variance": lambda unit, x, gain: _layer_norm(x, gain, lost=1),
            "a wrong eps": lambda unit, x, gain: _layer_norm(x, gain, eps=1e-2),
        },
    ),
    "rms norm": Block(
        (lambda x, gain: F.rms_norm(x, gain.shape, gain, 1e-5), _wide(_rms_norm)),
        lambda rows, width, other: (1 + _normal(width, size=0.3),),
        faults={"a wrong eps": lambda unit, x, gain: _rms_norm(x, gain, eps=1e-2)},
    ),
    "gelu": Block(
        (F.gelu, _wide(lambda x: x * (1 + torch.erf(x * 0.5**0.5)) / 2)),
        faults={"tanh for erf": lambda unit, x: F.gelu(x, approximate="tanh")},
    ),
    "silu": Block(
        (F.silu, lambda x: x * x.sigmoid()), variants=(lambda unit, x: x / (1 + (x * -math.log2(math.e)).exp2()),)
    ),
    "tanh": Block((torch.tanh,), variants=(lambda unit, x: 2 * (2 * x).sigmoid() - 1,)),
    "relu": Block((F.relu, lambda x: x.where(x > 0, 0)), faults={"a leak": lambda unit, x: F.leaky_relu(x, 0.05)}),
    "gate": Block(
        (lambda x, g, r: x * g + r, lambda x, g, r: torch.addcmul(r, x, g)),
        lambda rows, width, other: (_normal(rows, width), _normal(rows, width)),
    ),
    "prefix sum": Block(
        (lambda x: x.cumsum(1) * x.shape[1] ** -0.5,),
        variants=(lambda unit, x: by_doubling(x) * x.shape[1] ** -0.5,),
        faults={"one term late": lambda unit, x: (x.cumsum(1) - x) * x.shape[1] ** -0.5},
    ),
    "window": Block(
        (_window, lambda x, taps: F.pad(x, (1, 1)).unfold(1, 3, 1) @ taps, _wide(_window_by_fft)),
        lambda rows, width, other: (_normal(3, size=0.6),),
        (lambda unit, x, taps: by_winograd(x, taps),),
        {"padding that wraps": lambda unit, x, taps: _window(torch.cat([x[:, -1:], x], 1), taps)[:, 1:]},
    ),
    "attention": Block(
        (
            lambda q, k, v: F.scaled_dot_product_attention(q[None, None], k[None, None], v[None, None], is_causal=True)[
                0, 0
            ],
            _attention(lambda x: x.softmax(1)),
            _wide(_attention(_exp_over_sum)),
        ),
        lambda rows, width, other: (_normal(other, width), _normal(other, width)),
        (lambda unit, q, k, v: Flash.apply(q, k, v, _later(len(q), len(k)), unit),),
        {"a key too many": lambda unit, q, k, v: Flash.apply(q, k, v, _later(len(q), len(k), 2), unit)},
        most_width=256,
    ),
    "decay": Block(
        (_wide(_decay_by_steps), _wide(_decay_at_once)),
        lambda rows, width, other: (-torch.rand(rows),),
        (_decay_in_chunks,),
        {"a lost carry": lambda *args: _decay_in_chunks(*args, carry=0.9)},
        most_rows=32,
    ),
    "linear attention": Block(
        (_wide(_memory_by_steps), lambda q, k, v: (q @ k.T).tril() @ v),
        lambda rows, width, other: (
            _normal(rows, width, size=width**-0.5),
            _normal(rows, min(other, 32), size=rows**-0.5),
        ),
        (_memory_in_chunks,),
        {"no diagonal": lambda *args: _memory_in_chunks(*args, diagonal=-1)},
        most_rows=32,
        most_width=64,
    ),
}
