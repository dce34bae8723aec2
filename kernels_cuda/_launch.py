"""Calls the C launchers of the .cu files with Python values."""

import functools
import struct
from collections.abc import Callable
from operator import attrgetter, call
from pathlib import Path
from typing import Any

import torch

from verify.ops.binding import Backend, Function

# In the order of `DType` in common.cuh.
_DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool")
_DTYPE_CODES = {getattr(torch, name): code for code, name in enumerate(_DTYPES)}


def _address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


@functools.lru_cache(maxsize=4096)
def _int64s(numbers: tuple[int, ...]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


def _parameter(value: Any) -> tuple[str, Callable[[Any], Any]]:
    """The struct code of the C parameter that takes `value`, and the conversion to it."""
    match value:
        case torch.Tensor() | None:
            return "P", _address
        case torch.dtype():
            return "i", _DTYPE_CODES.__getitem__
        case bool():
            return "?", bool
        case int():
            return "q", int
        case float():
            return "d", float
        case tuple():
            return f"{8 * len(value)}s", _int64s
    return f"{len(value.packed)}s", attrgetter("packed")


def _find(op: str, name: str) -> Function:
    from verify.modes.cuda import library

    exported: Any = None
    conversions: tuple[Callable[[Any], Any], ...] = ()

    def launch(*args: Any) -> None:
        nonlocal exported, conversions
        if exported is None:
            codes, conversions = zip(*map(_parameter, args), strict=True)
            exported = library.load(Path(__file__).with_name(f"{op}.cu")).launcher(name, "".join(codes) + "P")
        exported(*map(call, conversions, args), library.current_stream(args[0].device))

    return launch


BACKEND = Backend("kernels_cuda", _find)
