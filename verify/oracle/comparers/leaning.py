"""An error that a stretch of elements has in common. It can be far smaller than the tolerance of any one of them."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from verify.oracle.formats import accumulator, coarsest, roundoff

if TYPE_CHECKING:
    from verify.oracle.comparers.base import Expected

_SAMPLE, _STRETCH, _LEAST = 2**14, 2**10, 16  # elements
_MARGIN = 1.25
_MOST_GROWTH = 1.25  # of the tolerance of a typical element, which one witness has nearly settled
# What a constant that is rounded, or an approximation, can give all elements: in roundings of the coarsest dtype, and
# of the accumulator.
_OF_A_CONSTANT, _OF_AN_APPROXIMATION = 2.5, 256
# A tolerance of more roundings than these is what a cancellation has left. Its elements may err alike by a share of it.
_CANCELS_FROM, _ALIKE = 32, 1 / 6
_MOST_ALIKE_IN_SUMS = 2**-9  # as the witnesses have what the terms of a sum share


@dataclass(frozen=True)
class Lean:
    share: float  # by which the stretch is too large
    allowed: float
    beyond: float  # the part of it that only a witness could explain, over what the witnesses do
    places: torch.Tensor  # in the flattened result: elements that are off by that share or more


class Leaning:
    """By the median of the relative errors of the larger half of a sample, which no few elements can move."""

    def __init__(self, expected: "Expected") -> None:
        self._expected, self._heard = expected, list[torch.Tensor]()
        self._stride = expected.exact.numel() // _SAMPLE | 1
        dtype = coarsest([expected.arithmetic, expected.native.dtype])
        self._unit = roundoff(dtype)
        self._base = max(_OF_A_CONSTANT * self._unit, _OF_AN_APPROXIMATION * roundoff(accumulator(dtype)))

    def _sample(self, tensor: torch.Tensor) -> torch.Tensor:
        some = tensor.reshape(-1)[:: self._stride]
        rows = max(len(some) // _STRETCH, 1)
        return some[: len(some) // rows * rows].reshape(rows, -1)

    def allow(self, witness: torch.Tensor) -> None:
        if witness.numel() >= _LEAST:
            self._heard.append(self._sample(witness).clone())

    def _used(self, tolerance: torch.Tensor) -> torch.Tensor:
        """The exact sample, with NaN in the place of each element that is not used."""
        exact, info = self._sample(self._expected.exact), torch.finfo(self._expected.native.dtype)
        size = exact.abs()
        size.masked_fill_(~((size > tolerance.clamp(min=4 * info.tiny)) & (size < info.max / 2)), math.nan)
        is_used = size >= size.nanmedian(1, keepdim=True).values
        return exact.where(is_used & (is_used.sum(1, keepdim=True) >= _LEAST), math.nan)

    def _allowed(self, exact: torch.Tensor, tolerance: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """What any implementation may have, and what the witnesses add to that."""
        of_cancellation = (_medians(tolerance / exact.abs()) - _CANCELS_FROM * self._unit).clamp_(min=0) * _ALIKE
        if self._expected.is_mixed:
            of_cancellation.clamp_(max=_MOST_ALIKE_IN_SUMS)
        heard = _medians(torch.stack(self._heard or [exact]) / exact - 1).abs_().nan_to_num_(math.inf, math.inf)
        return of_cancellation + self._base, heard.amax(0) * _MARGIN

    def of(self, got: torch.Tensor, tolerance: torch.Tensor) -> Lean | None:
        """The stretch that leans furthest, if one does by more than it may."""
        if got.numel() < _LEAST:
            return None
        sample, exact = self._sample(got), self._sample(self._expected.exact)
        if ((sample - exact).abs_() > self._base * exact.abs()).sum(1).max() < _LEAST // 2:
            return None
        exact = self._used(tolerance := self._sample(tolerance))
        shares = _medians(errors := sample / exact - 1).nan_to_num_(0, 0, 0)
        if float(shares.abs().max()) <= self._base:
            return None
        least, heard = self._allowed(exact, tolerance)
        beyond = ((shares.abs() - least) / heard).nan_to_num_(0, math.inf)
        if float(beyond[worst := int(beyond.argmax())]) <= 1:
            return None
        is_off = errors / shares[worst] >= 1
        if worst < len(is_off):
            is_off &= (torch.arange(len(is_off), device=got.device) == worst)[:, None]
        places = is_off.flatten().nonzero()[:, 0] * self._stride
        return Lean(float(shares[worst]), float(least[worst] + heard[worst]), float(beyond[worst]), places)

    def resolution(self, got: torch.Tensor, tolerance: torch.Tensor, growth: float) -> float:
        if got.numel() < _LEAST:
            return math.inf
        exact = self._used(tolerance := self._sample(tolerance))
        least, heard = self._allowed(exact, tolerance * min(growth, _MOST_GROWTH))
        needed = _medians(self._sample(got) / exact - 1).abs_() + least + heard * growth
        return float(needed[-1].nan_to_num(math.inf, math.inf)) + roundoff(got.dtype) / 2


def _medians(samples: torch.Tensor) -> torch.Tensor:
    """Of each stretch, and last of them all. NaN where there is none to tell."""
    each = samples.nanmedian(-1).values
    return torch.cat([each, each if each.shape[-1] == 1 else samples.flatten(-2).nanmedian(-1, True).values], -1)
