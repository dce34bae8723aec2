"""For a fault that needs a freedom which we inferred: the line that would forbid it."""

from dataclasses import replace

from verify.inputs.kinds import floats
from verify.inputs.kinds.base import literal
from verify.inputs.kinds.tensor import AnyValues
from verify.inputs.ranges import spell_range
from verify.inputs.shapes import names_in
from verify.inputs.signature import Signature, Slot
from verify.model import factors
from verify.model.factors import Factor
from verify.model.fault import Fault
from verify.model.layouts import Layout
from verify.model.reach import Reach

_BOUNDS = {floats.POSITIVE: {"high": 0}, floats.NEGATIVE: {"low": 0}}


def _narrower_axes(factor: Factor) -> dict[str, dict[str, int]]:
    match factor:
        case factors.Empty(axes):
            return {axis: {"min": 1} for axis in axes}
        case factors.BelowBlock(sizes, block):
            return {axis: {"min": block} for axis, _ in sizes}
        case factors.Tail(sizes, block):
            return {axis: {"multiple_of": block} for axis, _ in sizes}
        case factors.NoPowerOfTwo(sizes):
            return {axis: {"power_of_two": True} for axis, _ in sizes}
        case factors.Threshold(axis, _, passing):
            return {axis: {"max": passing}}
    return {}


def _narrower_tensor(factor: Factor) -> tuple[str, dict[str, object]]:
    match factor:
        case factors.Values(regime, _, name) if regime in _BOUNDS:
            return name, {**_BOUNDS[regime]}
        case factors.Strides(name) | factors.Unaligned(name) | factors.FarOffsets(name):
            return name, {"layouts": (Layout.CONTIGUOUS,)}
    return "", {}


def _place_of(axis: str, slots: tuple[Slot, ...]) -> str:
    for slot in slots:
        for dim, expression in enumerate(slot.kind.expressions):
            if axis in names_in(expression):
                return f"{slot.name}.shape[{dim}]"
    return axis


def forbidding_line(fault: Fault, signature: Signature) -> str:
    if not (signature.inferred or signature.is_from_calls) or fault.reach is Reach.STATED or fault.experiment is None:
        return ""
    overload = signature.overloads[fault.experiment.case.form]
    kinds = {slot.name: slot.kind for slot in overload.slots}
    tensors = [_narrower_tensor(factor) for factor in fault.cause.factors]
    if fault.failure.is_unasked and fault.failure.mismatch:
        tensors = [(fault.failure.mismatch.output.name, {"grad": False})]
    for name, change in tensors:
        if isinstance(kind := kinds.get(name), AnyValues):
            where = "`calls`" if signature.is_from_calls else "the inferred inputs"
            return f"in {where}, give {name} as {replace(kind, **change).spelled()}"  # type: ignore[arg-type]
    for factor in fault.cause.factors:
        if axes := _narrower_axes(factor):
            ranges = {axis: replace(overload.range_of(axis), **change) for axis, change in axes.items()}  # type: ignore[arg-type]
            line = ", ".join(f"{literal(axis)}: {spell_range(allowed)}" for axis, allowed in ranges.items())
            return f"sizes = {{{line}}}, for {' and '.join(_place_of(axis, overload.slots) for axis in axes)}"
        if isinstance(factor, factors.Dtypes):
            return f"dtypes = {literal(factor.passing)}"
    return ""
