"""Which axes of example tensors are tied, free or fixed, by what the reference accepts."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from verify.cases.probing import Prober
from verify.cases.shapes import evaluate, shape_of
from verify.cases.specs import SizeRange

Axis = tuple[str, int]  # an argument and a dimension
_MOST_PROBES = 150  # for one group of equal sizes
_LEAST_COUNT = 5  # an int argument below this that equals a size is more likely a dim than a count


@dataclass
class Axes:
    """Every axis starts fixed, as a number, and is freed by being given a name."""

    expressions: dict[str, list[str]]
    counts: dict[str, int]  # the int arguments
    stated: dict[str, int] = field(default_factory=dict)
    ranges: dict[str, SizeRange] = field(default_factory=dict)
    tied_counts: dict[str, str] = field(default_factory=dict)

    def shapes(self, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        return {name: shape_of(tuple(axes), sizes) for name, axes in self.expressions.items()}

    def counted(self, sizes: Mapping[str, int]) -> dict[str, int]:
        return {name: evaluate(axis, sizes) for name, axis in self.tied_counts.items()}

    def accepted(self, prober: Prober, **sizes: int) -> bool:
        return prober.accepts(self.shapes(self.stated | sizes), self.counted(self.stated | sizes))

    def fixed(self, frozen: Collection[str]) -> dict[int, list[Axis]]:
        groups: dict[int, list[Axis]] = {}
        for name, axes in self.expressions.items():
            for dim, axis in enumerate(axes):
                if axis.isdigit() and name not in frozen:
                    groups.setdefault(int(axis), []).append((name, dim))
        return groups

    def try_to_free(self, prober: Prober, axes: Collection[Axis], size: int) -> bool:
        name = next(name for name in _names() if name not in self.stated)
        before = {(argument, dim): self.expressions[argument][dim] for argument, dim in axes}
        for (argument, dim), number in before.items():
            factor = int(number) // size
            self.expressions[argument][dim] = name if factor == 1 else f"{factor}*{name}"
        counts = [
            key for key, count in self.counts.items() if count == size >= _LEAST_COUNT and key not in self.tied_counts
        ]
        self.stated[name] = size
        self.tied_counts.update(dict.fromkeys(counts, name))
        grows = self.accepted(prober, **{name: 2 * size if size > 1 else 11})
        if grows or (size > 3 and self.accepted(prober, **{name: size // 2})):
            self.ranges[name] = self._range(prober, name, None if grows else size)
            return True
        for (argument, dim), number in before.items():
            self.expressions[argument][dim] = number
        self.tied_counts = {key: axis for key, axis in self.tied_counts.items() if axis != name}
        del self.stated[name]
        return False

    def _range(self, prober: Prober, name: str, largest: int | None) -> SizeRange:
        size, way = self.stated[name], 1 if largest is None else -1
        steps = [step for step in (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32, 64, 128) if size % step == 0]
        step = next((step for step in steps if self.accepted(prober, **{name: size + way * step})), size)
        lows = [low * step for low in (1, 2, 3, 4, 5, 6, 7, 8, 11, 16, 24, 32, 64, 128) if low * step < size]
        least = next((low for low in lows if self.accepted(prober, **{name: low})), size)
        return SizeRange(0 if least == step else least, largest, step)


def _names() -> Iterator[str]:
    yield from "mnkabcdefghpqrst"
    yield from (f"n{index}" for index in itertools.count())


def infer_axes(
    prober: Prober | None, shapes: Mapping[str, tuple[int, ...]], counts: Mapping[str, int], frozen: Collection[str]
) -> Axes:
    """The tensors named in `frozen` keep their shapes."""
    axes = Axes({name: list(map(str, shape)) for name, shape in shapes.items()}, dict(counts))
    if prober is None:
        return axes
    for size, group in axes.fixed(frozen).items():
        if size == 1:  # most likely there to broadcast, unless it is a batch of one
            rank = max(map(len, shapes.values()))
            if batch := [(name, dim) for name, dim in group if dim == 0 and len(shapes[name]) == rank]:
                axes.try_to_free(prober, batch, size)
        elif size > 1:
            # The smallest sets first: a square matrix product has three free axes, not one.
            subsets = (subset for count in range(1, len(group)) for subset in itertools.combinations(group, count))
            left = set(group)
            for subset in [*itertools.islice(subsets, _MOST_PROBES), None]:
                chosen = left.copy() if subset is None else set(subset)
                if chosen and chosen <= left and axes.try_to_free(prober, chosen, size):
                    left -= chosen
    for (small, first), (large, second) in itertools.combinations(sorted(axes.fixed(frozen).items()), 2):
        still_fixed = all(axes.expressions[name][dim].isdigit() for name, dim in first + second)
        if small > 1 and large % small == 0 and large // small <= 8 and still_fixed:
            axes.try_to_free(prober, first + second, small)
    for key, count in counts.items():  # a kernel that is handed `x.numel()` needs it to follow the shape
        for name, shape in shapes.items():
            if count == math.prod(shape) >= _LEAST_COUNT and key not in axes.tied_counts:
                axes.tied_counts[key] = "*".join(axes.expressions[name])
    return axes
