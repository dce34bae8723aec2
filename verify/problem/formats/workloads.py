"""Workloads: the several sets of inputs that a problem states. Each is one more overload, which is never varied."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from verify.errors import UsageError, raise_if_out_of_memory
from verify.inputs.building import Inputs
from verify.inputs.forms import Form
from verify.inputs.infer.probing import weight_of
from verify.inputs.kinds.base import TensorKind
from verify.inputs.kinds.built import Built
from verify.inputs.kinds.choice import Choice
from verify.inputs.ranges import SizeRange
from verify.inputs.signature import Overload, Signature, Slot, StatedCase
from verify.model.case import Argument, Case
from verify.model.dtypes import FLOATS, dtype_name
from verify.model.layouts import Geometry, Layout
from verify.model.plan import REAL_UP_TO
from verify.modes.exceptions import summary
from verify.modes.memory.placement import untouched_like
from verify.oracle.chance import seed_torch
from verify.problem.callee import Callee
from verify.problem.memo import Memo
from verify.problem.shapes_only import ShapesOnly

_LABEL = "the workload"
_STEPS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32, 64, 128, 256, 512, 1024)


@dataclass(frozen=True)
class Workload:
    name: str
    sizes: Mapping[str, int]  # by axis
    make: Callable[[int], Sequence[Any]]  # the arguments, given a seed
    options: Mapping[str, Any] = field(default_factory=dict)  # what it sets the choices of `built_by` to
    timed: bool = True


def without_the_memory(make: Callable[[], Any]) -> Any:
    """What `make` returns, with its large tensors left on the meta device if its code allows that."""
    with contextlib.suppress(Exception), ShapesOnly(REAL_UP_TO):
        return make()
    return make()


def accepted_ranges(
    accepts: Callable[[Mapping[str, int]], bool], stated: Sequence[Mapping[str, int]]
) -> dict[str, SizeRange]:
    """The sizes that each axis can take, found by moving it alone from the smallest of the stated sizes."""
    base, ranges = dict(min(stated, key=lambda sizes: math.prod(sizes.values()))), {}
    for name, size in base.items():
        common = math.gcd(*(sizes[name] for sizes in stated))
        steps = [step for step in (*_STEPS, common) if step and common % step == 0]
        step = next((step for step in steps if accepts(base | {name: size + step})), None)
        if step is None:
            ranges[name] = SizeRange(size, size)
            continue
        smaller = [each for each in (0, *(step << bits for bits in range(size.bit_length()))) if each < size]
        ranges[name] = SizeRange(next((each for each in smaller if accepts(base | {name: each})), size), None, step)
    if accepts({name: allowed.nearest(1) for name, allowed in ranges.items()}):
        return ranges
    return {name: replace(allowed, min=base[name]) for name, allowed in ranges.items()}  # they bound each other


def _made(workload: Workload, slots: Sequence[Slot], seed: int) -> dict[str, Any]:
    seed_torch(seed)
    leaves = Form(tuple(workload.make(seed))).leaves
    return {slot.name: leaves[slot.place] for slot in slots if slot.key is not None}


@functools.lru_cache(maxsize=1)
def _latest(make: Callable[[int], Mapping[str, Any]], seed: int) -> Mapping[str, Any]:
    return make(seed)


@dataclass(frozen=True)
class _WithWorkloads(Inputs):
    makers: Mapping[int, Callable[[int], Mapping[str, Any]]] = field(default_factory=dict)  # by form; given a seed
    keeps_strides: bool = False
    _strides: dict[tuple[str, tuple[int, ...] | None], tuple[int, ...]] = field(default_factory=dict)  # as last built

    def geometry(self, arg: Argument) -> Geometry:
        strides = self._strides.get((arg.name, arg.shape)) if arg.layout == Layout.CONTIGUOUS else None
        return Geometry(arg.shape or (), strides) if strides else super().geometry(arg)

    def _made_by(self, make: Callable[[int], Mapping[str, Any]]) -> Inputs:
        return Inputs(self.signature, self.choices, build=lambda sizes, choices, dtype, seed: _latest(make, seed))

    def values(
        self, case: Case, device: str = "cpu", dry: bool = False, kept: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        if (make := self.makers.get(case.form)) is None:
            return super().values(case, device, dry, kept)
        if not dry:
            return self._made_by(make).values(case, device)
        made = without_the_memory(lambda: make(case.seed))
        chosen = {name: values[0] for (form, name), values in self.choices.items() if form == case.form}
        return chosen | {
            name: (untouched_like(x) if x.is_meta else x if self.keeps_strides else x.contiguous())
            if torch.is_tensor(x)
            else x
            for name, x in made.items()
        }

    def realised(self, case: Case) -> Case:
        make = self.makers.get(case.form)
        building = self if make is None else self._made_by(make)
        if self.keeps_strides and building.build:
            for name, x in building._built(case).items():
                if torch.is_tensor(x) and not x.is_contiguous():
                    self._strides[name, tuple(x.shape)] = x.stride()
        return Inputs.realised(building, case)


@dataclass(frozen=True)
class _Measured:
    tensors: Mapping[str, tuple[tuple[int, ...], str]]  # the shape and the dtype
    plain: Mapping[str, Any]  # the arguments that the search chooses or works out
    weight: int  # in elements, as `Signature.weight` counts


def _measured(workload: Workload, slots: Sequence[Slot], reference: Callee) -> _Measured:
    try:
        values = without_the_memory(lambda: _made(workload, slots, 0))
    except UsageError:
        raise
    except Exception as error:
        raise_if_out_of_memory(error)
        raise UsageError(f"making the inputs of the workload {workload.name} raised {summary(error)}") from None
    tensors = {name: (tuple(x.shape), dtype_name(x.dtype)) for name, x in values.items() if torch.is_tensor(x)}
    arguments = [slot for slot in slots if slot.key is not None]
    plain = {slot.name: values[slot.name] for slot in arguments if not isinstance(slot.kind, TensorKind)}
    # A choice of built_by that shares its name with an argument has an underscore after it.
    plain |= {f"{name}_" if name in values else name: value for name, value in workload.options.items()}
    weight = weight_of(functools.partial(reference, arguments), values)
    return _Measured(tensors, plain, max([weight, *(math.prod(shape) for shape, _ in tensors.values())]))


def _fixed(slot: Slot, measured: _Measured, axes: tuple[str, ...]) -> Slot:
    if slot.name in measured.plain:
        return replace(slot, kind=Choice.among((measured.plain[slot.name],)))
    shape, dtype = measured.tensors.get(slot.name, ((), "bool"))
    is_tensor = slot.name in measured.tensors
    kind = Built(tuple(map(str, shape)), dtype, axes, is_tensor=is_tensor, layouts=(Layout.CONTIGUOUS,))
    return replace(slot, kind=kind, given=False)


def _like(signature: Signature, workload: Workload, measured: _Measured) -> Case:
    """The case of the search that is nearest to a workload."""
    if signature.example:
        return signature.resolve(signature.example)
    case = signature.blank().with_sizes(workload.sizes)
    for name, value in measured.plain.items():
        case = case.swapping(Argument(name, shown=Choice.among((value,)).reprs[0]))
    return signature.resolve(case)


def _without_gradients(slot: Slot) -> Slot:
    """These forms have no backward pass."""
    return replace(slot, kind=replace(slot.kind, grad=False)) if hasattr(slot.kind, "grad") else slot  # type: ignore[type-var]


def with_workloads(
    inputs: Inputs, reference: Callee, workloads: Sequence[Workload], memo: Memo, keeps_strides: bool
) -> Inputs:
    """`inputs` has one overload, which describes the workloads and all that lies between them."""
    (searched,) = inputs.signature.overloads
    slots = tuple(map(_without_gradients, searched.slots))
    every = memo.recall("workloads", lambda: [_measured(workload, slots, reference) for workload in workloads])
    by_weight = sorted(zip(workloads, every, strict=True), key=lambda pair: (not pair[1].weight, pair[1].weight))
    signature = replace(inputs.signature, overloads=(replace(searched, slots=slots),))
    if not any(isinstance(slot.kind, TensorKind) and slot.kind.dtype is None for slot in slots):
        own = [dtype for _, dtype in every[0].tensors.values() if dtype in FLOATS]
        signature = replace(signature, dtypes=tuple(own[:1]) or signature.dtypes)

    choices, makers, stated = dict(inputs.choices), {}, []
    for form, (workload, measured) in enumerate(by_weight, start=1):
        fixed = [_fixed(slot, measured, tuple(workload.sizes)) for slot in slots]
        fixed.append(Slot(_LABEL, None, Choice.among((workload.name,))))
        ranges = {name: SizeRange(size, size) for name, size in workload.sizes.items()}
        overload = Overload(tuple(fixed), ranges, searched=False, weight=measured.weight)
        signature = replace(signature, overloads=(*signature.overloads, overload))
        choices |= {(form, name): (value,) for name, value in {**measured.plain, _LABEL: workload.name}.items()}
        makers[form] = functools.partial(_made, workload, slots)
        stated.append(StatedCase(signature.blank(form), _like(signature, workload, measured), workload.timed))
    if signature.example is None:
        signature = replace(signature, example_weight=by_weight[0][1].weight)
    signature = replace(signature, example=stated[0].like, workloads=tuple(stated))
    return _WithWorkloads(signature, choices, inputs.given, inputs.generate, inputs.build, makers, keeps_strides)
