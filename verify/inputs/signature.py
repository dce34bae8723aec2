"""A signature: every way to call a kernel, as plain data that a process without torch can search."""

import bisect
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from verify.inputs.containers import Place, Step, suffix_of
from verify.inputs.kinds.base import Kind, PlainKind, TensorKind, WholeNumbers
from verify.inputs.kinds.built import Built
from verify.inputs.ranges import SizeRange
from verify.inputs.shapes import BATCH, evaluate, names_in
from verify.model.case import BATCH_AXES, Argument, Case
from verify.model.dtypes import DTYPES
from verify.model.factors import Factor
from verify.model.layouts import OVERLAPPING, Layout
from verify.model.plan import Experiment
from verify.model.regimes import FRESH, GIVEN, NORMAL, Regime

ONE_LONG_LOOP = 1025  # the one size past its limit that an axis gets if the reference loops over it
_ALWAYS_ORDINARY, _TIMES_THE_STATED = 8192, 16  # how long an axis may be beside stated inputs
_SMALL_CASE = 2**12  # elements
_LARGEST_CONSTANT = 2**16  # in an expression such as n-1


@dataclass(frozen=True)
class Slot:
    """One input of a call."""

    name: str
    key: int | str | None  # a position, a keyword, or None for a module's parameter or buffer
    kind: Kind
    mutable: bool = False
    overwritten: bool = False  # the kernel may destroy it, and what it leaves there is not compared
    given: bool = False  # its values are never drawn: a parameter, or an example that could not be understood
    path: tuple[Step, ...] = ()  # within the container that is passed as `key`

    @property
    def place(self) -> Place:
        return Place(self.key, self.path)

    def answers_to(self, key: int | str) -> bool:
        """By its position, keyword or name, or by the name of its container."""
        return key in (self.key, self.name, self.name.removesuffix(suffix_of(self.path)))

    @property
    def is_written(self) -> bool:
        return self.mutable or self.overwritten

    @property
    def layouts(self) -> tuple[Layout, ...]:
        allowed = self.kind.layouts if isinstance(self.kind, TensorKind) else ()
        return tuple(each for each in allowed if not (self.is_written and each in OVERLAPPING)) or (Layout.CONTIGUOUS,)

    @property
    def options(self) -> tuple[str, ...]:
        return self.kind.options if isinstance(self.kind, PlainKind) else ()

    def regimes(self, dtype: str) -> tuple[Regime, ...]:
        if self.given:
            return (GIVEN,)
        return self.kind.regimes(self.kind.dtype or dtype) if isinstance(self.kind, TensorKind) else (NORMAL,)

    def resolve(
        self, arg: Argument, dtype: str, sizes: Mapping[str, int], example: Argument | None, at_stated_sizes: bool
    ) -> Argument:
        arg = self.kind.resolve(replace(arg, name=self.name), dtype, sizes)
        if arg.shape is None:
            return arg
        # An example's own strides and values exist only at its own shape.
        as_given = self.given or (example is not None and example.shape == arg.shape)
        is_stale = isinstance(self.kind, WholeNumbers) and not at_stated_sizes  # it speaks of the other tensors' sizes
        layout, regime = arg.layout, arg.regime
        if layout not in self.layouts and not (layout == Layout.GIVEN and as_given):
            layout = self.layouts[0]
        if self.given or (regime == GIVEN and (is_stale or not as_given)) or (regime == FRESH and example is None):
            regime = self.regimes(dtype)[0]
        return replace(arg, layout=layout, regime=regime)

    def can_share_a_tensor_with(self, earlier: "Slot") -> bool:
        return (
            self.kind == earlier.kind
            and not isinstance(self.kind, Built)
            and not (earlier.is_written or self.is_written or self.given)
        )


def _value_at(expression: str, sizes: Mapping[str, int], name: str, size: int) -> int:
    return evaluate(expression, {**sizes, name: size})


