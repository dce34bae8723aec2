"""Stops a reference before it makes a vast tensor of small inputs, as attention does of a long sequence."""

import math
from typing import Any

import torch

from verify.cases.probing import MATMULS
from verify.modes.torch_private import Op, OpMode, name_of


class TooBulky(MemoryError):
    pass


def _elements_made(op: Op, args: tuple[Any, ...]) -> int:
    name, shapes = name_of(op), [arg.shape for arg in args if isinstance(arg, torch.Tensor)]
    if name in MATMULS:
        return math.prod(shapes[-2][:-1]) * shapes[-1][-1]
    if "scaled_dot_product" in name or "cdist" in name:
        return math.prod(shapes[0][:-1]) * shapes[1][-2]
    if torch.Tag.pointwise in op.tags and shapes:
        return math.prod(
            max(shape[axis] for shape in shapes if len(shape) >= -axis) for axis in range(-max(map(len, shapes)), 0)
        )
    return 0


class Bounded(OpMode):
    def __init__(self, most_elements: int) -> None:
        super().__init__()
        self.most_elements = most_elements

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _elements_made(op, args) > self.most_elements:
            raise TooBulky("the longest axes, for which the reference needs too much memory")
        return op(*args, **kwargs)
