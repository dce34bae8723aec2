"""Runs code at sizes that this machine cannot hold: large tensors get addresses, and ops on them are skipped."""

from typing import Any

import torch

from verify.model.plan import REAL_UP_TO
from verify.modes.memory.placement import untouched_like
from verify.torch_private import Op, OpMode, name_of, takes_device, tree_leaves, tree_map, written_by

LARGEST_CARD = 10**12  # bytes


class NeedsValues(Exception):
    """An op's result depends on values that were never computed."""


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def shapes_from(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The op's result on the meta device, or None if its shape depends on values."""

    def on_meta(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")

    try:
        args, kwargs = tree_map(on_meta, (args, kwargs))
        return op(*args, **({**kwargs, "device": torch.device("meta")} if takes_device(op) else kwargs))
    except Exception:  # meta kernels raise all sorts
        return None


def bytes_of(result: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in _tensors(result))


def makes_a_copy(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """`to`, `contiguous` and `reshape` count as views, though they may copy."""
    name, given = name_of(op), args[0]
    shaped = shapes_from(op, args, kwargs) if name in ("to", "contiguous", "reshape", "flatten") else None
    if shaped is None:
        return False
    if name in ("to", "contiguous"):
        return bool((shaped.dtype, shaped.stride()) != (given.dtype, given.stride()))
    return shapes_from(torch.ops.aten.view.default, (given, shaped.shape), {}) is None


def dry_result(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What the op returns, if it is skipped. NotImplemented if it is small enough to run."""
    if torch.Tag.inplace_view in op.tags or (op.is_view and not makes_a_copy(op, args, kwargs)):
        return NotImplemented
    shaped = shapes_from(op, args, kwargs)
    if all(tensor.numel() <= REAL_UP_TO for tensor in _tensors((args, kwargs, shaped))):
        return NotImplemented
    if shaped is None:
        raise NeedsValues
    if bytes_of(shaped) > max(LARGEST_CARD, 4 * bytes_of((args, kwargs))):
        raise MemoryError
    if len(written := written_by(op, args, kwargs)) == 1 and isinstance(shaped, torch.Tensor):
        return written[0]
    return tree_map(lambda leaf: untouched_like(leaf) if isinstance(leaf, torch.Tensor) else leaf, shaped)


class DryRun(OpMode):
    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = dry_result(op, args, kwargs)
        return op(*args, **kwargs) if result is NotImplemented else result
