"""Calls the C launchers of the .cu files with Python values."""

import functools
import struct
from pathlib import Path
from typing import Any

import torch

from verify.modes.device import current_mode
from verify.ops.common import dispatch
from verify.ops.common.binding import Backend, Function

# In the order of `DType` in numbers.cuh.
_DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool")
_DTYPE_CODES = {getattr(torch, name): code for code, name in enumerate(_DTYPES)}


@functools.lru_cache(maxsize=4096)
def _int64s(numbers: tuple[int, ...]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


def _parameter(value: Any) -> tuple[str, str]:
    """The struct code of the C parameter that takes `value`, and the expression that converts an argument to it."""
    match value:
        case torch.Tensor() | None:
            return "P", "0 if {0} is None else {0}.data_ptr()"
        case torch.dtype():
            return "i", "dtype_codes[{0}]"
        case bool():
            return "?", "{0}"
        case int():
            return "q", "{0}"
        case float():
            return "d", "{0}"
        case tuple():
            return f"{8 * len(value)}s", "int64s({0})"
    return f"{len(value.packed)}s", "{0}.packed"


def _adapt(op: str, name: str, example: tuple[Any, ...]) -> Function:
    """Written out for the types in `example`, because a loop over the arguments costs as much as the launch."""
    from verify.modes.cuda import library

    codes, conversions = zip(*map(_parameter, example), strict=True)
    names = [f"argument{position}" for position in range(len(example))]
    stream = "gpu_stream(gpu())" if current_mode() == "gpu" else f"emulated_stream({names[0]}.device)"
    scope = {
        "exported": library.load(Path(__file__).with_name(f"{op}.cu")).launcher(name, "".join(codes) + "P"),
        "dtype_codes": _DTYPE_CODES,
        "int64s": _int64s,
        "gpu": dispatch.current_gpu,
        "gpu_stream": dispatch.current_stream,
        "emulated_stream": library.current_stream,
    }
    values = ", ".join(map(str.format, conversions, names))
    return eval(f"lambda {', '.join(names)}: exported({values}, {stream})", scope)


def _find(op: str, name: str) -> Function:
    adapted: Function | None = None

    def launch(*args: Any) -> None:
        nonlocal adapted
        if adapted is None:
            adapted = _adapt(op, name, args)
        adapted(*args)

    return launch


BACKEND = Backend("kernels_cuda", _find)
