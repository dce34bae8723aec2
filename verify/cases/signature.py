"""A signature: every way to call a kernel, as plain data that a process without torch can search."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from verify.cases import regimes
from verify.cases.case import Argument, Case
from verify.cases.dtypes import FLOATS, INTEGERS
from verify.cases.layouts import OVERLAPPING
from verify.cases.shapes import BATCH, BATCH_AXES, evaluate, names_in, shape_of
from verify.cases.specs import LAYOUTS, Choice, IndexSpec, SizeOf, SizeRange, TensorSpec

Spec = TensorSpec | IndexSpec | Choice | SizeOf


@dataclass(frozen=True)
class Slot:
    name: str
    key: int | str | None  # a position, a keyword, or None for a module's parameter or buffer
    spec: Spec  # a Choice holds reprs here; the values stay in the worker
    mutable: bool = False
    given: bool = False  # its values are never drawn: a parameter, or an example such as sorted offsets

    @property
    def expressions(self) -> tuple[str, ...]:
        if isinstance(self.spec, IndexSpec):
            return (*self.spec.axes, self.spec.below)
        if isinstance(self.spec, SizeOf):
            return (self.spec.axis,)
        return self.spec.axes if isinstance(self.spec, TensorSpec) else ()

    @property
    def layouts(self) -> tuple[str, ...]:
        if not isinstance(self.spec, TensorSpec | IndexSpec):
            return ("contiguous",)
        return tuple(name for name in self.spec.layouts if not (self.mutable and name in OVERLAPPING)) or LAYOUTS[:1]

    def regimes(self, dtype: str) -> tuple[str, ...]:
        if self.given:
            return (regimes.GIVEN,)
        if isinstance(self.spec, IndexSpec):
            return tuple(name for name in regimes.INDEX if self.spec.also or "extras" not in name)
        if not isinstance(self.spec, TensorSpec):
            return ("normal",)
        if (self.spec.dtype or dtype) not in FLOATS:
            return regimes.INTEGER
        bounded = self.spec.low is not None or self.spec.high is not None
        return (*regimes.FINITE, *(() if bounded else regimes.NON_FINITE), *regimes.FUZZ_ONLY)


@dataclass(frozen=True)
class Call:
    """One form of a signature."""

    slots: tuple[Slot, ...]
    ranges: Mapping[str, SizeRange] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for slot in self.slots for axis in slot.expressions for name in names_in(axis)))

    @property
    def batched(self) -> bool:
        return any(BATCH in slot.expressions for slot in self.slots)

    def range_of(self, name: str) -> SizeRange:
        return self.ranges.get(BATCH if name in BATCH_AXES else name, SizeRange())


@dataclass(frozen=True)
class Signature:
    calls: tuple[Call, ...]
    dtypes: tuple[str, ...]
    example: Case | None = None  # the shapes, dtypes and strides that the user gave
    inferred: str = ""  # how to write what was inferred from them
    example_weight: int = 0  # in elements: the largest tensor that the reference makes of them, or its arithmetic

    def blank(self, form: int = 0) -> Case:
        """The plainest case of a form, at its least sizes."""
        args = tuple(Argument(slot.name) for slot in self.calls[form].slots)
        return self.resolve(Case(form, self.dtypes[0], (), args))

    def fits(self, case: Case) -> bool:
        """Whether a stored case was made for inputs like these."""
        return (
            case.form < len(self.calls)
            and case.dtype in FLOATS + INTEGERS
            and [arg.name for arg in case.args] == [slot.name for slot in self.calls[case.form].slots]
            and all(self.fits(earlier) for earlier in case.after)
        )

    def resolve(self, case: Case) -> Case:
        """The nearest case that the signature allows, with its shapes worked out. Every edit of a case ends here."""
        call, wanted = self.calls[case.form], case.sizes
        batch = [wanted[name] for name in BATCH_AXES if name in wanted and call.batched]
        wanted = {**dict(zip(BATCH_AXES, batch, strict=False)), **{name: wanted.get(name, 1) for name in call.names}}
        sizes = {name: call.range_of(name).nearest(size) for name, size in wanted.items()}
        stated = [(arg.name, arg.shape) for arg in self.example.args] if self.example else []
        args: dict[str, Argument] = {}
        for slot, arg in zip(call.slots, case.args, strict=True):
            arg = _resolve_argument(slot, arg, case.dtype, sizes)
            if arg.shape is not None and not slot.given and (arg.name, arg.shape) not in stated:
                # An example's own strides and values exist only at its own shape.
                arg = replace(arg, layout=slot.layouts[0]) if arg.layout == regimes.GIVEN else arg
                arg = replace(arg, regime="normal") if arg.regime == regimes.GIVEN else arg
            twin = next((other for other in call.slots if other.name == arg.same_as and other.name in args), None)
            if twin and twin.spec == slot.spec and not (twin.mutable or slot.mutable or slot.given):
                arg = replace(args[twin.name], name=arg.name, same_as=args[twin.name].same_as or twin.name)
            else:
                arg = replace(arg, same_as="")
            args[arg.name] = arg
        case = replace(case, axes=tuple(sizes.items()), args=tuple(args.values()))
        differentiated = any(arg.grad for arg in case.args)
        if not differentiated or case.no_grad:
            case = replace(case, upstream=("contiguous",), upstream_regime="normal")
        return replace(case, no_grad=case.no_grad and differentiated)

    def work(self, case: Case) -> int:
        """A bound on the steps of a call: every axis crossed with every other, as in a matrix product."""
        return max(math.prod(max(size, 1) for _, size in case.axes), case.elements)

    def capped(self, case: Case, elements: int, keep: str = "") -> Case:
        """Halve the longest axes until the case is within `elements`. The axis `keep` is halved last."""
        case = self.resolve(case)
        call = self.calls[case.form]
        # A module's layer meets all its weights at each place along the free axes.
        weights = sum(math.prod(arg.shape or ()) for arg, s in zip(case.args, call.slots, strict=True) if s.key is None)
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
            halved = {name: call.range_of(name).nearest(size // 2 or size) for name, size in case.axes}
            shrinkable = [name for name, size in case.axes if halved[name] < size]
            if not shrinkable:
                break
            name = max(shrinkable, key=lambda name: (name != keep, case.sizes[name]))
            case = self.resolve(case.with_sizes({**case.sizes, name: halved[name]}))
        return case


def _resolve_argument(slot: Slot, arg: Argument, dtype: str, sizes: Mapping[str, int]) -> Argument:
    spec = slot.spec
    if isinstance(spec, SizeOf):
        return Argument(slot.name, shown=str(evaluate(spec.axis, sizes)))
    if isinstance(spec, Choice):
        # By repr first: a stored case keeps its value when the list of choices changes.
        index = arg.choice % len(spec.values)
        if arg.shown in spec.values and spec.values[index] != arg.shown:
            index = spec.values.index(arg.shown)
        return Argument(slot.name, choice=index, shown=spec.values[index])
    allowed = slot.regimes(dtype)
    dtype = spec.dtype or dtype
    regime = "ends" if arg.regime == "sparse" and isinstance(spec, IndexSpec) else arg.regime
    return Argument(
        slot.name,
        shape_of(spec.axes, sizes),
        dtype,
        arg.layout if arg.layout in (*slot.layouts, regimes.GIVEN) else slot.layouts[0],
        regime if regime in (*allowed, regimes.GIVEN) else allowed[0],
        arg.grad and isinstance(spec, TensorSpec) and spec.grad and dtype in FLOATS and not slot.mutable,
        arg.same_as,
    )
