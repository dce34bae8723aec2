"""Random numbers by coordinate, so that a smaller array is a slice of a larger one."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator, default_rng
from numpy.typing import NDArray

from verify.model.case import Case

Bits = NDArray[np.uint64]

_ODD = np.uint64(0x9E3779B97F4A7C15)
_IN_CACHE = 2**14  # elements


@functools.cache
def _halves_of_a_normal() -> NDArray[np.float64]:
    drawn = default_rng(0).standard_normal((2, 2**16))
    return (drawn - drawn.mean(1, keepdims=True)) / drawn.std(1, keepdims=True) / math.sqrt(2)


def _normal(bits: Bits) -> NDArray[np.float64]:
    """Two look-ups cost less than a logarithm and a cosine."""
    (first, second), words = _halves_of_a_normal(), bits.view(np.uint16)
    return first.take(words[2::4]) + second.take(words[3::4])


class ByCoordinate(Generator):
    """An element depends on the seed, on how many arrays were drawn before, and on its coordinates.

    Axes count from the last, so an array that lacks the first is `larger[0]`. `choice` goes through `integers` and
    `random`. What cannot be a slice, such as a permutation, is numpy's own.
    """

    def __init__(self, seed: list[int]) -> None:
        super().__init__(PCG64(seed))
        self._seed, self._arrays = seed, 0

    def _drawn(self, size: Any, dtype: type, convert: Callable[[Bits], NDArray[Any]]) -> Any:
        """Each place along each axis has a random key. An element's keys are combined, mixed and converted."""
        shape = np.broadcast_shapes(() if size is None else size)
        self._arrays += 1
        bits = PCG64([*self._seed, self._arrays]).random_raw(1)
        for axis, length in enumerate(shape):
            keys = PCG64([*self._seed, self._arrays, len(shape) - axis]).random_raw(length)
            keys ^= keys[:1].copy()  # coordinate 0 changes nothing
            bits = np.bitwise_xor.outer(bits, keys).reshape(-1)
        drawn: NDArray[Any] = bits.view(dtype)
        for start in range(0, len(bits), _IN_CACHE):
            mixed = bits[start : start + _IN_CACHE] * _ODD
            drawn[start : start + _IN_CACHE] = convert((mixed ^ mixed >> np.uint64(32)) * _ODD)
        return drawn.reshape(shape)[()]

    def standard_normal(self, size: Any = None) -> Any:  # type: ignore[override]
        return self._drawn(size, np.float64, _normal)

    def random(self, size: Any = None) -> Any:  # type: ignore[override]
        return self._drawn(size, np.float64, lambda bits: (bits >> np.uint64(11)).view(np.int64) * 2.0**-53)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:  # type: ignore[override]
        return low + (high - low) * self.random(size)

    def integers(  # type: ignore[override]
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        low, high = (0, low) if high is None else (low, high)
        count = int(high) - int(low) + endpoint
        if count < 1:
            raise ValueError("low >= high")
        # Swapped, the well-mixed high bits decide the remainder.
        above_low = self._drawn(size, np.uint64, lambda bits: bits.byteswap() % np.uint64(min(count, 2**64 - 1)))
        return above_low.astype(dtype) + dtype(low)


def generator_of(case: Case, tensor: int) -> Generator:
    """`tensor` tells the case's tensors apart."""
    return (default_rng if case.sequential else ByCoordinate)([case.seed, tensor])
