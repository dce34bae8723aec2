"""The headers that an emulated extension is built against: torch's own, with stand-ins for their CUDA side."""

import functools
import sysconfig
from pathlib import Path

import torch

from verify.modes.cuda import emulated, lean_headers, toolchain, torch_internals
from verify.modes.device import current_mode, emulated_card

_OWN = emulated.EMULATOR / "torch"

_COVERED_BY_THE_PRELUDE = (
    *(f"ATen/cuda/{name}.h" for name in ("CUDAUtils", "CUDAEvent")),
    *(f"c10/cuda/CUDA{name}.h" for name in ("Guard", "Stream", "Exception", "Functions", "MathCompat", "Macros")),
)
_WITH_CUBLAS = tuple(f"ATen/cuda/{name}.h" for name in ("CUDAContext", "CUDAContextLight", "CUDABlas", "Exceptions"))
_ATOMICS = ("ATen/cuda/Atomic.cuh", "ATen/cuda/CUDAApplyUtils.cuh", "THC/THCAtomics.cuh")
# Often included and never used. A source that does use one fails to build, and the library is named.
_ABSENT = (
    *("cublasLt.h", "cudnn.h", "curand.h", "c10/cuda/CUDACachingAllocator.h"),
    *(f"thrust/{name}.h" for name in ("device_vector", "device_ptr", "execution_policy", "reduce", "sort", "scan")),
)
_COVERED_BY_THE_BINDING = (
    *(f"torch/{name}.h" for name in ("extension", "torch", "all", "python", "script")),
    *("pybind11/pybind11.h", "pybind11/stl.h"),
)


@functools.cache
def key() -> list[object]:
    installation = [torch.__version__, torch.__file__, sysconfig.get_path("include"), _OWN]
    return [*emulated.key(), *emulated.contents(_OWN), Path(__file__).read_bytes(), *installation]


@functools.cache
def _stand_ins() -> Path:
    def make(folder: Path) -> None:
        emulated.write_headers(folder / "always", dict.fromkeys(_COVERED_BY_THE_PRELUDE, ""))
        emulated.write_headers(folder / "always", dict.fromkeys(_ATOMICS, "#include <kv/torch_atomics.h>"))
        emulated.write_headers(folder / "always", dict.fromkeys(_WITH_CUBLAS, "#include <kv/torch_cublas.h>"))
        emulated.write_headers(folder / "always", dict.fromkeys(_ABSENT, ""))
        emulated.write_headers(folder / "light", dict.fromkeys(_COVERED_BY_THE_BINDING, ""))

    return toolchain.cached("stand-ins for CUDA headers", key(), make)


def _common(hooked: bool, light: bool) -> list[str]:
    stand_ins = [_stand_ins() / "always", *([_stand_ins() / "light"] if light else [])]
    folders = [*stand_ins, _OWN, *torch_internals.include_paths()]
    return [
        torch_internals.standard(),
        *emulated.device_flags(),
        *(("-O1", *emulated.hook_flags()) if hooked else ("-O0", "-g0", "-fno-sanitize=all")),
        *emulated.include_flags(),
        *(f"-isystem{folder}" for folder in folders),
        f"-D_GLIBCXX_USE_CXX11_ABI={torch_internals.CXX11_ABI}",
    ]


@functools.cache
def _precompiled() -> Path:
    def make(folder: Path) -> None:
        emulated.write_headers(folder, {"light.h": "#include <kv/binding.h>"})
        toolchain.run(folder, [toolchain.gxx(), *_common(True, True), "-xc++-header", "light.h", "-o", "light.h.gch"])

    return toolchain.cached("torch's headers", key(), make) / "light.h"


def build_ahead() -> None:
    """What every extension needs."""
    if current_mode() == "cpu":
        _precompiled()
        emulated.runtime_library()
    else:
        lean_headers.precompile()


def flags(source: Path, whole: bool) -> list[str]:
    """For one source of an extension. `whole` takes all of torch and pybind11, which is ten times as slow."""
    device = source.suffix == ".cu"
    if whole:
        chosen = [*_common(hooked=device, light=False), "-include", "kv/prelude.h", "-include", "torch/extension.h"]
    else:
        chosen = [*_common(hooked=True, light=True), "-fpch-preprocess", "-include", str(_precompiled())]
    return [*chosen, f"-DKV_ARCH={emulated_card().arch}0", "-include", "kv/as_nvcc.h"] if device else chosen
