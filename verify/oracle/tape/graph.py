"""What a tape is made of: values, which never change, and the steps that make them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from verify.oracle.tape.kinds import Kind, holds_floats, kind_of
from verify.torch_private import Op, name_of

Shape = tuple[int, ...]
_EXACT = (Kind.MOVE, Kind.TEST, Kind.BITS)
_ELEMENTWISE = (*_EXACT, Kind.CAST, Kind.SCALE, Kind.ADD, Kind.FUNCTION)
_numbers = itertools.count()


class Decision(NamedTuple):
    """A pick among elements or a test of floats, by its turn among its like. Another trace gives it the same name."""

    is_pick: bool
    turn: int


class Value:
    __slots__ = ("dtype", "held", "is_computed", "place", "shape", "step", "varies")

    def __init__(self, shape: Shape, dtype: torch.dtype, step: Step | None = None, place: int = 0) -> None:
        self.shape, self.dtype, self.step, self.place = shape, dtype, step, place
        self.held: torch.Tensor | None = None  # of a leaf. None if the trace has lost sight of it
        self.varies: bool = step is not None and step.varies  # with the inputs
        self.is_computed: bool = step is not None and step.is_computed  # one implementation may differ from another

    @property
    def is_mixed(self) -> bool:
        return self.step is not None and self.step.is_mixed

    @property
    def numel(self) -> int:
        return math.prod(self.shape)


def leaf(tensor: torch.Tensor) -> Value:
    value = Value(tuple(tensor.shape), tensor.dtype)
    value.held = tensor
    return value


def replaced(args: Iterable[Any], sort: type, change: Callable[[Any], Any]) -> list[Any]:
    """With each argument of this sort changed, in lists too."""
    return [
        change(arg) if isinstance(arg, sort) else replaced(arg, sort, change) if type(arg) in (list, tuple) else arg
        for arg in args
    ]


class Step:
    __slots__ = (
        *("op", "name", "kind", "args", "kwargs", "inputs", "shapes", "dtypes", "dtype", "number", "decision"),
        *("varies", "is_computed", "is_mixed", "inside", "_rest"),
    )

    def __init__(
        self,
        op: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        shapes: Sequence[Shape],
        dtypes: Sequence[torch.dtype],
        decision: Decision | None = None,
        inside: torch.dtype | None = None,
    ) -> None:
        """`op` is one of torch's, or a function that moves values. `inside` is the dtype of the op that it spells."""
        self.op, self.args, self.kwargs, self.shapes, self.dtypes = op, tuple(args), kwargs, shapes, dtypes
        self.number, self.decision, self.inside = next(_numbers), decision, inside
        self.inputs: list[Value] = []
        replaced((*args, *kwargs.values()) if kwargs else args, Value, self.inputs.append)
        count = len(self.inputs)
        self._rest = (
            self.args[count:] if list(self.args[:count]) == self.inputs else None
        )  # where the inputs come first
        self.name, self.kind = op.__name__, Kind.MOVE
        if isinstance(op, Op):
            self.name = name_of(op)
            self.kind = kind_of(op, self.args, kwargs, [value.dtype for value in self.inputs], list(dtypes))
        self.varies, self.is_computed = False, self.kind not in _EXACT or (decision is not None and decision.is_pick)
        # It comes of sums.
        self.is_mixed: bool = self.kind not in _ELEMENTWISE and torch.Tag.pointwise not in getattr(op, "tags", ())
        for value in self.inputs:
            self.varies |= value.varies
            self.is_computed |= value.is_computed
            self.is_mixed |= value.is_mixed
        self.dtype = dtypes[0] if len(dtypes) == 1 else next(filter(holds_floats, dtypes), dtypes[0])  # of its floats

    def result(self, place: int = 0) -> Value:
        return Value(self.shapes[place], self.dtypes[place], self, place)

    def bound(self, operands: Iterable[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Its arguments, with these in the places of its inputs."""
        if self._rest is not None:
            return [*operands, *self._rest], self.kwargs
        each = iter(operands)

        def take(_: Value) -> Any:
            return next(each)

        args = replaced(self.args, Value, take)
        if not self.kwargs:
            return args, {}
        return args, dict(zip(self.kwargs, replaced(self.kwargs.values(), Value, take), strict=True))

    def on(self, inputs: Iterable[Value], inside: torch.dtype | None = None) -> Step:
        """The same step, on other values."""
        return Step(self.op, *self.bound(inputs), self.shapes, self.dtypes, self.decision, inside or self.inside)


def emit(op: Callable[..., Any], args: Sequence[Any], shape: Shape, dtype: torch.dtype, **kwargs: Any) -> Value:
    return Step(op, args, kwargs, [shape], [dtype]).result()


def cast(value: Value, dtype: torch.dtype) -> Value:
    if value.dtype == dtype:
        return value
    return Step(torch.ops.aten._to_copy.default, [value], {"dtype": dtype}, [value.shape], [dtype]).result()


def steps_behind(values: Iterable[Value]) -> list[Step]:
    """Those that it takes to make the values, in an order in which they can run."""
    found: set[Step] = set()
    waiting = list(values)
    while waiting:
        if (step := waiting.pop().step) is not None and step not in found:
            found.add(step)
            waiting += step.inputs
    return sorted(found, key=lambda step: step.number)


def tensors_in(result: Any) -> list[torch.Tensor]:
    """What an op returned, in the order of a step's results."""
    if isinstance(result, torch.Tensor):
        return [result]
    return [tensor for part in result for tensor in tensors_in(part)] if isinstance(result, tuple | list) else []


def results_of(args: Sequence[Any], result: Any) -> list[torch.Tensor]:
    """Some backends also return gradients that the op's last argument has not asked for."""
    if isinstance(result, torch.Tensor):
        return [result]
    wanted = args[-1] if args and isinstance(args[-1], list) and isinstance(result, tuple) else []
    if wanted and all(type(each) is bool for each in wanted) and len(wanted) == len(result):
        result = [part for part, is_wanted in zip(result, wanted, strict=True) if is_wanted]
    return tensors_in(result)
