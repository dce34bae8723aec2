"""With no GPU, a test runs for real within a budget. Past it only shapes are worked out."""

import weakref
from dataclasses import dataclass, field
from typing import Any

import torch

from verify.modes.memory.allocations import UNWRITTEN
from verify.modes.memory.dry import NeedsValues, dry_result
from verify.modes.observation import Observation
from verify.plugin.watch import cost, half_ops
from verify.plugin.watch.known import has_memory
from verify.torch_private import Op, WatchingMode, is_torch_own, name_of, tree_leaves, unwatched, written_by

_DEAR = 0.01  # nominal seconds of one op
_MOST_MADE = 2**25  # elements of a tensor that a test makes as an input
_BACKWARD = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)


@dataclass
class Economy(Observation):
    budget: float = 0.0
    within_a_function: bool = False  # and not where a test makes its inputs
    _meaningless: weakref.WeakSet[Any] = field(default_factory=weakref.WeakSet)  # storages

    @property
    def is_spent(self) -> bool:
        return self.partial or self.cost >= self.budget

    def has_values(self, tensor: torch.Tensor) -> bool:
        return not self._meaningless or tensor.untyped_storage() not in self._meaningless

    def forget_values(self, tensors: Any) -> None:
        self._meaningless.update(each.untyped_storage() for each in tree_leaves(tensors) if has_memory(each))

    def skip_a_launch(self, arguments: Any) -> None:
        """A test may have filled its outputs with NaN, and would stop at that before it compares them."""
        self.partial = True
        with unwatched():
            for tensor in filter(has_memory, tree_leaves(arguments)):
                if not self.has_values(tensor) and tensor.numel() and tensor[(0,) * tensor.ndim].isnan():
                    tensor.untyped_storage().fill_(0)

    def _skipped(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        elements = cost.elements_of(name := name_of(op), args)
        self.cost += (price := cost.cost_of(name, args, elements))
        is_product = (
            price > _DEAR + cost.cost_of("", (), elements) and not self.within_a_function and name in cost.MATMULS
        )
        if elements > _MOST_MADE or (self.is_spent and price > _DEAR and (self.within_a_function or is_product)):
            try:
                return dry_result(op, args, kwargs)
            except NeedsValues:
                pass
        return NotImplemented

    def result_of(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op.is_view or not is_torch_own(op):
            return op(*args, **kwargs)
        if (result := self._skipped(op, args, kwargs)) is not NotImplemented:
            self.partial = True
            self.forget_values(result)
            return result
        result = half_ops.result_of(op, args, kwargs)
        if name_of(op) in UNWRITTEN and has_memory(result):  # the launch that would fill it may be skipped
            result.untyped_storage().fill_(0)
            if self.is_spent and self.within_a_function:
                self.forget_values(result)
        elif self._meaningless and not all(map(self.has_values, filter(has_memory, tree_leaves(args)))):
            self.forget_values((result, written_by(op, args, kwargs)))
        return result

    def instead_of_backward(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Gradients of zero, so that the test gets as far as its next call. NotImplemented if the pass is to run."""
        if function not in _BACKWARD or not self.is_spent:
            return NotImplemented
        self.partial = True
        if function is torch.autograd.grad:
            return tuple(map(torch.zeros_like, tree_leaves(args[1] if len(args) > 1 else kwargs["inputs"])))
        waiting, seen = [each.grad_fn for each in tree_leaves(args[0])], set()
        while waiting:
            if (node := waiting.pop()) is not None and node not in seen:
                seen.add(node)
                waiting += [earlier for earlier, _ in node.next_functions]
                if (leaf := getattr(node, "variable", None)) is not None and leaf.grad is None:
                    leaf.grad = torch.zeros_like(leaf)
        return None


class Economizing(WatchingMode):
    def __init__(self, economy: Economy) -> None:
        super().__init__()
        self.economy = economy

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.economy.result_of(op, args, kwargs)
