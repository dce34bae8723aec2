"""Asks a reference which shapes and values it accepts."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from verify.modes.device import current_mode, device_name
from verify.torch_private import Op, OpMode, name_of, tree_leaves, tree_map, version_of, written_by

Shapes = Mapping[str, tuple[int, ...]]
ByName = Callable[[Mapping[str, Any]], Any]  # the reference, given its arguments by name
SAMPLE = "sample"  # on an example that is only a shape: a small tensor with values like its own
_CHEAP = 2**16  # up to this many elements, real tensors are probed before meta ones
_MOST_OPS = 20_000  # a deep network takes a second for each question
_MOST_REMEMBERED = 4096
_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
_AFFORDABLE = 2**24
MATMULS = frozenset({"mm", "bmm", "addmm", "baddbmm"})  # their last two tensors are the factors
_PRODUCTS_AN_ELEMENT = 2**8  # so many multiply-adds cost a CPU about as much as judging one element


def sample_of(example: torch.Tensor) -> torch.Tensor:
    return getattr(example, SAMPLE, example) if example.is_meta else example


class _OnMeta(OpMode):
    """Whatever meets a meta tensor becomes one: a module may hold real ones of its own."""

    ops = 0

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.ops += 1
        leaves = (leaf for arg in args for leaf in (arg if isinstance(arg, list | tuple) else (arg,)))
        is_meta = {leaf.is_meta for leaf in leaves if isinstance(leaf, torch.Tensor)}
        if len(is_meta) > 1:
            args = tree_map(lambda leaf: leaf.to("meta") if isinstance(leaf, torch.Tensor) else leaf, args)
        if name_of(op) == "convolution" and args[6] and args[0].shape[1] != args[1].shape[0]:
            raise RuntimeError("wrong number of channels")  # which the meta device overlooks in a transposed one
        if op.is_view or written_by(op, args, kwargs) or is_meta != {True}:
            return op(*args, **kwargs)
        return _remembered(op, args, kwargs)


def _layout(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_layout, value))
    return (value.shape, value.stride(), value.dtype) if isinstance(value, torch.Tensor) else (type(value), value)


_results: dict[Any, Any] = {}


def _remembered(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Torch works most shapes out in Python, and a loop or a deep network asks for the same ones again and again."""

    def like(tensor: Any) -> Any:
        if not isinstance(tensor, torch.Tensor):
            return tensor
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)

    if (key := (op, _layout(args), _layout(tuple(kwargs.items())))) not in _results:
        if len(_results) >= _MOST_REMEMBERED:
            _results.clear()
        _results[key] = op(*args, **kwargs)
    return like(result) if isinstance(result := _results[key], torch.Tensor) else tree_map(like, result)


