"""Floats: each element is as near to the exact one as some witness, and no stretch of them leans one way."""

import functools
import math

import torch
import torch.nn.functional as F

from verify.oracle.comparers.base import Comparer, Expected
from verify.oracle.comparers.leaning import Lean, Leaning
from verify.oracle.formats import accumulator, coarsest, on_scale, roundoff, ulp

_LARGEST = torch.finfo(torch.float64).max
_MARGIN = 1.25
_STRETCH, _LEAST_STRETCH = 256, 64  # elements
_MOST_RANKED = 2**16  # elements
_ABOVE_TYPICAL, _MOST_RAISED = 4, 32


def _with_a_floor(errors: torch.Tensor, is_mixed: bool) -> torch.Tensor:
    """An error that is small by luck is raised towards those around it.

    In a result of sums it is raised all the way, as another order of the work mixes other terms into it.
    """
    if (count := errors.numel()) < (2 if is_mixed else _LEAST_STRETCH):
        return errors
    flat, length = errors.reshape(-1), min(count, _STRETCH)
    rows = (F.pad(flat, (0, -count % length)) if count % length else flat).view(-1, length)
    moved = rows.count_nonzero(1).clamp_(min=1)[:, None]
    # The mean of the bits of floats is nearly their geometric mean, which one flipped element cannot move.
    typical = ((rows.view(torch.int64) >> 9).sum(1, keepdim=True) // moved << 9).view(torch.float64)
    floor = typical * (1 + (moved / _LEAST_STRETCH).clamp_(max=1) * (_ABOVE_TYPICAL - 1))
    raised = torch.maximum(floor, rows) if is_mixed else torch.clamp(floor, rows, rows * _MOST_RAISED)
    return raised.view(-1)[:count].view(errors.shape)


class Floats(Comparer):
    def __init__(self, expected: Expected) -> None:
        super().__init__(expected)
        self._spread: torch.Tensor | None = None
        self._open: torch.Tensor | None = None  # where rounding decides between NaN and another result
        self._leaning = Leaning(expected)
        self._tolerances: dict[torch.dtype, torch.Tensor] = {}
        self._on_scales: dict[torch.dtype, tuple[torch.Tensor, torch.Tensor]] = {}

    @staticmethod
    def suits(expected: Expected) -> bool:
        return expected.native.is_floating_point()

    @functools.cached_property
    def _is_tame(self) -> bool:
        """Nothing in it is NaN, or near overflow in any dtype."""
        exact = self.expected.exact
        return not exact.numel() or bool(exact.abs().max() < torch.finfo(self.expected.native.dtype).max / 4)

    def _on_scale(self, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
        """The exact result, and its tolerance before any witness."""
        if dtype not in self._on_scales:
            expected, precision = self.expected, self.expected.precision
            is_tame = self._is_tame and dtype == expected.native.dtype
            target = expected.exact if is_tame else on_scale(expected.exact, dtype)
            size = target.abs() if is_tame else target.abs().nan_to_num_(0)
            if precision.fixed:
                tolerance = size * (precision.rtol or 0) + (precision.atol or 0)
            else:
                arithmetic = accumulator(coarsest([expected.arithmetic, dtype]))
                ulps = 1.25 if dtype.itemsize == 2 and expected.is_computed else 0.5
                tolerance = ulp(size, dtype).mul_(ulps).add_(size, alpha=8 * roundoff(arithmetic))
                tolerance += torch.finfo(arithmetic).tiny
            if not is_tame:
                overflows = size > torch.finfo(dtype).max + ulp(size, dtype) / 2
                tolerance.masked_fill_(~expected.exact.isfinite() | overflows, 0)
            self._on_scales[dtype] = target, tolerance
        return self._on_scales[dtype]

    def _distance(self, other: torch.Tensor, dtype: torch.dtype) -> tuple[torch.Tensor, bool]:
        """With whether both sides are finite and far from overflow."""
        target = self._on_scale(dtype)[0]
        if self._is_tame:
            distance = (other - target).abs_()
            if not distance.numel() or bool(distance.max() < torch.finfo(dtype).max / 4):
                return distance, True
        return (on_scale(other, dtype) - target).abs_(), False

    def allow(self, witness: torch.Tensor) -> None:
        exact = self.expected.exact
        distance, is_tame = self._distance(witness, self.expected.native.dtype)
        if not is_tame:
            # An infinity whose sign rounding decides is infinity times nearly zero, which can as well be NaN.
            is_open = (witness.isnan() != exact.isnan()) | (witness.isinf() & (witness == -exact))
            self._open = is_open if self._open is None else self._open | is_open
            distance.nan_to_num_(0, _LARGEST)
        distance = _with_a_floor(distance, self.expected.is_mixed)
        self._spread = distance if self._spread is None else torch.maximum(self._spread, distance)
        self._leaning.allow(witness)
        self._tolerances.clear()

    def excess(self, got: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """A NaN out of place is an infinite error."""
        exact, dtype = self.expected.exact, coarsest([self.expected.native.dtype, got.dtype])
        error, is_tame = self._distance(got, dtype)
        if not is_tame:
            error.nan_to_num_(math.inf, _LARGEST).masked_fill_(got.isnan() & exact.isnan(), 0)
        if self._open is not None:  # the witnesses that stayed finite are no yardstick
            error.masked_fill_(self._open & (~exact.isinf() | ~got.isfinite()), 0)
        if self.expected.precision.fixed:
            error.masked_fill_(got == exact.to(dtype), 0)
        return error, self._tolerance(dtype)

    def _tolerance(self, dtype: torch.dtype) -> torch.Tensor:
        if dtype not in self._tolerances:
            base = self._on_scale(dtype)[1]
            self._tolerances[dtype] = base if self._spread is None else torch.add(base, self._spread, alpha=_MARGIN)
        return self._tolerances[dtype]

    def lean(self, got: torch.Tensor) -> Lean | None:
        tolerance = self._tolerance(coarsest([self.expected.native.dtype, got.dtype]))
        return None if self.expected.precision.fixed else self._leaning.of(got, tolerance)

    def resolution(self, got: torch.Tensor, growth: float) -> float | None:
        error, tolerance = self.excess(got)
        size, base = self.expected.exact.abs(), self._on_scale(coarsest([self.expected.native.dtype, got.dtype]))[1]
        is_seen = (size > tolerance) & size.isfinite() & (tolerance.isfinite() if self._open is None else ~self._open)
        if not (count := int(is_seen.sum())):
            return None
        # The planted result is rounded in turn. The very least share may be one that further witnesses would raise.
        needed = torch.lerp(base, tolerance, growth) + error + ulp(size, got.dtype) / 2
        shares = (needed / size)[is_seen][:: count // _MOST_RANKED | 1]  # a GPU ranks them in a single block
        by_element = float(shares.kthvalue(1 if self._spread is None else -(-len(shares) // 16)).values)
        return (
            by_element
            if self.expected.precision.fixed
            else min(by_element, self._leaning.resolution(got, tolerance, growth))
        )