@dataclass(frozen=True)
class Overload:
    """One form, with each of its inputs made a slot."""

    slots: tuple[Slot, ...]
    ranges: Mapping[str, SizeRange] = field(default_factory=dict)
    weight: int = field(default=0, kw_only=True)  # of a workload, as `Signature.weight` counts
    searched: bool = True  # False for the stated sizes of a module that was scaled down
    follows: Mapping[str, str] = field(default_factory=dict)  # an axis, and the one that the kernel wants it equal to

    @property
    def names(self) -> list[str]:
        """Those of its axes, in the order in which they are first used."""
        expressions = (axis for slot in self.slots for axis in slot.kind.expressions)
        return list(dict.fromkeys(name for axis in expressions for name in names_in(axis)))

    @property
    def batched(self) -> bool:
        return any(BATCH in slot.kind.expressions for slot in self.slots)

    def range_of(self, name: str) -> SizeRange:
        return self.ranges.get(BATCH if name in BATCH_AXES else name, SizeRange())

    def nearest_sizes(self, wanted: Mapping[str, int]) -> dict[str, int]:
        batch = [wanted[name] for name in BATCH_AXES if name in wanted and self.batched]
        sizes = {**dict(zip(BATCH_AXES, batch, strict=False)), **{name: wanted.get(name, 1) for name in self.names}}
        leaders = {name: self.follows.get(name, name) for name in sizes}
        return {name: self.range_of(leader).nearest(sizes[leader]) for name, leader in leaders.items()}

    def _raised(self, sizes: dict[str, int], expression: str, least: int) -> dict[str, int]:
        """With the first axis in `expression` that can bring it up to `least` just large enough."""
        if evaluate(expression, sizes) < least:
            for name in names_in(expression):
                allowed = self.range_of(name)
                others = {other: sizes[other] or self.range_of(other).nearest(1) for other in names_in(expression)}
                candidates = range(sizes[name], max(least, sizes[name]) + _LARGEST_CONSTANT)
                at = bisect.bisect_left(candidates, least, key=functools.partial(_value_at, expression, others, name))
                sizes = {**sizes, **others, name: allowed.nearest(sizes[name] + at)}
                if evaluate(expression, sizes) >= least:
                    break
        return sizes

    def with_room(self, sizes: dict[str, int], args: Sequence[Argument]) -> dict[str, int]:
        """Distinct indices need as many places to point at, and segments as many elements."""
        for slot, arg in zip(self.slots, args, strict=True):
            for expression, least in slot.kind.room_needed(arg, sizes):
                sizes = self._raised(sizes, expression, least)
        return sizes


@dataclass(frozen=True)
class StatedCase:
    """One of a problem's workloads."""

    case: Case  # in an overload of its own
    like: Case  # the nearest one that the search can vary
    timed: bool = True


