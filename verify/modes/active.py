"""Turns on what the current mode needs while a user's code runs."""

import contextlib
import fcntl
import gc
import math
import time
from collections.abc import Iterator
from typing import IO

import torch

from verify.modes import clock, compiled, cuda, triton
from verify.modes.device import current_mode
from verify.modes.turns import MOST_PLACES, WAITING, lock_folder, sharing_the_card, try_to_lock

_PLACE_BYTES = 2 << 30
_SHARED_OUT = 0.75  # of a card. The rest is for contexts and small cases


@contextlib.contextmanager
def running_kernels() -> Iterator[None]:
    if current_mode() == "cpu":
        with cuda.emulating(), triton.emulating():
            yield
    else:
        # cuDNN rounds float32 to tf32 unless told not to, which would excuse a kernel that does the same.
        exact_convolutions = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        with cuda.building(), triton.watching(), compiled.off_the_clock(), exact_convolutions:
            yield


def _take(wanted: int, free: list[IO[bytes]]) -> None:
    while wanted:
        if (place := next(filter(try_to_lock, free), None)) is None:
            time.sleep(0.02)
            continue
        free.remove(place)
        wanted -= 1


@contextlib.contextmanager
def room_on_the_gpu(size: float) -> Iterator[None]:
    """For a case that takes `size` bytes: workers that share a GPU wait for their share, and give the memory back."""
    if size < _PLACE_BYTES / 2 or current_mode() == "cpu":
        yield
        return
    card, folder = torch.cuda.get_device_properties(torch.cuda.current_device()), lock_folder()
    count = min(max(int(card.total_memory * _SHARED_OUT / _PLACE_BYTES), 1), MOST_PLACES)
    with contextlib.ExitStack() as held:
        places: list[IO[bytes]] = [held.enter_context((folder / str(place)).open("rb")) for place in range(count)]
        with (folder / "queue").open("rb") as queue, clock.paused(WAITING):
            fcntl.flock(queue, fcntl.LOCK_EX)  # one at a time, or two workers could each hold half of what both need
            _take(math.ceil(min(size / _PLACE_BYTES, count)), places)
        try:
            yield
        finally:
            gc.collect()
            with contextlib.suppress(RuntimeError):  # after an illegal address every call fails
                torch.cuda.empty_cache()


def _drained() -> bool:
    """Waiting for the GPU would end a capture."""
    with contextlib.suppress(RuntimeError):  # the error stays, for the next call to meet
        if torch.cuda.is_current_stream_capturing():
            return False
        torch.cuda.synchronize()
    return True


def taking_turns() -> contextlib.AbstractContextManager[None]:
    return sharing_the_card(_drained) if current_mode() == "gpu" else contextlib.nullcontext()


def synchronize() -> None:
    """Raise whatever error an earlier launch left behind. A failed launch shows only at the next one."""
    if current_mode() == "gpu":
        torch.zeros(1, device="cuda")
        for device in range(torch.cuda.device_count() if torch.cuda.device_count() > 1 else 0):
            if torch.cuda.memory_reserved(device):
                torch.cuda.synchronize(device)
        torch.cuda.synchronize()
    else:
        cuda.end_call()
