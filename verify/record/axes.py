"""Which axes of a function's tensors are tied, by the sizes that all its calls had.

In doubt axes stay tied or fixed. That tries less, where the opposite mistake would accuse a correct kernel.
"""

import ast
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from verify.inputs.ranges import SizeRange
from verify.inputs.shapes import evaluate, names_in
from verify.model.dtypes import DTYPES
from verify.record.calls import Call
from verify.torch_private import tree_leaves

Series = tuple[int | None, ...]  # a number for each call. None where the call has no such tensor or option
_SMALL = 4  # a size that is never larger may be part of the function's meaning: two halves, three projections
_MOST_RATIO = 16
_BLOCKS = (2, 8, 16, 32, 64, 128, 256)
_VECTOR = 8  # elements that a kernel may load at once from a row
_LEAST_WIDTH, _WIDEST_HEAD = 16, 256  # the least that `tl.dot` takes; the most that fits in a program's registers


class Dim(NamedTuple):
    tensor: str
    rank: int
    axis: int

    @property
    def is_last(self) -> bool:
        return self.axis == self.rank - 1

    def lies_like(self, other: "Dim") -> bool:
        in_one_place = (self.rank, self.axis) == (other.rank, other.axis) or (self.is_last and other.is_last)
        return in_one_place and self.tensor != other.tensor


def holds(series: Series, other: Series, relation: Callable[[int, int], bool]) -> bool:
    """In each call that has the first. The other must be there too."""
    return all(b is not None and relation(a, b) for a, b in zip(series, other, strict=True) if a is not None)


def _known(series: Series) -> list[int]:
    return [each for each in series if each is not None]


def _is_constant(series: Series) -> bool:
    return len(set(_known(series))) == 1


def _equal(a: int, b: int) -> bool:
    return a == b


@dataclass
class Axes:
    expressions: dict[Dim, str] = field(default_factory=dict)
    series: dict[Dim, Series] = field(default_factory=dict)
    sizes: dict[str, Series] = field(default_factory=dict)  # of each named axis
    ranges: dict[str, SizeRange] = field(default_factory=dict)
    counts: dict[str, str] = field(default_factory=dict)  # int arguments that follow the shapes
    # Sizes that stay as each call has them: that of a chunk, and a window's width that its padding settles.
    settled: list[Series] = field(default_factory=list)
    chunked: dict[str, tuple[str, Series]] = field(default_factory=dict)  # an axis counts the chunks of another

    def shape(self, tensor: str, rank: int) -> str:
        return " ".join(self.expressions[Dim(tensor, rank, index)] for index in range(rank))

    def at(self, call: int) -> dict[str, int]:
        return {name: size for name, series in self.sizes.items() if (size := series[call]) is not None}

    def spans(self) -> Iterator[tuple[str, Series]]:
        """Each axis, and then each product of two that are neighbours."""
        yield from ((text, self.series[dim]) for dim, text in self.expressions.items())
        for dim, text in self.expressions.items():
            after = dim._replace(axis=dim.axis + 1)
            if after in self.expressions and (product := _product(text, self.expressions[after])):
                yield product, _times(self.series[dim], self.series[after])

    def expression_for(self, series: Series) -> str | None:
        return next((text for text, other in self.spans() if holds(series, other, _equal)), None)

    def within(self, calls: Sequence[int]) -> "Axes":
        """For the calls that pass one set of tensors. What they never vary may be a condition of passing those."""
        present = {dim: series for dim, series in self.series.items() if series[calls[0]] is not None}
        sizes = {name: [series[at] for at in calls] for name, series in self.sizes.items()}
        instead = {name: "1" for name, own in sizes.items() if set(own) == {1}}
        instead |= {name: str(own[0]) for name, own in sizes.items() if own[0] and self.sizes[name] in self.settled}
        for few, (many, chunks) in self.chunked.items():
            instead[few] = _substituted(f"{many}/{chunks[calls[0]] or 1}", instead)
        for kept, other in itertools.combinations(sorted(sizes, key=lambda name: name not in self.ranges), 2):
            are_alike = sizes[kept] == sizes[other] and self.sizes[kept] != self.sizes[other]
            if are_alike and not instead.keys() & {kept, other}:
                instead[other] = kept
        expressions = {dim: _substituted(self.expressions[dim], instead) for dim in present}
        expressions |= {dim: str(series[calls[0]]) for dim, series in present.items() if series in self.settled}
        counts = {name: text for name, x in self.counts.items() if names_in(text := _substituted(x, instead))}
        series = {dim: tuple(x if at in calls else None for at, x in enumerate(each)) for dim, each in present.items()}
        return replace(self, expressions=expressions, series=series, counts=counts)

    def name(self, series: Series) -> str:
        name = f"_{len(self.sizes)}"
        self.sizes[name] = series
        return name

    def narrow(self, expression: str, **limits: int | None) -> None:
        if expression in self.sizes:
            self.ranges[expression] = replace(self.ranges.get(expression, SizeRange()), **limits)  # type: ignore[arg-type]

    def pin(self, expression: str) -> None:
        """Those of its axes that no call has varied stay as they are."""
        for name in names_in(expression):
            if _is_constant(self.sizes[name]):
                self.ranges[name] = SizeRange(size := _known(self.sizes[name])[0], size)

    def is_pinned(self, name: str) -> bool:
        return name in self.ranges and self.ranges[name].min == self.ranges[name].max


