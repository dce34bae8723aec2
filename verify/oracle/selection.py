"""top-k, sort and their like. Where a kernel returns the indices, the reference is made to pick as it did.

Its picks are first held against the scores: they must be distinct, and as good as the reference's to within rounding.
Whatever the reference gathers by them, and the gradients, can then be judged as for any op.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from verify.torch_private import Op, OpMode, arguments_by_name, is_functional_pair, name_of, out_keywords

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

    def acceptable(self, theirs: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
        """For each row, whether these indices are as good. `spread` is how far rounding can move each score."""
        inside = ((theirs >= 0) & (theirs < self.scores.shape[-1])).all(-1, keepdim=True)
        theirs, ours = theirs.where(inside, self.indices), self.indices
        distinct = (theirs.sort().values.diff() != 0).all(-1, keepdim=True)
        if not self.is_sorted:
            theirs, ours = (each.gather(-1, self.scores.gather(-1, each).argsort()) for each in (theirs, ours))
        got, wanted = (self.scores.gather(-1, each) for each in (theirs, ours))
        room = spread.gather(-1, theirs) + spread.gather(-1, ours)
        is_tie = (got == wanted) | ((got != got) & (wanted != wanted))
        is_near = ((got - wanted).abs() <= room) & (room > 0)
        return inside & distinct & ((theirs == ours) | is_near | (is_tie & self.ties_are_open)).all(-1, keepdim=True)


def _in_another_order(op: Op, named: dict[str, Any], dim: int, turn: int) -> torch.Tensor:
    """The op's indices, with ties broken toward the first element, toward the last, or at random."""
    scores, length = named["self"], named["self"].shape[dim]
    order = torch.randperm(length, generator=torch.Generator().manual_seed(turn), device="cpu")
    order = {1: torch.arange(length), 2: torch.arange(length).flip(0)}.get(turn, order).to(scores.device)
    name, descending = name_of(op), named.get("largest", named.get("descending", False))
    ranked = scores.index_select(dim, order).sort(dim=dim, descending=descending, stable=True).indices
    if name in ("median", "nanmedian"):
        ranked = op(**named | {"self": scores.index_select(dim, order)})[1]
    elif name != "sort":
        ranked = ranked.narrow(dim, 0, named["k"]) if name == "topk" else ranked.narrow(dim, named["k"] - 1, 1)
    return order[ranked]


@dataclass
class Selections:
    """Follows the picks of one run of a reference."""

    imposed: Mapping[int, torch.Tensor] = field(default_factory=dict)  # indices, by the number of the call
    turn: int = 0  # above 0, ties that are open fall another way in each turn
    picks: list[Pick] = field(default_factory=list)

    def takes(self, op: Op, args: tuple[Any, ...]) -> bool:
        name = name_of(op)
        if name not in _ANY_ORDER_OF_TIES and name not in _FIRST_OF_TIES:
            return False
        has_indices = is_functional_pair(op) or (name in _WITHOUT_VALUES and not out_keywords(op))
        return has_indices and args[0].ndim > 0 and args[0].numel() > 0 and args[0].dtype != torch.bool

    def result(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name_of(op) in _SORTING and args[0].is_floating_point():
            # On a GPU torch sorts by bits, so that a NaN with its sign set is the least and not the greatest.
            args = (args[0].masked_fill(args[0].isnan(), math.nan), *args[1:])
        name, named, result = name_of(op), arguments_by_name(op, args, kwargs), op(*args, **kwargs)
        returned = result if name in _WITHOUT_VALUES else result[1]
        scores, dim = (args[0].flatten(), 0) if named["dim"] is None else (args[0], named["dim"] % args[0].ndim)
        kept = [*scores.shape[:dim], returned.numel() * scores.shape[dim] // scores.numel(), *scores.shape[dim + 1 :]]
        is_open = name in _ANY_ORDER_OF_TIES and not named.get("stable")
        along = (each.movedim(dim, -1) for each in (scores.detach().clone(), returned.reshape(kept).clone()))
        self.picks.append(Pick(next(along), next(along), returned.clone(), dim, named.get("sorted", True), is_open))
        if (imposed := self.imposed.get(len(self.picks) - 1)) is not None and imposed.shape == self.picks[
            -1
        ].indices.shape:
            indices = imposed.movedim(-1, dim).to(scores.device, copy=True, memory_format=torch.contiguous_format)
        elif is_open and self.turn:
            indices = _in_another_order(op, named, dim, self.turn).reshape(kept)
        else:
            return result
        if name in _WITHOUT_VALUES:
            return indices.reshape(returned.shape)
        return scores.gather(dim, indices).reshape(returned.shape), indices.reshape(returned.shape)


class Imposing(OpMode):
    """For a run in the tested dtype."""

    def __init__(self, selections: Selections) -> None:
        super().__init__()
        self.selections = selections

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.selections.result(op, args, kwargs) if self.selections.takes(op, args) else op(*args, **kwargs)


def spread_of(exact: Pick, noisy: Pick, gain: float) -> torch.Tensor:
    if noisy.scores.shape != exact.scores.shape:
        return torch.zeros_like(exact.scores, dtype=torch.float64)
    return (noisy.scores.double() - exact.scores).abs_().nan_to_num_(0, math.inf) / gain
