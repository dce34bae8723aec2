"""What each floating-point dtype can and cannot hold."""

import math
from collections.abc import Iterable

import torch

WIDER = dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64) | {
    torch.complex32: torch.complex128,
    torch.complex64: torch.complex128,
}
_COMPUTED_IN = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def widen(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(WIDER[tensor.dtype]) if tensor.dtype in WIDER else tensor


def is_near(native: torch.Tensor, exact: torch.Tensor, share: float) -> bool:
    """To a share of the largest element, wherever `native` is finite."""
    native, exact = (each if each.is_floating_point() else each.double() for each in (native, exact))
    largest = float(native.abs().max())
    if math.isfinite(largest):
        return float((native - exact).abs_().max()) <= share * largest
    gap = (native - exact).abs_().masked_fill_(~native.isfinite(), 0).max()
    return bool(gap <= share * native.abs().nan_to_num_(0, 0, 0).max())


def is_8_bit_float(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def comparable_form(tensor: torch.Tensor) -> torch.Tensor:
    """Torch can do little with 8-bit floats but cast them."""
    return tensor.float() if tensor.element_size() == 1 and tensor.is_floating_point() else tensor


def roundoff(dtype: torch.dtype) -> float:
    """The largest relative error of one rounding."""
    return torch.finfo(dtype).eps / 2


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype that a sound kernel computes in."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def coarsest(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    return max((dtype for dtype in dtypes if dtype in _COMPUTED_IN), key=roundoff, default=torch.float64)


def ulp(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The spacing of `dtype` around each float64 value."""
    info = torch.finfo(dtype)
    exponent_bits = values.abs().clamp_(info.tiny, info.max).view(torch.int64) & 0x7FF0_0000_0000_0000
    return exponent_bits.view(torch.float64) * info.eps


def on_scale(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """As float64, with infinity and whatever would round to it one step past the largest value of `dtype`.

    Distances are then finite, and a result that saturates is a whole step away from one that overflows.
    """
    largest = torch.finfo(dtype).max
    beyond = largest if dtype == torch.float64 else 2.0 ** math.frexp(largest)[1]
    wide = values.double()
    if dtype == torch.float64:  # it has no step to spare, so its last finite values move down
        return torch.where(wide.isinf(), wide.sign() * beyond, wide.clamp(-largest / 2, largest / 2))
    return wide.clamp(-beyond, beyond)


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """NaN is unequal to itself, and a kernel's stores do not bump a tensor's version, so compare bits."""
    return tensor.detach().view({1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and first.dtype == second.dtype and torch.equal(bits(first), bits(second))


def differ(first: torch.Tensor, second: torch.Tensor) -> bool:
    """By more than atomics may move a result from call to call."""
    if not first.is_floating_point():
        return not torch.equal(first, second)
    first, second = (tensor.float().nan_to_num(0, 0, 0) for tensor in (first, second))
    return bool(first.numel() and (first - second).abs_().max() > 1e-3 * first.abs().max())
