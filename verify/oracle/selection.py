"""top-k, sort and their like. Where a kernel returns the indices, the reference is made to pick as it did.

Its picks are first held against the scores: they must be distinct, and as good as the reference's to within rounding.
Whatever the reference gathers by them, and the gradients, can then be judged as for any op.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from verify.torch_private import Op, arguments_by_name, is_functional_pair, name_of, out_keywords

_ANY_ORDER_OF_TIES = frozenset({"topk", "sort", "kthvalue", "median", "nanmedian"})
_FIRST_OF_TIES = frozenset({"argmax", "argmin", "max", "min"})
_SORTING = frozenset({"topk", "sort"})
_WITHOUT_VALUES = frozenset({"argmax", "argmin"})


@dataclass(frozen=True)
class Pick:
    """One call of such an op. The axis that it picks along comes last in both tensors."""

    scores: torch.Tensor
    indices: torch.Tensor
    returned: torch.Tensor  # the indices as the op returned them
    dim: int
    is_sorted: bool
    ties_are_open: bool

    def arranged(self, indices: torch.Tensor) -> torch.Tensor:
        """Other indices, from the shape of `returned` to that of `indices`."""
        return indices.reshape(self.indices.movedim(-1, self.dim).shape).movedim(self.dim, -1).long()

    def as_returned(self, arranged: torch.Tensor) -> torch.Tensor:
        return arranged.movedim(-1, self.dim).reshape(self.returned.shape)

    def instead(self, indices: torch.Tensor, result: Any) -> Any:
        """What the op would have given in place of `result`, had it picked these."""
        if indices.shape != self.returned.shape:
            return result
        indices = indices.to(self.scores.device, copy=True, memory_format=torch.contiguous_format)
        if isinstance(result, torch.Tensor):
            return indices
        return self.as_returned(self.scores.gather(-1, self.arranged(indices))).contiguous(), indices

    def acceptable(self, theirs: torch.Tensor, spread: torch.Tensor | None) -> torch.Tensor:
        """For each row, whether these indices are as good. `spread` is how far rounding can move each score."""
        inside = ((theirs >= 0) & (theirs < self.scores.shape[-1])).all(-1, keepdim=True)
        theirs, ours = theirs.where(inside, self.indices), self.indices
        distinct = (theirs.sort().values.diff() != 0).all(-1, keepdim=True)
        if not self.is_sorted:
            theirs, ours = (each.gather(-1, self.scores.gather(-1, each).argsort()) for each in (theirs, ours))
        got, wanted = (self.scores.gather(-1, each) for each in (theirs, ours))
        is_tie = (got == wanted) | ((got != got) & (wanted != wanted))
        is_as_good = (theirs == ours) | (is_tie & self.ties_are_open)
        if spread is not None:
            room = spread.gather(-1, theirs) + spread.gather(-1, ours)
            is_as_good |= ((got - wanted).abs() <= room) & (room > 0)
        return inside & distinct & is_as_good.all(-1, keepdim=True)


def is_a_pick(op: Op, args: Sequence[Any]) -> bool:
    name = name_of(op)
    if name not in _ANY_ORDER_OF_TIES and name not in _FIRST_OF_TIES:
        return False
    has_indices = is_functional_pair(op) or (name in _WITHOUT_VALUES and not out_keywords(op))
    return has_indices and args[0].ndim > 0 and args[0].numel() > 0 and args[0].dtype != torch.bool


def with_nan_greatest(op: Op, args: Sequence[Any]) -> Sequence[Any]:
    """On a GPU torch sorts by bits, so that a NaN with its sign set is the least and not the greatest."""
    if name_of(op) not in _SORTING or not args[0].is_floating_point():
        return args
    return args[0].masked_fill(args[0].isnan(), math.nan), *args[1:]


def pick_of(op: Op, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Pick:
    name, named = name_of(op), arguments_by_name(op, tuple(args), kwargs)
    returned = result if name in _WITHOUT_VALUES else result[1]
    scores, dim = (args[0].flatten(), 0) if named["dim"] is None else (args[0], named["dim"] % args[0].ndim)
    kept = [*scores.shape[:dim], returned.numel() * scores.shape[dim] // scores.numel(), *scores.shape[dim + 1 :]]
    is_open = name in _ANY_ORDER_OF_TIES and not named.get("stable")
    indices = returned.reshape(kept).movedim(dim, -1)
    return Pick(scores.movedim(dim, -1), indices, returned, dim, named.get("sorted", True), is_open)


def in_another_order(op: Op, args: Sequence[Any], kwargs: dict[str, Any], pick: Pick, turn: int) -> torch.Tensor:
    """The op's indices, with ties broken toward the first element, toward the last, or at random."""
    named, dim = arguments_by_name(op, tuple(args), kwargs), pick.dim
    scores, length = named["self"], named["self"].shape[dim]
    order = torch.randperm(length, generator=torch.Generator().manual_seed(turn), device="cpu")
    order = {1: torch.arange(length), 2: torch.arange(length).flip(0)}.get(turn, order).to(scores.device)
    name, descending = name_of(op), named.get("largest", named.get("descending", False))
    ranked = scores.index_select(dim, order).sort(dim=dim, descending=descending, stable=True).indices
    if name in ("median", "nanmedian"):
        ranked = op(**named | {"self": scores.index_select(dim, order)})[1]
    elif name != "sort":
        ranked = ranked.narrow(dim, 0, named["k"]) if name == "topk" else ranked.narrow(dim, named["k"] - 1, 1)
    return order[ranked].reshape(pick.returned.shape)