def _substituted(expression: str, instead: Mapping[str, str]) -> str:
    text = re.sub(r"[^\W\d]\w*", lambda match: instead.get(match[0], match[0]), expression)
    text = re.sub(r"\b1\*|\*1\b", "", text)
    return text if names_in(text) else str(evaluate(text, {}))


def _product(*factors: str) -> str | None:
    if any(sign in factor for factor in factors for sign in "+-/") or "1" in factors:
        return None
    return "*".join(sorted(factors, key=lambda factor: not factor.isdigit()))


def _times(first: Series, second: Series) -> Series:
    return tuple(None if a is None or b is None else a * b for a, b in zip(first, second, strict=True))


def _dims(calls: Sequence[Call]) -> dict[Dim, Series]:
    shapes = [{name: tensor.shape for name, tensor in call.tensors().items()} for call in calls]
    dims = (Dim(name, len(shape), at) for each in shapes for name, shape in each.items() for at in range(len(shape)))
    return {
        dim: tuple(x[dim.tensor][dim.axis] if len(x.get(dim.tensor, ())) == dim.rank else None for x in shapes)
        for dim in dict.fromkeys(dims)
    }


def _shown_by_variation(axes: Axes, own: Dim, series: Series) -> Iterator[str]:
    """Relations that a series which varies would hardly keep by chance."""
    at = series.index(first := _known(series)[0])
    for dim, text in axes.expressions.items():
        if not (base := axes.series[dim][at]):
            continue
        other, step, times = axes.series[dim], first - base, first // base
        if holds(series, other, lambda a, b, step=step: a == b + step):  # type: ignore[misc]
            yield f"{text}{step:+}"
        is_plausible = times > 1 and (times <= _SMALL or own.lies_like(dim))
        if is_plausible and holds(series, other, lambda a, b, times=times: a == b * times):  # type: ignore[misc]
            yield _product(str(times), text) or ""
    beside = {text for dim, text in axes.expressions.items() if dim.tensor == own.tensor}
    for (one, first_text), (two, second_text) in itertools.combinations(axes.expressions.items(), 2):
        if not beside & {first_text, second_text} and holds(series, _times(axes.series[one], axes.series[two]), _equal):
            yield _product(first_text, second_text) or ""


