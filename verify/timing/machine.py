"""The facts about this machine on which timings depend."""

import ctypes
import functools
import re
from importlib import metadata

import torch

from verify.modes.cuda import toolchain
from verify.modes.device import current_mode
from verify.timing.timings import EMULATED, Machine


def _driver() -> str:
    text = ctypes.create_string_buffer(80)
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return "unknown"
    nvml.nvmlInit_v2()
    nvml.nvmlSystemGetDriverVersion(text, len(text))
    return text.value.decode() or "unknown"


@functools.cache
def this_machine() -> Machine:
    nvcc = toolchain.find_nvcc()
    release = re.search(r"V(\d[\d.]+)", toolchain.version(nvcc)) if nvcc else None
    on_gpu = current_mode() == "gpu"
    versions = {
        "driver": _driver() if on_gpu else "none",
        "cuda": torch.version.cuda or "none",
        "nvcc": release[1] if release else "none",
        "torch": str(torch.__version__),
        "triton": metadata.version("triton"),
        "kernel_verify": metadata.version("kernel-verify"),
    }
    return Machine(torch.cuda.get_device_name() if on_gpu else EMULATED, versions)
