"""A form from example tensors: axes by what the reference accepts, ranges by that and by the values."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from verify.cases.dtypes import dtype_name
from verify.cases.infer_axes import Axes, infer_axes
from verify.cases.probing import Prober, prober_for
from verify.cases.shapes import evaluate
from verify.cases.specs import IndexSpec, SizeOf, SizeRange, TensorSpec

_NO_LIMIT = 2**22
_IGNORE_INDEX = -100


@dataclass(frozen=True)
class Inferred:
    specs: dict[str, TensorSpec | IndexSpec | SizeOf]
    ranges: dict[str, SizeRange]
    stated: dict[str, int]
    given: frozenset[str]  # the examples whose own values must be kept


def _is_structured(example: torch.Tensor) -> bool:
    """Offsets and permutations: random values in their place would be no valid input."""
    if example.is_meta or example.is_floating_point() or example.dtype == torch.bool or example.ndim != 1:
        return False
    values = example.tolist()
    rising = values == sorted(values) and len(set(values)) > 2 and (values[0] == 0 or len(values) > 5)
    return rising or (len(values) > 3 and sorted(values) == list(range(len(values))))


def _small_sizes(axes: Axes) -> dict[str, int]:
    """Each axis at a size of its own, so that a limit on indices points at one of them."""
    sizes: dict[str, int] = {}
    taken = {int(axis) for expressions in axes.expressions.values() for axis in expressions if axis.isdigit()}
    for name, allowed in axes.ranges.items():
        candidates = [allowed.nearest(size) for size in range(3, 3 + 64 * allowed.multiple_of + allowed.min)]
        sizes[name] = next((size for size in candidates if size not in taken), candidates[0])
        taken.add(sizes[name])
    return sizes


def _integer_spec(name: str, example: torch.Tensor, axes: Axes, real: Prober | None) -> TensorSpec | IndexSpec:
    shape, dtype, sizes = tuple(axes.expressions[name]), dtype_name(example.dtype), _small_sizes(axes)
    low, high = (0, 1) if example.is_meta or not example.numel() else (int(example.min()), int(example.max()))

    def takes(value: int) -> bool:
        changes = {**axes.counted(sizes), name: lambda shape: torch.full(shape, value)}
        return real is not None and real.accepts(axes.shapes(sizes), changes)

    top = min(_NO_LIMIT, torch.iinfo(example.dtype).max)
    if takes(0) and not takes(top):
        valid, invalid = 0, top
        while invalid - valid > 1:
            valid, invalid = (middle, invalid) if takes(middle := (valid + invalid) // 2) else (valid, middle)
        named = [axis for axes_of in axes.expressions.values() for axis in axes_of if evaluate(axis, sizes) == invalid]
        also = {_IGNORE_INDEX} if takes(_IGNORE_INDEX) and not takes(_IGNORE_INDEX + 1) else set()
        also |= {low} if low < 0 and takes(low) else set()
        return IndexSpec(shape, named[0] if named else str(invalid), tuple(sorted(also)), dtype)
    # The reference takes anything, as one that compares lengths with positions does. Stay within the values.
    bounding = [axis for axis, size in axes.stated.items() if size / 2 <= high <= size and low >= 0]
    if bounding and high > 1:
        return IndexSpec(shape, min(bounding, key=axes.stated.__getitem__), (), dtype)
    return TensorSpec(shape, dtype, low, high)


def _float_range(name: str, axes: Axes, real: Prober | None) -> tuple[float | None, float | None]:
    """Narrowed only to the reference's own domain: an example that happens to be positive proves nothing."""
    sizes = _small_sizes(axes)

    def takes(low: float, high: float, without_nan: bool) -> bool:
        def spread(shape: tuple[int, ...]) -> torch.Tensor:
            return torch.linspace(low, high, torch.Size(shape).numel(), dtype=torch.float64).view(shape)

        changes = {**axes.counted(sizes), name: spread}
        return real is not None and real.accepts(axes.shapes(sizes), changes, without_nan)

    if not takes(-3, 3, without_nan=True):
        for low, high, bounds in ((0.1, 3, (0, None)), (-0.9, 0.9, (-1, 1)), (0.1, 0.9, (0, 1))):
            if takes(low, high, without_nan=True):
                return bounds
    return None, None


def infer(
    call: Callable[[Mapping[str, Any]], Any], values: Mapping[str, Any], state: Collection[str], fixed: bool
) -> Inferred:
    """`values` holds every argument by name; those in `state` are a module's and get no spec."""
    examples = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    given = frozenset(name for name, value in examples.items() if name not in state and _is_structured(value))
    shapes = {name: tuple(value.shape) for name, value in examples.items()}
    counts = {name: value for name, value in values.items() if type(value) is int}
    # Offsets and permutations speak of the other tensors' sizes.
    prober = None if fixed or given else prober_for(call, values, shapes)
    axes = infer_axes(prober, shapes, counts, state)
    real = prober_for(
        lambda v: call({**v, **axes.counted(_small_sizes(axes))}), values, axes.shapes(_small_sizes(axes)), True
    )
    if real is not None:
        real = replace(real, call=call)
    inputs = {name: value for name, value in examples.items() if name not in state}
    floats = [value for value in inputs.values() if value.is_floating_point()]
    specs: dict[str, TensorSpec | IndexSpec | SizeOf] = {name: SizeOf(axis) for name, axis in axes.tied_counts.items()}
    for name, example in inputs.items():
        shape, dtype = tuple(axes.expressions[name]), dtype_name(example.dtype)
        if example.is_floating_point():
            grad = example.requires_grad or not any(value.requires_grad for value in floats)
            own_dtype = None if example.dtype == floats[0].dtype else dtype
            specs[name] = TensorSpec(shape, own_dtype, *_float_range(name, axes, real), grad=grad)
        elif example.dtype == torch.bool or name in given:
            specs[name] = TensorSpec(shape, dtype)
        else:
            specs[name] = _integer_spec(name, example, axes, real)
    ranges = {name: allowed for name, allowed in axes.ranges.items() if allowed != SizeRange()}
    return Inferred(specs, ranges, axes.stated, given)
