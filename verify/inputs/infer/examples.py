"""A form from example tensors: axes by what the reference accepts, ranges by that and by the values."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from verify.inputs.infer.axes import NAMES_A_TILE, Axes, Axis, Hints, infer_axes
from verify.inputs.infer.domains import Domain, Order, float_range, integer_kind, order_of, small_sizes
from verify.inputs.infer.probing import ByName, Shapes, prober_for, sample_of
from verify.inputs.infer.segments import Cuts, find_cuts
from verify.inputs.kinds.base import UNEXPANDED, Kind
from verify.inputs.kinds.following import Longest
from verify.inputs.kinds.indices import Indices
from verify.inputs.kinds.patterned import SQUARE, Patterned, patterns_of
from verify.inputs.kinds.size_of import SizeOf
from verify.inputs.kinds.tensor import AnyValues
from verify.inputs.ranges import SizeRange
from verify.model.dtypes import dtype_name
from verify.model.layouts import LAYOUTS, Layout

_SHRUNK_FROM = 64
_FAR_OUT = 2**22  # an index that only a reference with no limit takes


@dataclass(frozen=True)
class Inferred:
    kinds: dict[str, Kind]
    ranges: dict[str, SizeRange]
    stated: dict[str, int]
    given: frozenset[str]  # the examples whose own values must be kept
    frozen: tuple[str, ...] = ()  # those, and the axes that stay fixed, as expressions


def _domain(call: ByName, values: Mapping[str, Any], axes: Axes) -> Domain:
    for sizes in (small_sizes(axes), axes.stated):  # a reference may bind one free axis by another
        if prober := prober_for(call, {**values, **axes.counted(sizes)}, axes.shapes(sizes), real=True):
            roomy = replace(prober, has_room=True)
            return Domain(roomy if roomy.accepts(axes.shapes(sizes)) else prober, axes, sizes)
    return Domain(None, axes, axes.stated)


def _confirmed(call: ByName, values: Mapping[str, Any], axes: Axes) -> Axes:
    """Meta ops check less than real ones."""
    small = small_sizes(axes)
    for kept in (kept for count in range(3) for kept in itertools.combinations(axes.stated, count)):
        numbers = {name: axes.stated[name] for name in kept}
        sizes = small | numbers
        if prober_for(call, {**values, **axes.counted(sizes)}, axes.shapes(sizes), real=True):
            return axes.pinned(numbers)
    return axes


def _axes(call: ByName, values: Mapping[str, Any], shapes: Shapes, hints: Hints) -> Axes:
    if prober := prober_for(call, values, shapes):
        axes = infer_axes(prober, shapes, hints)
        return _confirmed(call, values, axes) if prober.device == "meta" else axes
    # The reference needs real values, and the stated shapes are too large for that: ask it about smaller ones.
    kept = {size for name in hints.frozen for size in shapes[name]} | {*hints.ints.values(), *hints.remembered}
    large = sorted({size for shape in shapes.values() for size in shape if size > _SHRUNK_FROM} - kept)
    stated = {_SHRUNK_FROM + 16 * (index + 1): size for index, size in enumerate(large)}
    shrunk = {size: small for small, size in stated.items()}
    small = {name: tuple(shrunk.get(size, size) for size in shape) for name, shape in shapes.items()}
    axes = infer_axes(prober_for(call, values, small), small, hints)
    axes = replace(axes, stated={name: stated.get(size, size) for name, size in axes.stated.items()})
    is_faithful = axes.shapes(axes.stated) == shapes and all(allowed.max is None for allowed in axes.ranges.values())
    return axes if is_faithful else infer_axes(None, shapes, hints)


def _float_kind(kind: AnyValues, name: str, patterns: tuple[str, ...], domain: Domain) -> AnyValues:
    if not patterns:
        low, high = float_range(name, domain)
        return replace(kind, low=low, high=high, open_ends=True)
    # Any bound keeps out NaN and inf, which would show through the zeros that a kernel may skip.
    return Patterned(kind.axes, kind.dtype, -math.inf, None, _unexpanded(kind.layouts), grad=False, patterns=patterns)


def _unexpanded(layouts: tuple[Layout, ...]) -> tuple[Layout, ...]:
    return tuple(layout for layout in layouts if layout in UNEXPANDED)


def _tied_axes(
    inputs: Mapping[str, torch.Tensor], patterns: Mapping[str, tuple[str, ...]]
) -> Iterator[frozenset[Axis]]:
    for name, example in inputs.items():
        if SQUARE.keys() & patterns[name]:
            yield frozenset({(name, example.ndim - 1), (name, example.ndim - 2)})
    # Stand-ins for indices point at the first row, so a reference would take caches of keys and values that differ.
    if any(not example.is_floating_point() and example.dtype != torch.bool for example in inputs.values()):
        floats = [
            (name, example) for name, example in inputs.items() if example.is_floating_point() and example.ndim > 1
        ]
        for (first, x), (second, y) in itertools.combinations(floats, 2):
            dims = range(x.ndim if x.ndim > 2 else 1) if x.shape == y.shape else ()
            yield from (frozenset({(first, dim), (second, dim)}) for dim in dims)


def _kinds(
    inputs: Mapping[str, torch.Tensor], patterns: Mapping[str, tuple[str, ...]], domain: Domain, hints: Hints
) -> dict[str, Kind]:
    """An example of integers whose order means something unknown is a `Patterned` with no patterns."""
    floats = [example for example in inputs.values() if example.is_floating_point() and example.element_size() > 1]
    # Strides that are passed as numbers hold for one layout only.
    layouts = LAYOUTS[:1] if any("stride_" in name or "_stride" in name for name in hints.ints) else LAYOUTS
    is_scale = len(floats) < sum(example.is_floating_point() for example in inputs.values())  # beside 8-bit floats
    kinds: dict[str, Kind] = {name: SizeOf(axis) for name, axis in domain.axes.tied_counts.items()}
    for name, example in inputs.items():
        kind = AnyValues(tuple(domain.axes.expressions[name]), dtype_name(example.dtype), layouts=layouts)
        if example.is_floating_point():
            grad = example.requires_grad or not any(other.requires_grad for other in floats)
            varies = floats and example.dtype == floats[0].dtype and not (is_scale and example.element_size() > 2)
            kinds[name] = _float_kind(
                replace(kind, dtype=None if varies else kind.dtype, grad=grad), name, patterns[name], domain
            )
            continue
        if example.dtype == torch.bool:
            kinds[name] = kind
            continue
        found = replace(integer_kind(name, sample_of(example), domain, hints.ints.values()), layouts=layouts)
        # Class labels and lengths are in order by chance, or because they were typed by hand.
        order = Order() if domain.are_labels(name) or (isinstance(found, Indices) and found.low) else order_of(example)
        if isinstance(found, Indices) and (
            not order or not domain.takes(name, min(_FAR_OUT, torch.iinfo(example.dtype).max))
        ):
            kinds[name] = found.narrowed(order.unique, order.rising)
        else:
            kinds[name] = Patterned(kind.axes, kind.dtype, layouts=_unexpanded(layouts)) if order else found
    return kinds


def _frozen(
    axes: Axes, inputs: Collection[str], given: Collection[str], of_the_module: Collection[int]
) -> tuple[str, ...]:
    fixed = [
        (name, dim, int(axis)) for name in inputs for dim, axis in enumerate(axes.expressions[name]) if axis.isdigit()
    ]
    sizes = [f"{name}.shape[{dim}]" for name, dim, size in fixed if size > 1 and size not in of_the_module]
    return (*sizes, *(f"{name}[...]" for name in sorted(given)))


def _inferred(
    call: ByName, values: Mapping[str, Any], state: Collection[str], remembered: frozenset[int], fixed: bool, cuts: Cuts
) -> Inferred:
    examples, values, call = values, cuts.placeholders(values), cuts.around(call)
    shapes = {name: tuple(value.shape) for name, value in values.items() if isinstance(value, torch.Tensor)}
    inputs = {name: values[name] for name in shapes if name not in state and name not in cuts.by_name}
    ints = {name: value for name, value in values.items() if type(value) is int}
    patterns = {name: () if x.requires_grad else patterns_of(sample_of(x)) for name, x in inputs.items()}
    hints = Hints(ints, state, [*_tied_axes(inputs, patterns), *cuts.tied_axes()], remembered)
    axes = infer_axes(None, shapes, hints) if fixed else _axes(call, values, shapes, hints)
    kinds = _kinds(inputs, patterns, _domain(call, values, axes), hints)
    given = frozenset(name for name, kind in kinds.items() if isinstance(kind, Patterned) and not kind.patterns)
    if given and not fixed:  # such an example may speak of the other tensors' sizes
        return _inferred(call, examples, state, remembered, True, cuts)
    ranges = {name: allowed for name, allowed in axes.ranges.items() if allowed != SizeRange()}
    frozen = _frozen(axes, [*inputs, *cuts.by_name], given, {size for name in state for size in shapes[name]})
    return Inferred(kinds | cuts.kinds(examples, axes.expressions), ranges, axes.stated, given, frozen)


def infer(
    call: ByName, values: Mapping[str, Any], state: Collection[str], remembered: frozenset[int], fixed: bool
) -> Inferred:
    """`values` holds every argument by name; those in `state` are a module's and get no kind."""
    cuts = find_cuts({name: value for name, value in values.items() if name not in state})
    if cuts.by_name:
        placeholders = cuts.placeholders(values)
        shapes = {name: tuple(x.shape) for name, x in placeholders.items() if isinstance(x, torch.Tensor)}
        as_stated = _domain(
            call, values, infer_axes(None, {name: tuple(values[name].shape) for name in shapes}, Hints({}))
        )
        are_others = any(map(as_stated.are_labels, cuts.by_name)) or cuts.add_up_by_chance(call, values)
        if are_others or not prober_for(cuts.around(call), placeholders, shapes):
            cuts = Cuts()  # they only look like segments
    inferred = _inferred(call, values, state, remembered, fixed, cuts)
    return replace(inferred, kinds=inferred.kinds | _longest_of_lengths(values, inferred.kinds))


def _longest_of_lengths(values: Mapping[str, Any], kinds: Mapping[str, Kind]) -> dict[str, Kind]:
    lengths = [name for name, kind in kinds.items() if isinstance(kind, Indices) and kind.low and values[name].numel()]
    longest = {int(sample_of(values[name]).max()): name for name in lengths}
    ints = {name: value for name, value in values.items() if type(value) is int and not NAMES_A_TILE.search(name)}
    return {name: Longest(longest[value]) for name, value in ints.items() if value in longest and name not in kinds}
