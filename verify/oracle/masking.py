"""What NaN does behind a mask or on padding is the implementation's choice, and torch's own kernels differ.

A plain one adds -inf to a masked score and multiplies by the zeros, so NaN gets through. Others skip those terms.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from verify.torch_private import Op, name_of

Apply = Callable[[tuple[Any, ...]], Any]  # runs the op on these arguments, with its noise
Product = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
_MASKS = {"mul": (1, 0), "add": (0, -math.inf)}  # the value that keeps an element, and the one that hides it


def _non_finite_terms(product: Product, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """What the NaN and infinities of `right` add to the product, where they meet anything but a zero."""

    def term(value: float, *pairs: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        meetings = torch.stack([product(first.double(), second.double()) for first, second in pairs]).sum(0)
        return torch.zeros_like(meetings).masked_fill(meetings > 0.5, value)

    up, down = right == math.inf, right == -math.inf
    return (
        term(math.inf, (left > 0, up), (left < 0, down))
        + term(-math.inf, (left > 0, down), (left < 0, up))
        + term(math.nan, (left != 0, right.isnan()))
    )


def _without_zero_terms(op: Op, args: tuple[Any, ...], apply: Apply) -> Any:
    left, right, *rest = args
    unbiased = (None, *rest[1:]) if rest else ()
    return (
        apply((left.nan_to_num(0, 1, -1), right.nan_to_num(0, 1, -1), *rest))
        + _non_finite_terms(lambda first, second: op(first, second, *unbiased), left, right)
        + _non_finite_terms(lambda second, first: op(first, second, *unbiased), right, left)
    )


@dataclass
class Skipping:
    """Follows one run of a reference, and skips what can be skipped."""

    spoils_empty_rows: bool  # torch gives zeros where all scores are -inf, and a plain softmax NaN
    infinite_scores: bool = False

    def result(self, op: Op, args: tuple[Any, ...], apply: Apply) -> Any:
        name, out = name_of(op), apply(args)
        if name in ("mm", "bmm", "convolution") and not out.isfinite().all():
            self.infinite_scores = True
            return _without_zero_terms(op, args, apply)
        if op is torch.ops.aten.mul.Scalar and not out.ndim and args[1] == 0:
            return torch.zeros_like(out)  # with this, torch's attention to no keys joins its inputs to the graph
        if name in _MASKS and out.isnan().any():
            keeps, hides = _MASKS[name]
            masks = [arg for arg in args if torch.is_tensor(arg) and ((arg == keeps) | (arg == hides)).all()]
            return out.masked_fill(masks[-1] == hides, hides) if masks else out
        if name == "_safe_softmax" and self.infinite_scores and self.spoils_empty_rows:
            return out.masked_fill((args[0] == -math.inf).all(args[1], keepdim=True), math.nan)
        return out
