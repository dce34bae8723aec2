"""A case: the recipe for one call, as plain data."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from verify.errors import UsageError


@dataclass(frozen=True)
class Argument:
    name: str
    shape: tuple[int, ...] | None = None  # None for anything but a tensor
    dtype: str = ""
    layout: str = "contiguous"
    regime: str = "normal"
    grad: bool = False
    same_as: str = ""  # the earlier argument whose very tensor is passed again
    choice: int = 0  # which of a plain argument's values
    shown: str = ""  # that value's repr


@dataclass(frozen=True)
class Case:
    form: int
    dtype: str
    axes: tuple[tuple[str, int], ...]
    args: tuple[Argument, ...]
    seed: int = 0
    upstream: tuple[str, ...] = ("contiguous",)  # the layouts of the outputs' gradients, in turn
    upstream_regime: str = "normal"
    no_grad: bool = False  # call under torch.no_grad, whatever requires a gradient
    untied: bool = False  # nudge the values so that none is zero or equal to another
    # Costly checks that only some cases get: "repeat", "stream", "gradcheck", "bias", "configs". And ways to run one:
    # "whole" lifts the emulation budget, "glance" asks only whether it is right, "huge" is too large for the oracle,
    # "tf32" forgives that rounding, "emulated" is replayed on the emulators even where there is a GPU.
    probes: tuple[str, ...] = ()
    after: tuple[Case, ...] = ()  # calls made first, in the same process

    @property
    def sizes(self) -> dict[str, int]:
        return dict(self.axes)

    @property
    def tensors(self) -> list[Argument]:
        return [arg for arg in self.args if arg.shape is not None]

    @property
    def layouts(self) -> set[str]:
        """Those of the tensors and of the upstream gradients."""
        return {*self.upstream, *(arg.layout for arg in self.tensors)}

    @property
    def elements(self) -> int:
        """The size of the largest tensor."""
        return max((math.prod(arg.shape or ()) for arg in self.tensors), default=0)

    @property
    def is_huge_backward(self) -> bool:
        return "huge" in self.probes and any(arg.grad for arg in self.args)

    def with_args(self, chosen: Callable[[Argument], bool], **changes: Any) -> Case:
        return replace(self, args=tuple(replace(arg, **changes) if chosen(arg) else arg for arg in self.args))

    def with_arg(self, name: str, **changes: Any) -> Case:
        return self.with_args(lambda arg: arg.name == name, **changes)

    def with_tensors(self, **changes: Any) -> Case:
        return self.with_args(lambda arg: arg.shape is not None, **changes)

    def with_sizes(self, sizes: Mapping[str, int]) -> Case:
        """The shapes follow once a signature has resolved the result."""
        return replace(self, axes=tuple(sizes.items()))


def case_to_json(case: Case) -> dict[str, Any]:
    data = dataclasses.asdict(case)
    tensor_only, value_only = {"shape", "dtype", "layout", "regime", "grad", "same_as"}, {"choice", "shown"}
    data["args"] = [
        {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in arg.items()
            if key not in (tensor_only if arg["shape"] is None else value_only)
        }
        for arg in data["args"]
    ]
    after = [case_to_json(earlier) for earlier in case.after]
    return {**data, "axes": case.sizes, "upstream": list(case.upstream), "probes": list(case.probes), "after": after}


def _typed(value: Any, kind: type, what: str) -> Any:
    if (isinstance(value, int) and not 0 <= value < 2**63) or type(value) is not kind:
        raise UsageError(f"{what} of a case cannot be {value!r}")
    return value


def _fields(data: Any, template: Any) -> dict[str, Any]:
    """The entries of `data`, each of the type that `template` has for it. Sequences are left to the caller."""
    fields = dict(_typed(data, dict, "a part"))
    for key, value in fields.items():
        if key not in vars(template):
            raise UsageError(f"a case has no field {key!r}")
        if isinstance(vars(template)[key], str | int):
            _typed(value, type(vars(template)[key]), f"the {key}")
    return fields


def _each(values: Any, kind: type, what: str) -> tuple[Any, ...]:
    return tuple(_typed(value, kind, what) for value in _typed(values, list, what))


def case_from_json(data: Any) -> Case:
    fields = _fields(data, Case(0, "", (), ()))
    if missing := [key for key in ("form", "dtype", "axes", "args") if key not in fields]:
        raise UsageError(f"the case lacks its {missing[0]}")
    args = []
    for entry in _each(fields["args"], dict, "an argument"):
        arg = {"name": "", **_fields(entry, Argument(""))}
        shape = _each(arg["shape"], int, "a shape") if "shape" in arg else None
        args.append(Argument(**{**arg, "shape": shape}))
    axes = _typed(fields["axes"], dict, "the axes")
    fields.update(
        args=tuple(args),
        axes=tuple((name, _typed(size, int, "a size")) for name, size in axes.items()),
        upstream=_each(fields.get("upstream", []), str, "a layout") or ("contiguous",),
        probes=_each(fields.get("probes", []), str, "a probe"),
        after=tuple(case_from_json(earlier) for earlier in _each(fields.get("after", []), dict, "an earlier call")),
    )
    return Case(**fields)