class _OneStep(TorchFunctionMode):
    """On the meta device torch unrolls a recurrent layer in Python, though one step shows all its shapes."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _RECURRENT or not isinstance(args[2], list) or not args[0].is_meta:
            return func(*args, **kwargs or {})
        axis = int(args[-1])  # batch_first
        steps, *states = func(args[0].narrow(axis, 0, 1), *args[1:], **kwargs or {})
        return (steps.repeat_interleave(args[0].shape[axis], axis), *states)


@contextlib.contextmanager
def shapes_alone() -> Iterator[_OnMeta]:
    with _OneStep(), _OnMeta() as mode:
        yield mode


@dataclass
class Prober:
    call: ByName
    values: Mapping[str, Any]  # the examples
    device: str
    has_room: bool = False  # no axis that indices point into is shorter than 3, unless the example's is
    ops: int = 0  # on the meta device so far

    def result(self, shapes: Shapes, changes: Mapping[str, Any] | None = None) -> Any:
        """A change to a tensor is a function of its shape. Raises what the reference raises."""
        arguments = dict(self.values)
        as_stated = all(shape == self.values[name].shape for name, shape in shapes.items())
        for name, value in self.values.items():
            change = (changes or {}).get(name)
            if isinstance(value, torch.Tensor):
                arguments[name] = self._stand_in(value, shapes.get(name, tuple(value.shape)), change, as_stated)
            elif change is not None:
                arguments[name] = change
        # Torch only warns of an `out=` of the wrong shape, or of a target that a loss would broadcast.
        # Its fused attention takes keys and values of two lengths, and reads past the shorter.
        with torch.no_grad(), warnings.catch_warnings(action="ignore"), sdpa_kernel(SDPBackend.MATH):
            warnings.filterwarnings("error", ".*(was resized|different to the input size)")
            if self.device != "meta":
                return self.call(arguments)
            with shapes_alone() as mode:
                try:
                    return self.call(arguments)
                finally:
                    self.ops += mode.ops

    def _stand_in(self, example: torch.Tensor, shape: tuple[int, ...], make: Any, as_stated: bool) -> torch.Tensor:
        if self.device == "meta":
            return torch.empty(shape, dtype=example.dtype, device="meta")
        if make is not None:
            return make(shape).to(self.device, example.dtype)
        # Indices are valid only while the tensors that they point into have their own shapes too.
        if shape == example.shape and (as_stated or example.is_floating_point()) and not example.is_meta:
            return example.detach().to(self.device, copy=True).contiguous()
        if not example.is_floating_point():
            # Behind lengths of 0, or a table that is all one page, the other integers would seem not to matter.
            sample = sample_of(example)
            most = int(sample.max()) if self.has_room and sample.numel() and not sample.is_meta else 0
            by_turns = 1 + torch.arange(math.prod(shape), device=self.device).view(shape) % 2
            return by_turns.clamp(max=max(most, 0)).to(example.dtype)
        varied = torch.rand(shape, generator=torch.Generator().manual_seed(math.prod(shape)), device="cpu") / 2 + 0.25
        return varied.to(self.device, example.dtype)

    def tensors_left(self, shapes: Shapes, changes: Mapping[str, Any] | None) -> list[torch.Tensor]:
        """The results, and the arguments that torch's ops have written to."""

        def call(given: Mapping[str, Any]) -> Any:
            tensors = [(value, version_of(value)) for value in given.values() if torch.is_tensor(value)]
            return self.call(given), [value for value, before in tensors if version_of(value) != before]

        return [x for x in tree_leaves(replace(self, call=call).result(shapes, changes)) if torch.is_tensor(x)]

    def accepts(self, shapes: Shapes, changes: Mapping[str, Any] | None = None, without_nan: bool = False) -> bool:
        if self.ops > _MOST_OPS:  # the axes that are left stay as they are
            return False
        try:
            if without_nan:
                return not any(tensor.isnan().any() for tensor in self.tensors_left(shapes, changes))
            self.result(shapes, changes)
        except Exception:
            return False
        return True


def prober_for(call: ByName, values: Mapping[str, Any], shapes: Shapes, real: bool = False) -> Prober | None:
    """On the cheapest device on which the reference runs. With `real`, on one where a bad index raises at once."""
    sizes = [math.prod(shapes.get(name, value.shape)) for name, value in values.items() if torch.is_tensor(value)]
    devices = ["cpu", *([] if real else [device_name()])] if sum(sizes) <= _AFFORDABLE else []
    if not real:
        devices.insert(len(devices) if sum(sizes) <= _CHEAP else 0, "meta")
    probers = (Prober(call, values, device) for device in devices)
    return next((prober for prober in probers if prober.accepts(shapes)), None)


class _Scales(OpMode):
    """Weighs a call: a thin matrix product has small inputs and a vast result, and a convolution vast arithmetic."""

    weight = 0

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result, name = op(*args, **kwargs), name_of(op)
        products = 0
        if name == "convolution":
            products = (args[0] if args[6] else result).numel() * math.prod(args[1].shape[1:])
        elif name in MATMULS:
            products = result.numel() * args[-1].shape[-2]
        sizes = [
            leaf.numel()
            for leaf in ([result] if isinstance(result, torch.Tensor) else tree_leaves(result))
            if isinstance(leaf, torch.Tensor)
        ]
        if current_mode() == "cpu":
            sizes.append(products // _PRODUCTS_AN_ELEMENT)
        self.weight = max([self.weight, *sizes])
        return result


def weight_of(call: ByName, values: Mapping[str, Any]) -> int:
    """What the examples cost the reference, in elements. 0 if they are small, or if it cannot be known."""
    if sum(value.numel() for value in values.values() if torch.is_tensor(value)) <= _CHEAP:
        return 0
    with _Scales() as scales:
        Prober(call, values, "meta").accepts({})
    return scales.weight
