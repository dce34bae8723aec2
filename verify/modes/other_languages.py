"""Languages that need a GPU. With none, what they raise says nothing about the kernel."""

import re
import subprocess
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
    **dict.fromkeys(("torch.cuda", "torch.accelerator"), "this use of torch.cuda"),
    **dict.fromkeys(("pynvml", "vllm.third_party"), "NVML"),
}
_NO_DRIVER = re.compile(
    r"cudaError(InsufficientDriver|NoDevice)|CUDA_ERROR_(NO_DEVICE|STUB_LIBRARY)|libcuda\.so"
    r"|CUDA driver version is insufficient|no CUDA-capable device|Found no NVIDIA driver|Torch not compiled with CUDA"
    r"|Could not run 'aten::[^']+' with arguments from the 'CPU' backend"
)
# What a build says that looks for the card or its toolkit.
_NO_TOOLKIT = re.compile(
    r"CUDA_HOME|compute_cap|No CUDA (runtime|toolset|GPUs)|cannot find -lcuda|CMAKE_CUDA_(COMPILER|ARCHITECTURES)"
    r"|Error building extension|ninja: build stopped"
    r"|Unsupported gpu architecture|(nvcc|nvidia-smi)\W+(command )?not found|No such file.*(nvcc|nvidia-smi)"
)
_BUILD_TOOLS = re.compile(r"\b(nvcc|nvidia-smi|ninja|cmake|make|pip|setup\.py)\b")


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


def _is_a_builds(error: BaseException) -> bool:
    """A build that went round the emulator. It cannot tell a broken source from a missing card."""
    if isinstance(error, subprocess.CalledProcessError):
        return bool(_BUILD_TOOLS.search(str(error.cmd)))
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    looks_for_the_card = any(frame.f_code.co_name == "_get_cuda_arch_flags" for frame in frames)
    return looks_for_the_card or bool(_NO_TOOLKIT.search(str(error)))


def _what_is_lacking(error: BaseException) -> str | None:
    packages = [frame.f_globals.get("__package__") or "" for frame, _ in traceback.walk_tb(error.__traceback__)]
    # torch.cuda.amp only calls the user's function.
    if language := next(filter(None, (_language_of(each) for each in packages if each != "torch.cuda.amp")), None):
        return language
    if _NO_DRIVER.search(str(error)):
        return "a call of the CUDA driver"
    if _is_a_builds(error) or (error.__cause__ and _is_a_builds(error.__cause__)):
        return "the project's own build, which needs a GPU or its toolkit,"
    return None


def for_want_of_a_gpu(error: BaseException) -> CannotEmulate | None:
    """What to report instead, if the error came out of such a language or tells of a missing driver or toolkit."""
    if current_mode() == "gpu" or isinstance(error, CannotEmulate | KernelFault) or not isinstance(error, Exception):
        return None
    if not (lacking := _what_is_lacking(error)):
        return None
    words = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip().partition("\n")[0][:160]
    return CannotEmulate(f"{lacking} is not emulated ({type(error).__name__}: {words})")
