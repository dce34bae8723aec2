"""The private names of torch that this package uses."""

import contextlib
import functools
import importlib
import inspect
import logging
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.utils import _device

Replacement = tuple[object, str, object]  # an owner, the name of its attribute, and a value for it

OPERATOR_TYPES = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
DEVICE_PROPERTIES = getattr(torch._C, "_CudaDeviceProperties", None)  # a torch for the CPU alone has none
CXX11_ABI = int(torch._C._GLIBCXX_USE_CXX11_ABI)


def raw_stream(device: torch.device) -> int:
    """The current stream's handle, with no Stream object made for it."""
    index = device.index
    return torch._C._cuda_getCurrentRawStream(torch.cuda.current_device() if index is None else index)


@contextlib.contextmanager
def replaced(replacements: list[Replacement]) -> Iterator[None]:
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in replacements]
    for replacement in replacements:
        setattr(*replacement)
    try:
        yield
    finally:
        for replacement in before:
            setattr(*replacement)


def mode_is_active(mode: object) -> bool:
    return any(each is mode for each in torch.overrides._get_current_function_mode_stack())


def cpp_extension() -> Any:
    """Imported quietly: with no GPU it warns that there is no CUDA runtime."""
    logger = logging.getLogger("torch.utils.cpp_extension")
    with replaced([(logger, "disabled", True)]):
        return importlib.import_module(logger.name)


def extension_builder(build: Callable[[dict[str, Any]], object], scratch: Callable[[], str]) -> list[Replacement]:
    """Sends `load` and `load_inline` to `build`, however they were imported. It gets their arguments by name."""
    builder = cpp_extension()
    signature = inspect.signature(builder._jit_compile)

    def compile_and_load(*args: Any, **kwargs: Any) -> object:
        return build(signature.bind(*args, **kwargs).arguments)

    return [
        (builder, "_jit_compile", compile_and_load),
        (builder, "_get_build_directory", lambda name, verbose: scratch()),
        # torch would remove a precompiled header from its own installation, or add one.
        (builder, "remove_extension_h_precompiler_headers", lambda: None),
        (builder, "_check_and_build_extension_h_precompiler_headers", lambda *args: None),
    ]


def build_extension(cuda_home: str | None, **arguments: Any) -> None:
    """torch's own build, with none of its locks and version counters."""
    builder = cpp_extension()
    settings: list[Replacement] = [(builder, "CUDA_HOME", builder.CUDA_HOME or cuda_home)]
    with replaced(settings):
        builder._write_ninja_file_and_build_library(extra_sycl_cflags=[], with_sycl=False, **arguments)


def include_paths() -> list[Path]:
    root = Path(torch.__file__).with_name("include")
    return [root, root / "torch/csrc/api/include", Path(sysconfig.get_path("include"))]


@functools.cache
def standard() -> str:
    """The flag that torch's own builds choose."""
    return "-std=c++20" if "202002L" in (include_paths()[0] / "ATen/ATen.h").read_text() else "-std=c++17"


def nvcc_macros() -> list[str]:
    return [flag for flag in cpp_extension().COMMON_NVCC_FLAGS if flag.startswith("-D")]


def cuda_initialiser(instead: Callable[[], None]) -> Replacement:
    """What torch calls, from C++ too, before any real use of a GPU."""
    return torch.cuda, "_lazy_init", instead


def default_device_filter(translate: Callable[[Any], Any]) -> Replacement:
    """Passes the device of `with torch.device(...)` and `set_default_device` through `translate`."""
    original = _device.DeviceContext.__init__
    return _device.DeviceContext, "__init__", lambda self, device: original(self, translate(device))


def backward_wrapper(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> list[Replacement]:
    """Wraps the calls through which autograd enters the backward of any Function."""
    node = torch.autograd.function.BackwardCFunction
    return [(node, name, wrap(getattr(node, name))) for name in ("apply", "apply_boxed") if hasattr(node, name)]


_is_autocast_enabled, _get_autocast_dtype = torch.is_autocast_enabled, torch.get_autocast_dtype


def _for_the_cpu(device_type: str) -> str:
    return "cpu" if device_type == "cuda" else device_type


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return _is_autocast_enabled(_for_the_cpu(device_type))


def get_autocast_dtype(device_type: str = "cuda") -> torch.dtype:
    if device_type == "cuda" and not _is_autocast_enabled("cpu"):
        return torch.float16
    return _get_autocast_dtype(_for_the_cpu(device_type))


def autocast_on_the_cpu() -> list[Replacement]:
    """With no GPU torch would switch CUDA's autocast off. The CPU's stands in for it."""
    modes = torch.amp.autocast_mode
    begin, cast = modes.autocast.__init__, modes._cast

    def init(self: Any, device_type: str, dtype: torch.dtype | None = None, *args: Any, **kwargs: Any) -> None:
        begin(self, _for_the_cpu(device_type), dtype or get_autocast_dtype(device_type), *args, **kwargs)

    return [
        (modes.autocast, "__init__", init),
        (modes, "_cast", lambda value, device_type, dtype: cast(value, _for_the_cpu(device_type), dtype)),
    ]


def is_dynamos(frame: FrameType) -> bool:
    """Dynamo lists torch's functions once in a process, and would never again know one that it saw replaced."""
    return frame.f_globals.get("__name__", "").startswith("torch._dynamo")


def inductors_helpers(empty: Callable[..., torch.Tensor], stream: Callable[[int], int]) -> list[Replacement]:
    """What the modules that Inductor writes take from torch's C++. A torch for the CPU alone has no streams."""
    found = [(torch._C._dynamo.guards, "_empty_strided_cuda", empty), (torch._C, "_cuda_getCurrentRawStream", stream)]
    return [(owner, name, value) for owner, name, value in found if hasattr(owner, name)]
