"""A factor: something about a case without which its failure goes away."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import ClassVar

from verify.model.case import BATCH_AXES, Case
from verify.model.layouts import OVERLAPPING, Layout
from verify.model.plan import Allowance, Extra, Plan
from verify.model.regimes import NORMAL, Regime, Trait

Sizes = tuple[tuple[str, int], ...]  # some axes of the failing case


class Need(enum.Enum):
    """What a fault needs in order to show. Faults are told apart by this, and not by the details of their factors."""

    STRIDES = enum.auto()
    UPSTREAM_STRIDES = enum.auto()
    ALIGNMENT = enum.auto()
    ALIASING = enum.auto()
    PAST_32_BITS = enum.auto()
    DTYPE = enum.auto()
    OPTION = enum.auto()
    GRAD_MODE = enum.auto()
    FINITE_VALUES = enum.auto()
    MASKS = enum.auto()
    NON_FINITE_VALUES = enum.auto()
    UNREAD_VALUES = enum.auto()
    LENGTHS = enum.auto()
    EMPTY_SEGMENT = enum.auto()
    EXTRA_INDICES = enum.auto()
    TIES = enum.auto()
    TF32 = enum.auto()
    EMPTY = enum.auto()
    SMALL = enum.auto()
    TAIL = enum.auto()
    ONE_BLOCK = enum.auto()
    LARGE = enum.auto()
    RANK = enum.auto()
    UNEQUAL_AXES = enum.auto()
    INITIAL_WEIGHTS = enum.auto()
    OTHER_WEIGHTS = enum.auto()
    SIDE_STREAM = enum.auto()
    GRAPH = enum.auto()
    REPEATED_CALLS = enum.auto()


VALUE_NEEDS = frozenset({Need.FINITE_VALUES, Need.MASKS, Need.NON_FINITE_VALUES, Need.TIES})
SIZE_NEEDS = frozenset({Need.SMALL, Need.TAIL, Need.ONE_BLOCK, Need.LARGE, Need.RANK, Need.UNEQUAL_AXES})
_NEED_OF_TRAIT = {
    Trait.MASKED: Need.MASKS,
    Trait.NON_FINITE: Need.NON_FINITE_VALUES,
    Trait.EXTRAS: Need.EXTRA_INDICES,
    Trait.UNREAD: Need.UNREAD_VALUES,
    Trait.LENGTHS: Need.LENGTHS,
    Trait.EMPTY_SEGMENTS: Need.EMPTY_SEGMENT,
}


def need_of(regime: Regime) -> Need:
    return _NEED_OF_TRAIT.get(regime.trait, Need.FINITE_VALUES)


class Factor:
    NEED: ClassVar[Need]

    @property
    def need(self) -> Need:
        return self.NEED

    @property
    def identity(self) -> Hashable:
        return self.need

    def cure(self, case: Case) -> Case:
        """Take the factor out of any case. What still fails afterwards is another fault."""
        return case

    def cure_plan(self, plan: Plan) -> Plan:
        return plan


def _contiguous_instead_of(layout: Layout, case: Case) -> Case:
    return case.with_args(lambda arg: arg.layout == layout, layout=Layout.CONTIGUOUS)


@dataclass(frozen=True)
class Strides(Factor):
    NEED = Need.STRIDES
    argument: str
    layout: Layout | None = None  # set if a kernel refuses this layout, and takes others

    def cure(self, case: Case) -> Case:
        return _contiguous_instead_of(self.layout, case) if self.layout else case.with_tensors(layout=Layout.CONTIGUOUS)


@dataclass(frozen=True)
class FarOffsets(Factor):
    NEED = Need.PAST_32_BITS
    argument: str

    def cure(self, case: Case) -> Case:
        return _contiguous_instead_of(Layout.FAR, case)


@dataclass(frozen=True)
class Unaligned(Factor):
    NEED = Need.ALIGNMENT
    argument: str

    def cure(self, case: Case) -> Case:
        return _contiguous_instead_of(Layout.OFFSET, case)


@dataclass(frozen=True)
class UpstreamStrides(Factor):
    far: bool = False

    @property
    def need(self) -> Need:
        return Need.PAST_32_BITS if self.far else Need.UPSTREAM_STRIDES

    def cure(self, case: Case) -> Case:
        return case.with_plain_upstream()


@dataclass(frozen=True)
class Aliased(Factor):
    NEED = Need.ALIASING
    first: str
    second: str

    def cure(self, case: Case) -> Case:
        return case.with_tensors(same_as="")


@dataclass(frozen=True)
class Dtypes(Factor):
    NEED = Need.DTYPE
    failing: tuple[str, ...]
    passing: tuple[str, ...]

    def cure(self, case: Case) -> Case:
        if case.dtype in self.passing:
            return case
        return replace(case, dtype=self.passing[case.seed % len(self.passing)])


@dataclass(frozen=True)
class Option(Factor):
    NEED = Need.OPTION
    argument: str
    failing: str  # values go by their repr
    passing: tuple[str, ...]

    @property
    def identity(self) -> Hashable:
        return self.need, self.argument

    def cure(self, case: Case) -> Case:
        instead = self.passing[case.seed % len(self.passing)]
        return case.with_args(lambda arg: arg.name == self.argument and arg.shown not in self.passing, shown=instead)


@dataclass(frozen=True)
class NoGrad(Factor):
    NEED = Need.GRAD_MODE

    def cure(self, case: Case) -> Case:
        return replace(case, no_grad=False)


@dataclass(frozen=True)
class RequiresGrad(Factor):
    NEED = Need.GRAD_MODE
    arguments: tuple[str, ...]  # those that require a gradient
    passes_with_all: bool  # or else with none

    def cure(self, case: Case) -> Case:
        return case.with_tensors(grad=self.passes_with_all)


@dataclass(frozen=True)
class Values(Factor):
    regime: Regime
    passing: Regime
    argument: str = ""  # empty if it takes all of them together

    @property
    def need(self) -> Need:
        return need_of(self.regime)

    def cure(self, case: Case) -> Case:
        return case.with_args(lambda a: a.shape is not None and need_of(a.regime) is self.need, regime=self.passing)

    def cure_plan(self, plan: Plan) -> Plan:
        return plan.adding(Allowance.FINITE_WHERE_UNREAD) if self.need is Need.UNREAD_VALUES else plan


@dataclass(frozen=True)
class Ties(Factor):
    NEED = Need.TIES
    argument: str

    def cure(self, case: Case) -> Case:
        # An axis of stride 0 holds equal values, whatever is drawn.
        return replace(case.with_args(lambda arg: arg.layout in OVERLAPPING, layout=Layout.CONTIGUOUS), untied=True)


@dataclass(frozen=True)
class UpstreamValues(Factor):
    NEED = Need.FINITE_VALUES
    regime: Regime

    def cure(self, case: Case) -> Case:
        return replace(case, upstream_regime=NORMAL)


@dataclass(frozen=True)
class RareValues(Factor):
    """Other draws of the same shape pass, and nothing says which values it takes."""

    NEED = Need.FINITE_VALUES


@dataclass(frozen=True)
class Tf32(Factor):
    NEED = Need.TF32

    def cure_plan(self, plan: Plan) -> Plan:
        return plan.adding(Allowance.FORGIVE_TF32)


@dataclass(frozen=True)
class Weights(Factor):
    """Whether each module keeps the parameters that it was built with, or both are handed the same varied ones."""

    initial: bool

    @property
    def need(self) -> Need:
        return Need.INITIAL_WEIGHTS if self.initial else Need.OTHER_WEIGHTS

    def cure_plan(self, plan: Plan) -> Plan:
        return plan.without(Allowance.OWN_WEIGHTS) if self.initial else plan.adding(Allowance.OWN_WEIGHTS)


@dataclass(frozen=True)
class SideStream(Factor):
    NEED = Need.SIDE_STREAM

    def cure_plan(self, plan: Plan) -> Plan:
        return plan.without(Extra.STREAMS)


@dataclass(frozen=True)
class GraphCapture(Factor):
    NEED = Need.GRAPH

    def cure_plan(self, plan: Plan) -> Plan:
        return plan.without(Extra.GRAPH)


@dataclass(frozen=True)
class RepeatedCalls(Factor):
    NEED = Need.REPEATED_CALLS

    def cure_plan(self, plan: Plan) -> Plan:
        return plan.without(Extra.REPEAT)


@dataclass(frozen=True)
class RoomPastTheEnd(Factor):
    """No cause, but the way around a harmless read that a guard page stops."""

    NEED = Need.TAIL

    def cure_plan(self, plan: Plan) -> Plan:
        return plan.adding(Allowance.ROOM_PAST_THE_END)


def _each_size(case: Case, sizes: Sizes, change: Callable[[int], int]) -> Case:
    return case.resized({name: change(case.sizes[name]) for name, _ in sizes if name in case.sizes})


@dataclass(frozen=True)
class Empty(Factor):
    NEED = Need.EMPTY
    axes: tuple[str, ...]

    def cure(self, case: Case) -> Case:
        return _each_size(case, case.axes, lambda size: size or 2)


@dataclass(frozen=True)
class BelowBlock(Factor):
    NEED = Need.SMALL
    sizes: Sizes
    block: int

    def cure(self, case: Case) -> Case:
        return _each_size(case, self.sizes, lambda size: max(size, self.block))


@dataclass(frozen=True)
class Tail(Factor):
    NEED = Need.TAIL
    sizes: Sizes
    block: int

    def cure(self, case: Case) -> Case:
        return _each_size(case, self.sizes, lambda size: max(size // self.block, 1) * self.block)


@dataclass(frozen=True)
class NoPowerOfTwo(Factor):
    NEED = Need.TAIL
    sizes: Sizes
    passing: tuple[int, ...]
    least: int

    def cure(self, case: Case) -> Case:
        return _each_size(case, self.sizes, lambda size: max(self.least, 1 << size.bit_length() >> 1))


@dataclass(frozen=True)
class NotOneBlock(Factor):
    """The padding lanes are wrong below one block, and the second block above it."""

    NEED = Need.ONE_BLOCK
    sizes: Sizes
    block: int

    def cure(self, case: Case) -> Case:
        return _each_size(case, self.sizes, lambda _: self.block)


@dataclass(frozen=True)
class DtypeAndTail(Factor):
    """One test in a wrapper can ask for several things at once, such as half precision and multiples of 16."""

    NEED = Need.TAIL
    passing: str
    block: int

    def cure(self, case: Case) -> Case:
        return replace(Tail(case.axes, self.block).cure(case), dtype=self.passing)


@dataclass(frozen=True)
class Threshold(Factor):
    NEED = Need.LARGE
    axis: str
    size: int
    passing: int

    def cure(self, case: Case) -> Case:
        return _each_size(case, ((self.axis, self.size),), lambda size: min(size, self.passing))


@dataclass(frozen=True)
class ManyElements(Factor):
    """The case is too large to vary."""

    count: int

    @property
    def need(self) -> Need:
        return Need.PAST_32_BITS if self.count >= 2**31 else Need.LARGE


@dataclass(frozen=True)
class StatedSizes(Factor):
    """It shows at the stated sizes, which are too large to vary, and at none of the smaller ones that were tried."""

    NEED = Need.LARGE


@dataclass(frozen=True)
class BuiltShapes(Factor):
    """The shapes that a user's function has drawn, where its parameters do not say what they are."""

    failing: tuple[tuple[str, tuple[int, ...]], ...]
    passing: tuple[tuple[str, tuple[int, ...]], ...]
    passes_when_larger: bool

    @property
    def need(self) -> Need:
        return Need.TAIL if self.passes_when_larger else Need.LARGE


def leading_axes(case: Case) -> int:
    return sum(name in BATCH_AXES for name in case.sizes)


def with_leading_axes(case: Case, count: int) -> Case:
    named = {name: size for name, size in case.axes if name not in BATCH_AXES}
    return case.with_sizes({name: case.sizes.get(name, 2) for name in BATCH_AXES[:count]} | named)


@dataclass(frozen=True)
class Rank(Factor):
    NEED = Need.RANK
    failing: int  # leading axes
    passing: tuple[int, ...]

    def cure(self, case: Case) -> Case:
        return case if leading_axes(case) in self.passing else with_leading_axes(case, self.passing[-1])


@dataclass(frozen=True)
class UnequalAxes(Factor):
    NEED = Need.UNEQUAL_AXES

    def cure(self, case: Case) -> Case:
        return case.with_sizes(dict.fromkeys(case.sizes, min(case.longest_axis, 67)))
