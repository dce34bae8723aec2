"""Equal numbers round alike, so the errors of a product's equal rows add up where independent ones would cancel.

Such rows come from a page that a table names many times, or from a token that repeats.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from verify.oracle.formats import roundoff

Gaussian = Callable[[torch.Tensor], torch.Tensor]  # noise in the shape of its argument
_WEIGHTS = 2**17  # with so many terms, a mark is still exact in float64


@functools.cache
def _weights(device: torch.device) -> torch.Tensor:
    drawn = torch.randint(1, 2**20, (_WEIGHTS,), generator=torch.Generator().manual_seed(0), device="cpu")
    return drawn.to(device, torch.float64)


def _groups(bits: torch.Tensor) -> torch.Tensor | None:
    """For each row, a number that its equals share. None if only rows of zeros repeat."""
    if bits.shape[-2] < 2:
        return None
    marks = bits[..., :_WEIGHTS] @ _weights(bits.device)[: bits.shape[-1]]
    ordered = marks.sort().values
    if not ordered[..., 1:].masked_select(ordered.diff() == 0).any():
        return None
    return torch.searchsorted(ordered.contiguous(), marks.contiguous())


def _shared(noise: torch.Tensor, groups: torch.Tensor | None) -> torch.Tensor:
    """The same for all columns of a group."""
    return noise if groups is None else noise.gather(-1, groups.unsqueeze(-2).expand(noise.shape))


def _factors(args: tuple[Any, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    return args[0], args[1] if args[1].ndim > 1 else args[1][:, None]


@dataclass(frozen=True)
class Repeats:
    """The groups of equal lines in the factors of `a @ b`, as far as `dtype` tells them apart."""

    dtype: torch.dtype
    shape: tuple[int, ...]  # of the product
    rows_of_a: torch.Tensor | None
    columns_of_a: torch.Tensor | None
    rows_of_b: torch.Tensor | None
    columns_of_b: torch.Tensor | None

    def in_results(self, noise: torch.Tensor) -> torch.Tensor:
        """`noise`, made the same wherever the product is."""
        across = _shared(noise.reshape(self.shape), self.columns_of_b)
        return _shared(across.mT, self.rows_of_a).mT.reshape(noise.shape)

    def of_terms(self, args: tuple[Any, ...], gaussian: Gaussian) -> torch.Tensor:
        """What rounding one factor could add to the product, by the terms whose other factor repeats."""
        a, b = _factors(args)
        error = self._of_rounding(a, b, self.rows_of_b, gaussian)
        return error + self._of_rounding(b.mT, a.mT, self.columns_of_a, gaussian).mT

    def _of_rounding(
        self, left: torch.Tensor, right: torch.Tensor, groups: torch.Tensor | None, gaussian: Gaussian
    ) -> torch.Tensor:
        if groups is None or not (is_inexact := left != left.to(self.dtype)).any():
            return left.new_zeros(*left.shape[:-1], right.shape[-1])
        repeats = torch.zeros_like(groups).scatter_add_(-1, groups, torch.ones_like(groups)).gather(-1, groups) > 1
        moved = left.where(repeats.unsqueeze(-2) & is_inexact, 0) * _shared(gaussian(left), groups)
        return moved.nan_to_num_(0, 0, 0) @ right.nan_to_num(0, 0, 0) * roundoff(self.dtype)


def repeats_in(args: tuple[Any, ...], dtype: torch.dtype) -> Repeats | None:
    """Of `mm`, `bmm` or `mv`, which a kernel may take in `dtype`. None unless that is a half type, and lines repeat."""
    if dtype.itemsize != 2 or not all(x.is_floating_point() and x.layout == torch.strided and x.numel() for x in args):
        return None
    a, b = (x.to(dtype).view(torch.int16).double() for x in _factors(args))
    groups = [_groups(lines) for lines in (a, a.mT, b, b.mT)]
    return None if all(each is None for each in groups) else Repeats(dtype, (*a.shape[:-1], b.shape[-1]), *groups)
