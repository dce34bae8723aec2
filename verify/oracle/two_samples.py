"""Whether a kernel's random results come from the reference's distribution, whatever that is.

A few first calls of each side fix some statistics of a whole result. Further calls are independent of those, so if the
two sides are alike, every order of their statistics is as likely as any other. That holds however a result's elements
depend on each other.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from verify.oracle.chance import FALSE_ALARM

PILOTS, OF_THE_KERNEL, OF_THE_REFERENCE = 8, 24, 72  # calls
_RUNS, _RUN = 256, 1024  # of elements, in the part of a large result that is looked at
_FARTHEST = 8  # standard deviations
_ODD = 5  # standard deviations of a statistic, from which one call is worth a full test


def some_of(result: torch.Tensor) -> torch.Tensor:
    flat = result.detach().reshape(-1)
    if len(flat) > _RUNS * _RUN:
        starts = torch.linspace(0, len(flat) - _RUN, _RUNS, dtype=torch.float64, device=flat.device).long()
        flat = flat[(starts[:, None] + torch.arange(_RUN, device=flat.device)).flatten()]
    return flat.double()


@dataclass(frozen=True)
class Statistic:
    name: str
    value: float
    doubt: float = 0.0  # how far rounding could move it


class Statistics:
    def __init__(
        self, theirs: Sequence[torch.Tensor], ours: Sequence[torch.Tensor], share: float, scores: Sequence[torch.Tensor]
    ) -> None:
        """The pilot calls of the reference and of the kernel. Rounding may move an element by `share` of its size.

        Each of the `scores` has a row for each element of a result of indices, which may point into it.
        """
        self._theirs, self._ours = (torch.stack([*map(some_of, side)]) for side in (theirs, ours))
        finite = self._theirs.nan_to_num(0, 0, 0)
        self._is_whole, self._mean = not theirs[0].is_floating_point(), finite.mean(0)
        size = finite.abs().amax(0)
        self._rounding = (size + size.mean()) * (0 if self._is_whole else share)
        self._spread = finite.std(0) + finite.std(0).mean() / 8 + self._rounding + 1e-300
        self._toward_ours = (self._ours.nan_to_num(0, 0, 0).mean(0) - self._mean).sign()
        self._ranks = [each.double().argsort(dim=1, stable=True).argsort(1) for each in scores]

    def of(self, result: torch.Tensor) -> list[Statistic]:
        values = some_of(result)
        z = ((values - self._mean) / self._spread).nan_to_num_(0).clamp_(-_FARTHEST, _FARTHEST)
        doubts = self._rounding / self._spread
        doubt, beside = float(doubts.sum()), z.abs() + doubts
        return [
            Statistic("count of NaN and infinities", float((~values.isfinite()).sum())),
            Statistic("mean", float(z.sum()), doubt),
            Statistic("size", float(z @ self._mean.sign()), doubt),
            Statistic("spread", float(z.abs().sum()), doubt),
            Statistic("mean, element by element,", float(z @ self._toward_ours), doubt),
            Statistic(
                "likeness of neighbours",
                float(z[1:] @ z[:-1]),
                float(beside[1:] @ doubts[:-1] + beside[:-1] @ doubts[1:]),
            ),
            *(self._of_indices(values) if self._is_whole else ()),
        ]

    def _of_indices(self, values: torch.Tensor) -> Iterator[Statistic]:
        ours, theirs = ((side == values).double().mean(0).sum() for side in (self._ours, self._theirs))
        yield Statistic("choice of values", float(ours - theirs))
        for ranks in self._ranks:
            places = values.long().clamp(0, ranks.shape[1] - 1)
            yield Statistic("rank of what it picks", float(ranks.gather(1, places[:, None]).sum()))


def is_odd(ours: list[Statistic], theirs: list[list[Statistic]]) -> bool:
    """Whether one call of the kernel stands out among some of the reference."""
    values = torch.tensor([[each.value for each in call] for call in theirs], dtype=torch.float64, device="cpu")
    pairs = zip(ours, values.mean(0).tolist(), values.std(0).tolist(), strict=True)
    return any(abs(each.value - mean) > _ODD * spread + each.doubt for each, mean, spread in pairs)


def told_apart(ours: list[list[Statistic]], theirs: list[list[Statistic]]) -> tuple[str, bool] | None:
    """A statistic that nearly all calls of the kernel have on one side of the reference's, and whether that is above.

    Of all the orders of the calls, at most exp(pi * sqrt(2 d / 3)) have d pairs or fewer the other way round.
    """
    orders = math.log(math.comb(len(ours) + len(theirs), len(ours)))
    most = 1.5 * (max(orders + math.log(FALSE_ALARM / (2 * len(ours[0]))), 0) / math.pi) ** 2
    for place, first in enumerate(ours[0]):
        pairs = [(our[place], their[place]) for our in ours for their in theirs]
        for sign in (1, -1):
            if sum(sign * (our.value - their.value) <= our.doubt + their.doubt for our, their in pairs) < most:
                return first.name, sign > 0
    return None
