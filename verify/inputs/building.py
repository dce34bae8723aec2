"""From a case to the values that a kernel is called with."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from verify.inputs.coordinates import generator_of
from verify.inputs.infer.probing import sample_of
from verify.inputs.kinds.base import Drawing, PlainKind, TensorKind
from verify.inputs.kinds.built import Built
from verify.inputs.kinds.floats import draw_floats
from verify.inputs.layouts import geometry, has_a_far_stride
from verify.inputs.signature import Signature, Slot
from verify.inputs.signs import with_either_sign
from verify.model.case import Argument, Case
from verify.model.dtypes import dtype_name
from verify.model.layouts import Geometry, Layout
from verify.model.plan import REAL_UP_TO
from verify.model.regimes import FRESH, GIVEN, SIGNED
from verify.modes.memory.placement import untouched_like

# A tensor past this many elements repeats a block of them. The block's length is prime, so no row repeats in step.
_BLOCK = 1_000_003
_REPEATED_FROM = 2**26
_GENERATED_ON_THE_CPU = 2**23  # elements
_SAMPLED = 2**16


@dataclass(frozen=True)
class Inputs:
    """A signature, and the objects behind it."""

    signature: Signature
    choices: Mapping[tuple[int, str], tuple[Any, ...]] = field(default_factory=dict)  # by form and argument
    given: Mapping[str, torch.Tensor] = field(default_factory=dict)  # examples and parameters; some only on "meta"
    generate: Callable[[int, str], Mapping[str, Any]] | None = None  # new examples, given a seed and a device
    build: Callable[..., Mapping[str, Any]] | None = None  # for `built_by`: given sizes, choices, a dtype and a seed
    cast: frozenset[str] = field(default=frozenset(), kw_only=True)  # whole numbers, handed over in the tested dtype

    def slots(self, case: Case) -> tuple[Slot, ...]:
        return self.signature.slots(case)

    def geometry(self, arg: Argument) -> Geometry:
        assert arg.shape is not None
        example = self.given.get(arg.name)
        if arg.layout == Layout.GIVEN and example is not None and example.shape == arg.shape:
            return Geometry(arg.shape, example.stride())
        return geometry(arg.shape, arg.layout)

    def values(
        self, case: Case, device: str = "cpu", dry: bool = False, kept: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Each argument by name. Tensors have the right elements, but not yet their layout.

        With `dry`, large tensors have their layout and no elements. `kept` is for a refill: those values stay, and
        the rest is made on the device, as no other machine has to make it again.
        """
        made = dict(kept or {})
        is_on_the_device = kept is not None or case.elements > _GENERATED_ON_THE_CPU
        generated = {} if dry else self._generated(case, device, device if is_on_the_device else "cpu")
        inputs = [x for x in enumerate(zip(self.slots(case), case.args, strict=True)) if x[1][1].name not in made]
        for position, (slot, arg) in sorted(inputs, key=lambda each: bool(each[1][0].kind.source)):
            if isinstance(slot.kind, PlainKind):
                made[arg.name] = slot.kind.build(arg, case.sizes, self.choices.get((case.form, arg.name), ()), made)
            elif isinstance(slot.kind, Built):
                value = self._built(case)[arg.name]
                if isinstance(value, torch.Tensor):
                    dtype = getattr(torch, case.dtype) if slot.kind.dtype is None else value.dtype
                    value = value.detach().to(device, dtype, copy=True, memory_format=torch.contiguous_format)
                made[arg.name] = value
            elif arg.same_as:
                made[arg.name] = made[arg.same_as]
            elif dry and math.prod(arg.shape or ()) > REAL_UP_TO:
                layout, dtype = self.geometry(arg), getattr(torch, case.dtype if arg.name in self.cast else arg.dtype)
                made[arg.name] = untouched_like(
                    torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device="meta")
                )
            else:
                assert isinstance(slot.kind, TensorKind)
                drawing = Drawing(case, arg, _drawn_shape(arg.shape or ()), generator_of(case, position), made)
                elements = generated[arg.name] if arg.name in generated else self._tensor(slot.kind, drawing, device)
                if arg.regime == SIGNED:
                    elements = with_either_sign(elements, case.seed + position)
                made[arg.name] = as_seen_through(elements, self.geometry(arg))
        return made | {name: made[name].to(getattr(torch, case.dtype)) for name in self.cast & made.keys()}

    def _built(self, case: Case) -> Mapping[str, Any]:
        assert self.build is not None
        return self.build(case.axes, tuple(arg.choice for arg in case.args), case.dtype, case.seed)

    def realised(self, case: Case) -> Case:
        """With the shapes and dtypes that the user's function really gives, in place of the estimates."""
        for slot, arg in zip(self.slots(case), case.args, strict=True):
            if isinstance(slot.kind, Built):
                value = self._built(case)[arg.name]
                if isinstance(value, torch.Tensor):
                    dtype = dtype_name(value.dtype) if slot.kind.dtype else case.dtype
                    case = case.with_arg(arg.name, shape=tuple(value.shape), dtype=dtype)
                else:
                    case = case.swapping(Argument(arg.name))
        return case

    def _generated(self, case: Case, device: str, made_on: str) -> dict[str, torch.Tensor]:
        """What the user's own generator gives, which is only at its own shapes."""
        fresh = [arg for arg in case.tensors if arg.regime in (FRESH, SIGNED)]
        if self.generate is None or not fresh or any(arg.shape != self.given[arg.name].shape for arg in case.tensors):
            return {}
        made = self.generate(case.seed, made_on)
        return {
            arg.name: made[arg.name].detach().to(device, getattr(torch, arg.dtype)).contiguous()
            for arg in fresh
            if getattr(made.get(arg.name), "shape", None) == arg.shape
        }

    def _tensor(self, kind: TensorKind, drawing: Drawing, device: str) -> torch.Tensor:
        arg = drawing.arg
        shape, dtype, example = arg.shape or (), getattr(torch, arg.dtype), self.given.get(arg.name)
        if (
            arg.regime == GIVEN
            and example is not None
            and example.shape == shape
            and not example.is_meta
            and not kind.source
        ):
            return example.detach().to(device, dtype, copy=True, memory_format=torch.contiguous_format)
        if 0 in shape:
            return torch.empty(shape, dtype=dtype, device=device)
        sample = _sorted_sample(example) if arg.regime in (FRESH, SIGNED) and example is not None else None
        elements = kind.draw(drawing) if sample is None else kind.draw_like(drawing, sample)
        drawn = torch.from_numpy(elements).to(dtype).reshape(drawing.shape)
        return kind.finish(_filling(shape, drawn.to(device)))


