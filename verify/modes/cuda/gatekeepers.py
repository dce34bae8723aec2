"""What wrappers ask before they use a kernel, besides torch.cuda: torch's `has_triton` and vLLM's platform."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from verify.modes.cuda import on_import, torch_internals
from verify.modes.cuda.fake_cuda import deceives
from verify.modes.device import emulated_card

_FROM_HOPPER_ON = (
    "has_triton_tma",
    "has_triton_tma_device",
    "has_triton_stable_tma_api",
    "has_triton_tensor_descriptor_host_tma",
)
_VLLM_BINARIES = ("vllm._C", "vllm._C_stable_libtorch")


def _true_from(arch: int, real: Callable[[], bool]) -> Callable[[], bool]:
    return lambda: emulated_card().arch >= arch if deceives(sys._getframe(1)) else real()


def _has_triton(module: ModuleType) -> list[torch_internals.Replacement]:
    arches = {"has_triton": 0} | dict.fromkeys(_FROM_HOPPER_ON, 90)
    return [
        (module, name, _true_from(arch, vars(module)[name])) for name, arch in arches.items() if name in vars(module)
    ]


def _vllm_platforms(module: Any) -> list[torch_internals.Replacement]:
    """vLLM asks NVML for a GPU. Given none, its CUDA platform asks torch.cuda for the rest."""

    def cuda_platform() -> str:
        # That platform imports them only to register their ops, and they link against the driver.
        for name in _VLLM_BINARIES:
            sys.modules.setdefault(name, ModuleType(name))
        return "vllm.platforms.cuda.CudaPlatform"

    plugins = getattr(module, "builtin_platform_plugins", None)
    return [(module, "builtin_platform_plugins", {**plugins, "cuda": cuda_platform})] if plugins else []


CHANGES: on_import.Changes = {"torch.utils._triton": _has_triton, "vllm.platforms": _vllm_platforms}
