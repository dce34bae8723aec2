"""What a torch op costs a CPU, by its arguments alone, in the nominal seconds that the emulators count."""

import math
from typing import Any

import torch

from verify.inputs.infer.probing import MATMULS
from verify.plugin.watch.draws import DRAWS
from verify.torch_private import tree_leaves

_A_CALL, _AN_ELEMENT, _A_PRODUCT = 5e-5, 2e-9, 2e-11
_A_DRAW = 4e-8
# All that a test will do with an element of its largest tensor. Knowing this, it need not be begun.
A_WHOLE_TEST = 4e-7


def elements_of(name: str, args: tuple[Any, ...]) -> int:
    """Of its largest argument, or of a result that is plain from them."""
    sizes = [leaf.numel() for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
    if name in MATMULS:
        return max(*sizes, math.prod(args[-2].shape[:-1]) * args[-1].shape[-1])
    if not sizes or name.startswith("new_"):
        shape = next((arg for arg in args if isinstance(arg, list | tuple)), ())
        return math.prod(shape) if all(isinstance(size, int) for size in shape) else 0
    return max(sizes)


def cost_of(name: str, args: tuple[Any, ...], elements: int) -> float:
    products = 0
    if name in MATMULS:
        products = args[-2].numel() * args[-1].shape[-1]
    elif name == "convolution":
        products = args[0].numel() * args[1].numel() // max(args[0].shape[1], 1)
    elif name.startswith("_scaled_dot_product"):
        products = 2 * args[0].numel() * args[1].shape[-2]
    return _A_CALL + elements * (_A_DRAW if name in DRAWS else _AN_ELEMENT) + products * _A_PRODUCT