def _as_a_multiple(axes: Axes, dim: Dim, series: Series) -> str | None:
    """As heads are of KV heads, and a gated layer's input is of its output."""
    for other, text in axes.expressions.items():
        base = axes.series[other]
        if not (
            dim.lies_like(other) and holds(series, base, lambda a, b: b > 0 and a % b == 0 and 0 < a <= _MOST_RATIO * b)
        ):
            continue
        ratios = tuple(a and b and a // b for a, b in zip(series, base, strict=True))
        if _product("2", text):
            return _product(str(_known(ratios)[0]) if _is_constant(ratios) else axes.name(ratios), text)
    return None


def _as_a_few_times(axes: Axes, series: Series) -> str | None:
    """As two projections in one weight are of either, wherever that axis lies."""
    for (other, text), times in itertools.product(axes.expressions.items(), range(2, _SMALL)):
        base = axes.series[other]
        if min(_known(base)) > _SMALL and holds(series, _times(base, (times,) * len(base)), _equal):
            return _product(str(times), text)
    return None


def _offsets_of(calls: Sequence[Call], dim: Dim) -> bool:
    tensors = [each for call in calls if (each := call.tensors().get(dim.tensor)) and len(each.shape) == 1]
    return dim.rank == 1 and all(each.looks_like_offsets for each in tensors)


def _expression(axes: Axes, dim: Dim, series: Series, calls: Sequence[Call]) -> str:
    largest, is_constant = max(_known(series)), _is_constant(series)
    if largest <= 1:
        return str(largest)
    if _offsets_of(calls, dim):
        segments = tuple(size and size - 1 for size in series)
        tied = next(
            (x for d, x in axes.expressions.items() if d.axis == 0 and holds(segments, axes.series[d], _equal)), None
        )
        return f"{tied or axes.name(segments)}+1"
    if found := axes.expression_for(series):
        return found
    if not is_constant and (found := next(filter(None, _shown_by_variation(axes, dim, series)), None)):
        return found
    if found := _as_a_multiple(axes, dim, series) or _as_a_few_times(axes, series):
        return found
    tensors = calls[0].tensors()
    counts_segments = any(each.looks_like_offsets and each.shape == (largest + 1,) for each in tensors.values())
    is_batch = dim.axis == 0 and (counts_segments or (dim.rank > 1 and dim.tensor == next(iter(tensors))))
    return str(largest) if is_constant and largest <= _SMALL and not is_batch else axes.name(series)


def _order(dims: dict[Dim, Series], calls: Sequence[Call]) -> list[Dim]:
    """Those that most calls have come first, and factors before their products. Offsets follow what they count."""
    return sorted(dims, key=lambda dim: (_offsets_of(calls, dim), dims[dim].count(None), sum(_known(dims[dim]))))


def _counts_blocks(counts: Series, sizes: Series, block: int) -> bool:
    return holds(counts, sizes, lambda count, size: count == -(-size // block))


def _chunk_sizes(axes: Axes, counts: Series, sizes: Series) -> Series | None:
    """Those of an axis that differs between calls, and into which each call's size is divided."""
    for chunks in axes.series.values():
        divided = tuple(size and chunk and -(-size // chunk) for size, chunk in zip(sizes, chunks, strict=True))
        if chunks not in (counts, sizes) and set(_known(chunks)) <= set(_BLOCKS) and holds(counts, divided, _equal):
            return chunks
    return None


def _tie_block_counts(axes: Axes) -> None:
    """An axis of scales or of chunks has one element for each block of another, the last block too."""
    # A count that never varies shows this only if the block's size is that of an axis.
    chunks = {
        _known(x)[0]: axes.expressions[dim]
        for dim, x in axes.series.items()
        if _is_constant(x) and min(_known(x)) > _SMALL
    }
    for (few, counts), (many, sizes) in itertools.permutations(axes.sizes.items(), 2):
        texts = axes.expressions.values()
        if few not in texts or many not in texts or any(few in names_in(text) for text in texts if text != few):
            continue
        owners = ({dim.tensor for dim, text in axes.expressions.items() if text == name} for name in (few, many))
        if set.intersection(*owners):  # no tensor has an axis beside the count of its blocks
            continue
        blocks = [size for size, text in chunks.items() if text not in (few, many)]
        blocks += [] if _is_constant(counts) else _BLOCKS
        if block := next((block for block in blocks if _counts_blocks(counts, sizes, block)), None):
            axes.expressions = {dim: f"{many}/{block}" if x == few else x for dim, x in axes.expressions.items()}
            axes.pin(chunks.get(block, "1"))
        elif not _is_constant(counts) and (varied := _chunk_sizes(axes, counts, sizes)):
            axes.chunked[few] = many, varied
            axes.settled.append(varied)


def _narrow_widths(axes: Axes, calls: Sequence[Call]) -> None:
    floats = {name for call in calls for name, x in call.tensors().items() if DTYPES[x.dtype].is_float}
    for dim, text in axes.expressions.items():
        if dim.is_last and dim.rank > 1 and dim.tensor in floats and text in axes.sizes:
            sizes = _known(axes.sizes[text])
            axes.narrow(text, multiple_of=math.gcd(_VECTOR, *sizes))
            if any(other.rank > 3 and other.is_last and x == text for other, x in axes.expressions.items()):
                axes.narrow(text, min=min(_LEAST_WIDTH, *sizes), max=max(_WIDEST_HEAD, *sizes))


def _whole_numbers(calls: Sequence[Call]) -> dict[str, Series]:
    names = dict.fromkeys(name for call in calls for name in call.options())
    texts = {name: [call.options().get(name, "") for call in calls] for name in names}
    found = {name: tuple(int(text) if text.isdigit() else None for text in each) for name, each in texts.items()}
    return {name: series for name, series in found.items() if _known(series)}


def _settles(numbers: Series, sizes: Series) -> bool:
    """As a window's radius or its last offset does. One small number would fit by chance."""
    is_radius = holds(numbers, sizes, lambda number, size: size == 2 * number + 1)
    if _is_constant(numbers):
        return is_radius and _known(numbers)[0] > 1
    return is_radius or holds(numbers, sizes, lambda number, size: size == number + 1)


def _follow_the_ints(axes: Axes, calls: Sequence[Call]) -> None:
    """An int may be a size, or divide one."""
    state = {name for call in calls for name, each in call.arguments.items() if each.goes_to == "state"}
    of_the_state = {text for dim, text in axes.expressions.items() if dim.tensor in state}
    for name, series in _whole_numbers(calls).items():
        equal = axes.expression_for(series)
        if not equal:
            axes.settled += [sizes for sizes in axes.sizes.values() if _settles(series, sizes)]
        if max(_known(series)) <= 1:
            continue
        builds_the_state = equal in of_the_state and any(
            x.goes_to == "constructor" for c in calls if (x := c.arguments.get(name))
        )
        if equal and (builds_the_state or not _is_constant(series)):
            axes.counts[name] = equal
        elif equal:
            axes.pin(equal)
        for axis, sizes in axes.sizes.items() if name not in axes.counts else ():
            if not axes.is_pinned(axis) and holds(series, sizes, lambda number, size: size % max(number, 1) == 0):
                step = math.lcm(axes.ranges.get(axis, SizeRange()).multiple_of, *filter(None, _known(series)))
                if all(size % step == 0 for size in _known(sizes)):
                    axes.narrow(axis, multiple_of=step)
    for text in of_the_state - set(axes.counts.values()):
        axes.pin(text)


def lists_of_ints(call: Call) -> list[Sequence[int]]:
    texts = (x for x in call.options().values() if x[0] in "([" and not x.strip("[](), 0123456789"))
    return list(filter(None, map(ast.literal_eval, texts)))


def _follow_the_lists(axes: Axes, calls: Sequence[Call]) -> None:
    """A list of ints, such as the sections of a head, speaks of the last axes. One such as a shape may name others."""
    listed = [set(tree_leaves(lists_of_ints(call))) for call in calls]
    for dim, series in axes.series.items() if any(listed) else ():
        if dim.is_last:
            axes.pin(axes.expressions[dim])
        is_named = all(size in numbers for size, numbers in zip(series, listed, strict=True) if size and numbers)
        if is_named and not _is_constant(series):
            axes.settled.append(series)


def _renamed(axes: Axes, dims: Sequence[Dim]) -> Axes:
    """In the order in which a reader meets them."""
    used = dict.fromkeys(name for dim in dims for name in names_in(axes.expressions[dim]))
    letters = itertools.chain("mnkabcdefghpqrst", (f"n{count}" for count in itertools.count()))
    names = dict(zip(used, letters, strict=False))
    expressions = {dim: _substituted(axes.expressions[dim], names) for dim in dims}
    return Axes(expressions, axes.series, {new: axes.sizes[old] for old, new in names.items()})


def learn_axes(calls: Sequence[Call]) -> Axes:
    dims = _dims(calls)
    axes = Axes(series=dims)
    for dim in _order(dims, calls):
        axes.expressions[dim] = _expression(axes, dim, dims[dim], calls)
    axes = _renamed(axes, list(dims))
    _narrow_widths(axes, calls)
    _tie_block_counts(axes)
    _follow_the_ints(axes, calls)
    _follow_the_lists(axes, calls)
    return axes
