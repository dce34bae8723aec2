"""Lean stand-ins for torch/extension.h, against which nvcc builds a typical inline extension several times as fast."""

import functools
import re
from pathlib import Path

import torch

from verify.modes import cache
from verify.modes.cuda import emulated, toolchain, torch_internals
from verify.modes.cuda.extension import Extension

_OWN = Path(__file__).with_name("lean")
_BINDING = emulated.EMULATOR / "torch"
_PRECOMPILED = "torch's headers"
_REPLACED = ("torch/extension.h", "torch/types.h", "torch/torch.h", "ATen/ATen.h")
# A factory of `torch::` differs from that of `at::` only in what it makes of requires_grad.
_NEEDS_ALL_OF_TORCH = re.compile(
    rb"\b(?:py|pybind11)::|\btorch::(?:nn|autograd|fft|special|cuda|jit|indexing)\b|requires_grad|TORCH_LIBRARY|\.index\("
)


def key() -> list[object]:
    return [*emulated.contents(_OWN), *emulated.contents(_BINDING)]


def needs_all_of_torch(source: bytes) -> bool:
    return bool(_NEEDS_ALL_OF_TORCH.search(source))


def suits(extension: Extension) -> bool:
    is_plain = extension.inline and extension.with_cuda and extension.is_python_module
    return is_plain and not needs_all_of_torch(extension.text)


def include_paths(extension: Extension, folder: Path) -> list[Path]:
    """Writes the headers that depend on the source under `folder`."""
    named = {name.decode() for name in re.findall(rb"\b(?:torch|at)::(\w+)", extension.text)}
    ops = sorted(name for name in named if (torch_internals.include_paths()[0] / f"ATen/ops/{name}.h").exists())
    headers = dict.fromkeys(_REPLACED, "#include <kv/binding.h>\n#include <kv/named_ops.h>")
    headers["kv/named_ops.h"] = "\n".join(f"#include <ATen/ops/{name}.h>" for name in ops)
    emulated.write_headers(folder / "lean", headers)
    return [folder / "lean", _OWN, _BINDING]


def _host_flags() -> list[str]:
    folders = [_OWN, _BINDING, *torch_internals.include_paths()]
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={torch_internals.CXX11_ABI}"
    return [torch_internals.standard(), "-fPIC", "-w", abi, *(f"-isystem{folder}" for folder in folders)]


@functools.cache
def _precompiled_key() -> list[object]:
    return [*key(), torch.__version__, _host_flags(), toolchain.version(toolchain.gxx())]


def precompile() -> None:
    def make(folder: Path) -> None:
        emulated.write_headers(folder, {"lean.h": "#include <kv/binding.h>"})
        toolchain.run(folder, [toolchain.gxx(), *_host_flags(), "-xc++-header", "lean.h", "-o", "lean.h.gch"])

    toolchain.cached(_PRECOMPILED, _precompiled_key(), make)


def host_flags() -> list[str]:
    """For g++. No build waits for `precompile`, which takes longer than reading the headers does."""
    folder = toolchain.folder_for(_PRECOMPILED, _precompiled_key())
    return [*_host_flags(), "-include", str(folder / "lean.h") if cache.is_whole(folder) else "kv/binding.h"]