@dataclass(frozen=True)
class Signature:
    overloads: tuple[Overload, ...]
    dtypes: tuple[str, ...]
    example: Case | None = None  # the shapes, dtypes and strides that the user gave
    inferred: str = ""  # how to write what was inferred from them
    is_from_calls: bool = False  # as `record` writes them, whose freedoms it has inferred
    example_weight: int = 0  # in elements: the largest tensor that the reference makes of them, or its arithmetic
    full_size: Case | None = None  # the stated inputs, where the example is scaled down from them
    full_size_weight: int = 0
    workloads: tuple[StatedCase, ...] = ()  # the stated inputs, where a problem lists several; the lightest first
    frozen: tuple[str, ...] = ()  # what inference could not vary, as expressions such as "x.shape[1]"
    unasked_gradients: frozenset[str] = frozenset()  # of examples that require none
    looped: Mapping[str, int] = field(default_factory=dict)  # axes that the reference loops over, and how far to go

    @property
    def forms(self) -> int:
        """How many overloads the search varies. They come first."""
        return sum(overload.searched for overload in self.overloads)

    @property
    def is_built(self) -> bool:
        return any(isinstance(slot.kind, Built) for slot in self.overloads[0].slots)

    def with_ranges(self, ranges: Mapping[str, SizeRange], follows: Mapping[str, str] | None = None) -> "Signature":
        first = self.overloads[0]
        first = replace(first, ranges={**first.ranges, **ranges}, follows={**first.follows, **(follows or {})})
        return replace(self, overloads=(first, *self.overloads[1:]))

    @property
    def equal_axes(self) -> list[list[str]]:
        """The groups of axes that the example has at one size. A kernel may count on that."""
        groups: dict[int, list[str]] = {}
        if self.example:
            for name, size in self.example.axes:
                groups.setdefault(size, []).append(name)
        return [names for size, names in groups.items() if size > 1 and len(names) > 1]

    def weight(self, case: Case) -> int:
        """In elements, by what is known of the example."""
        if not self.overloads[case.form].searched:
            return max(case.elements, self.full_size_weight, self.overloads[case.form].weight)
        if self.example is None or not self.example_weight:
            return case.elements
        return max(case.elements, self.example_weight * self.work(case) // max(self.work(self.example), 1))

    @functools.cached_property
    def ordinary_up_to(self) -> dict[str, int]:
        """By axis. With nothing stated there is no limit."""
        if self.example is None:
            return {}
        stated = [self.example, *(each.like for each in self.workloads)]
        # The axes of a module that was scaled down do not say which stated size each stands for.
        least = (
            max((size for arg in self.full_size.tensors for size in arg.shape or ()), default=0)
            if self.full_size
            else 0
        )
        names = [*BATCH_AXES, *(name for overload in self.overloads[: self.forms] for name in overload.names)]
        largest = {name: max(least, *(case.sizes.get(name, 0) for case in stated)) for name in names}
        return {name: max(_ALWAYS_ORDINARY, _TIMES_THE_STATED * size) for name, size in largest.items()}

    def slots(self, case: Case) -> tuple[Slot, ...]:
        return self.overloads[case.form].slots

    def blank(self, form: int = 0) -> Case:
        """The plainest case of a form, at its least sizes."""
        args = tuple(Argument(slot.name) for slot in self.overloads[form].slots)
        return self.resolve(Case(form, self.dtypes[0], (), args))

    def fits(self, case: Case) -> bool:
        """Whether a stored case was made for inputs like these."""
        return (
            case.form < len(self.overloads)
            and case.dtype in DTYPES
            and [arg.name for arg in case.args] == [slot.name for slot in self.slots(case)]
            and all(self.fits(earlier) for earlier in case.after)
        )

    def resolve(self, case: Case) -> Case:
        """The nearest case that the signature allows, with its shapes worked out. Every edit of a case ends here."""
        overload = self.overloads[case.form]
        sizes = overload.with_room(overload.nearest_sizes(case.sizes), case.args)
        slots = {slot.name: slot for slot in self.slots(case)}
        example = self.example if overload.searched else self.full_size
        examples = {arg.name: arg for arg in example.args} if example else {}
        args: dict[str, Argument] = {}
        for slot, wanted in zip(slots.values(), case.args, strict=True):
            arg = slot.resolve(
                wanted, case.dtype, sizes, examples.get(slot.name), example is not None and example.sizes == sizes
            )
            if arg.same_as in args and slot.can_share_a_tensor_with(slots[arg.same_as]):
                twin = args[arg.same_as]
                args[slot.name] = replace(twin, name=slot.name, same_as=twin.same_as or twin.name)
            else:
                args[slot.name] = replace(arg, same_as="")
        is_far = overload.searched and any(size > self.ordinary_up_to.get(name, size) for name, size in sizes.items())
        case = replace(case, axes=tuple(sizes.items()), args=tuple(args.values()), is_far=is_far)
        if not case.wants_gradients or case.no_grad:
            case = replace(case.with_plain_upstream(), upstream_regime=NORMAL)
        return replace(case, no_grad=case.no_grad and case.wants_gradients)

    def cured(self, experiment: Experiment, factors: Iterable[Factor]) -> Experiment:
        """The nearest experiment that has none of these factors."""
        case, plan = experiment.case, experiment.plan
        for factor in factors:
            case, plan = self.resolve(factor.cure(case)), factor.cure_plan(plan)
        # Axes that have grown to a whole block leave less room for the others.
        most = max(experiment.case.elements, _SMALL_CASE)
        if case.elements > 2 * most and case.form == 0:
            grown = {name: size for name, size in case.axes if size > max(experiment.case.sizes.get(name, size), 2)}
            held = self.with_ranges({name: SizeRange(size, size) for name, size in grown.items()})
            case = held.capped(case, most) if grown else case
        return Experiment(case, plan)

    def work(self, case: Case) -> int:
        """A bound on the steps of a call: every axis crossed with every other, as in a matrix product."""
        follows = self.overloads[case.form].follows
        return max(math.prod(max(size, 1) for name, size in case.axes if name not in follows), case.elements)

    def capped(self, case: Case, elements: int, keep: str = "") -> Case:
        """Halve the longest axes until the case is within `elements`. The axis `keep` is halved last."""
        limits = {
            name: most for name, most in self.looped.items() if (name, case.sizes.get(name)) != (keep, ONE_LONG_LOOP)
        }
        case = self.resolve(
            case.resized({name: most for name, most in limits.items() if case.sizes.get(name, 0) > most})
        )
        overload = self.overloads[case.form]
        # A module's layer meets all its weights at each place along the free axes.
        inputs = zip(overload.slots, case.args, strict=True)
        weights = sum(math.prod(arg.shape or ()) for slot, arg in inputs if slot.key is None)
        least = self.blank(case.form)
        room = 64 * math.prod(least.sizes.values())
        places = max(min(2**10 * elements, 2**29) // weights, room) if weights else math.inf
        elements = max(elements, 3 * least.elements)  # fixed axes leave the free ones some room
        # An outer product's result is larger than its inputs, so bound the work as well.
        while (
            case.elements > elements
            or self.work(case) > max(4 * elements, min(32 * elements, 2**21))
            or math.prod(case.sizes.values()) > places
        ):
            halved = {name: overload.range_of(name).nearest(size // 2 or size) for name, size in case.axes}
            halved = {
                name: overload.with_room({**case.sizes, name: half}, case.args)[name] for name, half in halved.items()
            }
            shrinkable = [name for name, size in case.axes if halved[name] < size and name not in overload.follows]
            if not shrinkable:
                break
            name = max(shrinkable, key=lambda name: (name != keep, case.sizes[name]))
            case = self.resolve(case.resized({name: halved[name]}))
        return case
