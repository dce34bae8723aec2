"""The device that kernels run on: a GPU, or the emulators. The layers above ask what it can do."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from verify.model.cards import CARDS, DEFAULT_ARCH, Card

Mode = Literal["gpu", "cpu"]


@dataclass(frozen=True)
class Device:
    name: str  # of the torch device that inputs live on
    is_emulated: bool  # then every launch and access is seen, and one seed gives one order of threads
    calls_to_see_a_race: int
    # In elements of a case.
    cheap_up_to: int
    large_from: int  # the checks hold a dozen copies of a smaller case
    most_judged: float  # the emulators' oracle takes up to about a minute for so many

    def holds(self, tensor: Any) -> bool:
        return (tensor.get_device() < 0) == self.is_emulated


DEVICES: dict[Mode, Device] = {
    "gpu": Device("cuda", False, calls_to_see_a_race=4, cheap_up_to=2**22, large_from=2**27, most_judged=math.inf),
    "cpu": Device("cpu", True, calls_to_see_a_race=2, cheap_up_to=2**18, large_from=2**23, most_judged=2**27),
}
_arches = [DEFAULT_ARCH]


@functools.cache
def current_mode() -> Mode:
    """`gpu` where torch can use one. `CUDA_VISIBLE_DEVICES=""` selects emulation on a machine that has a GPU."""
    import torch

    # Asking NVML leaves CUDA untouched, so that a process can still fork workers afterwards.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    return "gpu" if torch.cuda.is_available() else "cpu"


def current_device() -> Device:
    return DEVICES[current_mode()]


def device_name() -> str:
    """The torch device that test inputs live on."""
    return current_device().name


def emulated_card() -> Card:
    return CARDS[_arches[-1]]


@contextlib.contextmanager
def as_card(arch: str | None) -> Iterator[None]:
    """The emulators are this card. None leaves them as they are."""
    _arches.append(arch or _arches[-1])
    try:
        yield
    finally:
        _arches.pop()
