"""Checks and conversions that ops share. Each raises the kind of error that torch raises."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")

FLOATS = frozenset((torch.float16, torch.bfloat16, torch.float32, torch.float64))


class UnsupportedDtype(NotImplementedError):
    """A RuntimeError, as torch raises for a dtype that it has no kernel for."""


def remembered(rule: Callable[..., Result]) -> Callable[..., Result]:
    """Caches a rule on shapes and dtypes, which otherwise costs more than a launch."""
    cached = functools.lru_cache(maxsize=4096)(rule)

    def apply(*args: Any) -> Result:
        try:
            return cached(*args)
        except TypeError:  # symbolic sizes have no hash
            return rule(*args)

    return apply


def require_tensors(op: str, *values: Any) -> None:
    for value in values:
        if not isinstance(value, Tensor):
            raise TypeError(f"{op}(): expected a Tensor, not {type(value).__name__}")


def require_float(op: str, dtype: torch.dtype) -> None:
    if dtype not in FLOATS:
        raise UnsupportedDtype(f'"{op}" not implemented for {dtype}: use float16, bfloat16, float32 or float64')


def require_same_dtype(op: str, first: Tensor, *others: Tensor | None) -> None:
    """All are of one float dtype."""
    require_float(op, first.dtype)
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise RuntimeError(f"{op}(): expected tensors of the same dtype, but got {first.dtype} and {other.dtype}")


def wrap_dim(dim: int, rank: int) -> int:
    """`dim` counted from the front. A tensor of rank 0 takes -1 and 0."""
    rank = rank or 1
    if not -rank <= dim < rank:
        raise IndexError(f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], but got {dim})")
    return dim + rank if dim < 0 else dim


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which kernels compute."""
    return torch.float64 if dtype is torch.float64 else torch.float32


def contiguous_like(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def under_autocast(x: Tensor) -> bool:
    """Whether autocast applies to `x`. It leaves float64 and integers alone."""
    if not torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu") or x.is_meta:
        return False
    return x.is_floating_point() and x.dtype is not torch.float64


def autocast_lower(x: Tensor) -> Tensor:
    """`x` as autocast hands it to a matrix product."""
    return x.to(torch.get_autocast_dtype(x.device.type)) if under_autocast(x) else x


def autocast_higher(x: Tensor) -> Tensor:
    """`x` as autocast on a GPU hands it to a norm."""
    return x.float() if x.is_cuda and under_autocast(x) else x
