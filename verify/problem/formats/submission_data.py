"""The one object that a submission is called with, and how it is rebuilt from inputs that the search can vary.

The search hands over contiguous tensors with values. A generator may also make transposed ones, on whose strides a
kernel can count, and buffers for the result, which hold nothing.
"""

import contextlib
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from verify.inputs.containers import Place, Step, assembled, leaves_of, suffix_of
from verify.modes.device import device_name
from verify.modes.memory.allocations import UNWRITTEN
from verify.problem.formats.workloads import without_the_memory
from verify.torch_private import Op, OpMode, name_of, written_by

_MARK = 0xA5


@dataclass(frozen=True)
class _Buffer:
    """Allocated at the call, where it is poisoned like any other `torch.empty`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


def _leaves(data: Any) -> dict[Place, Any]:
    return dict(leaves_of(data, Place(0), lambda leaf: isinstance(leaf, torch.Tensor | _Buffer)))


def _tensors(data: Any) -> dict[Place, torch.Tensor]:
    return {place: leaf for place, leaf in _leaves(data).items() if isinstance(leaf, torch.Tensor)}


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


class _Writes(OpMode):
    def __init__(self) -> None:
        super().__init__()
        self.allocated: weakref.WeakSet[Any] = weakref.WeakSet()
        self.written: weakref.WeakSet[Any] = weakref.WeakSet()

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.written.update(tensor.untyped_storage() for tensor in written_by(op, args, kwargs))
        result = op(*args, **kwargs)
        is_a_copy_of_nothing = name_of(op) in ("clone", "_to_copy") and self.is_blank(args[0])
        if name_of(op) in UNWRITTEN and not result.is_meta:
            _bytes(result).fill_(_MARK)  # a kernel, or numpy, may fill it unseen
        if name_of(op) in UNWRITTEN or is_a_copy_of_nothing:
            self.allocated.add(result.untyped_storage())
        return result

    def is_blank(self, tensor: torch.Tensor) -> bool:
        if tensor.untyped_storage() not in self.allocated or tensor.untyped_storage() in self.written:
            return False
        return tensor.is_meta or bool((_bytes(tensor) == _MARK).all())


def _order_in_memory(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """The axes from the outermost in, if the tensor is a permutation of a contiguous one."""
    order = tuple(sorted(range(tensor.ndim), key=lambda axis: (-tensor.stride()[axis], -tensor.shape[axis])))
    return order if not tensor.is_contiguous() and tensor.permute(order).is_contiguous() else None


def _step(order: tuple[int, ...]) -> Step:
    """A report shows the tensor as it lies in memory, and its name says so."""
    return Step("dict", f"permute{order}")


@dataclass(frozen=True)
class DataLayout:
    buffers: frozenset[Place]
    orders: Mapping[Place, tuple[int, ...]]
    scratch: frozenset[Place]  # inputs that the reference writes to. Only what it returns is the result

    @property
    def overwritten(self) -> tuple[str, ...]:
        return tuple(sorted(f"data{suffix_of(self._taken_to(place).path)}" for place in self.scratch))

    def _taken_to(self, place: Place) -> Place:
        return Place(0, (*place.path, _step(self.orders[place]))) if place in self.orders else place

    def taken_apart(self, data: Any) -> Any:
        leaves = []
        for place, leaf in _leaves(data).items():
            if place in self.buffers:
                leaf = _Buffer(tuple(leaf.shape), leaf.stride(), leaf.dtype)
            leaves.append((self._taken_to(place), leaf.permute(self.orders[place]) if place in self.orders else leaf))
        return assembled(leaves)[0][0]

    def put_together(self, parts: Any, with_copies: bool = False) -> Any:
        if not (self.buffers or self.orders or self.scratch):
            return parts
        device = next((tensor.device for tensor in _tensors(parts).values()), device_name())
        origins, leaves = {self._taken_to(place): place for place in self.orders}, []
        for place, leaf in _leaves(parts).items():
            if isinstance(leaf, _Buffer):
                leaf = torch.empty_strided(leaf.shape, leaf.strides, dtype=leaf.dtype, device=device)
            elif place in origins:
                place = origins[place]
                leaf = leaf.permute([self.orders[place].index(axis) for axis in range(leaf.ndim)])
            leaves.append((place, leaf.clone() if with_copies and place in self.scratch else leaf))
        return assembled(leaves)[0][0]


def layout_of(smallest: Callable[[], Any], largest: Callable[[], Any], reference: Callable[[Any], Any]) -> DataLayout:
    """`smallest` and `largest` make stated inputs. In the largest, fewer axes have one element and so no order."""

    def watched() -> tuple[frozenset[Place], frozenset[Place]]:
        with _Writes() as making:
            data = smallest()
        tensors = _tensors(data)
        buffers = frozenset(place for place, tensor in tensors.items() if tensor.numel() and making.is_blank(tensor))
        returns_nothing = False
        with contextlib.suppress(Exception), _Writes() as running:  # the search reports a reference that raises
            returns_nothing = reference(data) is None
        written = frozenset(place for place, tensor in tensors.items() if tensor.untyped_storage() in running.written)
        return (frozenset(), frozenset()) if returns_nothing else (buffers, written - buffers)

    buffers, scratch = without_the_memory(watched)
    orders = {place: _order_in_memory(tensor) for place, tensor in _tensors(without_the_memory(largest)).items()}
    return DataLayout(
        buffers, {place: order for place, order in orders.items() if order and place not in buffers}, scratch
    )
