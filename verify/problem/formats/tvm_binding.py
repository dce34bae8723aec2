"""C++ and CUDA that is bound through tvm-ffi, built as any extension is."""

import contextlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch

from verify.errors import UsageError
from verify.modes.cuda import streams, torch_internals
from verify.modes.cuda.emulated_extension import with_faults
from verify.modes.device import current_mode


class _Module:
    def __init__(self, path: str) -> None:
        import tvm_ffi

        self.__file__, self._module = path, tvm_ffi.load_module(path)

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


def tvm_ffi_module(name: str, files: list[str], includes: list[str], links: list[str], with_cuda: bool) -> Any:
    if importlib.util.find_spec("tvm_ffi") is None:
        raise UsageError(f"{name} binds through tvm-ffi: install it with `pip install 'kernel-verify[tvm-ffi]'`")
    from torch.utils import cpp_extension
    from tvm_ffi import __version__, libinfo

    flags = [f"-isystem{folder}" for folder in (libinfo.find_include_path(), libinfo.find_dlpack_include_path())]
    flags.append(f"-DKV_TVM_FFI={__version__}")  # so that another release gets another build
    # tvm-ffi's own build leaves the operators of half on.
    plain_halves = [f"-U{macro[2:]}" for macro in torch_internals.nvcc_macros()]
    path = cpp_extension.load(
        "solution",
        files,
        extra_cflags=flags,
        extra_cuda_cflags=[*(flag.replace("-isystem", "-isystem ") for flag in flags), *plain_halves],
        extra_ldflags=[*links, libinfo.find_libtvm_ffi()],
        extra_include_paths=includes,
        with_cuda=with_cuda or None,
        is_python_module=False,
    )
    return _Module(path)
