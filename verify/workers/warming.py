"""What a worker can do before it is known which solution it will hold."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

import torch

from verify.modes.active import running_kernels
from verify.modes.device import current_mode
from verify.modes.triton import adapter


def warm_up() -> None:
    """It launches nothing, as another worker may be timed. A failure will show again where it can be reported."""
    with contextlib.suppress(Exception), running_kernels():
        if current_mode() == "gpu":
            torch.cuda.synchronize()
            torch.cuda.current_blas_handle()
            adapter.start_the_driver()
            with torch.profiler.profile():
                pass


def receive(sources: Mapping[str, bytes]) -> None:
    """Into a sandbox that was opened before they were known."""
    for path, content in sources.items():
        if not os.path.exists(path):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(content)
