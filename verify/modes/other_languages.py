"""Languages that need a GPU. With none, what they raise says nothing about the kernel."""

import re
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from verify.modes.device import current_mode
from verify.modes.observation import CannotEmulate, KernelFault, lack

# By package. A user's lone file of the same name is in none.
_LANGUAGES = {
    **{"cutlass": "CuTe DSL", "cuda.tile": "cuTile", "pycuda": "PyCUDA", "warp": "Warp"},
    **dict.fromkeys(("cupy", "cupy_backends", "cupyx"), "CuPy, but for its RawKernel on torch's tensors,"),
    **dict.fromkeys(("cuda.bindings", "cuda.core"), "CUDA Python"),
    **dict.fromkeys(("numba.cuda", "numba_cuda"), "numba-cuda"),
    **dict.fromkeys(("tilelang", "tvm"), "this use of TileLang"),
}
_NO_DRIVER = re.compile(
    r"cudaError(InsufficientDriver|NoDevice)|CUDA_ERROR_(NO_DEVICE|STUB_LIBRARY)|libcuda\.so"
    r"|CUDA driver version is insufficient|no CUDA-capable device|Found no NVIDIA driver"
)


def _refuse_cute(*args: object, **kwargs: object) -> NoReturn:
    raise lack("CuTe DSL is not emulated: only NVIDIA's compiler can read it")


def _refusing(owner: str, method: str) -> Callable[[Any], list[tuple[Any, str, Any]]]:
    def replacements(module: Any) -> list[tuple[Any, str, Any]]:
        found = getattr(module, owner, None)
        return [(found, method, _refuse_cute)] if hasattr(found, method) else []

    return replacements


# Left alone, it would compile for seconds in each case, and only then miss the GPU.
CHANGES = {
    "cutlass.base_dsl.dsl": _refusing("BaseDSL", "_func"),
    "cutlass.base_dsl.compiler": _refusing("CompileCallable", "_compile"),
}


def _language_of(package: str) -> str | None:
    return next((language for start, language in _LANGUAGES.items() if f"{package}.".startswith(f"{start}.")), None)


def for_want_of_a_gpu(error: BaseException) -> CannotEmulate | None:
    """What to report instead, if the error came out of such a language or tells of a missing driver."""
    if current_mode() == "gpu" or isinstance(error, CannotEmulate | KernelFault) or not isinstance(error, Exception):
        return None
    packages = [frame.f_globals.get("__package__") or "" for frame, _ in traceback.walk_tb(error.__traceback__)]
    language = next(filter(None, map(_language_of, packages)), None)
    if not language and not _NO_DRIVER.search(str(error)):
        return None
    words = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip().partition("\n")[0][:160]
    return CannotEmulate(f"{language or 'a call of the CUDA driver'} is not emulated ({type(error).__name__}: {words})")
