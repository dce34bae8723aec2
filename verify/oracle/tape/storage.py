"""Which value each tensor holds, as a reference makes views of its tensors and writes through them."""

import math
import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from verify.oracle.tape.graph import Shape, Value, emit, leaf

_aten = torch.ops.aten


class _View(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int
    dtype: torch.dtype
    is_conjugate: bool

    @property
    def order(self) -> list[int]:
        """Its axes, the outermost in memory first."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    @property
    def is_dense(self) -> bool:
        span = 1
        for axis in reversed(self.order):
            if self.shape[axis] > 1 and self.strides[axis] != span:
                return False
            span *= self.shape[axis]
        return not self.offset and not self.is_conjugate


def _view_of(tensor: torch.Tensor) -> _View:
    return _View._make((tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, tensor.is_conj()))


def _fills_its_storage(tensor: torch.Tensor, view: _View) -> bool:
    return tensor.nbytes == tensor.untyped_storage().nbytes() and view.is_dense


def read_strided(flat: torch.Tensor, shape: Shape, strides: Shape, offset: int) -> torch.Tensor:
    flat = flat.contiguous()
    return flat.as_strided(shape, strides, flat.storage_offset() + offset)


def write_strided(flat: torch.Tensor, part: torch.Tensor, strides: Shape, offset: int) -> torch.Tensor:
    """A replay hands it a `flat` that nothing else holds."""
    flat.as_strided(part.shape, strides, offset).copy_(part)
    return flat


def _permuted(value: Value, order: list[int]) -> Value:
    if order == sorted(order):
        return value
    return emit(_aten.permute.default, [value, order], tuple(value.shape[axis] for axis in order), value.dtype)


def reshaped(value: Value, shape: Shape) -> Value:
    if value.step is not None and value.step.op is _aten.view.default:
        value = value.step.inputs[0]
    return value if value.shape == shape else emit(_aten.view.default, [value, list(shape)], shape, value.dtype)


@dataclass(slots=True)
class _Memory:
    views: dict[_View, Value] = field(default_factory=dict)  # those that have been seen since the last write
    whole: tuple[_View, Value] | None = None  # a view of all of it
    is_foreign: bool = False  # no traced step has written it, so that each view is a leaf

    def leaf(self, tensor: torch.Tensor) -> Value:
        value = leaf(tensor)
        value.varies = any(each.varies for each in self.views.values())
        return value

    def flat(self, dtype: torch.dtype) -> Value | None:
        if self.whole is None or self.whole[0].dtype != dtype or not self.whole[0].is_dense:
            return None
        view, value = self.whole
        return reshaped(_permuted(value, view.order), (value.numel,))

    def through(self, view: _View) -> Value:
        if (flat := self.flat(view.dtype)) is None or view.is_conjugate:
            return Value(tuple(view.shape), view.dtype)
        if not view.is_dense or math.prod(view.shape) != flat.numel:
            return emit(read_strided, [flat, view.shape, view.strides, view.offset], tuple(view.shape), view.dtype)
        order = view.order
        in_memory = reshaped(flat, tuple(view.shape[axis] for axis in order))
        return _permuted(in_memory, [order.index(axis) for axis in range(len(order))])


class Storages:
    """It keeps no tensor alive but the leaves."""

    def __init__(self) -> None:
        self._memories: weakref.WeakKeyDictionary[Any, _Memory] = weakref.WeakKeyDictionary()

    def _memory(self, tensor: torch.Tensor) -> _Memory:
        storage = tensor.untyped_storage()
        if (memory := self._memories.get(storage)) is None:
            memory = self._memories[storage] = _Memory(is_foreign=True)
        return memory

    def read(self, tensor: torch.Tensor) -> Value:
        memory, view = self._memory(tensor), _view_of(tensor)
        if (value := memory.views.get(view)) is None:
            value = memory.views[view] = memory.leaf(tensor.detach()) if memory.is_foreign else memory.through(view)
        return value

    def made(self, tensor: torch.Tensor, value: Value) -> None:
        """A result, in new memory or as a view."""
        storage, view = tensor.untyped_storage(), _view_of(tensor)
        if (memory := self._memories.get(storage)) is None:
            self._memories[storage] = _Memory({view: value}, (view, value))
        else:
            memory.views.setdefault(view, value)

    def before_writing(self, tensor: torch.Tensor) -> None:
        """Leaves must keep what they held."""
        if (memory := self._memory(tensor)).is_foreign:
            before = tensor.new_empty(0).set_(tensor.untyped_storage().clone())
            for view, value in memory.views.items():
                if value.held is not None:
                    kept = torch.empty(0, dtype=view.dtype, device=before.device)
                    value.held = kept.set_(before.untyped_storage(), view.offset, view.shape, view.strides)
            memory.whole, memory.is_foreign = (_view_of(before), memory.leaf(before)), False

    def write(self, tensor: torch.Tensor, value: Value) -> None:
        memory, view = self._memory(tensor), _view_of(tensor)
        if _fills_its_storage(tensor, view):
            memory.whole = view, value
        elif (flat := memory.flat(view.dtype)) is not None and not view.is_conjugate:
            after = emit(write_strided, [flat, value, view.strides, view.offset], flat.shape, view.dtype)
            memory.whole = _View(flat.shape, (1,), 0, view.dtype, False), after
        else:
            memory.whole = None
        memory.views = {view: value}
