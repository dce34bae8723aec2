"""What NaN does behind a mask is the implementation's choice, and torch's own attention kernels differ.

A plain one adds -inf to a masked score and multiplies its value by zero, so NaN gets through. A tiled one skips both.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

Apply = Callable[[tuple[Any, ...]], Any]


def _is_additive_mask(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and bool(((value == 0) | (value == -math.inf)).all())


def _non_finite_terms(weights: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Their sum in `weights @ values`, without those of weight zero."""

    def term(value: float, *pairs: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        meetings = torch.stack([left.double() @ right.double() for left, right in pairs]).sum(0)
        return meetings.masked_fill(meetings > 0, value)

    up, down = values == math.inf, values == -math.inf
    return (
        term(math.inf, (weights > 0, up), (weights < 0, down))
        + term(-math.inf, (weights > 0, down), (weights < 0, up))
        + term(math.nan, (weights != 0, values.isnan()))
    )


@dataclass
class Skipping:
    """Follows one run of a reference, and makes the tiled kernel's choices."""

    infinite_scores: bool = False

    def result(self, name: str, args: tuple[Any, ...], apply: Apply) -> Any:
        out = apply(args)
        if name in ("mm", "bmm") and out.is_floating_point() and not out.isfinite().all():
            self.infinite_scores = True
            weights, values = args
            return apply((weights, values.nan_to_num(0, 1, -1))) + _non_finite_terms(weights, values)
        if name == "add" and self.infinite_scores and _is_additive_mask(args[1]):
            return torch.where(args[1] == 0, out, -math.inf)
        if name == "_safe_softmax" and self.infinite_scores:  # its zeros are meant for rows that a mask has emptied
            return torch.where((args[0] == -math.inf).all(args[1], keepdim=True), math.nan, out)
        return out
