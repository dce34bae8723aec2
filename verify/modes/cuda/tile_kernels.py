"""TileLang with no GPU: the CUDA source that it writes, launcher and all, is built for the emulator.

Every use of TileLang's own names is here. Written against TileLang 0.1.16.
"""

import importlib
import re
from typing import Any

from verify.modes import clock
from verify.modes.cuda import generated, on_import, streams, torch_internals
from verify.modes.observation import lack

_BACKEND = "cython"  # the one that writes a launcher in C++
_LAUNCHER = """
template <class... Parameters>
static void kv_checked(Parameters... arguments) {
  if (init() || call(arguments...)) kv::reject(get_last_error());
}
template <class... Parameters>
constexpr auto kv_checked_like(int (*)(Parameters...)) { return &kv_checked<Parameters...>; }
constexpr auto kv_entry = kv_checked_like(call);"""


class _Library:
    """What TileLang takes for the library that nvcc built. A launch that fails raises."""

    def __init__(self, text: str, flags: list[str]) -> None:
        kernel = re.search(r"__global__ void (?:__\w+\(.*?\) )*(\w+)", text)
        self._source = generated.Source(
            kernel[1] if kernel else "tilelang", text, _LAUNCHER, flags, is_device_code=True
        )
        self.get_last_error = lambda: b""  # TileLang sets attributes on it

    def init(self) -> int:
        return 0

    def call(self, *arguments: Any) -> int:
        if "s" in self._source.built().signature:
            raise lack("the CUDA emulator cannot pass a narrow float to a TileLang kernel")
        self._source.built().launch(*(each.value or 0 for each in arguments))
        return 0


def _load(generator: Any, lib_path: str | None = None) -> _Library:
    places = importlib.import_module("tilelang.env")
    given = [flag for flag in " ".join(generator.compile_flags or ()).split() if flag[:2] in ("-D", "-U", "-I")]
    flags = ["-std=c++20", f"-I{places.CUTLASS_INCLUDE_DIR}", f"-I{places.TILELANG_TEMPLATE_PATH}", *given]
    return _Library(generator.lib_code, flags)


def _replacements() -> list[torch_internals.Replacement]:
    backends = importlib.import_module("tilelang.backend.module").BackendModule
    generator = importlib.import_module("tilelang.jit.adapter.libgen").LibraryGenerator
    adapter = importlib.import_module("tilelang.jit.adapter.base").BaseKernelAdapter
    kernel = importlib.import_module("tilelang.jit.kernel").JITKernel
    cache = importlib.import_module("tilelang.cache.kernel_cache").KernelCache
    resolve, compile_kernel = backends.resolve_execution_backend, kernel._compile_and_create_adapter

    def compile_off_the_clock(*args: Any, **kwargs: Any) -> Any:
        with clock.paused("compiling a TileLang kernel"):
            return compile_kernel(*args, **kwargs)

    return [
        (backends, "resolve_execution_backend", lambda module, requested, target: resolve(module, _BACKEND, target)),
        (kernel, "_compile_and_create_adapter", compile_off_the_clock),
        (generator, "compile_lib", lambda generator, timeout=None: None),
        (generator, "load_lib", _load),
        (cache, "supports_disk_cache", False),  # which is for libraries that run on a GPU
        (adapter, "get_current_stream_functor", lambda device=None: lambda: streams.current().cuda_stream),
        (adapter, "get_current_device_functor", lambda: lambda: streams.DEVICE),
    ]


def _if_known(tilelang: Any) -> list[torch_internals.Replacement]:
    """A TileLang that lacks one of these names is left alone. It then fails for want of a GPU, and is not checked."""
    try:
        replacements = _replacements()
    except (ImportError, AttributeError):
        return []
    return replacements if all(hasattr(owner, name) for owner, name, _ in replacements) else []


CHANGES: on_import.Changes = {"tilelang": _if_known}
