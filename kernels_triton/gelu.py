"""gelu(x) = x * share(x), where the share is the normal distribution function or its approximation by tanh."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._pointwise import Pointwise
from verify.ops.common.pointwise import Loop

_ROOT_HALF = tl.constexpr(math.sqrt(0.5))
_PEAK = tl.constexpr(1 / math.sqrt(2 * math.pi))
# The normal tail is 2 to this polynomial in |x|, fitted to an error of 3e-8. It takes half the instructions of erf.
_TAIL = tl.constexpr((
    -1.43607679e-06, 2.39341189e-05, -1.19901204e-04, -2.78239197e-04,
    7.2218175e-03, -5.258682e-02, -0.459184796, -1.15110719, -1.0,
))  # fmt: skip
_SQUARE = tl.constexpr(-0.5 / math.log(2))
# (1 + tanh(u)) / 2 is sigmoid(2u), so these are twice the usual numbers.
_LINEAR = tl.constexpr(2 * math.sqrt(2 / math.pi))
_CUBIC = tl.constexpr(0.044715 * _LINEAR.value)


@triton.jit
def _normal_share(x: tl.tensor) -> tl.tensor:
    if x.dtype == tl.float64:
        return 0.5 + 0.5 * tl.erf(x * _ROOT_HALF)
    else:
        exponent = _TAIL[0]
        for i in tl.static_range(1, 9):
            exponent = exponent * tl.abs(x) + _TAIL[i]
        return tl.where(x > 0, 1 - tl.exp2(exponent), tl.exp2(exponent))


@triton.jit
def _tanh_share(x: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(-x * (_LINEAR + x * x * _CUBIC)))


@Pointwise
def _gelu(x: tl.tensor, _y: tl.tensor, _a: tl.tensor, _b: tl.tensor) -> tl.tensor:
    return x * _normal_share(x)


@Pointwise
def _gelu_by_tanh(x: tl.tensor, _y: tl.tensor, _a: tl.tensor, _b: tl.tensor) -> tl.tensor:
    return x * _tanh_share(x)


@Pointwise
def _gradient(grad: tl.tensor, x: tl.tensor, _a: tl.tensor, _b: tl.tensor) -> tl.tensor:
    return grad * (_normal_share(x) + x * tl.exp2(x * x * _SQUARE) * _PEAK)


@Pointwise
def _gradient_by_tanh(grad: tl.tensor, x: tl.tensor, _a: tl.tensor, _b: tl.tensor) -> tl.tensor:
    share = _tanh_share(x)
    bell = share * (1 - share)  # 0 far out, and so comes first: x * x could overflow
    return grad * (share + x * (bell * _LINEAR + bell * x * x * (3 * _CUBIC)))


def gelu_forward(out: Tensor, x: Tensor, by_tanh: bool, _dtype: torch.dtype, loop: Loop) -> None:
    (_gelu_by_tanh if by_tanh else _gelu)(out, x, None, loop)


def gelu_backward(dx: Tensor, grad: Tensor, x: Tensor, by_tanh: bool, _dtype: torch.dtype, loop: Loop) -> None:
    (_gradient_by_tanh if by_tanh else _gradient)(dx, grad, x, loop)
