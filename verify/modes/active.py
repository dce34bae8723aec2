"""Turns on what the current mode needs while a user's code runs."""

import contextlib
from collections.abc import Iterator

import torch

from verify.modes import cuda, triton
from verify.modes.device import current_mode


@contextlib.contextmanager
def running_kernels() -> Iterator[None]:
    if current_mode() == "cpu":
        with cuda.emulating(), triton.emulating():
            yield
    else:
        # cuDNN rounds float32 to tf32 unless told not to, which would excuse a kernel that does the same.
        with cuda.building(), triton.watching(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield


def synchronize() -> None:
    """Raise whatever error an earlier launch left behind. A failed launch shows only at the next one."""
    if current_mode() == "gpu":
        torch.zeros(1, device="cuda")
        for device in range(torch.cuda.device_count() if torch.cuda.device_count() > 1 else 0):
            if torch.cuda.memory_reserved(device):
                torch.cuda.synchronize(device)
        torch.cuda.synchronize()
