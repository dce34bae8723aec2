"""C++ and CUDA that is bound through tvm-ffi, built as any extension is."""

import contextlib
import importlib.util
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from verify.errors import UsageError
from verify.modes.cuda import emulated_extension, on_import, streams, torch_internals
from verify.modes.cuda.emulated_extension import with_faults
from verify.modes.cuda.extension import Extension
from verify.modes.device import current_mode


class _Module:
    def __init__(self, path: str) -> None:
        import tvm_ffi

        self.__file__, self._module = path, tvm_ffi.load_module(path)

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return getattr(self, name)  # type: ignore[no-any-return]

    get_function = __getitem__

    def __getattr__(self, name: str) -> Callable[..., Any]:
        import tvm_ffi

        function = getattr(self._module, name)

        def call(*arguments: Any) -> Any:
            # On a GPU tvm-ffi takes the stream from the tensors.
            with contextlib.ExitStack() as stack:
                if current_mode() == "cpu":
                    stack.enter_context(tvm_ffi.use_raw_stream(tvm_ffi.device("cpu"), streams.current().cuda_stream))
                try:
                    return function(*arguments)
                except (RuntimeError, TypeError, ValueError) as error:
                    words = str(error)
            torch._check(False, lambda: words)  # a C++ `throw` is a refusal, and Python cannot see that it was one

        return with_faults(call)


def _flags() -> tuple[list[str], list[str], list[str]]:
    """Those of tvm-ffi's own build: for C++, for CUDA and for the linker."""
    from tvm_ffi import __version__, libinfo

    flags = [f"-isystem{folder}" for folder in (libinfo.find_include_path(), libinfo.find_dlpack_include_path())]
    flags.append(f"-DKV_TVM_FFI={__version__}")  # so that another release gets another build
    plain_halves = [f"-U{macro[2:]}" for macro in torch_internals.nvcc_macros()]  # it leaves the operators of half on
    cuda_flags = [*(flag.replace("-isystem", "-isystem ") for flag in flags), *plain_halves]
    return flags, cuda_flags, [libinfo.find_libtvm_ffi()]


def tvm_ffi_module(name: str, files: list[str], includes: list[str], links: list[str], with_cuda: bool) -> Any:
    if importlib.util.find_spec("tvm_ffi") is None:
        raise UsageError(f"{name} binds through tvm-ffi: install it with `pip install 'kernel-verify[tvm-ffi]'`")
    flags, cuda_flags, link_flags = _flags()
    path = torch_internals.cpp_extension().load(
        "solution",
        files,
        extra_cflags=flags,
        extra_cuda_cflags=cuda_flags,
        extra_ldflags=[*links, *link_flags],
        extra_include_paths=includes,
        with_cuda=with_cuda or None,
        is_python_module=False,
    )
    return _Module(path)


def _builds_for_the_emulator(module: Any) -> list[torch_internals.Replacement]:
    """`load`, `load_inline`, `build` and `build_inline` all end in one function, which returns the library's path."""
    if (build_as_usual := getattr(module, "_build_impl", None)) is None:
        return []
    load_as_usual, built = module.load_module, set()

    def build(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(build_as_usual).bind(*args, **kwargs).arguments
        listed = [call.get(key) or () for key in ("sources", "cpp_files", "cuda_files")]
        sources = [Path(file).resolve() for files in listed for file in ([files] if isinstance(files, str) else files)]
        if not any(source.suffix == ".cu" for source in sources):
            return build_as_usual(*args, **kwargs)
        flags, cuda_flags, link_flags = _flags()
        extension = Extension(
            name=call["name"],
            sources=tuple(sources),
            cflags=(*flags, *(call["extra_cflags"] or ())),
            cuda_flags=(*cuda_flags, *(call["extra_cuda_cflags"] or ())),
            link_flags=(*link_flags, *(call["extra_ldflags"] or ())),
            include_paths=tuple(Path(path).resolve() for path in call["extra_include_paths"] or ()),
            is_python_module=False,
            inline=call.get("need_lock") is False,
        )
        built.add(path := emulated_extension.load(extension))
        return path

    def load(path: str, **options: Any) -> Any:
        return _Module(path) if path in built else load_as_usual(path, **options)

    replacements: list[torch_internals.Replacement] = [(module, "_build_impl", build), (module, "load_module", load)]
    if hasattr(module, "_resolve_gpu_backend"):
        replacements.append((module, "_resolve_gpu_backend", lambda backend: backend or "cuda"))
    return replacements


CHANGES: on_import.Changes = {"tvm_ffi.cpp.extension": _builds_for_the_emulator}
