"""Runs a problem's own code without the memory that its stated sizes take."""

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch

from verify.inputs.infer.probing import SAMPLE
from verify.oracle.chance import seed_torch
from verify.torch_private import Op, OpMode, takes_device, tree_leaves, tree_map

_REAL_UP_TO = 2**23  # elements
_SAMPLE_ELEMENTS = 2**14


class ShapesOnly(OpMode):
    """Large tensors, and whatever is made of them, stay on the meta device."""

    def __init__(self, real_up_to: int = _REAL_UP_TO) -> None:
        super().__init__()
        self.real_up_to = real_up_to

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        on_meta = {**kwargs, "device": torch.device("meta")} if takes_device(op) else kwargs
        if any(tensor.is_meta for tensor in tensors):
            return op(*tree_map(lambda x: x.to("meta") if isinstance(x, torch.Tensor) else x, args), **on_meta)
        size = _size_in(args) if not tensors and takes_device(op) else None
        return op(*args, **(on_meta if size and math.prod(size) > self.real_up_to else kwargs))


class _Miniature(OpMode):
    """Every tensor that is made from nothing is made small."""

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if takes_device(op) and not any(isinstance(arg, torch.Tensor) for arg in args) and (size := _size_in(args)):
            side = 64 if len(size) < 3 else int(_SAMPLE_ELEMENTS ** (1 / len(size)))
            args = tuple([min(length, side) for length in size] if arg is size else arg for arg in args)
        return op(*args, **kwargs)


def _size_in(args: tuple[Any, ...]) -> list[int] | None:
    return next((arg for arg in args if isinstance(arg, list)), None)


def stated_inputs(get_inputs: Callable[[], Iterable[Any]], seed: int = 0) -> list[Any]:
    """A tensor that is left on the meta device carries a small one made by the same code, to show its values."""
    seed_torch(seed)
    with ShapesOnly():
        inputs = list(get_inputs())
    shapes_only = [torch.is_tensor(value) and value.is_meta for value in inputs]
    if any(shapes_only):
        with contextlib.suppress(Exception), _Miniature():  # the code may count on its sizes
            for value, wanted, sample in zip(inputs, shapes_only, get_inputs(), strict=True):
                if wanted:
                    setattr(value, SAMPLE, sample)
    return inputs
