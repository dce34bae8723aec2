"""Finds the products, recurrences and saved values of a tape, however the reference has spelled them."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch

from verify.model.outputs import Output
from verify.oracle.tape.graph import Step, Value, steps_behind
from verify.oracle.tape.kinds import JUMPS, PICKS, TO_WHOLE_NUMBERS, Kind, holds_floats
from verify.oracle.tape.program import Instruction, Program, Role, terms_of
from verify.oracle.tape.recurrences import Recurrences

_ELEMENTWISE = (Kind.MOVE, Kind.CAST, Kind.SCALE, Kind.ADD)
_WINDOWS = ("unfold", "im2col")
_FEW_TERMS = 2  # whose roundings the allowance for one addition covers
_FARTHEST_BACK = 8  # steps


def _moves(step: Step) -> bool:
    """It leaves each value's size as it is, or changes it by a power of two."""
    if step.kind is Kind.SCALE and len(step.inputs) == 1 and isinstance(scale := step.args[1], int | float):
        return abs(math.frexp(scale)[0]) == 0.5
    return step.kind in (Kind.MOVE, Kind.CAST) and step.name not in JUMPS and step.name not in PICKS


def _is_half(dtype: torch.dtype | None) -> bool:
    return dtype is not None and dtype.is_floating_point and dtype.itemsize == 2


def _is_outer(first: Value, second: Value) -> bool:
    """Each has an axis of size 1, for the other's own."""
    rank = max(len(first.shape), len(second.shape))
    ours, theirs = ([a for a in range(-rank, 0) if a < -len(x.shape) or x.shape[a] == 1] for x in (first, second))
    return bool(ours and theirs) and len({*ours, *theirs}) > 1 and min(len(first.shape), len(second.shape)) > 0


