"""Integers, bools and 8-bit floats: a code may move only as far as rounding before the cast can move it."""

import math

import torch

from verify.oracle.comparers.base import Comparer, Expected
from verify.oracle.formats import is_8_bit_float

_LEAST_ERROR = 2.0**-20


class Codes(Comparer):
    needs_witnesses = True

    def __init__(self, expected: Expected) -> None:
        super().__init__(expected)
        self._others: list[tuple[torch.Tensor, torch.Tensor]] = []  # where each witness differed, and what it gave

    @staticmethod
    def suits(expected: Expected) -> bool:
        return not expected.dtype.is_floating_point or is_8_bit_float(expected.dtype)

    def allow(self, witness: torch.Tensor) -> None:
        flat = witness.flatten()
        if len(places := (flat != self.expected.exact.flatten()).nonzero()[:, 0]):
            self._others.append((places, flat[places]))

    def excess(self, got: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        expected, flat, precision = self.expected, got.flatten(), self.expected.precision
        exact = expected.exact.flatten()
        is_right = (flat == exact) | ((flat != flat) & (exact != exact))
        low, high = exact.double().clone(), exact.double().clone()
        for places, values in self._others:
            is_right[places] |= (flat[places] == values) | ((flat[places] != flat[places]) & (values != values))
            low[places], high[places] = low[places].fmin(values.double()), high[places].fmax(values.double())
        if expected.rounds:  # between two codes lie codes. Between two indices lie others, which are no better
            is_right |= (flat >= low) & (flat <= high)
        # Past 2^53 two integers can be one float64.
        error = (flat.double() - exact.double()).abs_().nan_to_num_(math.inf, math.inf).clamp_(min=_LEAST_ERROR)
        tolerance = exact.double().abs().nan_to_num_(0, 0) * (precision.rtol or 0) + (precision.atol or 0)
        tolerance = torch.where(is_right, torch.maximum(tolerance, (high - low).nan_to_num_(0)), tolerance)
        return error.masked_fill_(is_right, 0).view(got.shape), tolerance.view(got.shape)
