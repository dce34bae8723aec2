"""What conv2d and max_pool2d share: pairs of arguments, and the memory format of images."""

from collections.abc import Sequence

import torch
from torch import Tensor

Pair = int | Sequence[int]

MAX_SIDE = 2**30  # of a padded image: kernels hold positions in 32 bits


def pair(op: str, name: str, value: Pair) -> tuple[int, int]:
    """A height and a width, from one number for both or from a number for each."""
    if type(value) is int:
        return value, value
    values = value if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, 2):
        raise RuntimeError(f"{op}(): {name} must be a single integer or a list of 2 values, but got {list(values)}")
    return int(values[0]), int(values[-1])


def is_channels_last(x: Tensor) -> bool:
    return not x.is_contiguous() and x.dim() == 4 and x.is_contiguous(memory_format=torch.channels_last)


def empty_images(like: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None) -> Tensor:
    if channels_last:
        return torch.empty(shape, dtype=dtype or like.dtype, device=like.device, memory_format=torch.channels_last)
    return like.new_empty(shape) if dtype is None else like.new_empty(shape, dtype=dtype)
