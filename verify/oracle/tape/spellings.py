"""Composite ops in plain steps, where torch has no spelling or where kernels use a less stable one than torch's."""

import math
from collections.abc import Callable
from typing import Any

import torch

from verify.torch_private import Op, arguments_by_name, decomposition_of, name_of

Tensor = torch.Tensor
_aten = torch.ops.aten


def _log_softmax(x: Tensor, dim: int, *_: Any) -> Tensor:
    """By a saved log-sum-exp."""
    peak = x.amax(dim, keepdim=True)
    return x - (peak + (x - peak).exp().sum(dim, keepdim=True).log())


def _softmax(x: Tensor, dim: int, *_: Any) -> Tensor:
    return _log_softmax(x, dim).exp()


def _safe_softmax(x: Tensor, dim: int, *_: Any, **__: Any) -> Tensor:
    return _softmax(x, dim).masked_fill(x.amax(dim, keepdim=True) == -math.inf, 0)


def _softmax_backward(grad: Tensor, weights: Tensor, dim: int, *_: Any) -> Tensor:
    return weights * (grad - (grad * weights).sum(dim, keepdim=True))


def _var_mean(x: Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False) -> Any:
    mean = x.mean(dim, keepdim=True)
    centred = x - mean
    count = x.numel() // max(mean.numel(), 1)
    freedom = count - (1 if correction is None else correction)
    variance = (centred**2).mean(dim, keepdim=keepdim)
    if freedom != count:
        variance = variance * (count / freedom if freedom > 0 else math.inf)
    return variance, mean.view(variance.shape)


def _plus(bias: Tensor, product: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


def _mv(matrix: Tensor, vector: Tensor) -> Tensor:
    return matrix.mm(vector[:, None])[:, 0]


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    if bias is None:
        return NotImplemented
    return _aten.convolution(x, weight, None, *settings) + bias.view(-1, *[1] * (weight.ndim - 2))


def _convolution_backward(grad: Tensor, *args: Any) -> Any:
    """One step for each gradient."""
    *settings, wanted = args
    if sum(wanted) == 1 and not wanted[2]:
        return NotImplemented
    parts = [_aten.convolution_backward(grad, *settings, [at == 0, at == 1, False])[at] for at in (0, 1) if wanted[at]]
    return [*parts, grad.sum([0, *range(2, grad.ndim)])] if wanted[2] else parts


def _scaled_mm(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, bias: Any = None, *_: Any, **__: Any) -> Tensor:
    """Its scales are for a tensor, for a line or for a block."""

    def spread(scale: Tensor, over: Tensor) -> Tensor:
        if scale.ndim == 2:
            for axis in (0, 1):
                if 1 < scale.shape[axis] < over.shape[axis]:
                    scale = scale.repeat_interleave(128, axis).narrow(axis, 0, over.shape[axis])
        return over.float() * scale

    product = spread(a_scale, a) @ spread(b_scale, b)
    return product if bias is None else product + bias


class _Attention:
    """Any of torch's fused kernels. They differ in what else they return, which only their own backward pass reads."""

    def __init__(self, named: dict[str, Any]) -> None:
        self.named, self.query, self.key = named, named["query"], named["key"]
        self.scale = 1 / math.sqrt(self.query.shape[-1]) if named["scale"] is None else named["scale"]
        self.group = self.query.shape[1] // self.key.shape[1]
        self.keys, self.values = (self._for_each_head(named[name]) for name in ("key", "value"))
        scores = self.query @ self.keys.mT * self.scale
        if (bias := named.get("attn_mask", named.get("attn_bias"))) is not None:
            scores = scores + bias
        if named["is_causal"]:
            rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape[-2:])
            scores = scores.masked_fill(rows[:, None] < columns, -math.inf)
        self.weights = _safe_softmax(scores, -1)

    def _for_each_head(self, shared: Tensor) -> Tensor:
        return shared if self.group == 1 else shared[:, :, None].expand(-1, -1, self.group, -1, -1).flatten(1, 2)

    def _for_each_group(self, gradient: Tensor) -> Tensor:
        return gradient if self.group == 1 else gradient.unflatten(1, (-1, self.group)).sum(2)

    def forward(self) -> Tensor:
        return self.weights @ self.values

    def backward(self, grad: Tensor) -> list[Tensor]:
        slopes = _softmax_backward(grad @ self.values.mT, self.weights, -1)
        shared = slopes.mT @ self.query * self.scale, self.weights.mT @ grad
        gradients = [slopes @ self.keys * self.scale, *map(self._for_each_group, shared)]
        return [*gradients, slopes] if self.named.get("grad_input_mask", [False])[-1] else gradients


def _batch_norm_in_evaluation(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor, _: float, eps: float
) -> Tensor:
    """Folded into one scale and one shift, as kernels do."""
    scale = (variance + eps).rsqrt() if weight is None else (variance + eps).rsqrt() * weight
    shift = -mean * scale if bias is None else bias - mean * scale
    by_channel = [-1] + [1] * (x.ndim - 2)
    return x * scale.view(by_channel) + shift.view(by_channel)


def _unless_plain(scaled: Callable[[Tensor, Any], Tensor]) -> Callable[..., Any]:
    def spelled(x: Tensor, other: Any, *given: float, alpha: float = 1) -> Any:
        alpha = given[0] if given else alpha
        return NotImplemented if alpha == 1 else scaled(x, other * alpha)

    return spelled


_OWN: dict[str, Callable[..., Any]] = {
    "_log_softmax": _log_softmax,
    "_softmax": _softmax,
    "_safe_softmax": _safe_softmax,
    "_softmax_backward_data": _softmax_backward,
    "var_mean": _var_mean,
    "var": lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
    "std": lambda *args, **kwargs: _var_mean(*args, **kwargs)[0].sqrt(),
    "add": _unless_plain(torch.add),
    "sub": _unless_plain(torch.sub),
    "rsub": lambda x, other, alpha=1: (x.neg() if alpha == 1 else x * -alpha) + other,
    "mv": _mv,
    "dot": lambda a, b: _mv(a[None], b)[0],
    "addmm": lambda bias, a, b, **scales: _plus(bias, a.mm(b), **scales),
    "addmv": lambda bias, a, b, **scales: _plus(bias, _mv(a, b), **scales),
    "baddbmm": lambda bias, a, b, **scales: _plus(bias, a.bmm(b), **scales),
    "addbmm": lambda bias, a, b, **scales: _plus(bias, a.bmm(b).sum(0), **scales),
    "_native_batch_norm_legit_no_training": _batch_norm_in_evaluation,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "_scaled_mm": _scaled_mm,
}


def is_attention(name: str) -> bool:
    return name.startswith("_scaled_dot_product")


def has_own_spelling(name: str) -> bool:
    return name in _OWN


def spelling_of(op: Op) -> Callable[..., Any] | None:
    """A function of the op's arguments. It gives NotImplemented where the op is plain as it stands."""
    name = name_of(op)
    if not is_attention(name):
        return _OWN.get(name) or decomposition_of(op)

    def attention(*args: Any, **kwargs: Any) -> Any:
        call = _Attention(arguments_by_name(op, args, kwargs))
        return call.backward(args[0]) if name.endswith("backward") else call.forward()

    return attention
