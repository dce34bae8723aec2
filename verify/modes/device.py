"""Which mode runs on this machine."""

import functools
import os
from typing import Literal

Mode = Literal["gpu", "cpu"]


@functools.cache
def current_mode() -> Mode:
    """`gpu` where torch can use one. `CUDA_VISIBLE_DEVICES=""` selects emulation on a machine that has a GPU."""
    import torch

    # Asking NVML leaves CUDA untouched, so that a process can still fork workers afterwards.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    return "gpu" if torch.cuda.is_available() else "cpu"


def device_name() -> str:
    """The torch device that test inputs live on."""
    return "cuda" if current_mode() == "gpu" else "cpu"
