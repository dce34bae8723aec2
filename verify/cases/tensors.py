"""From a case to the values that a kernel is called with."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from verify.cases import values
from verify.cases.case import Argument, Case
from verify.cases.layouts import Geometry, geometry
from verify.cases.regimes import GIVEN
from verify.cases.shapes import evaluate
from verify.cases.signature import Signature, Slot
from verify.cases.specs import Choice, IndexSpec, SizeOf, TensorSpec

# A tensor past this many elements repeats a block of them. The block's length is prime, so no row repeats in step.
_BLOCK = 1_000_003
_REPEATED_FROM = 2**26


class NoSuchInput(Exception):
    """The case asks for what cannot exist, such as an index into an empty axis."""


@dataclass(frozen=True)
class Inputs:
    """A signature, and the objects behind it."""

    signature: Signature
    choices: Mapping[tuple[int, str], tuple[Any, ...]] = field(default_factory=dict)  # by form and argument
    given: Mapping[str, torch.Tensor] = field(default_factory=dict)  # examples and parameters; some only on "meta"

    def slots(self, case: Case) -> tuple[Slot, ...]:
        return self.signature.calls[case.form].slots

    def geometry(self, arg: Argument) -> Geometry:
        assert arg.shape is not None
        example = self.given.get(arg.name)
        if arg.layout == GIVEN and example is not None and example.shape == arg.shape:
            return Geometry(arg.shape, example.stride())
        return geometry(arg.shape, arg.layout)

    def values(self, case: Case, device: str = "cpu") -> dict[str, Any]:
        """Each argument by name. Tensors have the right elements, but not yet their layout."""
        made: dict[str, Any] = {}
        for position, (slot, arg) in enumerate(zip(self.slots(case), case.args, strict=True)):
            if isinstance(slot.spec, Choice):
                made[arg.name] = self.choices[case.form, arg.name][arg.choice]
            elif isinstance(slot.spec, SizeOf):
                made[arg.name] = evaluate(slot.spec.axis, case.sizes)
            elif arg.same_as:
                made[arg.name] = made[arg.same_as]
            else:
                rng = np.random.default_rng([case.seed, position])
                made[arg.name] = as_seen_through(self._tensor(case, slot.spec, arg, rng, device), self.geometry(arg))
        return made

    def _tensor(
        self, case: Case, spec: TensorSpec | IndexSpec, arg: Argument, rng: np.random.Generator, device: str
    ) -> torch.Tensor:
        assert arg.shape is not None
        dtype, count = getattr(torch, arg.dtype), math.prod(arg.shape)
        example = self.given.get(arg.name)
        if arg.regime == GIVEN and example is not None and example.shape == arg.shape and not example.is_meta:
            return example.detach().to(device, dtype, copy=True, memory_format=torch.contiguous_format)
        if count == 0:
            return torch.empty(arg.shape, dtype=dtype, device=device)
        shape = _drawn_shape(arg.shape)
        if isinstance(spec, IndexSpec):
            below = min(evaluate(spec.below, case.sizes), torch.iinfo(dtype).max)
            if below == 0:
                raise NoSuchInput(f"{arg.name} would index an empty axis")
            made = values.indices(rng, shape, arg.regime, below, spec.also).to(dtype)
        elif dtype.is_floating_point:
            made = values.floats(rng, shape, arg.regime, dtype, spec, case.untied)
        else:
            made = values.integers(rng, shape, arg.regime, dtype, spec)
        return _filling(arg.shape, made.to(device))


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
    shape = tuple(like.shape)
    layout = geometry(shape, case.upstream[index % len(case.upstream)])
    if like.numel() == 0:
        return torch.empty_like(like), layout
    rng = np.random.default_rng([case.seed, 1000 + index])
    made = values.floats(rng, _drawn_shape(shape), case.upstream_regime, like.dtype, TensorSpec(()))
    return as_seen_through(_filling(shape, made.to(like.device)), layout), layout
