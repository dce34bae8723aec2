"""Builds a problem's module at smaller sizes, where its parameters are too large to search around."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from verify.inputs.infer.probing import SAMPLE, sample_of, shapes_alone
from verify.problem.shapes_only import ShapesOnly
from verify.torch_private import tree_leaves, tree_map

# Elements of the largest parameter: up to where the stated sizes are kept, and what to aim for beyond.
_KEPT_UP_TO = 2**20
_SCALED_TO = 2**14
_LEAST_SCALED = 16  # smaller numbers are windows, strides and dims


def on_meta(model: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    with ShapesOnly(_SCALED_TO):
        return model(*arguments).to("meta")


def _largest_parameter(model: Callable[..., Any], arguments: Sequence[Any]) -> int:
    module = on_meta(model, arguments)
    return max((tensor.numel() for tensor in (*module.parameters(), *module.buffers())), default=0)


def scaled(values: Sequence[Any], sizes: Mapping[int, int]) -> list[Any]:
    def scale(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return sizes.get(value, value) if type(value) is int else value
        shaped = torch.empty([sizes.get(size, size) for size in value.shape], dtype=value.dtype, device="meta")
        setattr(shaped, SAMPLE, sample_of(value))
        return shaped

    return tree_map(scale, list(values))


def _candidates(numbers: set[int]) -> Iterator[dict[int, int]]:
    """Halving keeps the ratios between sizes, and with them heads and groups. First all together, then with a floor."""
    for floor in (1, _LEAST_SCALED // 2, 2 * _LEAST_SCALED):
        for shift in range(1, max(numbers).bit_length()):
            sizes = {number: max(number >> shift, min(floor, number)) for number in numbers}
            if min(sizes.values()) >= _LEAST_SCALED // 4:
                yield sizes
    for cap in (256, 1024):  # sizes such as groups stay as they are
        for shift in range(1, max(numbers).bit_length()):
            yield {number: max(number >> shift, cap) for number in numbers if number > cap}


def _runs(model: Callable[..., Any], arguments: Sequence[Any], inputs: Sequence[Any]) -> bool:
    module = on_meta(model, arguments)
    with ShapesOnly(_SCALED_TO), shapes_alone(), torch.no_grad():
        module(*inputs)
    return True


def smaller_sizes(model: Callable[..., Any], arguments: Sequence[Any], inputs: Sequence[Any]) -> Mapping[int, int]:
    """What each stated number should become. Empty if the stated sizes will do, or if `model` runs at no others."""
    numbers = {leaf for leaf in tree_leaves(list(arguments)) if type(leaf) is int and leaf >= _LEAST_SCALED}
    try:
        if not numbers or (least := _largest_parameter(model, arguments)) <= _KEPT_UP_TO:
            return {}
    except Exception:  # the constructor needs real values; if it is at fault, building it for real will say so
        return {}
    best: Mapping[int, int] = {}
    for sizes in _candidates(numbers):
        try:
            largest = _largest_parameter(model, scaled(arguments, sizes))
            if largest < least and _runs(model, scaled(arguments, sizes), scaled(inputs, sizes)):
                best, least = sizes, largest
        except Exception:
            continue
        if least <= _SCALED_TO:
            break
    return best
