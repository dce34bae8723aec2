"""A case: what the inputs of one call are."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from verify.model.layouts import Layout
from verify.model.regimes import NORMAL, Regime

# The axes that `...` stands for. A case holds a size for the first 0 to 3 of them (more when fuzzing).
BATCH_AXES = tuple(f"...{index}" for index in range(6))


@dataclass(frozen=True)
class Argument:
    name: str
    shape: tuple[int, ...] | None = None  # None for anything but a tensor
    dtype: str = ""
    layout: Layout = Layout.CONTIGUOUS
    regime: Regime = NORMAL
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
    upstream: tuple[Layout, ...] = (Layout.CONTIGUOUS,)  # the layouts of the outputs' gradients, in turn
    upstream_regime: Regime = NORMAL
    no_grad: bool = False  # call under torch.no_grad, whatever requires a gradient
    untied: bool = False  # nudge the values so that none is zero or equal to another
    after: tuple[Case, ...] = ()  # calls made first, in the same process
    sequential: bool = False  # saved in format 1 or 2, whose values were drawn in a row and not by coordinate
    is_far: bool = field(default=False, compare=False)  # beyond the stated sizes, as the signature has worked out

    @property
    def sizes(self) -> dict[str, int]:
        return dict(self.axes)

    @property
    def longest_axis(self) -> int:
        return max(self.sizes.values(), default=0)

    @property
    def tensors(self) -> list[Argument]:
        return [arg for arg in self.args if arg.shape is not None]

    @property
    def layouts(self) -> set[Layout]:
        """Those of the tensors and of the upstream gradients."""
        return {*self.upstream, *(arg.layout for arg in self.tensors)}

    @property
    def has_plain_upstream(self) -> bool:
        return self.upstream == (Layout.CONTIGUOUS,)

    @property
    def elements(self) -> int:
        """The size of the largest tensor."""
        return max((math.prod(arg.shape or ()) for arg in self.tensors), default=0)

    @property
    def wants_gradients(self) -> bool:
        return any(arg.grad for arg in self.args)

    def argument(self, name: str) -> Argument:
        return next(arg for arg in self.args if arg.name == name)

    def with_args(self, chosen: Callable[[Argument], bool], **changes: Any) -> Case:
        return replace(self, args=tuple(replace(arg, **changes) if chosen(arg) else arg for arg in self.args))

    def with_arg(self, name: str, **changes: Any) -> Case:
        return self.with_args(lambda arg: arg.name == name, **changes)

    def swapping(self, new: Argument) -> Case:
        """With `new` in place of the argument of its name."""
        return replace(self, args=tuple(new if arg.name == new.name else arg for arg in self.args))

    def with_tensors(self, **changes: Any) -> Case:
        return self.with_args(lambda arg: arg.shape is not None, **changes)

    def with_sizes(self, sizes: Mapping[str, int]) -> Case:
        """The shapes follow once a signature has resolved the result."""
        return replace(self, axes=tuple(sizes.items()))

    def resized(self, changes: Mapping[str, int]) -> Case:
        """As `with_sizes`, but the axes that `changes` leaves out stay as they are."""
        return self.with_sizes({**self.sizes, **changes})

    def with_plain_upstream(self) -> Case:
        return replace(self, upstream=(Layout.CONTIGUOUS,))

    def reseeded(self, by: int) -> Case:
        """The same recipe, with other values."""
        return replace(self, seed=self.seed + by)