def _sorted_sample(example: torch.Tensor) -> NDArray[Any] | None:
    flat = sample_of(example).detach().flatten()
    if flat.is_meta or not len(flat):
        return None
    some = flat[:: len(flat) // _SAMPLED | 1].cpu()
    return np.sort((some.double() if some.is_floating_point() else some).numpy())


def _drawn_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (_BLOCK,) if math.prod(shape) > _REPEATED_FROM else shape


def _filling(shape: tuple[int, ...], drawn: torch.Tensor) -> torch.Tensor:
    count = math.prod(shape)
    return drawn if drawn.shape == shape else drawn.repeat(count // _BLOCK + 1)[:count].view(shape)


def distinct(tensor: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    """The part of `tensor` that is left when each axis of stride 0 is cut to its first element."""
    return tensor[tuple(slice(None) if stride else slice(1) for stride in strides)] if strides else tensor


def as_seen_through(tensor: torch.Tensor, layout: Geometry) -> torch.Tensor:
    """The elements that a view with these strides can hold: equal along every axis of stride 0."""
    return distinct(tensor, layout.strides).expand(layout.shape).contiguous() if 0 in layout.strides else tensor


def upstream_gradient(case: Case, index: int, like: torch.Tensor) -> tuple[torch.Tensor, Geometry]:
    """The gradient handed back for output `index`, and the layout to hand it back in."""
    shape, named = tuple(like.shape), case.upstream[index % len(case.upstream)]
    layout = geometry(shape, Layout.CONTIGUOUS if case.sequential and has_a_far_stride(shape, named) else named)
    if like.numel() == 0:
        return torch.empty_like(like), layout
    rng = generator_of(case, 1000 + index)
    drawn = draw_floats(rng, _drawn_shape(shape), case.upstream_regime, dtype_name(like.dtype))
    elements = torch.from_numpy(drawn).to(like.dtype).reshape(_drawn_shape(shape)).to(like.device)
    return as_seen_through(_filling(shape, elements), layout), layout
