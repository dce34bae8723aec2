"""Which axes of example tensors are tied, free or fixed, by what the reference accepts.

In doubt axes stay tied or fixed. That tries less, where the opposite mistake would accuse a correct kernel.
"""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from verify.inputs.infer.probing import Prober, Shapes
from verify.inputs.ranges import SizeRange
from verify.inputs.shapes import evaluate, shape_of

Axis = tuple[str, int]  # an argument and a dimension
_MOST_PROBES = 150  # for one group of equal sizes
_MOST_EXCESSES = 12
_LEAST_COUNT = 5  # an int argument below this may equal a size by chance
_MOST_FACTOR = 256
_NAME = re.compile(r"[a-z]\w*")
_NAMES_A_DIM = re.compile(r"(?i)(dim|axis)\d?")
NAMES_A_TILE = re.compile(r"(?i)block|tile|warps|stages")


@dataclass(frozen=True)
class Hints:
    """What bears on the axes, beside the reference."""

    ints: Mapping[str, int]  # the int arguments
    frozen: Collection[str] = ()  # tensors that keep their shapes: a module's
    tied: Collection[frozenset[Axis]] = ()  # sets of axes that stay equal
    remembered: frozenset[int] = frozenset()  # sizes that a module was built for, and may count on


@dataclass
class Axes:
    """Every axis starts fixed, as a number, and is freed by being given a name."""

    expressions: dict[str, list[str]]
    counts: dict[str, int]  # the int arguments that may be sizes
    stated: dict[str, int] = field(default_factory=dict)
    ranges: dict[str, SizeRange] = field(default_factory=dict)
    tied_counts: dict[str, str] = field(default_factory=dict)

    def shapes(self, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        return {name: shape_of(tuple(axes), sizes) for name, axes in self.expressions.items()}

    def counted(self, sizes: Mapping[str, int]) -> dict[str, int]:
        return {name: evaluate(axis, sizes) for name, axis in self.tied_counts.items()}

    def accepted(self, prober: Prober, name: str, size: int) -> bool:
        sizes = self.stated | {name: size}
        return prober.accepts(self.shapes(sizes), self.counted(sizes))

    def fixed(self, frozen: Collection[str]) -> dict[int, list[Axis]]:
        groups: dict[int, list[Axis]] = {}
        for name, axes in self.expressions.items():
            for dim, axis in enumerate(axes):
                if axis.isdigit() and name not in frozen:
                    groups.setdefault(int(axis), []).append((name, dim))
        return groups

    def pinned(self, numbers: Mapping[str, int]) -> "Axes":
        """With these axes fixed again, and the others named in the order in which they are first read."""
        seen = dict.fromkeys(_NAME.findall(" ".join(itertools.chain(*self.expressions.values()))))
        names = dict(zip((name for name in seen if name not in numbers), _names(), strict=False))

        def renamed(axis: str) -> str:
            axis = _NAME.sub(lambda match: names.get(match[0]) or str(numbers[match[0]]), axis)
            return axis if _NAME.search(axis) else str(evaluate(axis, {}))

        return Axes(
            {argument: list(map(renamed, written)) for argument, written in self.expressions.items()},
            self.counts,
            {new: self.stated[old] for old, new in names.items()},
            {new: self.ranges[old] for old, new in names.items()},
            {key: renamed(axis) for key, axis in self.tied_counts.items()},
        )


def _names() -> Iterator[str]:
    yield from "mnkabcdefghpqrst"
    yield from (f"n{index}" for index in itertools.count())


def _new_name(axes: Axes) -> str:
    return next(name for name in _names() if name not in axes.stated)


def _rewritten(axes: Axes, changes: Mapping[Axis, str]) -> Axes:
    written = axes.expressions.items()
    return replace(
        axes, expressions={x: [changes.get((x, dim), old) for dim, old in enumerate(dims)] for x, dims in written}
    )


def _tie_counts(axes: Axes, shapes: Shapes) -> dict[str, str]:
    """A kernel that is handed `x.size(1)`, `b * s` or `x.numel()` needs it to follow the shape."""
    products = {
        math.prod(shape[start : start + length]): "*".join(axes.expressions[name][start : start + length])
        for length in range(max(map(len, shapes.values()), default=0), 0, -1)
        for name, shape in reversed(list(shapes.items()))
        for start in range(len(shape) - length + 1)
    }
    products = {count: axis for count, axis in products.items() if "+" not in axis or "*" not in axis}  # no brackets
    tied = {key: products[count] for key, count in axes.counts.items() if count in products}
    return {key: axis for key, axis in tied.items() if _NAME.search(axis)}


def _range(axes: Axes, prober: Prober, name: str, largest: int | None) -> SizeRange:
    size, way = axes.stated[name], 1 if largest is None else -1
    steps = [step for step in (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32, 64, 128) if size % step == 0]
    step = next((step for step in steps if axes.accepted(prober, name, size + way * step)), size)
    refused, least = 0, 1  # in steps
    while least < size // step and not axes.accepted(prober, name, least * step):
        refused, least = least, min(2 * least, size // step)
    while least - refused > 1:
        middle = (refused + least) // 2
        refused, least = (refused, middle) if axes.accepted(prober, name, middle * step) else (middle, least)
    return SizeRange(0 if least == 1 else least * step, largest, step)


def _freed(axes: Axes, prober: Prober, shapes: Shapes, chosen: Collection[Axis], size: int, alone: bool) -> Axes | None:
    """With `chosen` under one new name, if the reference lets them move. `alone`: equal axes stay behind."""
    name = _new_name(axes)
    expressions = {argument: list(written) for argument, written in axes.expressions.items()}
    for argument, dim in chosen:
        factor = int(expressions[argument][dim]) // size
        expressions[argument][dim] = name if factor == 1 else f"{factor}*{name}"
    trial = replace(axes, expressions=expressions, stated=axes.stated | {name: size})
    trial.tied_counts = _tie_counts(trial, shapes)
    grows = trial.accepted(prober, name, 2 * size if size > 1 else 11)
    # Down to 1 only if nothing else is left, as anything broadcasts from it.
    lower = [smaller for smaller in ((size // 2, size - 1) if alone else (size // 2,)) if smaller > 1]
    lower = lower or ([1] if alone else [])
    shrinks = (alone or not grows) and any(trial.accepted(prober, name, smaller) for smaller in lower)
    # An axis that can leave its equals in one direction only, as gather's index can, is left to `_with_excess`.
    if not (grows and shrinks if alone else grows or shrinks):
        return None
    return replace(trial, ranges=axes.ranges | {name: _range(trial, prober, name, None if grows else size)})


def _subsets(group: list[Axis], shapes: Shapes) -> Iterator[frozenset[Axis]]:
    """The smallest first: a square matrix product has three free axes, not one."""
    from_the_right = {(name, dim): dim - len(shapes[name]) for name, dim in group}
    for count in range(1, len(group)):
        if count == 3:  # there are too many to try them all, and axes that line up are the likeliest
            for place in sorted(set(from_the_right.values())):
                yield frozenset(axis for axis in group if from_the_right[axis] == place)
        yield from map(frozenset, itertools.combinations(group, count))


def _free_group(
    axes: Axes, prober: Prober, shapes: Shapes, group: list[Axis], tied: Collection[frozenset[Axis]]
) -> Axes:
    left, size, probes = set(group), shapes[group[0][0]][group[0][1]], 0
    tried: list[frozenset[Axis]] = []
    # Nothing says which of several equal axes an int argument counts.
    is_counted = any(count % size == 0 and count != math.prod(shapes[group[0][0]]) for count in axes.counts.values())
    if not is_counted:
        for chosen in itertools.islice(_subsets(group, shapes), 100 * _MOST_PROBES):
            if probes < _MOST_PROBES and chosen < left and all(each <= chosen or not each & chosen for each in tied):
                probes += 1
                tried.append(chosen)
                if freed := _freed(axes, prober, shapes, chosen, size, alone=True):
                    axes, left = freed, left - chosen
    if (freed := _freed(axes, prober, shapes, left, size, alone=False)) is None:
        return axes
    at_least = (_with_excess(freed, prober, chosen) for chosen in tried[:_MOST_EXCESSES] if chosen < left)
    return next(filter(None, at_least), freed)


def _with_excess(axes: Axes, prober: Prober, chosen: frozenset[Axis]) -> Axes | None:
    """With these axes at least as long as their equals, as a head is beside its rotary part. 1 means tied."""
    name = _new_name(axes)
    trial = _rewritten(axes, {axis: f"{axes.expressions[axis[0]][axis[1]]}+{name}-1" for axis in chosen})
    trial = replace(trial, stated=axes.stated | {name: 1})
    step = next((step for step in (1, 2, 8) if trial.accepted(prober, name, 1 + step)), None)
    if step is None or not trial.accepted(prober, name, 1 + 5 * step):
        return None
    # An excess that leaves no trace is one that the reference never looks at. A kernel may take its size from there.
    plain, longer = (trial.stated | {name: size} for size in (1, 1 + step))
    before, after = (
        [tensor.shape for tensor in prober.tensors_left(trial.shapes(sizes), trial.counted(sizes))]
        for sizes in (plain, longer)
    )
    if before == after:
        return None
    if step > 1:
        trial = _rewritten(trial, {at: f"{axes.expressions[at[0]][at[1]]}+{step}*{name}-{step}" for at in chosen})
    return replace(trial, ranges=axes.ranges | {name: SizeRange(1)})


def _with_ratio(axes: Axes, prober: Prober, few: list[Axis], many: list[Axis], ratio: int, size: int) -> Axes | None:
    """With `many` any whole multiple of `few`, as heads are of KV heads."""
    base = _new_name(axes)
    times = _new_name(replace(axes, stated=axes.stated | {base: size}))
    trial = _rewritten(axes, dict.fromkeys(few, base) | dict.fromkeys(many, f"{times}*{base}"))

    def accepts(base_size: int, factor: int, plus: int = 0) -> bool:
        off = _rewritten(trial, dict.fromkeys(many, str(base_size * factor + plus)))
        sizes = axes.stated | {base: base_size, times: factor}
        return prober.accepts(off.shapes(sizes), off.counted(sizes))

    if accepts(3, 2, plus=2) or not (accepts(3, 5) and accepts(2, 3) and accepts(5, 1)):
        return None
    ranges = {base: SizeRange(1), times: SizeRange(1)}
    return replace(trial, stated=axes.stated | {base: size, times: ratio}, ranges=axes.ranges | ranges)


def infer_axes(prober: Prober | None, shapes: Shapes, hints: Hints) -> Axes:
    frozen = hints.frozen
    ints = {key: n for key, n in hints.ints.items() if n >= _LEAST_COUNT or not _NAMES_A_DIM.fullmatch(key)}
    # An axis that equals one of these may or may not depend on it, so it stays as it is.
    doubtful = {value for key, value in ints.items() if 1 < value < _LEAST_COUNT or NAMES_A_TILE.search(key)}
    doubtful |= hints.remembered
    products = {
        math.prod(shape[start:stop]) for shape in shapes.values() for start in range(8) for stop in range(start + 1, 9)
    }
    counts = {key: n for key, n in ints.items() if n >= _LEAST_COUNT and n in products and n not in doubtful}
    axes = Axes({name: list(map(str, shape)) for name, shape in shapes.items()}, counts)
    if prober is None:
        return axes
    for (small, few), (large, many) in itertools.combinations(sorted(axes.fixed(frozen).items()), 2):
        are_fixed = all(axes.expressions[name][dim].isdigit() for name, dim in few + many)
        in_one_place = {dim for _, dim in few} & {dim for _, dim in many}
        if (
            small
            and large % small == 0
            and are_fixed
            and in_one_place
            and not {small, large} & {*doubtful, *counts.values()}
        ):
            axes = _with_ratio(axes, prober, few, many, large // small, small) or axes
    for size, group in axes.fixed(frozen).items():
        if size == 1 and 1 not in ints.values():  # most likely there to broadcast, unless it is a batch of one
            rank = max(len(shape) for name, shape in shapes.items() if name not in frozen)
            if batch := [(name, dim) for name, dim in group if dim == 0 and len(shapes[name]) == rank]:
                axes = _freed(axes, prober, shapes, batch, size, alone=False) or axes
        elif size > 1 and size not in doubtful:
            axes = _free_group(axes, prober, shapes, group, hints.tied)
    for (small, first), (large, second) in itertools.combinations(sorted(axes.fixed(frozen).items()), 2):
        still_fixed = all(axes.expressions[name][dim].isdigit() for name, dim in first + second)
        is_multiple = small > 1 and large % small == 0 and large // small <= _MOST_FACTOR
        if is_multiple and still_fixed and not doubtful & {small, large}:
            axes = _freed(axes, prober, shapes, first + second, small, alone=False) or axes
    return axes.pinned({})