class _Analysis:
    def __init__(self, outputs: Mapping[Output, Value], upstream: Collection[Value], half: torch.dtype | None) -> None:
        self.steps, self.half = steps_behind(outputs.values()), half
        self.readers: dict[Step | None, list[Step]] = defaultdict(list)
        for step in self.steps:
            for value in step.inputs:
                self.readers[value.step].append(step)
        self.narrow = self._after(lambda value: value.dtype.is_floating_point and value.dtype.itemsize < 4)
        self.backward = self._after(lambda value: value in upstream) if upstream else set()
        self.summed = self._before(lambda step: step.kind is Kind.SUM, _moves)
        self.products = {step for step in self.steps if self._is_product(step)}
        self.multiplied = self._before(self.products.__contains__, lambda step: _moves(step) or step.kind is Kind.SCALE)
        self.scaled = self._before(
            lambda step: step.kind in (Kind.SCALE, Kind.FUNCTION, Kind.PRODUCT) and not _moves(step),
            lambda step: _moves(step) or step.kind in (Kind.ADD, Kind.SUM),
        )
        self.unfinished = self._before(lambda step: not _moves(step), _moves)
        self.unsummed = self._before(
            lambda step: not _moves(step) and step.kind is not Kind.ADD, lambda step: True
        )  # anything but a term of a result
        wide = {value.step for value in outputs.values() if not _is_half(value.dtype)}
        self.seen_in_full = wide | self._before(lambda step: step in wide and _moves(step), _moves)
        self.whole: set[Step | None] = set()
        for step in self.steps:
            if self._is_whole(step):
                self.whole.add(step)
        self.windows: set[Step | None] = set()  # they overlap, and are perhaps multiplied by weights
        for step in self.steps:
            passes = _moves(step) or (step.kind is Kind.SCALE and step in self.products)
            if step.name in _WINDOWS or (passes and any(value.step in self.windows for value in step.inputs)):
                self.windows.add(step)
        self.recurrences = Recurrences(self.steps, _moves)

    def _after(self, is_source: Callable[[Value], bool]) -> set[Step | None]:
        """The steps that depend on such a value."""
        found: set[Step | None] = set()
        for step in self.steps:
            if any(value.step in found or is_source(value) for value in step.inputs):
                found.add(step)
        return found

    def _before(self, is_end: Callable[[Step], bool], passes: Callable[[Step], bool]) -> set[Step | None]:
        """The steps whose results reach such an end, through steps that pass them on."""
        found: set[Step | None] = set()
        for step in reversed(self.steps):
            if is_end(step) or (step in found and passes(step)):
                found.update(value.step for value in step.inputs)
        return found - {None}

    def _is_product(self, step: Step) -> bool:
        if step.name != "mul" or len(step.inputs) != 2:
            return step.kind is Kind.PRODUCT
        first, second = step.inputs
        is_a_square = first is second or (first.step is not None and first.step is second.step)
        are_floats = all(value.dtype.is_floating_point for value in step.inputs)
        return are_floats and not is_a_square and (step in self.summed or _is_outer(first, second))

    def _is_whole(self, step: Step) -> bool:
        if step.name in TO_WHOLE_NUMBERS:
            return step.kind is Kind.MOVE
        if (
            step.kind not in _ELEMENTWISE
            or step.name in ("div", "linspace")
            or not (step.inputs or step.name == "arange")
        ):
            return False
        numbers = all(arg.is_integer() for arg in step.args if isinstance(arg, float))
        return numbers and all(value.step in self.whole or not holds_floats(value.dtype) for value in step.inputs)

    def _rounds_to(self, step: Step) -> torch.dtype | None:
        """Inside one op a kernel keeps sums and differences in float32."""
        if step.kind is Kind.MOVE or (step not in self.unfinished and step not in self.seen_in_full):
            return None
        if _is_half(step.dtype):
            return step.dtype
        if step.dtype.is_complex and step in self.backward:
            return self.half
        may_round = step.kind in (Kind.SCALE, Kind.PRODUCT) or step.name == "exp"
        return step.inside if _is_half(step.inside) and may_round else None

    def _factors(self, step: Step, is_anew: bool) -> tuple[int, ...]:
        """A factor that fits the half type as it is, is rounded only if a kernel may have scaled it first."""
        if step not in self.narrow and all(value.dtype.itemsize > 2 for value in step.inputs):
            return ()
        is_thin = step.kind is Kind.SCALE and step.inputs[0].shape == step.inputs[1].shape
        is_scaled = is_anew or (step in self.scaled and not is_thin)
        return tuple(
            place
            for place, value in enumerate(step.inputs)
            if is_scaled
            or (value.is_computed and value.step not in self.whole)
            or (value.dtype.itemsize > 2 and value.step not in self.narrow and value.step not in self.whole)
        )

    def _stored(self, step: Step) -> tuple[int, ...]:
        """A backward pass may read what the forward pass saved in the half type, and add up terms that are in it.

        Statistics, which are smaller than what they scale, stay in float32.
        """
        if step not in self.backward or step.kind is Kind.MOVE:
            return ()
        is_a_last_sum = step.kind is Kind.ADD and step not in self.unsummed
        return tuple(
            place
            for place, value in enumerate(step.inputs)
            if value.step in self.narrow
            and value.is_computed
            and value.dtype.is_floating_point
            and value.shape == step.shapes[0]
            and (value.step not in self.backward or (is_a_last_sum and value.step and value.step.kind is not Kind.ADD))
        )

    def role(self, step: Step, is_anew: bool = False) -> Role:
        role = Role(is_product=step in self.products, is_final=step not in self.unfinished, is_anew=is_anew)
        if step.kind is Kind.MOVE or not holds_floats(step.dtype):
            return role
        role.rounds_to = self._rounds_to(step)
        role.is_over_windows = self._is_contraction(step) and any(x.step in self.windows for x in step.inputs)
        if step in self.whole:
            role.has_zero_point = step.kind is Kind.ADD and step in self.multiplied
            role.is_whole = not role.has_zero_point
            role.terms = self._terms_after(step) if role.has_zero_point else 1
        if step.kind is Kind.ADD and len(step.inputs) == 2:
            behind = enumerate(map(self._contraction_behind, reversed(step.inputs)))
            role.starts = tuple((place, each) for place, each in behind if each and terms_of(each) > _FEW_TERMS)
        if self.half:
            role.factors, role.stored = self._factors(step, is_anew) if role.is_product else (), self._stored(step)
        role.scan = None if step in self.summed else self.recurrences.decay_of(step)
        if self.half and (place := self.recurrences.term_of(step, step in self.backward)) is not None:
            role.factors = (place,)  # in chunks, tensor cores multiply each term by its decay
        if step in self.backward and step in self.summed and role.is_product:
            role.rounds_times = self.recurrences.terms_in_a_decays_gradient(step)
        return role

    def _is_contraction(self, step: Step) -> bool:
        return step.kind is Kind.PRODUCT or (step.kind is Kind.SUM and step.inputs[0].step in self.products)

    def _contraction_behind(self, value: Value) -> Step | None:
        step = value.step
        while step and len(step.inputs) == 1 and (_moves(step) or step.kind is Kind.SCALE):
            step = step.inputs[0].step
        return step if step and self._is_contraction(step) else None

    def _terms_after(self, step: Step, left: int = _FARTHEST_BACK) -> int:
        if self._is_contraction(step):
            return terms_of(step)
        leads = (x for x in self.readers[step] if x in self.multiplied or x in self.products or x.kind is Kind.SUM)
        return max((self._terms_after(each, left - 1) for each in leads if left), default=1)

    def has_a_shared_product(self, value: Value, is_shared: bool = False, left: int = _FARTHEST_BACK) -> bool:
        """Whether it is a product, perhaps scaled, that something else reads too."""
        if (step := value.step) is None or not left:
            return False
        is_shared |= len(self.readers[step]) > 1
        if self._is_contraction(step):
            return is_shared
        passes = _moves(step) or step.kind is Kind.SCALE
        return passes and any(self.has_a_shared_product(each, is_shared, left - 1) for each in step.inputs)

    def anew(self, value: Value, into: list[Instruction], behind: Any = None, left: int = _FARTHEST_BACK) -> Value:
        """The same value, from steps of its own. They go back to a product, or to the argument of a function."""
        if (step := value.step) is None or not value.is_computed or not holds_floats(value.dtype):
            return value
        if self._is_contraction(step) and behind is None:
            left, behind = int(step.kind is Kind.SUM), Kind.SUM
        elif step.kind is Kind.FUNCTION:
            left, behind = min(left - 1, 2), Kind.FUNCTION
        elif _moves(step) or step.kind is Kind.SCALE or (step.kind is Kind.ADD and behind is Kind.FUNCTION):
            left = 0 if step.kind is Kind.ADD else left - 1
        else:
            return value
        copy = step.on([self.anew(each, into, behind, left) if left > 0 else each for each in step.inputs])
        into.append(Instruction(copy, copy.inputs, self.role(step, is_anew=True)))
        return copy.result(value.place)


def normal_form(outputs: Mapping[Output, Value], upstream: Collection[Value], half: torch.dtype | None) -> Program:
    """For a lowered tape. `upstream` are the gradients that were handed back, and `half` the half type of the call.

    A product of a product may be taken in the other order, as flash attention takes the row sums of its backward pass
    from its result. It then shares no error with other readers of the inner product, which is so computed anew for it.
    """
    analysis, instructions = _Analysis(outputs, upstream, half), list[Instruction]()
    for step in analysis.steps:
        inputs = step.inputs
        is_a_summed_product = step.kind is Kind.SCALE and step in analysis.products and step in analysis.summed
        if is_anew := is_a_summed_product and any(map(analysis.has_a_shared_product, inputs)):
            inputs = [analysis.anew(value, instructions) for value in inputs]
        instructions.append(Instruction(step, inputs, analysis.role(step, is_anew)))
    return Program(outputs, instructions)
