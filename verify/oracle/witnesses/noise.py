"""Errors that are a function of the value, as rounding is: equal numbers err alike, in any slice and any order."""

import functools
import math

import torch

GAIN = 4.0  # a witness's errors over those that it models
# A uniform error of this amplitude has GAIN times a standard deviation of 1.
AMPLITUDE = GAIN * math.sqrt(3)
_EXPONENT = 0x7FF0_0000_0000_0000
_ROUNDER = 1.5 * 2.0**52  # a float64 of this size has a spacing of 1


def key_for(*numbers: int) -> int:
    """An odd 64-bit multiplier, far from that of any other numbers."""
    state = hash(numbers) * 0x9E3779B97F4A7C15 % 2**64
    return (state ^ state >> 29 | 1) - 2**63


def uniform(key: int) -> float:
    """From 0 to 1."""
    return key / 2**64 + 0.5


@functools.cache
def _one() -> torch.Tensor:
    return torch.ones((), dtype=torch.float64, device="cpu")


def _hashed(values: torch.Tensor, key: int, by_place: bool = False) -> torch.Tensor:
    """Uniform over all 64-bit integers."""
    bits = values.view(torch.int64)
    if by_place:
        bits = bits + torch.arange(bits.numel(), device=bits.device).square_().view(bits.shape)
    return bits * key


def scaled(values: torch.Tensor, share: float, key: int) -> torch.Tensor:
    """Each off by up to this share of itself."""
    return torch.add(_one(), _hashed(values, key), alpha=share / 2**63).mul_(values)


def shifted(values: torch.Tensor, sizes: torch.Tensor, share: float, key: int, by_place: bool = False) -> torch.Tensor:
    """Each off by up to this share of its size. It takes `sizes` for its own use."""
    sizes.nan_to_num_(0, 0, 0)
    return torch.addcmul(values, sizes, _hashed(sizes, key, by_place), value=share / 2**63)


def rounded(values: torch.Tensor, eps: float, tiny: float, scale: float) -> torch.Tensor:
    """As to a format of this precision, with subnormals below `tiny`. `scale` moves the grid of the rounding."""
    moved = values * scale
    spacing = (moved.view(torch.int64) & _EXPONENT).view(torch.float64).clamp_(tiny, 2.0**900)
    return moved.add_(spacing, alpha=_ROUNDER * eps * GAIN).sub_(spacing, alpha=_ROUNDER * eps * GAIN).div_(scale)


def typical(values: torch.Tensor, axes: tuple[int, ...]) -> torch.Tensor:
    """The root mean square along some axes."""
    return values.abs().nan_to_num_(0, 0, 0).square_().mean(axes, keepdim=True).sqrt_()


def blurred(values: torch.Tensor, share: float, key: int) -> torch.Tensor:
    """For a result that mixes its elements in some unknown way: off by a share of each, and of those around it."""
    if not values.numel():
        return values
    sizes = values.abs() + (typical(values, (-1,)) + typical(values, tuple(range(values.ndim))) if values.ndim else 0)
    return within_modulus(values, sizes, share, key)


def within_modulus(values: torch.Tensor, sizes: torch.Tensor, share: float, key: int) -> torch.Tensor:
    """As `shifted`, for complex values too."""
    if not values.is_complex():
        return shifted(values, sizes, share, key)
    values = values.resolve_conj()
    return torch.complex(shifted(values.real, sizes, share, key), shifted(values.imag, sizes, share, key_for(key)))
