"""CuPy's RawKernel and RawModule with no GPU: their source runs on the emulator, on the memory of torch's tensors."""

import ctypes
import functools
import re
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from verify.modes.cuda import generated, on_import, torch_internals
from verify.modes.observation import lack

_LAUNCHER = """
struct kv_shape {{ unsigned grid[3], block[3]; int shared, allowed; }};
static cudaError_t kv_entry(kv_shape shape, void** arguments, cudaStream_t stream) {{
  if (shape.allowed >= 0) cudaFuncSetAttribute({kernel}, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.allowed);
  const dim3 grid(shape.grid[0], shape.grid[1], shape.grid[2]), block(shape.block[0], shape.block[1], shape.block[2]);
  return {launch}({kernel}, grid, block, arguments, shape.shared, stream);
}}"""
_PYTHON_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_PADDING = bytes(256)  # a kernel may declare a wider parameter than it is given


def _packed(argument: Any) -> bytes:
    """As CuPy does it: by the argument's own type, whatever the kernel declares."""
    if type(argument) in _PYTHON_NUMBERS:
        argument = _PYTHON_NUMBERS[type(argument)](argument)
    if argument is None:
        return bytes(8)
    if isinstance(argument, np.generic | np.ndarray) and argument.size == 1:
        return argument.tobytes()
    raise lack(f"the CUDA emulator cannot pass a {type(argument).__name__} to a RawKernel")


class RawKernel:
    def __init__(
        self,
        code: str,
        name: str,
        options: Sequence[str] = (),
        backend: str = "nvrtc",
        *,
        enable_cooperative_groups: bool = False,
        **others: Any,
    ) -> None:
        self.code, self.name, self.options, self.backend = code, name, options, backend
        self.max_dynamic_shared_size_bytes = -1
        launch = "cudaLaunchCooperativeKernel" if enable_cooperative_groups else "cudaLaunchKernel"
        flags = [f"-{letter}{value}" for letter, value in re.findall(r"(?:^|\s)-([DUI])\s*(\S+)", " ".join(options))]
        launcher = _LAUNCHER.format(kernel=name, launch=launch)
        self._source = generated.Source(re.sub(r"\W", "_", name), code, launcher, flags)

    def compile(self, log_stream: object = None) -> None:
        self._source.built()

    def __call__(
        self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], *, shared_mem: int = 0, stream: Any = None
    ) -> None:
        buffers = [ctypes.create_string_buffer(_packed(each) + _PADDING) for each in args]
        pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        sizes = [size for each in (grid, block) for size in (*each, 1, 1)[:3]]
        shape = struct.pack("6I2i", *sizes, shared_mem, self.max_dynamic_shared_size_bytes)
        self._source.built().launch(shape, ctypes.addressof(pointers), stream.ptr if stream else 0)


class RawModule:
    def __init__(self, *, code: str | None = None, path: str | None = None, name_expressions: Any = None, **more: Any):
        if code is None:
            raise lack("the CUDA emulator runs source, and this RawModule is compiled code")
        self._make = functools.cache(functools.partial(RawKernel, code, **more))

    def compile(self, log_stream: object = None) -> None:
        """Each kernel is built when it is first launched."""

    def get_function(self, name: str) -> RawKernel:
        return self._make(name)


def _stand_ins(cupy: Any) -> list[torch_internals.Replacement]:
    return [(cupy, "RawKernel", RawKernel), (cupy, "RawModule", RawModule)]


CHANGES: on_import.Changes = {"cupy": _stand_ins}
