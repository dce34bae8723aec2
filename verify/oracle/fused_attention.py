"""What a kernel on tensor cores does to a softmax between two products, and the plain formula does not."""

import functools
import math
import weakref
from collections import deque
from typing import Any

import torch

from verify.oracle.formats import half_step


class FusedAttention:
    """Follows one noisy run on inputs of `dtype`."""

    def __init__(self, dtype: torch.dtype, overflows: bool) -> None:
        self._is_float16, self._overflows = dtype == torch.float16, overflows
        self._weights: weakref.WeakSet[Any] = weakref.WeakSet()
        self._products: deque[torch.Tensor] = deque(maxlen=2)

    def note_weights(self, weights: torch.Tensor) -> None:
        if self._is_float16:
            self._weights.add(weights.untyped_storage())

    def are_weights(self, factor: torch.Tensor) -> bool:
        """Those of a softmax, which a kernel may hold in float16 though the reference has them in float32."""
        return factor.untyped_storage() in self._weights

    def note_product(self, deviation: torch.Tensor, left: torch.Tensor | None) -> None:
        """`left` may be the upstream gradient, which a kernel multiplies by its stored result, subnormal or not."""
        if self._is_float16 and left is not None:
            deviation = deviation + left.abs().sum(-1, keepdim=True) * half_step(torch.float16)
        self._products.append(deviation)

    def of_row_sums(
        self, grad: torch.Tensor, weights: torch.Tensor, dim: int, stored_as: torch.dtype
    ) -> torch.Tensor | None:
        """How far the sums in a softmax's gradient may be off. None unless a product gave `grad`.

        A fused kernel takes them from its stored result, and finds the weights again from a log-sum-exp. So they share
        neither the errors of the product, nor the weights' rounding among subnormals, nor their departure from a total
        of 1.
        """
        alike = [each.reshape(weights.shape) for each in self._products if each.numel() == weights.numel()]
        if not alike:
            return None
        lost = grad.abs() * weights.clamp(max=half_step(stored_as))
        deviation = (functools.reduce(torch.maximum, alike) * weights + lost).sum(dim, keepdim=True)
        return deviation + ((grad * weights).sum(dim, keepdim=True) * (weights.sum(dim, keepdim=True) - 1)).abs()

    def as_a_factor(self, slopes: torch.Tensor) -> torch.Tensor:
        """The gradient of the scores enters tensor cores in float16, and spoils its row and column if it overflows."""
        if not (self._is_float16 and self._overflows):
            return slopes
        return slopes.masked_fill(slopes.abs() > torch.finfo(torch.float16).max, math.nan)
