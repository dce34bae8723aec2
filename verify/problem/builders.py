"""Inputs that `verify.built_by` describes: the function is called at a few sizes, to see what it returns."""

import functools
import inspect
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from verify.errors import UsageError
from verify.inputs.building import Inputs
from verify.inputs.containers import Place
from verify.inputs.describe import argument_names, describe, plain_values
from verify.inputs.forms import Form
from verify.inputs.kinds.base import NoSuchInput
from verify.inputs.kinds.built import Builder, Built
from verify.inputs.kinds.choice import Choice
from verify.inputs.ranges import SizeRange
from verify.inputs.shapes import evaluate
from verify.inputs.signature import Slot
from verify.model.dtypes import FLOATS, dtype_name
from verify.model.options import Options
from verify.model.remarks import Reason, remark
from verify.modes.exceptions import summary
from verify.oracle.chance import seed_torch
from verify.problem.modules import SharedState

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class _Maker:
    builder: Builder
    ranges: Mapping[str, SizeRange]
    options: Mapping[str, tuple[Any, ...]]

    @property
    def takes_the_dtype(self) -> bool:
        return "dtype" in inspect.signature(self.builder.make).parameters and "dtype" not in self.builder.parameters

    def __call__(self, sizes: Sizes, choices: Sequence[int], dtype: str, seed: int) -> Form:
        chosen = {name: values[choice] for (name, values), choice in zip(self.options.items(), choices, strict=True)}
        states = random.getstate(), np.random.get_state()
        for reseed in (seed_torch, random.seed, np.random.seed):
            reseed(seed % 2**32)
        try:
            made = self.builder.make(
                **sizes, **chosen, **({"dtype": getattr(torch, dtype)} if self.takes_the_dtype else {})
            )
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
        return (
            Form((), made)
            if isinstance(made, dict)
            else Form(tuple(made) if isinstance(made, tuple | list) else (made,))
        )

    def samples(self, dtype: str) -> Iterator[tuple[Sizes, Form]]:
        """At small sizes that all differ, and with each of them larger in turn."""
        base = {
            name: allowed.nearest(allowed.min + 2 + 2 * at) for at, (name, allowed) in enumerate(self.ranges.items())
        }
        larger = [base | {name: allowed.nearest(2 * base[name] + 3)} for name, allowed in self.ranges.items()]
        least = {name: allowed.nearest(1) for name, allowed in self.ranges.items()}
        errors = []
        for sizes in (base, *larger, least):
            try:
                yield sizes, self(sizes, [0] * len(self.options), dtype, 0)
            except Exception as error:
                errors.append(f"{summary(error)} at {sizes}")
        if len(errors) == len(larger) + 2:
            raise UsageError(f"the function of built_by raised {errors[0]}")


def _fitted(seen: Sequence[tuple[Sizes, int]]) -> tuple[str, bool]:
    """An expression for an axis, and whether it gave the size each time. If none does, one of about that size."""
    (first, size), names = seen[0], list(seen[0][0])
    terms = ["*".join(each) for count in (1, 2, 3) for each in itertools.combinations(names, count)]
    scaled = {term: max(size // max(evaluate(term, first), 1), 1) for term in terms}
    candidates = [str(size)] + [
        f"{times}*{term}{size - times * evaluate(term, first):+}" for term in terms for times in (scaled[term], 1)
    ]
    errors = {each: sum(abs(evaluate(each, sizes) - real) for sizes, real in seen) for each in candidates}
    best = min(errors, key=errors.__getitem__)
    return best, errors[best] == 0


def _kind(values: Sequence[tuple[Sizes, Any]], varying: torch.dtype | None, all_take_gradients: bool) -> Built:
    parameters, first = tuple(values[0][0]), values[0][1]
    if not isinstance(first, torch.Tensor):
        return Built((), "bool", parameters, is_tensor=False)
    alike = [(sizes, x) for sizes, x in values if getattr(x, "ndim", None) == first.ndim]
    fits = [_fitted([(sizes, x.shape[dim]) for sizes, x in alike]) for dim in range(first.ndim)]
    dtype, grad = None if first.dtype == varying else dtype_name(first.dtype), all_take_gradients or first.requires_grad
    return Built(tuple(axis for axis, _ in fits), dtype, parameters, grad, is_exact=all(exact for _, exact in fits))


def from_builder(
    builder: Builder, written: Form, functions: Sequence[Callable[..., Any]], state: SharedState, options: Options
) -> Inputs:
    ranges = {name: allowed for name, allowed in builder.parameters.items() if isinstance(allowed, SizeRange)}
    plain = {name: plain_values(name, value) for name, value in builder.parameters.items() if name not in ranges}
    maker = _Maker(builder, ranges, plain)
    samples = list(maker.samples((options.dtypes or FLOATS)[0]))
    first, leaves = samples[0][1], [(sizes, form.leaves) for sizes, form in samples]
    if any(each.keys() != first.leaves.keys() for _, each in leaves):
        raise UsageError("the function of built_by must return as many arguments each time, in the same containers")
    tensors = [x for x in first.leaves.values() if isinstance(x, torch.Tensor)]
    own = next((x.dtype for x in tensors if dtype_name(x.dtype) in FLOATS), None)
    # With a dtype of its own choosing the function is left alone, unless others are asked for.
    varying = own if maker.takes_the_dtype or options.dtypes else None
    dtypes = (options.dtypes or FLOATS) if varying else (dtype_name(own or torch.float32),)
    for_all = not any(x.requires_grad for x in tensors)
    kinds = {place: _kind([(sizes, each[place]) for sizes, each in leaves], varying, for_all) for place in first.leaves}
    form = replace(first.with_leaves(kinds), mutates=written.mutates, sizes={**ranges, **written.sizes})
    form = replace(form, kwargs={**form.kwargs, **written.kwargs})
    names = argument_names(form, *functions)
    labels = {name: f"{name}_" if name in names.values() else name for name in plain}
    hidden = [Slot(labels[name], None, Choice.among(values)) for name, values in plain.items()]
    inputs = describe([form], dtypes, functions, [*hidden, *state.slots()], state.values)
    places = [at for at, slot in enumerate(inputs.signature.overloads[0].slots) if slot in hidden]

    @functools.lru_cache(maxsize=2)
    def build(sizes: tuple[tuple[str, int], ...], choices: tuple[int, ...], dtype: str, seed: int) -> dict[str, Any]:
        made: Mapping[Place, Any] = maker(
            {k: v for k, v in sizes if k in ranges}, [choices[at] for at in places], dtype, seed
        ).leaves
        if made.keys() != kinds.keys():
            raise NoSuchInput(remark(Reason.BUILT_OTHERWISE))
        return {names[place]: value for place, value in made.items()}

    choices = {**inputs.choices, **{(0, labels[name]): values for name, values in plain.items()}}
    return replace(inputs, choices=choices, build=build)
