"""Writes down each op of a plain run of the reference, forward and backward."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from verify.oracle import selection
from verify.oracle.open_results import writes_twice
from verify.oracle.quiet import without_collecting
from verify.oracle.tape.graph import Decision, Step, Value, cast, emit, leaf, replaced, results_of, tensors_in
from verify.oracle.tape.kinds import Kind, holds_floats
from verify.oracle.tape.storage import Storages, reshaped
from verify.torch_private import (
    Op,
    OpMode,
    active_modes,
    arguments_by_name,
    functional_variant,
    is_torch_own,
    name_of,
    out_keywords,
    parameter_names,
    returns_a_tensor,
    spelling_of_a_primitive,
    without_modes,
    written_by,
)

_aten = torch.ops.aten
_MOST_REMEMBERED = 2**24  # elements of a decision
_UNCHANGED = frozenset({"clone", "detach", "alias", "lift_fresh", "lift_fresh_copy"})
_FILLS = (
    dict.fromkeys(("zeros", "zeros_like", "new_zeros", "zero_"), 0)
    | dict.fromkeys(("ones", "ones_like", "new_ones"), 1)
    | dict.fromkeys(("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"), math.nan)
)
_FILL_ARGUMENTS = {"full": 1, "full_like": 1, "new_full": 2, "fill_": 1}
# They give a tensor other memory or another shape, which the next read will meet.
_REBINDING = frozenset({"resize_", "resize_as_", "set_", "as_strided", "_reshape_alias", "_cudnn_rnn_flatten_weight"})
_PLAIN = frozenset(
    {"add", "sub", "mul", "div", "neg", "exp", "sum", "mm", "bmm"}
    | {"view", "_unsafe_view", "unsqueeze", "squeeze", "permute", "transpose", "t", "expand", "select", "slice"}
)
_STATISTICS = ("running_mean", "running_var")  # batch norms write them in training, and no schema says so
_EXITS = ("numpy", "tolist", "__dlpack__")


class Draw(NamedTuple):
    """One call of a random op. The tape holds what it drew as a leaf."""

    name: str
    operands: list[Value]
    drawn: Value


def _is_random(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    named = arguments_by_name(op, args, kwargs)
    return bool(named.get("dropout_p", named.get("dropout", True))) and named.get("train") is not False


@functools.cache
def _is_plain(op: Op) -> bool:
    """It gives one tensor, and it neither writes, draws nor decides."""
    return op.namespace == "aten" and name_of(op) in _PLAIN and functional_variant(op) is op and returns_a_tensor(op)


def _keeps_the_order(tensor: torch.Tensor, view: torch.Tensor) -> bool:
    """Whether a view is a mere reshape. An einsum makes a dozen in a row, which are then one step."""
    ours, theirs = ([each for each in zip(x.shape, x.stride(), strict=True) if each[0] != 1] for x in (tensor, view))
    return (ours, tensor.storage_offset(), tensor.dtype) == (theirs, view.storage_offset(), view.dtype)


def _filled(like: torch.Tensor, number: Any) -> Value:
    if number != number and not holds_floats(like.dtype):
        number = 0
    return leaf(
        torch.full((), number, dtype=like.dtype, device="cpu" if like.is_meta else like.device).expand(like.shape)
    )


def _pinned(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any], list[Any]]:
    """The arguments that give the same results in any dtype and on every replay, and those that were written unsaid."""
    if "norm" not in name_of(op):
        return args, kwargs, []
    named, unsaid = arguments_by_name(op, args, kwargs), []
    if "eps" in named and named["eps"] is None:
        named["eps"] = torch.finfo(torch.promote_types(args[0].dtype, torch.float32)).eps
    elif _STATISTICS[0] in named and named.get("training", named.get("train", "cudnn" in name_of(op))):
        unsaid = [named[name] for name in _STATISTICS if named[name] is not None and "backward" not in name_of(op)]
        named |= dict.fromkeys(_STATISTICS)
    else:
        return args, kwargs, []
    positional = [named.pop(name) for name in parameter_names(op) if name not in kwargs]
    return tuple(positional), named, unsaid


class Tape(OpMode):
    def __init__(self, imposed: Mapping[Decision, torch.Tensor] | None = None) -> None:
        """`imposed` are decisions to make in place of the reference's own."""
        super().__init__()
        self.imposed = imposed or {}
        self.is_blind = False  # floats have been computed where no op shows it, as in numpy
        self.ran_a_kernel = False  # which must be handed no wider dtype than its own
        self.took_numbers = False  # single floats have gone to Python, and are constants from there on
        self.is_open = False  # torch does not say what the result is
        self.draws: list[Draw] = []
        self.follows_its_draws = False  # perhaps: since it drew, a value has gone to Python or decided a shape
        self.upstream: list[Value] = []  # the gradients that were handed back
        self._has_computed = False
        self.steering: dict[Decision, torch.Tensor] = {}  # how those fell that shapes or Python's own code follow
        self._storages, self._turns = Storages(), Counter[bool]()
        self._decided: dict[Decision, torch.Tensor] = {}
        self._followed_back: set[Step] = set()

    @property
    def has_picked(self) -> bool:
        return self._turns[True] > 0

    def value_of(self, tensor: torch.Tensor) -> Value:
        if tensor.layout != torch.strided or tensor.is_nested:
            return Value(tuple(tensor.shape), tensor.dtype)
        return self._storages.read(tensor)

    def given(self, tensor: torch.Tensor) -> torch.Tensor:
        """Marks an input. Those that come after the forward pass are upstream gradients."""
        with without_modes():
            (value := self.value_of(tensor)).varies = True
        if self._has_computed:
            self.upstream.append(value)
        return tensor

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Also hears of tensors that leave torch with no op."""

        def heard(method: Callable[..., Any]) -> Callable[..., Any]:
            def call(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
                with without_modes():
                    self._left_torch(self.value_of(tensor))
                return method(tensor, *args, **kwargs)

            return call

        own = {name: vars(torch.Tensor).get(name) for name in _EXITS}
        for name in _EXITS:
            setattr(torch.Tensor, name, heard(getattr(torch.Tensor, name)))
        try:
            with without_collecting(), self:
                yield
        finally:
            for name, method in own.items():
                setattr(torch.Tensor, name, method) if method else delattr(torch.Tensor, name)

    def unseen_call(self) -> None:
        self.is_blind = True

    def _left_torch(self, value: Value) -> None:
        self.follows_its_draws |= bool(self.draws)
        if not holds_floats(value.dtype):
            self._steers(value)
        elif value.varies:
            self.took_numbers = True
            self.is_blind |= value.is_computed or value.numel > 1

    def _steers(self, value: Value) -> None:
        self.follows_its_draws |= bool(self.draws)
        waiting = [value]
        while waiting:
            step = waiting.pop().step
            if step is None or not step.is_computed or step in self._followed_back:
                continue
            self._followed_back.add(step)
            if step.decision in self._decided:
                self.steering[step.decision] = self._decided[step.decision]
            else:
                waiting += step.inputs

    def _next_decision(self, is_pick: bool) -> Decision:
        self._turns[is_pick] += 1
        return Decision(is_pick, self._turns[is_pick])

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _is_plain(op) and not kwargs:
            return self._plainly(op, args)
        if not is_torch_own(op):
            return self.look_inside(op, args, kwargs)
        if spelled := spelling_of_a_primitive(op):
            with self:
                return spelled(*args, **kwargs)
        name, written = name_of(op), written_by(op, args, kwargs)
        if name in _REBINDING or torch.Tag.inplace_view in op.tags:
            if name.startswith("resize"):
                for tensor in written:
                    self._storages.before_writing(tensor)
            return op(*args, **kwargs)
        kept_args, kept_kwargs, unsaid = _pinned(op, args, kwargs)
        outs = out_keywords(op) if written else ()
        operands = replaced(kept_args, torch.Tensor, self.value_of)
        named = {
            key: replaced([x], torch.Tensor, self.value_of)[0] for key, x in kept_kwargs.items() if key not in outs
        }
        updated = self._updated_statistics(op, args, kwargs) if unsaid else []
        for tensor in (*written, *unsaid):
            if tensor.layout == torch.strided:
                self._storages.before_writing(tensor)
        result = op(*args, **kwargs)
        decision = self._next_decision(is_pick=True) if selection.is_a_pick(op, args) else None
        if decision is not None and decision in self.imposed:
            result = selection.pick_of(op, args, kwargs, result).instead(self.imposed[decision], result)
        self.is_open = self.is_open or writes_twice(op, args, kwargs)
        made = written or results_of(args, result)
        if written and any(all(each is not x for x in written) for each in tensors_in(result)):
            self.is_blind = True  # it gives new tensors as well, which would pass for constants
        if any(tensor.layout != torch.strided or tensor.is_nested for tensor in made):
            self.is_blind = True
            return result
        if _is_random(op, args, kwargs):
            values = self._drawn(name, operands, made)
        else:
            values = self._values(op, operands, named, made, decision)
        if decision and made[-1].numel() <= _MOST_REMEMBERED:
            self._decided[decision] = made[-1].clone()
        for tensor, value in zip(made, values, strict=True):
            (self._storages.write if written else self._storages.made)(tensor, value)
        for tensor, value in zip(unsaid, updated, strict=True):
            self._storages.write(tensor, value)
        return result

    def _updated_statistics(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Value]:
        """What a batch norm is about to leave in its running mean and variance."""
        named = arguments_by_name(op, args, kwargs)
        x, share = args[0].detach(), named["momentum" if "momentum" in named else "exponential_average_factor"]
        axes = [axis for axis in range(x.ndim) if axis != 1]
        with self:
            of_the_batch = zip(_STATISTICS, (x.mean(axes), x.var(axes)), strict=True)
            held = [(named[name].detach(), new) for name, new in of_the_batch if named[name] is not None]
            updated = [(1 - share) * old + share * new.to(old.dtype) for old, new in held]
        return list(map(self.value_of, updated))

    def _plainly(self, op: Op, args: tuple[Any, ...]) -> Any:
        """Most ops of a long loop take this path."""
        operands, result = replaced(args, torch.Tensor, self.value_of), op(*args)
        if result.layout != torch.strided:
            self.is_blind = True
        elif op.is_view and _keeps_the_order(args[0], result):
            self._storages.made(result, reshaped(operands[0], tuple(result.shape)))
        else:
            self._has_computed = True
            self._storages.made(result, emit(op, operands, tuple(result.shape), result.dtype))
        return result

    def _drawn(self, name: str, operands: list[Any], made: list[torch.Tensor]) -> list[Value]:
        values = [leaf(tensor.clone()) for tensor in made[name == "native_dropout" :]]
        self.draws.append(Draw(name, [each for each in operands if isinstance(each, Value)], values[0]))
        if name != "native_dropout":
            return values
        (x, chance, *_), mask = operands, values[0]
        kept = emit(_aten.mul.Tensor, [x, mask], x.shape, x.dtype)
        return [emit(_aten.mul.Tensor, [kept, 1 / (1 - chance) if chance < 1 else 0], x.shape, x.dtype), mask]

    def _values(
        self, op: Op, args: list[Any], kwargs: dict[str, Any], made: list[torch.Tensor], decision: Decision | None
    ) -> list[Value]:
        name = name_of(op)
        if name in _UNCHANGED:
            return [args[0]]
        if name in _FILLS or (name in _FILL_ARGUMENTS and not isinstance(args[_FILL_ARGUMENTS[name]], Value)):
            return [_filled(made[0], _FILLS[name] if name in _FILLS else args[_FILL_ARGUMENTS[name]])]
        if name in ("copy_", "fill_", "_to_copy"):
            return [self._copied(args[name != "_to_copy"], made[0])]
        if name == "slice_backward":  # in this form it can be taken in slices
            op, args = _aten.slice_scatter.default, [_filled(made[0], 0), args[0], *args[2:]]
        shapes, dtypes = [tuple(tensor.shape) for tensor in made], [tensor.dtype for tensor in made]
        if (functional := functional_variant(op)) is None:
            return [Value(*each) for each in zip(shapes, dtypes, strict=True)]
        if not made:  # its answer is a number or a bool
            replaced(args, Value, self._left_torch if name == "_local_scalar_dense" else self._steers)
            return []
        step = Step(functional, args, kwargs, shapes, dtypes, decision)
        self._has_computed = True
        if torch.Tag.dynamic_output_shape in op.tags:
            for value in step.inputs:
                if value.dtype == torch.bool or name != "index":
                    self._steers(value)
        self._note_a_test(step, made[0])
        return [step.result(place) for place in range(len(made))]

    def _copied(self, value: Value, into: torch.Tensor) -> Value:
        if value.dtype != into.dtype:
            value = cast(value, into.dtype)
        if value.shape != into.shape:
            shape = tuple(into.shape)
            value = emit(broadcast, [value, shape], shape, value.dtype)
        if value.step is not None and value.step.name == "_to_copy" and value.step.decision is None:
            self._note_a_test(value.step, into)
        return value

    def _note_a_test(self, step: Step, result: torch.Tensor) -> None:
        is_whole = result.dtype == torch.bool or not result.is_floating_point()
        if step.kind is Kind.TEST and step.is_computed and is_whole and result.numel() <= _MOST_REMEMBERED:
            step.decision = self._next_decision(is_pick=False)
            if (imposed := self.imposed.get(step.decision)) is not None and imposed.shape == result.shape:
                result.copy_(imposed)
            self._decided[step.decision] = result.clone()


def broadcast(tensor: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """As `copy_` does, which also drops leading axes of size 1."""
    return tensor.reshape(tensor.shape[max(tensor.ndim - len(shape), 0) :]).expand(shape)


@contextlib.contextmanager
def running_a_kernel() -> Iterator[None]:
    """Around a call of a kernel that serves as a reference. No tape follows it."""
    for mode in active_modes():
        if isinstance(mode, Tape):
            mode.is_blind = mode.ran_a_kernel = True
    with without_modes():
        yield
